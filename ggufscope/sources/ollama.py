"""Ollama's store on this machine.

manifests/HOST/NAMESPACE/MODEL/TAG    JSON that lists the layers, each by type and digest
blobs/sha256-DIGEST                   the layers themselves
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ggufscope.errors import (
    FormatError,
    GGUFScopeError,
    MissingSourceError,
    SourceError,
    UsageError,
)
from ggufscope.sources.base import Source, named_errors
from ggufscope.sources.local import LocalSource
from ggufscope.sources.names import OLLAMA
from ggufscope.text import listing, nearest

# Real manifests take about a KiB, or 200 bytes a tensor where each is a layer.
MAX_MANIFEST_BYTES = 2**24
# A user's own, then those of the Linux service: as Ollama installs it, and as distributions do.
DEFAULT_STORES = (
    "~/.ollama/models",
    "/usr/share/ollama/.ollama/models",
    "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",
)

_DEFAULT_PLACE = ("registry.ollama.ai", "library")
_LAYER_TYPE = "application/vnd.ollama.image."
_GGUF_ROLES = ("model", "projector", "adapter")
_DIGEST = re.compile(r"sha256[:-]([0-9A-Za-z]+)")


@dataclass(frozen=True, slots=True)
class Layer:
    role: str
    blob: Path


@dataclass(frozen=True, slots=True)
class Manifest:
    path: Path

    @property
    def short_name(self) -> str:
        """As `ollama list` shows it."""
        host, namespace, model, tag = self.path.parts[-4:]
        place = [host, namespace]
        if host == _DEFAULT_PLACE[0]:
            place = [] if namespace == _DEFAULT_PLACE[1] else [namespace]
        return "/".join([*place, f"{model}:{tag}"])

    @property
    def name(self) -> str:
        return OLLAMA + self.short_name

    @property
    def pull_again(self) -> str:
        return f"Run `ollama pull {self.short_name}` again."

    def layers(self) -> list[Layer]:
        """Those that are GGUF files."""
        with named_errors(self.name), self.path.open("rb") as file:
            text = file.read(MAX_MANIFEST_BYTES)
        try:
            return [
                Layer(role, self._blob(layer["digest"]))
                for layer in json.loads(text)["layers"] or ()
                if (role := layer["mediaType"].removeprefix(_LAYER_TYPE)) in _GGUF_ROLES
            ]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = "its manifest is damaged"
            raise FormatError(message, source=self.name, remedy=self.pull_again) from None

    def _blob(self, digest: str) -> Path:
        if not (parts := _DIGEST.fullmatch(digest)):
            raise ValueError(digest)
        return self.path.parents[4] / "blobs" / f"sha256-{parts[1]}"


def open_ollama(name: str) -> Source:
    manifest = _find(name)
    blob = next((layer.blob for layer in manifest.layers() if layer.role == "model"), None)
    if blob is None:
        message = "it has no GGUF file: it is a cloud model, or is stored in another format"
        raise SourceError(message, source=name, remedy=f"`ggufscope ls {OLLAMA}` lists the others.")
    try:
        return LocalSource(blob, name)
    except MissingSourceError:
        message = f"its file {blob} is missing"
        raise MissingSourceError(message, source=name, remedy=manifest.pull_again) from None


def ollama_models() -> Iterator[str]:
    """Each GGUF file once: a model by its first name, a projector or an adapter by its path."""
    seen = set()
    for manifest in _manifests(OLLAMA):
        try:
            layers = manifest.layers()
        except GGUFScopeError:
            yield manifest.name  # opening it says what is wrong
            continue
        main = next((layer for layer in layers if layer.role == "model"), None)
        for layer in layers:
            if layer.blob not in seen:
                seen.add(layer.blob)
                yield manifest.name if layer is main else str(layer.blob)


def names_by_blob(store: Path) -> dict[str, list[str]]:
    """For each blob's file name, the models of that store that use it."""
    names = defaultdict(list)
    for manifest in _manifests_in(store):
        with suppress(GGUFScopeError):
            for layer in manifest.layers():
                names[layer.blob.name].append(manifest.short_name)
    return names


def _find(name: str) -> Manifest:
    wanted = name[len(OLLAMA) :].strip("/")
    if not wanted:
        remedy = f"Write {OLLAMA}NAME:TAG; `ggufscope ls {OLLAMA}` lists them."
        raise UsageError("no model is named", source=name, remedy=remedy)
    *place, last = wanted.lower().split("/")
    model, _, tag = last.partition(":")
    parts = [*_DEFAULT_PLACE[: max(0, 2 - len(place))], *place, model, tag or "latest"]
    manifests = _manifests(name)
    for manifest in manifests:
        if [part.lower() for part in manifest.path.parts[-4:]] == parts:
            return manifest
    raise MissingSourceError(
        "Ollama's store has no such model",
        source=name,
        remedy=nearest(wanted, (manifest.short_name for manifest in manifests))
        or f"`ggufscope ls {OLLAMA}` lists those that it has.",
    )


def _manifests(name: str) -> list[Manifest]:
    """Of every store. Where two have the same name, the first store's."""
    chosen = os.environ.get("OLLAMA_MODELS")
    places = [chosen] if chosen else DEFAULT_STORES
    # The os.path functions never raise, where their pathlib twins do.
    stores = [Path(os.path.expanduser(place)) for place in places]  # noqa: PTH111
    stores = [store for store in stores if os.access(store / "manifests", os.R_OK)]
    if not stores:
        raise MissingSourceError(
            f"no Ollama store can be read in {listing(places)}",
            source=name,
            remedy="Set OLLAMA_MODELS to the folder that holds `manifests` and `blobs`, "
            "and check its permissions.",
        )
    by_name: dict[str, Manifest] = {}
    for store in stores:
        for manifest in _manifests_in(store):
            by_name.setdefault(manifest.name, manifest)
    return list(by_name.values())


def _manifests_in(store: Path) -> list[Manifest]:
    with named_errors(str(store)):
        paths = sorted(store.glob("manifests/*/*/*/[!.]*"))
        return [Manifest(path) for path in paths if path.is_file()]
