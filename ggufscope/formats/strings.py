"""Arrays of strings, kept as the bytes they came in and decoded on demand.

    | u64 length | bytes ... | u64 length | bytes ... | ...

Nothing says where such an array ends, so every string must be stepped over. That walk is nearly
all the work of reading a header.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, overload

from ggufscope.text import decode

ByteOrder = Literal["little", "big"]

RUN = 64
"""Strings are stepped over in runs of this many, and the start of each run is remembered."""
LENGTH_BYTES = 8
LENGTH = {"little": struct.Struct("<Q"), "big": struct.Struct(">Q")}

# Longer tokens are rare, and each further length adds to the time to compile the pattern.
_LONGEST_IN_PATTERN = 48


@cache
def run_pattern() -> re.Pattern[bytes]:
    """Matches one run of short little-endian strings, without a Python step for each."""
    lengths = [*range(1, _LONGEST_IN_PATTERN + 1), 0]
    one = b"|".join(re.escape(n.to_bytes(LENGTH_BYTES, "little")) + b".{%d}" % n for n in lengths)
    return re.compile(b"(?>%s){%d}" % (one, RUN), re.DOTALL)


class StringArray(Sequence[str]):
    """A read-only sequence of strings."""

    __slots__ = ("_count", "_data", "_order", "_runs")

    def __init__(self, data: bytes, count: int, runs: list[int], order: ByteOrder) -> None:
        self._data = data
        self._count = count
        self._runs = runs
        self._order = order

    def raw(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The items from `start` to `stop`, as stored."""
        stop = self._count if stop is None else stop
        if start >= stop:
            return
        data, length_at = self._data, LENGTH[self._order].unpack_from
        end = self._runs[start // RUN]
        for index in range(start - start % RUN, stop):
            begin = end + LENGTH_BYTES
            end = begin + length_at(data, end)[0]
            if index >= start:
                yield data[begin:end]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return map(decode, self.raw())

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(self._count)[index]
        if isinstance(chosen, int):
            return decode(next(self.raw(chosen, chosen + 1)))
        if chosen.step != 1:
            return list(self)[index]
        return [decode(item) for item in self.raw(chosen.start, chosen.stop)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StringArray):
            return NotImplemented
        if self._order == other._order:
            return self._data == other._data
        return list(self.raw()) == list(other.raw())
