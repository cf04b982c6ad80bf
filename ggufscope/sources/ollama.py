"""Ollama's store on this machine.

manifests-v2/HOST/NAMESPACE/MODEL/TAG    JSON that lists the layers, each by type and digest
manifests/HOST/NAMESPACE/MODEL/TAG       the same, from older versions and for going back to one
blobs/sha256-DIGEST                      the layers themselves

A tag may be a link to a blob. It may also list manifests, one for each runner, in place of layers.
This follows Ollama's manifest/manifest.go and manifest/paths.go.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ggufscope.errors import (
    FormatError,
    GGUFScopeError,
    MissingSourceError,
    SourceError,
    UsageError,
)
from ggufscope.sources.base import Source, named_errors
from ggufscope.sources.local import LocalSource, anchored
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

_MANIFEST_FOLDERS = ("manifests-v2", "manifests")
_PUBLIC_HOSTS = ("registry.ollama.ai", "ollama.com")
# The desktop app keeps its setting in an undocumented database, which is not read.
_OTHER_STORE = (
    "Set OLLAMA_MODELS if the store is elsewhere; "
    "the Ollama app shows it under Settings, Model location."
)
_LIBRARY = "library"
_LIST_TYPE = "application/vnd.ollama.manifest.list.v2+json"
_LAYER_TYPE = "application/vnd.ollama.image."
_GGUF_ROLES = ("model", "projector", "adapter", "draft")
# Several layers in one of these roles are the shards of one model.
_SPLIT_ROLES = ("model", "draft")
_DIGEST = re.compile(r"sha256[:-]([0-9A-Za-z]+)")


class Layer(NamedTuple):
    """One GGUF model."""

    role: str
    blobs: tuple[Path, ...]
    has_template: bool


class Manifest(NamedTuple):
    path: Path

    @property
    def short_name(self) -> str:
        """The name as `ollama list` shows it."""
        return _short_name(*self.path.parts[-4:])

    @property
    def name(self) -> str:
        return OLLAMA + self.short_name

    @property
    def pull_again(self) -> str:
        return f"Run `ollama pull {self.short_name}` again."

    def layers(self) -> list[Layer]:
        """Return the layers that are GGUF files, those for llama.cpp first."""
        try:
            return [layer for variant in self._variants() for layer in self._layers_of(variant)]
        except MissingSourceError:
            message = "its manifest is missing"
            raise MissingSourceError(message, source=self.name, remedy=self.pull_again) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            message = "its manifest is damaged"
            raise FormatError(message, source=self.name, remedy=self.pull_again) from None

    def _variants(self) -> list[Any]:
        manifest = self._read(self.path)
        if manifest.get("mediaType") != _LIST_TYPE:
            return [manifest]
        variants = []
        for entry in sorted(manifest["manifests"], key=lambda e: e.get("runner") != "llamacpp"):
            with suppress(MissingSourceError):  # this machine may not have every runner's
                is_whole = entry.get("layers")
                variants.append(entry if is_whole else self._read(self._blob(entry["digest"])))
        if not variants:
            raise MissingSourceError("no variant is here")
        return variants

    def _layers_of(self, variant: Any) -> Iterator[Layer]:
        digests = defaultdict(list)
        for layer in variant["layers"] or ():
            digests[layer["mediaType"].removeprefix(_LAYER_TYPE)].append(layer["digest"])
        has_template = "template" in digests or self._names_renderer(variant)
        for role in _GGUF_ROLES:
            blobs = tuple(map(self._blob, digests[role]))
            for group in [blobs] if blobs and role in _SPLIT_ROLES else zip(blobs):
                yield Layer(role, group, has_template)

    def _names_renderer(self, variant: Any) -> bool:
        """A renderer is a chat format that is built into Ollama."""
        try:
            return bool(self._read(self._blob(variant["config"]["digest"]))["renderer"])
        except (SourceError, ValueError, LookupError, TypeError):
            return False

    def _read(self, path: Path) -> Any:
        with named_errors(self.name), path.open("rb") as file:
            return json.loads(file.read(MAX_MANIFEST_BYTES))

    def _blob(self, digest: str) -> Path:
        if not (parts := _DIGEST.fullmatch(digest)):
            raise ValueError(digest)
        return self.path.parents[4] / "blobs" / f"sha256-{parts[1]}"


class _BlobSource(LocalSource):
    def __init__(self, blob: Path, name: str, layer: Layer) -> None:
        super().__init__(blob, name)
        self.has_outside_template = layer.has_template
        self._other_blobs = [other for other in layer.blobs if other.name != blob.name]

    @property
    def title(self) -> str:
        """The model's name, since its file is named by a hash."""
        return self.name if self.name.startswith(OLLAMA) else self.filename

    def other_shards(self) -> list[Source]:
        return [LocalSource(blob) for blob in self._other_blobs if blob.exists()]


def open_ollama(name: str) -> Source:
    manifest = _find(name)
    layer = next((layer for layer in manifest.layers() if layer.role == "model"), None)
    if layer is None:
        message = "it has no GGUF file: it is a cloud model, or is stored in another format"
        raise SourceError(message, source=name, remedy=f"`ggufscope ls {OLLAMA}` lists the others.")
    try:
        return _BlobSource(layer.blobs[0], name, layer)
    except MissingSourceError:
        message = f"its file {layer.blobs[0]} is missing"
        raise MissingSourceError(message, source=name, remedy=manifest.pull_again) from None


def open_blob(name: str) -> Source:
    """A file named by its path, with what the store around it knows of it, if there is one."""
    blob = anchored(Path(name))
    layers = [layer for _, layer in _layers_in(blob.parent.parent) if blob in layer.blobs]
    best = max(layers, key=lambda layer: layer.has_template, default=None)
    return _BlobSource(blob, name, best) if best else LocalSource(name)


def ollama_models() -> Iterator[str]:
    """Each GGUF model once: by its first name if a name means it, and otherwise by its path."""
    seen = set()
    for manifest in _manifests(_stores(OLLAMA)):
        try:
            layers = manifest.layers()
        except GGUFScopeError:
            yield manifest.name  # opening it says what is wrong
            continue
        main = next((layer for layer in layers if layer.role == "model"), None)
        for layer in layers:
            if layer.blobs not in seen:
                seen.add(layer.blobs)
                yield manifest.name if layer is main else str(layer.blobs[0])


def names_by_blob(store: Path) -> dict[str, list[str]]:
    """For each blob's file name, the models of that store that use it."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for manifest, layer in _layers_in(store):
        for blob in layer.blobs:
            names[blob.name][manifest.short_name] = None
    return {blob: list(users) for blob, users in names.items()}


def _short_name(host: str, namespace: str, model: str, tag: str) -> str:
    place = [host, namespace]
    if host.lower() in _PUBLIC_HOSTS:
        place = [] if namespace == _LIBRARY else [namespace]
    return "/".join([*place, f"{model}:{tag}"])


def _find(name: str) -> Manifest:
    wanted = name[len(OLLAMA) :].strip("/")
    if not wanted:
        remedy = f"Write {OLLAMA}NAME:TAG; `ggufscope ls {OLLAMA}` lists them."
        raise UsageError("no model is named", source=name, remedy=remedy)
    *place, last = wanted.lower().split("/")
    model, _, tag = last.partition(":")
    *host, namespace = [*(_PUBLIC_HOSTS[0], _LIBRARY)[: max(0, 2 - len(place))], *place]
    short_name = _short_name("/".join(host), namespace, model, tag or "latest")
    stores = _stores(name)
    manifests = _manifests(stores)
    for manifest in manifests:
        if manifest.short_name.lower() == short_name:
            return manifest
    remedy = nearest(wanted, (manifest.short_name for manifest in manifests))
    raise MissingSourceError(
        f"Ollama's store has no such model in {listing(stores)}",
        source=name,
        remedy=remedy or f"`ggufscope ls {OLLAMA}` lists those that it has. {_OTHER_STORE}",
    )


def _stores(name: str) -> list[Path]:
    """Return the stores that can be read, in order of preference."""
    # Ollama trims the value in the same way: `set` in cmd.exe keeps the quotes.
    chosen = os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'")
    places = [chosen] if chosen else DEFAULT_STORES
    # The os.path functions never raise, where their pathlib twins do.
    stores = [Path(os.path.expanduser(place)) for place in places]  # noqa: PTH111
    stores = [s for s in stores if any(os.access(s / one, os.R_OK) for one in _MANIFEST_FOLDERS)]
    if not stores:
        raise MissingSourceError(
            f"no Ollama store can be read in {listing(places)}",
            source=name,
            remedy=f"Check its permissions. {_OTHER_STORE}",
        )
    return stores


def _manifests(stores: Iterable[Path]) -> list[Manifest]:
    """Return the manifests of every store. Of two with the same name, the first store's."""
    return _first_of_each_name(manifest for store in stores for manifest in _manifests_in(store))


def _manifests_in(store: Path) -> list[Manifest]:
    with named_errors(str(store)):
        paths = [p for top in _MANIFEST_FOLDERS for p in sorted(store.glob(f"{top}/*/*/*/[!.]*"))]
        # A broken link counts only where no older manifest can stand in for it.
        files = [path for path in paths if path.is_file()]
        broken = [path for path in paths if not path.exists()]
    return _first_of_each_name(map(Manifest, files + broken))


def _first_of_each_name(manifests: Iterable[Manifest]) -> list[Manifest]:
    by_name: dict[str, Manifest] = {}
    for manifest in manifests:
        by_name.setdefault(manifest.name.lower(), manifest)
    return list(by_name.values())


def _layers_in(store: Path) -> Iterator[tuple[Manifest, Layer]]:
    """Yield the layers of every manifest that can be read."""
    with suppress(GGUFScopeError):
        for manifest in _manifests_in(store):
            with suppress(GGUFScopeError):
                yield from ((manifest, layer) for layer in manifest.layers())
