"""Names of things on Hugging Face."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from huggingface_hub import constants

from ggufscope.errors import UsageError
from ggufscope.sources.names import HUB, HUB_LINK, display_name, scheme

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
