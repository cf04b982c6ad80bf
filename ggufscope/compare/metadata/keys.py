"""Compares two files' keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from gguf import Keys

from ggufscope.compare.metadata.items import text_diff
from ggufscope.formats.header import Array, Field, Value, plain
from ggufscope.formats.strings import StringArray
from ggufscope.values.decode import Numbers

# Enough to see the pattern; the count is always of all.
MOST_ITEMS = 1000
_SHARDING = (
    Keys.Split.LLM_KV_SPLIT_NO,
    Keys.Split.LLM_KV_SPLIT_COUNT,
    Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT,
)
BY_TOKEN = (Keys.Tokenizer.SCORES, Keys.Tokenizer.TOKEN_TYPE)
"""The arrays that have an item for each token."""
_ARRAYS = (np.ndarray, StringArray, list)


@dataclass(frozen=True, slots=True)
class ItemChange:
    index: int
    a: Any
    """None past the array's end."""
    b: Any


@dataclass(frozen=True, slots=True)
class KeyDiff:
    key: str
    status: Literal["only-a", "only-b", "changed", "retyped"]
    """`retyped` has the same value in another type."""
    a: Field | None = field(compare=False)
    b: Field | None = field(compare=False)
    changed_items: int = 0
    items: tuple[ItemChange, ...] = ()
    """The first MOST_ITEMS of them."""
    text_diff: str | None = None
    """For a chat template, or other text of several lines."""


def compare_keys(a: Mapping[str, Field], b: Mapping[str, Field]) -> list[KeyDiff]:
    found = (_compare(key, a.get(key), b.get(key)) for key in {**a, **b} if key not in _SHARDING)
    return [diff for diff in found if diff]


def _compare(key: str, a: Field | None, b: Field | None) -> KeyDiff | None:
    if a is None or b is None:
        return KeyDiff(key, "only-a" if a else "only-b", a, b)
    if _equal(a.value, b.value):
        return None if a.types == b.types else KeyDiff(key, "retyped", a, b)
    if a.items is not None and b.items is not None:
        changed = _changed_indexes(a.items, b.items)
        first = [int(index) for index in changed[:MOST_ITEMS]]
        items = tuple(ItemChange(at, _item(a.items, at), _item(b.items, at)) for at in first)
        return KeyDiff(key, "changed", a, b, len(changed), items)
    if isinstance(a.value, str) and isinstance(b.value, str):
        template = key.startswith(Keys.Tokenizer.CHAT_TEMPLATE)
        if template or "\n" in a.value or "\n" in b.value:
            return KeyDiff(key, "changed", a, b, text_diff=text_diff(a.value, b.value))
    return KeyDiff(key, "changed", a, b)


def _equal(a: Value | None, b: Value | None) -> bool:
    """NaN equals NaN."""
    if isinstance(a, StringArray) and isinstance(b, StringArray):
        return a == b
    if isinstance(a, _ARRAYS) and isinstance(b, _ARRAYS):
        return len(a) == len(b) and not len(_changed_indexes(a, b))
    scalars = isinstance(a, int | float | str) and isinstance(b, int | float | str)
    return scalars and bool(a == b or (a != a and b != b))


def _changed_indexes(a: Array, b: Array) -> Numbers:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        shared = min(len(a), len(b))
        changed = np.ones(max(len(a), len(b)), bool)
        a, b = a[:shared], b[:shared]
        changed[:shared] = (a != b) & ((a == a) | (b == b))
        return np.flatnonzero(changed)
    return np.flatnonzero(np.fromiter((not _equal(*pair) for pair in zip_longest(a, b)), bool))


def _item(items: Array, index: int) -> Any:
    if index >= len(items):
        return None
    return items[index].item() if isinstance(items, np.ndarray) else plain(items[index])
