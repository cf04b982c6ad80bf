"""Sums over chunks of values, by the compiled kernels where they are loaded, or else by numpy.

The two differ only in the order of their additions. A NaN or an infinity spoils the sums, and it
is for the caller to notice that.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.values import fast
from ggufscope.values.data import Chunk
from ggufscope.values.decode import Numbers

# numpy adds at most this many squares in float32, and those sums in float64.
_LONGEST_RUN = 2048
_DOT_ROW = 256


class ValueSums(NamedTuple):
    low: float
    high: float
    zeros: int
    total: float
    squares: float


class PairSums(NamedTuple):
    """Sums of squares with an entry for each row, and two maxima over all rows."""

    a: NDArray[np.float64]
    b: NDArray[np.float64]
    error: NDArray[np.float64]
    largest: float
    """The largest magnitude of A − B."""
    peak: float
    """The largest magnitude of B."""


def value_sums(chunk: Chunk) -> ValueSums:
    """Sum a chunk of float32 values, which is not empty, in float64."""
    if (kernel := fast.kernel("measure")) and (arguments := _kernel_arguments(chunk)):
        return ValueSums(*kernel(*arguments, chunk.size))
    lows, highs, *sums = zip(*(_value_sums(part.decoded()) for part in chunk.pieces()), strict=True)
    return ValueSums(min(lows), max(highs), *map(sum, sums))


def pair_sums(a: Chunk, b: Chunk, row: int) -> PairSums:
    """Compare two chunks of one size, as float32, in rows of `row` values."""
    kernel = fast.kernel("compare") if row % fast.LANES == 0 else None
    if kernel and (of_a := _kernel_arguments(a)) and (of_b := _kernel_arguments(b)):
        rows = np.empty((3, a.size // row))
        largest, peak = kernel(*of_a, *of_b, a.size, rows)
        return PairSums(rows[0], rows[1], rows[2], largest, peak)
    with np.errstate(all="ignore"):
        x, y = (chunk.decoded().astype(np.float32, copy=False) for chunk in (a, b))
        error = x - y
        of_x, of_y, of_error = (_row_squares(values, row) for values in (x, y, error))
        return PairSums(of_x, of_y, of_error, peak_of(error), peak_of(y))


def dot(a: Numbers, b: Numbers) -> float:
    """The dot product, in short sums: a long one would lose digits, and start BLAS's threads."""
    whole = a.size - a.size % _DOT_ROW
    rows = a[:whole].reshape(-1, 1, _DOT_ROW) @ b[:whole].reshape(-1, _DOT_ROW, 1)
    return float(rows.sum(dtype=np.float64)) + float(a[whole:] @ b[whole:])


def peak_of(values: Numbers) -> float:
    """The largest magnitude."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def _kernel_arguments(chunk: Chunk) -> tuple[int, Numbers, int] | None:
    """A decoder's address, the bytes that it reads, and how many of them make a tile."""
    if chunk.size % fast.LANES or chunk.dtype != np.float32:
        return None
    if (kind := chunk.kind) and (decoder := fast.decoder(kind.name)):
        return decoder, chunk.data, fast.TILE // kind.block_size * kind.block_bytes
    if decoder := fast.decoder("F32"):
        return decoder, np.ascontiguousarray(chunk.decoded()).view(np.uint8), 4 * fast.TILE
    return None


def _value_sums(values: Numbers) -> ValueSums:
    with np.errstate(all="ignore"):
        low, high = float(values.min()), float(values.max())
        zeros = int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
        wide = values.astype(np.float64)
        return ValueSums(low, high, zeros, float(np.einsum("i->", wide)), dot(wide, wide))


def _row_squares(values: Numbers, row: int) -> NDArray[np.float64]:
    if row == values.size:
        return np.array([dot(values, values)])
    run = row if row <= _LONGEST_RUN else math.gcd(row, _LONGEST_RUN)
    runs = (values.reshape(-1, 1, run) @ values.reshape(-1, run, 1)).reshape(-1, row // run)
    sums: NDArray[np.float64] = runs.sum(axis=1, dtype=np.float64)
    return sums
