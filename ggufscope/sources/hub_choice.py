"""Which file of a repo a name means. The rules are those of llama.cpp's `-hf`."""

import logging
import posixpath
import re
from collections.abc import Iterable

from ggufscope.errors import MissingSourceError
from ggufscope.sources.names import SHARD_NAME, has_gguf_suffix
from ggufscope.text import listing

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
