"""Which files are named as quants of one model. Shapes and norms cannot tell: a merged LoRA has
those of its base."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ggufscope.describe.quant_mix import labels_in_name, without_labels
from ggufscope.sources.names import SHARD_NAME, display_name, scheme

_SEPARATORS = re.compile(r"[-_.: ]+")
_OF_QUANTIZING = {"", "i1", "imat", "imatrix", "gguf", "pure"}
# Looser than a label, which is a claim that gets checked: q4km, Q4, 4bit, 4.5bpw, Q4_0_4_8.
_VAGUE_QUANT = re.compile(
    r"(?i)(?<![a-z0-9])(?:i?q[1-8](?:k[sml]?|x{1,2}s|nl)?(?![a-z0-9_])"
    r"|[0-9]{1,2}(?:\.[0-9]+)?-?(?:bits?|bpw)(?![a-z0-9]))|(?<=q4_0)_[48]_[48](?![a-z0-9])"
)
_QUANTIZER_DEFAULT = ("ggml", "model")
_UNQUANTIZED = {"F16", "BF16", "F32"}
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
    rest, labels = without_labels(_VAGUE_QUANT.sub("", name))
    return tuple(w for w in _SEPARATORS.split(rest.lower()) if w not in _OF_QUANTIZING), labels


def by_title(names: Iterable[str]) -> dict[Title, list[str]]:
    """llama-quantize names its output `ggml-model-Q4_0.gguf`, and puts it beside its input. Such
    files take in those of the folder's one unquantized model."""
    found = defaultdict(list)
    inputs = defaultdict(set)
    for name in names:
        found[title := title_of(name)].append(name)
        labels = labels_in_name(os.path.basename(name))  # noqa: PTH119
        if _UNQUANTIZED.intersection(labels[-1:]) and "mmproj" not in title.words:
            inputs[title.folder].add(title)
    for folder, (only, *others) in inputs.items():
        if (
            not others
            and only != (default := Title(folder, _QUANTIZER_DEFAULT))
            and default in found
        ):
            found[default] += found.pop(only)
    return found


def can_reopen(name: str) -> bool:
    """A pipe gives its bytes only once."""
    return bool(scheme(name)) or os.path.isfile(name)  # noqa: PTH113 - Path.is_file can raise
