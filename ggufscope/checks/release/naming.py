"""Which files are named as quants of one model. Shapes and norms cannot tell: a merged LoRA has
those of its base."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ggufscope.analysis.quantizing.labels import without_labels
from ggufscope.sources.names import SHARD_NAME, display_name, scheme

_SEPARATORS = re.compile(r"[-_.: ]+")
_OF_QUANTIZING = {"", "i1", "imat", "imatrix", "gguf"}
_OF_ANY_MODEL = {"ggml", "model", "unsloth"}


class Title(NamedTuple):
    """A file's name, less what tells one quant from another."""

    folder: str
    words: tuple[str, ...]

    @property
    def names_a_model(self) -> bool:
        """False for the names that tools give by default."""
        return not _OF_ANY_MODEL.issuperset(self.words)


def title_of(name: str) -> Title:
    """`a/Q8_0/m.Q8_0-00001-of-00002.gguf` and `a/m-F16.gguf` have the same title."""
    shown = display_name(name) if scheme(name) else os.path.abspath(name)  # noqa: PTH100
    folder, _, filename = shown.replace(os.sep, "/").rpartition("/")
    shard = SHARD_NAME.fullmatch(filename)
    words, labels = _words(shard["stem"] if shard else filename)
    above, _, last = folder.rpartition("/")
    rest, folder_labels = _words(last)
    # A folder with other words or another label, such as run-bf16/, may be a training run.
    if folder_labels and labels[-1:] in ([], folder_labels[-1:]) and rest in ((), words):
        folder = above
    return Title(folder, words)


def _words(name: str) -> tuple[tuple[str, ...], list[str]]:
    rest, labels = without_labels(name)
    return tuple(w for w in _SEPARATORS.split(rest.lower()) if w not in _OF_QUANTIZING), labels


def by_title(names: Iterable[str]) -> dict[Title, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[title_of(name)].append(name)
    return found


def can_reopen(name: str) -> bool:
    """A pipe gives its bytes only once."""
    return bool(scheme(name)) or os.path.isfile(name)  # noqa: PTH113 - Path.is_file can raise
