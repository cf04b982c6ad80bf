"""Names of things on Hugging Face, and which file of a repo a name means."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote

from huggingface_hub import constants, parse_hf_uri

from ggufscope.errors import MissingSourceError, UsageError
from ggufscope.sources.names import HUB, SHARD_NAME, display_name, has_gguf_suffix, scheme
from ggufscope.text import listing

_FORMS = "Write hf://owner/repo/file.gguf or hf://owner/repo:Q4_K_M, with @revision after the repo."
# huggingface_hub knows `@revision` only after the repo, and nothing of `:Q4_K_M`.
_QUANT = re.compile(r"(hf://[^/]+/[^/:@]+(?:@[^:]+)?):([\w.-]+)(@.+)?")
_LATE_REVISION = re.compile(r"(?i)(hf://(?:datasets/|spaces/)?[^/]+/[^/@]+)(/.+\.gguf)@(.+)")
_PROJECTOR = "mmproj"
_MOST_CHOICES = 40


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
    is_link, quant = scheme(name) != "hf", None
    text = display_name(name).replace("://www.h", "://h") if is_link else HUB + name[len(HUB) :]
    if parts := _QUANT.fullmatch(text):
        text, quant = parts[1] + (parts[3] or ""), parts[2]
    elif parts := _LATE_REVISION.fullmatch(text):
        text = f"{parts[1]}@{quote(parts[3], safe='')}{parts[2]}"
    try:
        uri = parse_hf_uri(text, constants.ENDPOINT)
    except ValueError:
        uri = None
    if uri and uri.type != "bucket" and ".." not in uri.path_in_repo.split("/"):
        return HubName(uri.type, uri.id, uri.revision, uri.path_in_repo, quant)
    if is_link:
        return None
    raise UsageError("this is not the name of a repo or a file in one", source=name, remedy=_FORMS)


def models_among(paths: Iterable[str]) -> list[str]:
    """The GGUF files, in order, with one shard standing for its set."""
    models: dict[object, str] = {}
    for path in sorted(filter(has_gguf_suffix, paths)):
        shard = SHARD_NAME.fullmatch(path)
        models.setdefault(shard.group("stem", "count") if shard else path, path)
    return list(models.values())


def choose_model(paths: Iterable[str], quant: str | None, name: str) -> str:
    """The one model among the paths that the name can mean."""
    models = models_among(paths)
    if not models:
        remedy = "Name a repo of GGUF files; their names often end in -GGUF."
        raise MissingSourceError("it holds no GGUF file", source=name, remedy=remedy)
    fitting = [path for path in models if not quant or _is_labelled(path, quant)]
    # A projector is often stored in the same type as the model that it goes with.
    fitting = [path for path in fitting if _PROJECTOR not in path.lower()] or fitting
    if len(fitting) == 1:
        return fitting[0]
    how = "Add /FILE or :QUANTIZATION to the repo's name, to choose from"
    remedy = f"{how}: {listing(fitting or models, _MOST_CHOICES)}."
    if not fitting:
        raise MissingSourceError(f"no model is labelled {quant}", source=name, remedy=remedy)
    raise UsageError(f"this could mean {len(fitting)} models", source=name, remedy=remedy)


def _is_labelled(path: str, quant: str) -> bool:
    """Whole labels only: Q4_K is not Q4_K_M, and F16 is not BF16."""
    return bool(re.search(rf"(?i)(?:^|[-._/]){re.escape(quant)}(?:[-./]|$)", path))
