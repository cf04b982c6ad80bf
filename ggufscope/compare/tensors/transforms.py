"""A tensor's values as they would be after a transform, worked out a part at a time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from ggufscope.values.data import Stored, Values, spans
from ggufscope.values.decode import Numbers, decode

# Each span of a transpose reads the whole matrix, so few large ones are best.
_TRANSPOSED_SPAN = 2**21
# A head is permuted in memory. The largest real ones hold 2M values.
MAX_HEAD_VALUES = 2**23
# Each matrix of a stack costs a step in Python. llama.cpp allows 1,024 experts.
MAX_MATRICES = 4096


class Mapped(Values):
    """A function of each value."""

    def __init__(self, inner: Values, function: Callable[[Numbers], Numbers]) -> None:
        self.shape, self._inner, self._function = inner.shape, inner, function

    @property
    def span(self) -> int:
        return self._inner.span

    def read(self, start: int, stop: int) -> Numbers:
        with np.errstate(all="ignore"):
            return self._function(self._inner.read(start, stop))


class Repacked(Values):
    """A stored tensor, with the bytes of each block rearranged before they are decoded."""

    def __init__(self, inner: Stored, repack: Callable[[NDArray[np.uint8]], None]) -> None:
        self.shape, self._inner, self._repack = inner.shape, inner, repack

    @property
    def span(self) -> int:
        return self._inner.span

    def read(self, start: int, stop: int) -> Numbers:
        kind = self._inner.kind
        raw = np.frombuffer(self._inner.raw(start, stop), np.uint8)
        blocks = raw.reshape(-1, kind.block_bytes).copy()
        self._repack(blocks)
        return decode(blocks, kind, self._inner.order)[start % kind.block_size :][: stop - start]


class Joined(Values):
    """Ranges of other tensors, end to end: stacked experts, or some of a tensor's rows."""

    def __init__(self, shape: tuple[int, ...], parts: Sequence[tuple[Values, int, int]]) -> None:
        self.shape, self._parts = shape, parts
        self._starts = [0, *accumulate(stop - start for _, start, stop in parts)]

    def read(self, start: int, stop: int) -> Numbers:
        found = []
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            inner, first, _ = self._parts[index]
            end, shift = min(stop, self._starts[index + 1]), first - self._starts[index]
            found.append(inner.read(start + shift, end + shift))
            start = end
        return found[0] if len(found) == 1 else np.concatenate(found)


class Transposed(Values):
    """The two fastest axes change places."""

    def __init__(self, inner: Values) -> None:
        *slower, rows, columns = inner.shape
        self.shape, self.inner = (*slower, columns, rows), inner

    @property
    def span(self) -> int:
        return _TRANSPOSED_SPAN

    def read(self, start: int, stop: int) -> Numbers:
        columns, rows = self.shape[-2:]
        found = []
        while start < stop:
            base = start - start % (rows * columns)
            end = min(stop, base + rows * columns)
            first, last = (start - base) // rows, (end - 1 - base) // rows
            # Within one column, only some of the rows are needed.
            top, bottom = (start % rows, (end - 1) % rows + 1) if first == last else (0, rows)
            block = self._columns(base + top * columns, bottom - top, first, last + 1)
            found.append(block.T.reshape(-1)[start % rows - top :][: end - start])
            start = end
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _columns(self, start: int, rows: int, first: int, stop: int) -> Numbers:
        length = self.inner.shape[-1]
        if length > self.inner.span:
            starts = range(start, start + rows * length, length)
            return np.stack([self.inner.read(at + first, at + stop) for at in starts])
        bands = (
            self.inner.read(start + top * length, start + bottom * length).reshape(-1, length)
            for top, bottom in spans(rows, max(1, self.inner.span // length))
        )
        return np.concatenate([band[:, first:stop].copy() for band in bands])


class RopePermuted(Values):
    """Within each head, the two halves' rows are interleaved: 0, 4, 1, 5, 2, 6, 3, 7.

    That takes Hugging Face's RoPE pairs to the adjacent pairs that llama.cpp rotates.
    """

    def __init__(self, inner: Values, heads: int, undo: bool = False) -> None:
        self.shape, self._inner = inner.shape, inner
        half = inner.shape[0] // heads // 2
        self._row = math.prod(inner.shape[1:])
        self._layout = (half, 2) if undo else (2, half)
        self._head = 2 * half * self._row

    @property
    def span(self) -> int:
        return -(-self._inner.span // self._head) * self._head

    def read(self, start: int, stop: int) -> Numbers:
        first, last = start - start % self._head, stop + -stop % self._head
        heads = self._inner.read(first, last).reshape(-1, *self._layout, self._row)
        return heads.swapaxes(1, 2).reshape(-1)[start - first : stop - first]


def can_permute(values: Values, heads: int) -> bool:
    fits = 0 < values.size <= heads * MAX_HEAD_VALUES
    return fits and bool(values.shape) and values.shape[0] % (2 * heads) == 0


def can_transpose(values: Values) -> bool:
    """A stack is transposed a matrix at a time."""
    return len(values.shape) > 1 and math.prod(values.shape[:-2]) <= MAX_MATRICES


def transposed(values: Values) -> Values:
    return values.inner if isinstance(values, Transposed) else Transposed(values)


def rows_of(values: Values, start: int, stop: int) -> Values:
    """Along the slowest axis."""
    row = math.prod(values.shape[1:])
    return Joined((stop - start, *values.shape[1:]), [(values, start * row, stop * row)])


def stacked(parts: Sequence[Values]) -> Values:
    """On a new slowest axis. The parts have one shape."""
    return Joined((len(parts), *parts[0].shape), [(part, 0, part.size) for part in parts])


def half_of_each(values: Values, second: bool) -> Values:
    """The first or second half of the rows of each expert."""
    experts, rows, length = values.shape
    half = rows // 2 * length
    starts = ((2 * expert + second) * half for expert in range(experts))
    return Joined((experts, rows // 2, length), [(values, at, at + half) for at in starts])


def concatenate(first: Values, second: Values) -> Values:
    """For each expert, the rows of one and then those of the other. The two have one shape."""
    experts, rows, length = first.shape
    size = rows * length
    parts = [(part, n * size, (n + 1) * size) for n in range(experts) for part in (first, second)]
    return Joined((experts, 2 * rows, length), parts)


class Gathered(Values):
    """Along one axis, the entries that `index` names, in that order."""

    def __init__(self, inner: Values, axis: int, index: NDArray[np.int64]) -> None:
        axis %= len(inner.shape)
        self.shape = (*inner.shape[:axis], len(index), *inner.shape[axis + 1 :])
        self._inner, self._index, self._length = inner, index, inner.shape[axis]
        self._row = math.prod(inner.shape[axis + 1 :])

    @property
    def span(self) -> int:
        return self._inner.span

    def read(self, start: int, stop: int) -> Numbers:
        row, first = self._row, start // self._row
        outer, at = np.divmod(np.arange(first, -(-stop // row)), len(self._index))
        wanted = outer * self._length + self._index[at]
        start, stop = start - first * row, stop - first * row
        if row > self.span:
            parts = [(self._inner, n * row, (n + 1) * row) for n in wanted.tolist()]
            return Joined((len(parts), row), parts).read(start, stop)
        # One read for each span of the source that holds any of the rows.
        order = np.argsort(wanted, kind="stable")
        edges = np.flatnonzero(np.diff(wanted[order] // (self.span // row))) + 1
        found = []
        for rows in np.split(wanted[order], edges):
            low, high = int(rows[0]), int(rows[-1]) + 1
            found.append(self._inner.read(low * row, high * row).reshape(-1, row)[rows - low])
        return np.concatenate(found)[np.argsort(order, kind="stable")].reshape(-1)[start:stop]


def reshaped(values: Values, shape: tuple[int, ...]) -> Values:
    return Joined(shape, [(values, 0, values.size)])


def padded(values: Values, rows: int) -> Values:
    """With rows of zeros, up to that many."""
    shape = (rows, *values.shape[1:])
    return Joined(shape, [(values, 0, values.size), (_Zeros(), 0, math.prod(shape) - values.size)])


class _Zeros(Values):
    def read(self, start: int, stop: int) -> Numbers:
        return np.zeros(stop - start, np.float32)


def multiplied(values: Values, factor: float, first: int, stop: int) -> Values:
    """With rows `first` to `stop` times the factor."""
    row, scaled = math.prod(values.shape[1:]), Mapped(values, lambda part: part * factor)
    edges = (0, first * row, stop * row, values.size)
    return Joined(values.shape, [*zip((values, scaled, values), edges, edges[1:], strict=False)])
