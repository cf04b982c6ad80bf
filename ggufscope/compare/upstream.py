"""The Hub repo that a file says it comes from. No other address in a file is ever followed."""

import re
from dataclasses import dataclass

from gguf import Keys

from ggufscope.errors import UsageError
from ggufscope.model.model import Model
from ggufscope.sources.names import HUB, HUB_LINK
from ggufscope.text import listing, shorten

_BARE_KEY = "general.source.huggingface.repository"
_SOURCE_KEYS = (_BARE_KEY, Keys.General.SOURCE_REPO_URL, Keys.General.SOURCE_URL)
_BASE_KEY = re.compile(r"general\.base_model\.\d+\.(repo_)?url")
_REPO = re.compile(r"(?a)(?!(?:datasets|spaces|papers|collections)/)(\w[\w.-]*/\w[\w.-]*)/?")
_REMEDY = "Give the checkpoint as B, such as hf://owner/repo."


@dataclass(frozen=True, slots=True)
class Upstream:
    repo: str
    """As hf://owner/repo."""
    key: str
    base_model: bool
    """A base model may be what the file's checkpoint was tuned from, and not that checkpoint."""


def upstream_of(model: Model) -> Upstream:
    """Its source if it names one, and otherwise its one base model."""
    bases = [key for key in model.fields if _BASE_KEY.fullmatch(key)]
    for key in _SOURCE_KEYS:
        if repo := _hub_repo(model, key):
            return Upstream(repo, key, False)
    repos = {repo: key for key in bases if (repo := _hub_repo(model, key))}
    several = (model.integer(Keys.General.BASE_MODEL_COUNT) or 0) > 1 or len(repos) > 1
    if repos and not several:
        return Upstream(*repos.popitem(), True)
    named = [
        f'{k} is "{shorten(text)}"' for k in (*_SOURCE_KEYS, *bases) if (text := model.string(k))
    ]
    if repos:
        message = f"it names several base models ({listing([*repos])})"
    elif named:
        message = f"--upstream follows only a model's repo on Hugging Face, and {listing(named, 2)}"
    else:
        message = "it names no source or base model on Hugging Face"
    raise UsageError(message, source=model.source.name, remedy=_REMEDY)


def _hub_repo(model: Model, key: str) -> str | None:
    text = (model.string(key) or "").strip()
    link = HUB_LINK.match(text)
    if not link and key != _BARE_KEY:
        return None
    repo = _REPO.fullmatch(text[link.end() :] if link else text)
    return HUB + repo[1] if repo else None
