"""Decides which files are quants of one model, for `check` and `card`.

It goes by file names and identity keys. Contents cannot tell: a merged LoRA has the shapes and
norms of its base.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from gguf import Keys

from ggufscope.describe.quant_mix import labels_in_name, without_labels
from ggufscope.model.model import Model
from ggufscope.sources.names import SHARD_NAME, display_name, scheme
from ggufscope.text import encode

IDENTITY_KEYS = (
    Keys.General.ARCHITECTURE,
    Keys.General.NAME,
    Keys.General.BASENAME,
    Keys.General.FINETUNE,
    Keys.General.VERSION,
)
Identity = tuple[bytes | None, ...]
"""A hash of each of IDENTITY_KEYS."""

_SEPARATORS = re.compile(r"[-_.: ]+")
_QUANTIZING_WORDS = {"", "i1", "imat", "imatrix", "gguf", "pure"}
# Looser than a label, which is a claim that gets checked: q4km, Q4, 4bit, 4.5bpw, Q4_0_4_8.
_VAGUE_QUANT = re.compile(
    r"(?i)(?<![a-z0-9])(?:i?q[1-8](?:k[sml]?|x{1,2}s|nl)?(?![a-z0-9_])"
    r"|[0-9]{1,2}(?:\.[0-9]+)?-?(?:bits?|bpw)(?![a-z0-9]))|(?<=q4_0)_[48]_[48](?![a-z0-9])"
)
_QUANTIZER_DEFAULT = ("ggml", "model")
_UNQUANTIZED = {"F16", "BF16", "F32"}
_DEFAULT_WORDS = {"ggml", "model", "unsloth"}
"""Tools name any model with these."""
_MIN_MAJORITY = 3


class _Identified(Protocol):
    @property
    def identity(self) -> Identity: ...


_File = TypeVar("_File", bound=_Identified)


def quant_groups(
    names: Iterable[str], read: Callable[[str], _File | None]
) -> Iterator[list[list[_File]]]:
    """For each base name, its files in groups that are quants of one model.

    `read` gives None for a file that is no model. It is called for one base name at a time, so a
    caller need keep nothing of the others.
    """
    for base, same_name in _by_base_name(names).items():
        if files := [file for file in map(read, same_name) if file is not None]:
            yield _by_identity(files, named=not _DEFAULT_WORDS.issuperset(base.words))


def identity_of(model: Model) -> Identity:
    texts = map(model.string, IDENTITY_KEYS)
    return tuple(hashlib.sha256(encode(text)).digest() if text else None for text in texts)


def _by_identity(files: Sequence[_File], named: bool) -> list[list[_File]]:
    """Split files by identity keys. A lone file joins a majority of 3 or more, if `named`.

    The converter names a model after its folder, so a stale quant may be "Checkpoint 500".
    """
    groups = defaultdict(list)
    for file in files:
        groups[file.identity].append(file)
    first, *rest = sorted(groups.values(), key=len, reverse=True)
    if named and len(first) >= _MIN_MAJORITY and 2 * len(first) > len(files):
        first += [group[0] for group in rest if len(group) == 1]
        rest = [group for group in rest if len(group) > 1]
    return [first, *rest]


class BaseName(NamedTuple):
    """A file's folder and name, less what tells one quant from another."""

    folder: str
    words: tuple[str, ...]


def base_name(name: str) -> BaseName:
    """`a/Q8_0/m.Q8_0-00001-of-00002.gguf` and `a/m-F16.gguf` have the same base name."""
    shown = display_name(name) if scheme(name) else os.path.abspath(name)  # noqa: PTH100
    folder, _, filename = shown.replace(os.sep, "/").rpartition("/")
    shard = SHARD_NAME.fullmatch(filename)
    words, labels = _words(shard["stem"] if shard else filename)
    above, _, last = folder.rpartition("/")
    rest, folder_labels = _words(last)
    # A folder with other words or another label, such as run-bf16/, may be a training run.
    if folder_labels and labels[-1:] in ([], folder_labels[-1:]) and rest in ((), words):
        folder = above
    return BaseName(folder, words)


def _words(name: str) -> tuple[tuple[str, ...], list[str]]:
    rest, labels = without_labels(_VAGUE_QUANT.sub("", name))
    return tuple(w for w in _SEPARATORS.split(rest.lower()) if w not in _QUANTIZING_WORDS), labels


def _by_base_name(names: Iterable[str]) -> dict[BaseName, list[str]]:
    """Group names. `ggml-model-Q4_0.gguf` goes with the folder's one unquantized model, since
    llama-quantize writes that name beside its input."""
    found = defaultdict(list)
    inputs = defaultdict(set)
    for name in names:
        found[base := base_name(name)].append(name)
        labels = labels_in_name(os.path.basename(name))  # noqa: PTH119
        if _UNQUANTIZED.intersection(labels[-1:]) and "mmproj" not in base.words:
            inputs[base.folder].add(base)
    for folder, (only, *others) in inputs.items():
        default = BaseName(folder, _QUANTIZER_DEFAULT)
        if not others and only != default and default in found:
            found[default] += found.pop(only)
    return found
