"""The order test: whether a tensor of a type that rounds each value was made from another.

Within a group that shares one scale, a larger source value never gets a smaller level, whatever
the scale. Every row's error is measured; order and slope are tested on a sample of the rows.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ggufscope.compare.tensors.distance import Difference
from ggufscope.compare.tensors.tolerances import BOUNDS, UNDERFLOW, Tolerance
from ggufscope.values.data import Chunk
from ggufscope.values.decode import Numbers
from ggufscope.values.sums import PairSums

GROUP = 16
"""So many neighbours share one scale in every rounding type."""
# Types that round each value to the nearest level, with how far from 1 the slope may be.
SLOPE_LIMITS = {
    **dict.fromkeys(("Q8_0", "Q6_K", "Q5_K", "Q4_K"), 0.01),
    **dict.fromkeys(("Q5_0", "Q5_1", "Q4_0", "Q4_1", "IQ4_XS", "IQ4_NL"), 0.02),
    **dict.fromkeys(("MXFP4", "NVFP4", "Q3_K", "Q2_K"), 0.02),
}
# The fewest groups to test in a tensor. The coarser the levels, the fewer groups a change inverts.
_SAMPLE_GROUPS = {
    **dict.fromkeys(("Q8_0", "Q6_K"), 512),
    **dict.fromkeys(("Q5_K", "Q5_0", "Q5_1"), 1024),
    **dict.fromkeys(("Q4_K", "Q4_0", "Q4_1", "IQ4_XS", "IQ4_NL"), 4096),
    **dict.fromkeys(("MXFP4", "NVFP4", "Q3_K"), 16384),
    "Q2_K": 32768,
}
# Two quants show less of each other than one shows of its source.
_BETWEEN_QUANTS = 4
# However large the tensor, every so many rows is tested, so that no expert goes without.
_LONGEST_STRIDE = 127
# A slope fitted to few values may be off by this many times error / √count.
_SLOPE_SPREAD = 4.0
# One row may have this many times the error that its tensor may have,
_ROW_SLACK = 3.0
# but a row of zeros never passes.
_MOST_ROW_ERROR = 0.8
# A step's weight stops growing once the source's gap is below this share of it.
_SHARP = 1 / 32
# Values tested at once: few enough that the temporaries stay in a core's cache.
_BATCH = 2**15

ProofFault = Literal["order", "slope", "row"]
Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class OrderProof:
    """The result of the order test. Rows count from 0, straight through a stack of matrices."""

    groups: int
    """How many groups of 16 neighbours were tested."""
    inversions: int
    """Those in which A and B are in opposite orders."""
    inverted_rows: int
    first_inverted_row: int | None
    slope: float | None
    """A over B. None if no group has two levels."""
    slope_limit: float
    """How far from 1 it may be."""
    worst_row: int
    worst_row_error: float
    row_limit: float

    @property
    def fault(self) -> ProofFault | None:
        if self.inversions:
            return "order"
        if self.slope is not None and abs(self.slope - 1) > self.slope_limit:
            return "slope"
        return "row" if self.has_wrong_row else None

    @property
    def has_wrong_row(self) -> bool:
        return self.worst_row_error > self.row_limit


@dataclass(frozen=True, slots=True)
class OrderCounts:
    """What the order test found in some rows. Those of consecutive ranges add up."""

    groups: int = 0
    inversions: int = 0
    inverted_rows: int = 0
    first_inverted_row: int | None = None
    worst_row: int = 0
    worst_row_error: float = 0.0
    """Relative, less what underflow or one outlier explains."""
    above: float = 0.0
    below: float = 0.0
    """The slope's numerator and denominator."""

    def __add__(self, later: "OrderCounts") -> "OrderCounts":
        worst = later if later.worst_row_error > self.worst_row_error else self
        return OrderCounts(
            self.groups + later.groups,
            self.inversions + later.inversions,
            self.inverted_rows + later.inverted_rows,
            (self if self.inversions else later).first_inverted_row,
            worst.worst_row,
            worst.worst_row_error,
            self.above + later.above,
            self.below + later.below,
        )


@dataclass(frozen=True, slots=True)
class OrderTest:
    """The order test for a pair of tensors, of which at least one has a type in SLOPE_LIMITS."""

    type_a: str
    type_b: str
    size: int
    row: int
    """The values in a row."""
    length: int
    """The values that are measured as one row: fewer, if a row is very long."""
    tolerance: Tolerance

    @property
    def levels_in_a(self) -> bool:
        """Whether A is the coarser of the two."""
        return BOUNDS.get(self.type_a, 0) >= BOUNDS.get(self.type_b, 0)

    @property
    def quantized(self) -> list[str]:
        return [name for name in (self.type_a, self.type_b) if name in SLOPE_LIMITS]

    @property
    def row_limit(self) -> float:
        return min(_ROW_SLACK * self.tolerance.relative, _MOST_ROW_ERROR)

    @property
    def stride(self) -> int:
        """Rows from one sample to the next. It is odd, so as not to keep step with the heads."""
        wanted = max(_SAMPLE_GROUPS[name] for name in self.quantized)
        wanted *= _BETWEEN_QUANTS if len(self.quantized) == 2 else 1
        return min(max(0, self.size // GROUP // wanted - 1) | 1, _LONGEST_STRIDE)

    def count(self, a: Chunk, b: Chunk, sums: PairSums, start: int) -> OrderCounts:
        """Test a range's share of the sample, its worst row, and any row near the limit."""
        errors = _relative_errors(sums.error, sums.b if self.levels_in_a else sums.a, self.length)
        chosen = errors > 0.99 * self.row_limit
        chosen[-(start // self.length) % self.stride :: self.stride] = True
        chosen[errors.argmax()] = True
        picked = np.flatnonzero(chosen)
        rows = a.rows(picked, self.length), b.rows(picked, self.length)
        return self._counts(*rows, (start + picked * self.length) // self.row)[0]

    def count_whole(self, a: list[Numbers], b: list[Numbers]) -> list[OrderCounts]:
        """Test every row of many small pairs, in a few calls to numpy."""
        with np.errstate(over="ignore"):
            x, y = (np.concatenate(v, dtype=np.float32).reshape(-1, self.row) for v in (a, b))
        return self._counts(x, y, np.arange(self.size // self.row))

    def judge(self, counts: OrderCounts, found: Difference) -> OrderProof:
        slope = None
        if counts.above > 0 and counts.below > 0:
            slope = counts.above / counts.below if self.levels_in_a else counts.below / counts.above
        quantized = self.quantized
        # Between two quants, the finer one's own error blurs the thresholds.
        blur = min(BOUNDS[name] for name in quantized) ** 2 if len(quantized) == 2 else 0.0
        spread = _SLOPE_SPREAD * min(found.relative_error, 1) / math.sqrt(counts.groups * GROUP)
        underflow = self.tolerance.limit(found) - self.tolerance.relative
        return OrderProof(
            counts.groups,
            counts.inversions,
            counts.inverted_rows,
            counts.first_inverted_row,
            slope,
            max(SLOPE_LIMITS[name] for name in quantized) + blur + spread + underflow,
            counts.worst_row,
            counts.worst_row_error,
            self.row_limit,
        )

    def _counts(self, a: Floats, b: Floats, numbers: NDArray[np.intp]) -> list[OrderCounts]:
        """`a` and `b` hold the rows with these numbers, from each of one or more tensors."""
        levels, source = (a, b) if self.levels_in_a else (b, a)
        step = max(1, _BATCH // self.length)
        with np.errstate(all="ignore"):
            parts = [row_sums(levels[n:][:step], source[n:][:step]) for n in range(0, len(a), step)]
            sums = np.concatenate(parts, axis=1).reshape(6, -1, len(numbers))
            inversions, errors, squares, shares, above, below = sums
            # An outlier that is dropped spoils the first measure, and one that is kept the second.
            worst = np.minimum(
                _relative_errors(errors, squares, self.length),
                np.sqrt(shares * GROUP / self.length),
            )
            totals = (column.sum(axis=1).tolist() for column in (inversions, above, below))
        inverted = (set(numbers[flags].tolist()) for flags in inversions > 0)
        worst_rows = numbers[worst.argmax(axis=1)].tolist(), worst.max(axis=1).tolist()
        groups = len(numbers) * self.length // GROUP
        return [
            OrderCounts(groups, int(count), len(rows), min(rows, default=None), row, error, *slope)
            for rows, row, error, count, *slope in zip(inverted, *worst_rows, *totals, strict=True)
        ]


def row_sums(levels: Floats, source: Floats) -> NDArray[np.float64]:
    """Measure two matrices of one shape, whose rows are whole groups.

    Gives six sums, each with an entry for every row: the groups that are out of order, the
    squares of the error, the squares of the source, each group's squared relative error (at most
    1), and the slope's numerator and denominator.
    """
    groups = levels.reshape(-1, GROUP), source.reshape(-1, GROUP)
    a, b = (values.T.copy() for values in groups)
    opposite = b[:, None] > b
    opposite &= a[:, None] < a
    inverted = opposite.reshape(GROUP**2, -1).any(axis=0)
    errors, squares = np.square(a - b).sum(axis=0), np.square(b).sum(axis=0)

    # Where the level steps up between two close source values, both midpoints are the threshold.
    a, b = (np.sort(values).T.copy() for values in groups)
    step, middle_a, middle_b = a[1:] - a[:-1], a[1:] + a[:-1], b[1:] + b[:-1]
    weighted = np.square(step / (b[1:] - b[:-1] + _SHARP * step + 1e-30)) * middle_a
    size = squares + GROUP * UNDERFLOW**2
    above, below = ((weighted * middle).sum(axis=0) / size for middle in (middle_a, middle_b))

    shares = np.minimum(errors / size, 1)
    by_group = np.array([inverted, errors, squares, shares, above, below], np.float64)
    sums: NDArray[np.float64] = by_group.reshape(6, len(levels), -1).sum(axis=2)
    return sums


def _relative_errors(errors: Numbers, squares: Numbers, length: int) -> Numbers:
    """Each row's ‖A−B‖/‖B‖ from its sums of squares, less what underflow explains."""
    lost = UNDERFLOW * math.sqrt(length)
    with np.errstate(all="ignore"):
        found: Numbers = np.maximum(np.sqrt(errors) - lost, 0) / np.maximum(np.sqrt(squares), lost)
    return found
