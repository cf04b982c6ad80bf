"""Arrays of strings, kept as the bytes they came in and decoded on demand.

    | u64 length | bytes ... | u64 length | bytes ... | ...

Nothing says where such an array ends, so every string must be stepped over. That walk is nearly
all the work of reading a header.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Literal, overload

import numpy as np

from ggufscope.text import decode

ByteOrder = Literal["little", "big"]

RUN = 64
"""Strings are stepped over in runs of this many, and the start of each run is remembered."""
LENGTH_BYTES = 8
LENGTH = {"little": struct.Struct("<Q"), "big": struct.Struct(">Q")}

# Small enough that the search stays in the processor's cache.
_WINDOW = 2**18
_FIRST_BIT = np.array([8 - byte.bit_length() for byte in range(256)], np.intp)


class RunFinder:
    """Finds runs of little-endian strings without a Python step for each.

    A length below 256 is one byte and then seven zeros, which text hardly ever holds. Every such
    place in a window is a guess, and a guess counts only if the length at the one before leads
    exactly to it. What fails that test is left to the plain walk.
    """

    def __init__(self) -> None:
        self._end = 0
        self._starts = self._ends = self._breaks = np.empty(0, np.intp)

    def skip(self, data: memoryview, offset: int, most: int) -> tuple[list[int], int]:
        """The starts of up to `most` whole runs from the string at `offset`, and their end."""
        if offset >= self._end:
            self._search(data, offset)
        first = int(self._starts.searchsorted(offset))
        if first == len(self._starts) or self._starts[first] != offset:
            return [], offset
        last = int(self._breaks[self._breaks.searchsorted(first)])
        stop = first + RUN * min(most, (last + 1 - first) // RUN)
        if stop == first or self._ends[stop - 1] > len(data):
            stop -= RUN  # the last string has not all arrived
        if stop <= first:
            return [], offset
        return self._starts[first:stop:RUN].tolist(), int(self._ends[stop - 1])

    def _search(self, data: memoryview, offset: int) -> None:
        window = np.frombuffer(data, np.uint8)[offset : offset + _WINDOW]
        self._end = offset + len(window)
        zeros = window[1:] == 0
        for step in (1, 2, 3):  # where 2 zeros in a row start, then 4, then 7
            zeros = zeros[:-step] & zeros[step:]
        # Strings start 8 or more bytes apart, so one guess for each 8 is enough, and is quicker.
        eights = np.packbits(zeros)
        hits = np.flatnonzero(eights != 0)
        starts = 8 * hits + _FIRST_BIT.take(eights.take(hits))
        self._starts = starts + offset
        self._ends = self._starts + LENGTH_BYTES + window.take(starts)
        broken = np.flatnonzero(self._ends[:-1] != self._starts[1:])
        self._breaks = np.append(broken, len(starts) - 1)


class StringArray(Sequence[str]):
    """A read-only sequence of strings."""

    __slots__ = ("_count", "_data", "_order", "_runs")

    def __init__(
        self, data: bytes | memoryview, count: int, runs: list[int], order: ByteOrder
    ) -> None:
        """`runs` says where in the file each run starts, and then where the last one ends."""
        self._data = data
        self._count = count
        self._runs = runs
        self._order = order

    def raw(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The items from `start` to `stop`, as stored."""
        stop = self._count if stop is None else min(stop, self._count)
        if start >= stop:
            return
        data, length_at = self._span(start, stop), LENGTH[self._order].unpack_from
        end = 0
        for index in range(start - start % RUN, stop):
            begin = end + LENGTH_BYTES
            end = begin + length_at(data, end)[0]
            if index >= start:
                yield data[begin:end]

    def packed(self) -> bytes:
        """All the items as a little-endian file stores them, each after its length."""
        if self._order == "little":
            return self._span(0, len(self))
        return b"".join(LENGTH["little"].pack(len(item)) + item for item in self.raw())

    def _span(self, start: int, stop: int) -> bytes:
        """The runs that hold these items."""
        first, last = self._runs[start // RUN], self._runs[-(-stop // RUN)]
        return bytes(self._data[first - self._runs[0] : last - self._runs[0]])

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
            return self._span(0, len(self)) == other._span(0, len(other))
        return list(self.raw()) == list(other.raw())
