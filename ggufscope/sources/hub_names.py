"""Parses Hugging Face names, and chooses a repo's file as llama.cpp's `-hf` does."""

import logging
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, unquote

from huggingface_hub import constants

from ggufscope.errors import MissingSourceError, UsageError
from ggufscope.sources.names import HUB, HUB_LINK, SHARD_NAME, display_name, has_gguf_suffix, scheme
from ggufscope.text import listing

_FORMS = "Write hf://owner/repo/file.gguf or hf://owner/repo:Q4_K_M, with @revision after the repo."
# The grammar of huggingface_hub, whose older versions have no parser for it.
_KIND = r"(?:(?P<kind>model|dataset|space|kernel)s/)?+"
_NAME = re.compile(
    rf"(?as){_KIND}(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<path>.+))?"
)
_PAGE = re.compile(
    rf"(?s)(?P<repo>{_KIND}[^/]+/[^/]+)(?:/(?:blob|blame|raw|resolve|tree)(?:/(?P<rest>.+))?)?"
)
_NOT_OWNERS = ("api", "buckets", "collections", "docs", "papers")
# Beyond that grammar: `:Q4_K_M` as llama.cpp and Ollama write it, and `@revision` at the end.
_QUANT = re.compile(r"([^/]+/[^/:@]+(?:@[^:]+)?):([\w.-]+)(@.+)?")
_LATE_REVISION = re.compile(r"(?i)((?:datasets/|spaces/)?[^/]+/[^/@]+)(/.+\.gguf)@(.+)")


@dataclass(frozen=True, slots=True)
class HubName:
    kind: str
    """`model`, `dataset` or `space`."""
    repo: str
    revision: str | None
    path: str
    quant: str | None

    @property
    def prefix(self) -> str:
        """What stands before the repo in a name or a link."""
        return "" if self.kind == "model" else f"{self.kind}s/"

    def spelled(self, path: str = "") -> str:
        """The hf:// name of a path in this repo."""
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{HUB}{self.prefix}{self.repo}{revision}/{path}".removesuffix("/")


def parse_hub_name(name: str) -> HubName | None:
    """None for a link that leads to no repo, and so is only a URL."""
    if scheme(name) == "hf":
        if place := _parse(name[len(HUB) :]):
            return place
        message = "this is not the name of a repo or a file in one"
        raise UsageError(message, source=name, remedy=_FORMS)
    link, mirror = display_name(name), f"{display_name(constants.ENDPOINT)}/"
    path = link.removeprefix(mirror) if link.startswith(mirror) else HUB_LINK.sub("", link, 1)
    page = _PAGE.fullmatch(re.sub("/+", "/", path).strip("/"))
    if not page:
        # Written with no scheme, it cannot be fetched as a URL.
        return None if "://" in link else parse_hub_name(HUB + path)
    # An escaped slash belongs to a branch's name, and must outlast the splitting.
    rest = "/".join(unquote(part).replace("/", "%2F") for part in (page["rest"] or "").split("/"))
    return _parse(f"{page['repo']}@{rest}" if rest else page["repo"])


def _parse(text: str) -> HubName | None:
    quant = None
    if parts := _QUANT.fullmatch(text):
        text, quant = parts[1] + (parts[3] or ""), parts[2]
    elif parts := _LATE_REVISION.fullmatch(text):
        text = f"{parts[1]}@{quote(parts[3], safe='')}{parts[2]}"
    parts = _NAME.fullmatch(text.strip("/"))
    if not parts or parts["repo"].partition("/")[0] in _NOT_OWNERS:
        return None
    path, revision = parts["path"] or "", parts["revision"] and unquote(parts["revision"])
    steps = "/".join(filter(None, [parts["repo"], revision, path])).split("/")
    if {"", ".", ".."} & set(steps):
        return None
    return HubName(parts["kind"] or "model", parts["repo"], revision, path, quant)


# From common/download.cpp. Build b9222 passes over the first three, and later builds over all.
_COMPANIONS = ("mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-")
_DEFAULT_LABELS = ("Q4_K_M", "Q8_0")
_MOST_CHOICES = 40
_HOW = "Add /FILE or :QUANTIZATION to the repo's name"


def models_among(paths: Iterable[str]) -> list[str]:
    """The GGUF files, in order, with one shard standing for its set."""
    models: dict[object, str] = {}
    for path in sorted(filter(has_gguf_suffix, paths)):
        shard = SHARD_NAME.fullmatch(path)
        models.setdefault(shard.group("stem", "count") if shard else path, path)
    return list(models.values())


def choose_model(paths: Iterable[str], label: str | None, name: str) -> str:
    """The model that the name means. If it could mean another, a warning says so."""
    files = models_among(paths)
    if not files:
        remedy = "Name a repo of GGUF files; their names often end in -GGUF."
        raise MissingSourceError("it holds no GGUF file", source=name, remedy=remedy)
    models = [path for path in files if not _is_companion(path)]
    theirs = _as_llama_cpp(models, label)
    # llama.cpp takes BF16 for F16 if that comes first, and never takes a companion. Nobody means
    # the one, and the other is worth reading.
    fitting = _labelled(models, label) or ([theirs] if theirs else _labelled(files, label))
    if not fitting:
        remedy = f"{_HOW}, to choose from: {listing(files, _MOST_CHOICES)}."
        raise MissingSourceError(f"no model is labelled {label}", source=name, remedy=remedy)
    chosen = theirs if theirs and theirs in fitting else fitting[0]
    others = [path for path in fitting if path != chosen]
    if chosen != theirs:
        _say(f"{name}: reading {chosen}, but llama.cpp's -hf would take {theirs or 'no file'}.")
    elif others:
        _say(
            f"{name}: reading {chosen}, as llama.cpp's -hf would. "
            f"{_HOW} for another: {listing(others, 3)}."
        )
    elif not _labelled([chosen], label):
        _say(f"{name}: no model has just that label; reading {chosen}, as llama.cpp's -hf would.")
    return chosen


def _is_companion(path: str) -> bool:
    return any(word in posixpath.basename(path) for word in _COMPANIONS)


def _as_llama_cpp(models: list[str], label: str | None) -> str | None:
    for wanted in [label] if label else _DEFAULT_LABELS:
        for path in models:
            if re.search(rf"(?i){re.escape(wanted)}[.-]", path):
                return path
    return models[0] if models and not label else None


def _labelled(paths: list[str], label: str | None) -> list[str]:
    """Whole labels only: Q4_K is not Q4_K_M, and F16 is not BF16."""
    if label is None:
        return paths
    return [p for p in paths if re.search(rf"(?i)(?:^|[-._/]){re.escape(label)}(?:[-./]|$)", p)]


def _say(message: str) -> None:
    logging.getLogger(__name__).warning(message)
