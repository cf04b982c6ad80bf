"""The codebook test: whether a tensor of type IQ1, IQ2 or IQ3 was made from another.

These types choose several values together, so they keep no order, and an imatrix moves their error
over a wide range. The test rests on what no imatrix changes: the signs, the size of each block,
and the error in the columns that the quantizer favoured.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufscope.compare.tensors.tolerances import UNDERFLOW
from ggufscope.text import plural
from ggufscope.values.data import Chunk
from ggufscope.values.decode import Numbers
from ggufscope.values.sums import PairSums

Floats = NDArray[np.float32]


class Codebook(NamedTuple):
    """What a type achieves on real weights, whatever the imatrix."""

    flips: int | None
    """How many of 8 neighbours may have the wrong sign. None if the type stores no signs."""
    scales: tuple[float, float]
    """The least and the most for the size of a typical block, over that of its source."""
    sound: float
    wrong: float
    """The miss in the favoured columns passes up to `sound`, and fails above `wrong`."""
    group: int = 32
    """So many neighbours share one scale."""


# IQ2_XXS, IQ2_XS and IQ3_XXS store seven signs of eight, and the last follows from their parity.
CODEBOOKS = {
    "IQ3_S": Codebook(0, (0.85, 1.15), 0.23, 0.26),
    "IQ3_XXS": Codebook(1, (0.85, 1.15), 0.28, 0.3),
    "IQ2_S": Codebook(0, (0.8, 1.2), 0.35, 0.41),
    "IQ2_XS": Codebook(1, (0.8, 1.2), 0.36, 0.4),
    "IQ2_XXS": Codebook(1, (0.8, 1.2), 0.44, 0.48),
    "IQ1_M": Codebook(None, (0.7, 1.35), 0.05, 0.055, group=16),
    "IQ1_S": Codebook(None, (0.7, 1.25), 0.05, 0.055),
}

_ENTRY, _BLOCK, _SUPERBLOCK = 8, 32, 256
# Rows sampled from each range. With under half as many, the favoured columns cannot be found.
_SAMPLE_ROWS = 32
# Favoured columns are looked for in about this many blocks of a row.
_COLUMN_BLOCKS = 48
# Q8_0 turns a value below 1/254 of its block's largest into zero, and so loses its sign.
_SIGN_MARGIN = 1 / 200
# A row is tested if its error or its size is this many times off that of the median row,
_SUSPECT = 1.25
# or its error is above this.
_SUSPECT_ERROR = 0.9
# A row holds other values if its blocks' mean cosine is below the first, or so far below that of
# the median row.
_LEAST_COSINE, _COSINE_DROP = 0.45, 0.15
# A row is scaled if three quarters of its blocks are this many times off the median row's size.
_ROW_SCALE = 1.5
# Both limits are widened by this over √blocks.
_ROW_SPREAD = 0.3
# A block this far below the largest of its superblock has a coarse scale, and so more error.
_FINE_SCALE = 0.4
# The miss over few values may be off by this many standard errors.
_MISS_SPREAD = 3.0


class CodebookFault(NamedTuple):
    cause: Literal["wrong-row", "scaled", "other-weights"]
    text: str


@dataclass(frozen=True, slots=True)
class CodebookCounts:
    """What the codebook test found in some rows. Those of consecutive ranges add up."""

    wrong_rows: int = 0
    """Rows that are unrelated to the source's, or partly zero."""
    scaled_rows: int = 0
    wrong_signs: int = 0
    """Groups of 8 with more wrong signs than the type allows."""
    sampled_rows: int = 0
    log_scales: float = 0.0
    """The sum, over the sampled rows, of the logarithm of their size over the source's."""
    favoured: int = 0
    misses: float = 0.0
    """Values in favoured columns, and the sum of `_misses` over them."""
    first_wrong_row: int | None = None
    first_scaled_row: int | None = None

    def __add__(self, later: "CodebookCounts") -> "CodebookCounts":
        return CodebookCounts(
            self.wrong_rows + later.wrong_rows,
            self.scaled_rows + later.scaled_rows,
            self.wrong_signs + later.wrong_signs,
            self.sampled_rows + later.sampled_rows,
            self.log_scales + later.log_scales,
            self.favoured + later.favoured,
            self.misses + later.misses,
            (self if self.wrong_rows else later).first_wrong_row,
            (self if self.scaled_rows else later).first_scaled_row,
        )


@dataclass(frozen=True, slots=True)
class CodebookTest:
    """The codebook test for a tensor of a type in CODEBOOKS, against floats or Q8_0."""

    type: str
    levels_in_a: bool
    """Whether A is the tensor of that type."""
    size: int
    row: int
    """The values in a row."""
    length: int
    """The values that are measured as one row: fewer, if a row is very long."""

    def count(self, a: Chunk, b: Chunk, sums: PairSums, start: int) -> CodebookCounts:
        """Test a sample of a range's rows, and every row whose error or size stands out."""
        count = len(sums.error)
        sample = np.zeros(count, np.bool_)
        sample[np.linspace(0, count - 1, _SAMPLE_ROWS).round().astype(np.intp)] = True
        with np.errstate(all="ignore"):
            picked = np.flatnonzero(sample | self._suspects(sums))
            sides = (a, b) if self.levels_in_a else (b, a)
            levels, source = (
                side.rows(picked, self.length).reshape(len(picked), -1, _BLOCK) for side in sides
            )
            numbers = (start + picked * self.length) // self.row
            return _count(CODEBOOKS[self.type], levels, source, sample[picked], numbers)

    def fault(self, counts: CodebookCounts) -> CodebookFault | None:
        """What shows that the tensor was not made from the other, if anything does."""
        book, rows = CODEBOOKS[self.type], self.size // self.length
        if counts.wrong_rows > max(1, rows // 2):
            return CodebookFault("other-weights", "most rows hold other values")
        miss, spread = self._miss(counts)
        too_far = miss > book.wrong + spread
        if counts.wrong_signs or (too_far and book.flips is None):
            what = "signs" if counts.wrong_signs else "levels"
            text = f"made from other weights, or from a coarse quant: {self.type} of these"
            return CodebookFault("other-weights", f"{text} would have other {what}")
        if counts.wrong_rows:
            text = _rows_text(counts.wrong_rows, counts.first_wrong_row, "other values")
            return CodebookFault("wrong-row", text)
        scale = math.exp(counts.log_scales / counts.sampled_rows) if counts.sampled_rows else 1
        if not book.scales[0] <= scale <= book.scales[1]:
            scale = scale if self.levels_in_a else 1 / scale
            return CodebookFault("scaled", f"scaled by about {scale:.1f}")
        if counts.scaled_rows:
            text = _rows_text(counts.scaled_rows, counts.first_scaled_row, "scaled values")
            return CodebookFault("wrong-row", text)
        if too_far:
            text = f"made from other weights: more error than {self.type} has with any imatrix"
            return CodebookFault("other-weights", text)
        return None

    def why_unverified(self, counts: CodebookCounts) -> str:
        """For a tensor with no fault, why it is not shown to be sound either. Empty if it is."""
        book = CODEBOOKS[self.type]
        if not counts.sampled_rows:
            return f"its values are too small for {self.type} to hold"
        if book.flips is None and not counts.favoured:
            return f"it has too few rows to tell {self.type}'s own error from other weights"
        if self._miss(counts)[0] > book.sound:
            return f"it has more error than {self.type} usually has, but too little to be sure"
        return ""

    def _miss(self, counts: CodebookCounts) -> tuple[float, float]:
        """The miss in the favoured columns, and how much of it chance may explain."""
        if not counts.favoured:
            return 0.0, 0.0
        book, mean = CODEBOOKS[self.type], counts.misses / counts.favoured
        if book.flips is None:
            return mean, _MISS_SPREAD * math.sqrt(book.wrong / counts.favoured)
        return math.sqrt(mean), _MISS_SPREAD * book.wrong / math.sqrt(counts.favoured)

    def _suspects(self, sums: PairSums) -> Numbers:
        levels, source = (sums.a, sums.b) if self.levels_in_a else (sums.b, sums.a)
        floor = self.length * UNDERFLOW**2
        errors = np.sqrt(sums.error / (source + floor))
        sizes = np.sqrt((levels + floor) / (source + floor))
        sizes /= np.median(sizes)
        found: Numbers = errors >= min(errors.max(), _SUSPECT * np.median(errors), _SUSPECT_ERROR)
        return found | (sizes > _SUSPECT) | (sizes < 1 / _SUSPECT)


def _count(
    book: Codebook, levels: Floats, source: Floats, sample: Numbers, numbers: Numbers
) -> CodebookCounts:
    """Test rows of blocks. `sample` marks the rows that were taken without regard to error."""
    of_levels, of_source, products = (
        np.einsum("ijk,ijk->ij", x, y)
        for x, y in ((levels, levels), (source, source), (levels, source))
    )
    held = of_source > _BLOCK * UNDERFLOW**2
    # A block is all one value if the imatrix gives it no weight, or a neighbour is far larger.
    live = held & (levels != levels[..., :1]).any(axis=2)
    blocks = live.sum(axis=1)
    sample, chance = sample & (blocks > 0), _ROW_SPREAD / np.sqrt(blocks)

    cosines = np.where(live, products / np.sqrt(of_levels) / np.sqrt(of_source), 0).sum(1) / blocks
    least = max(_LEAST_COSINE, _median(cosines[sample]) - _COSINE_DROP) - chance
    zeroed = np.any(_by_superblock(held & (of_levels == 0)).all(axis=2), axis=1)
    wrong = (cosines < least) | zeroed | (held.all(axis=1) & (blocks == 0))
    sample, live = sample & ~wrong, live & ~wrong[:, None]

    ratios = np.sort(np.where(live, np.sqrt(of_levels / of_source), np.nan))
    low, middle, high = (
        ratios[np.arange(len(ratios)), np.round(share * (blocks - 1)).astype(np.intp)]
        for share in (0.25, 0.5, 0.75)
    )
    usual, most = _median(middle[sample]), _ROW_SCALE + chance
    scaled = (high < usual / most) | (low > usual * most)

    largest = _by_superblock(of_source).max(axis=2).repeat(_SUPERBLOCK // _BLOCK, axis=1)
    typical = live & (of_source > _FINE_SCALE**2 * largest)
    thinned = sample & ~scaled, slice(None, None, -(-live.shape[1] // _COLUMN_BLOCKS))
    return CodebookCounts(
        int(wrong.sum()),
        int(scaled.sum()),
        0 if book.flips is None else _wrong_signs(levels, source, live, book.flips),
        int(sample.sum()),
        float(np.log(middle[sample]).sum()),
        *_favoured(book, levels[thinned], source[thinned], typical[thinned]),
        min(numbers[wrong].tolist(), default=None),
        min(numbers[scaled].tolist(), default=None),
    )


def _by_superblock(blocks: Numbers) -> Numbers:
    return blocks.reshape(len(blocks), -1, _SUPERBLOCK // _BLOCK)


def _median(values: Numbers) -> float:
    return float(np.median(values)) if values.size else 1.0


def _wrong_signs(levels: Floats, source: Floats, live: Numbers, allowed: int) -> int:
    opposite = (levels * source < 0) & live[..., None]
    # Eight flags make one word, which is a power of two if only one of them is set.
    words = opposite.view(np.uint64)
    doubtful = (words & (words - 1) if allowed else words).any(axis=2)
    sizes = np.abs(source[doubtful])
    clear = sizes > _SIGN_MARGIN * sizes.max(axis=1, keepdims=True) + UNDERFLOW / 16
    flips = (opposite[doubtful] & clear).reshape(-1, _ENTRY).sum(axis=1)
    return int(np.count_nonzero(flips > allowed))


def _favoured(book: Codebook, levels: Floats, source: Floats, live: Numbers) -> tuple[int, float]:
    """Count the values in the better half of each 8 columns, and add up their misses.

    An imatrix trades accuracy in some columns for that in others, so the better half does no worse
    than a quant without one. Half of the rows choose the columns for the other half.
    """
    if len(levels) < _SAMPLE_ROWS // 2:
        return 0, 0.0
    misses = np.where(live[..., None], _misses(book, levels, source), 0)
    halves = [misses[n::2].sum(axis=0).reshape(-1, _ENTRY) for n in (0, 1)]
    total = 0.0
    for choosing, counted in (halves, halves[::-1]):
        best = np.argsort(choosing, kind="stable")[:, : _ENTRY // 2]
        total += float(np.take_along_axis(counted, best, axis=1).sum())
    return int(live.sum()) * _BLOCK // 2, total


def _misses(book: Codebook, levels: Floats, source: Floats) -> Numbers:
    """For IQ2 and IQ3, each value's squared error, over the mean square of its block.

    IQ1's own error would hide a large change. It splits a sorted group into three levels, and then
    moves a few values to reach a codebook entry. So there a miss is a value out of that order.
    """
    if book.flips is not None:
        size = np.square(source).mean(axis=2, keepdims=True)
        squares: Numbers = np.minimum(np.square(levels - source) / size, 1)
        return squares
    order = np.argsort(source.reshape(-1, book.group), kind="stable")
    ranked = np.take_along_axis(levels.reshape(-1, book.group), order, axis=1)
    half = np.abs(ranked).max(axis=1, keepdims=True) / 2
    moved = np.zeros(ranked.shape, np.bool_)
    for upper in (ranked > half, ranked >= -half):
        # The best cut leaves the fewest of the upper level below it, and of the lower above it.
        costs = np.pad(np.where(upper, 1, -1).cumsum(axis=1), ((0, 0), (1, 0)))
        moved |= upper != (np.arange(book.group) >= costs.argmin(axis=1, keepdims=True))
    found = np.empty_like(moved)
    np.put_along_axis(found, order, moved, axis=1)
    return found.reshape(levels.shape)


def _rows_text(count: int, first: int | None, what: str) -> str:
    if count == 1:
        return f"row {first} holds {what}"
    return f"{plural(count, 'row')} hold {what}; the first is row {first}"
