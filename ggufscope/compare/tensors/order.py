"""What the order test measures, a few rows at a time. docs/quant-proof.md has the method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggufscope.values.decode import Numbers

GROUP = 16
"""So many neighbours share one scale in every rounding type."""
UNDERFLOW = 2.0**-13
"""Values this small may be lost: half of an F16 scale's last step, times Q6_K's largest code."""
# A step's weight stops growing once the source's gap is below this share of it.
_SHARP = 1 / 32
_FLOOR = GROUP * UNDERFLOW**2
KERNEL_CONSTANTS = (_SHARP, _FLOOR)
"""For `values.kernels.pairs`, which must change whenever `row_sums` does."""
# Small enough that the temporaries stay in a core's cache.
_CHUNK = 2**17
# A longer row is measured in parts, each as if it were a row.
_LONGEST_ROW = 2**19

Floats = NDArray[np.float32]


def row_sums(levels: Floats, source: Floats) -> NDArray[np.float64]:
    """All the arithmetic. Takes two matrices of one shape, whose rows are whole groups.

    Gives six sums, each with an entry for every row: the groups that are out of order, the
    squares of the error, the squares of the source, each group's squared relative error (at most
    1), and the slope's numerator and denominator.
    """
    rows = len(levels)
    a, b = levels.reshape(-1, GROUP), source.reshape(-1, GROUP)
    across_a, across_b = a.T.copy(), b.T.copy()
    inverted = np.zeros(len(a), np.bool_)
    for one_a, one_b in zip(across_a, across_b, strict=True):
        inverted |= ((across_b > one_b) & (across_a < one_a)).any(axis=0)
    errors, squares = np.square(across_a - across_b).sum(axis=0), np.square(across_b).sum(axis=0)

    # Where the level steps up between two close source values, both midpoints are the threshold.
    a, b = np.sort(a).T.copy(), np.sort(b).T.copy()
    step, middle_a, middle_b = a[1:] - a[:-1], a[1:] + a[:-1], b[1:] + b[:-1]
    weighted = np.square(step / (b[1:] - b[:-1] + _SHARP * step + 1e-30)) * middle_a
    size = squares + _FLOOR
    above, below = ((weighted * middle).sum(axis=0) / size for middle in (middle_a, middle_b))

    shares = np.minimum(errors / size, 1)
    by_group = np.array([inverted, errors, squares, shares, above, below], np.float64)
    sums: NDArray[np.float64] = by_group.reshape(6, rows, -1).sum(axis=2)
    return sums


@dataclass(frozen=True, slots=True)
class OrderTally:
    """Rows are numbered from 0, straight through a stack of matrices."""

    inversions: int = 0
    """Groups in which a larger source value has a smaller level."""
    inverted_rows: int = 0
    first_inverted_row: int | None = None
    worst_row: int = 0
    worst_row_error: float = 0.0
    """Relative, less what underflow or one outlier explains."""
    above: float = 0.0
    below: float = 0.0
    """The slope's numerator and denominator."""

    def __add__(self, later: "OrderTally") -> "OrderTally":
        worst = later if later.worst_row_error > self.worst_row_error else self
        return OrderTally(
            self.inversions + later.inversions,
            self.inverted_rows + later.inverted_rows,
            (self if self.inversions else later).first_inverted_row,
            worst.worst_row,
            worst.worst_row_error,
            self.above + later.above,
            self.below + later.below,
        )


def measured_length(row: int) -> int:
    """`tally` takes a multiple of this many values."""
    return row if row <= _LONGEST_ROW else math.gcd(row, _LONGEST_ROW)


def tally(levels: Numbers, source: Numbers, start: int, row: int) -> OrderTally:
    """Of two flat arrays that begin at value `start` of a tensor whose rows have `row` values."""
    return tally_of(_all_row_sums(levels, source, measured_length(row)), start, row)


def tallies(levels: list[Numbers], source: list[Numbers], row: int) -> list[OrderTally]:
    """`tally` of many short tensors of one shape, in a few calls to numpy."""
    sums = _all_row_sums(np.concatenate(levels), np.concatenate(source), row)
    sums = sums.reshape(6, len(levels), -1)
    relative, inverted = _row_errors(sums, row), sums[0] > 0
    with np.errstate(all="ignore"):
        columns = (
            sums[0].sum(axis=1).astype(int),
            inverted.sum(axis=1),
            np.where(inverted.any(axis=1), inverted.argmax(axis=1).astype(object), np.array(None)),
            relative.argmax(axis=1),
            relative.max(axis=1),
            *sums[4:].sum(axis=2),
        )
    return [*map(OrderTally, *(column.tolist() for column in columns))]


def tally_of(sums: NDArray[np.float64], start: int, row: int) -> OrderTally:
    """From what `row_sums` gives."""
    inversions, *_, above, below = sums
    length = measured_length(row)
    relative = _row_errors(sums, length)
    with np.errstate(all="ignore"):
        slope = float(above.sum()), float(below.sum())
    numbers = (start + length * np.arange(len(relative))) // row
    inverted, worst = set(numbers[inversions > 0].tolist()), relative.argmax()
    return OrderTally(
        int(inversions.sum()),
        len(inverted),
        min(inverted, default=None),
        int(numbers[worst]),
        float(relative[worst]),
        *slope,
    )


def _all_row_sums(levels: Numbers, source: Numbers, length: int) -> NDArray[np.float64]:
    step = max(1, _CHUNK // length)
    with np.errstate(all="ignore"):
        a, b = (v.astype(np.float32, copy=False).reshape(-1, length) for v in (levels, source))
        parts = [row_sums(a[at : at + step], b[at : at + step]) for at in range(0, len(a), step)]
    return np.concatenate(parts, axis=1)


def _row_errors(sums: NDArray[np.float64], length: int) -> Numbers:
    _, errors, squares, shares, *_ = sums
    lost = UNDERFLOW * math.sqrt(length)
    with np.errstate(all="ignore"):
        relative = np.maximum(np.sqrt(errors) - lost, 0) / np.maximum(np.sqrt(squares), lost)
        # An outlier that is dropped spoils the first measure, and one that is kept the second.
        smaller: Numbers = np.minimum(relative, np.sqrt(shares * GROUP / length))
    return smaller
