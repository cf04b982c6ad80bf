"""Whether a quantized tensor was made from another. docs/quant-proof.md has the measurements."""

import math
from dataclasses import dataclass
from typing import Literal

from ggufscope.compare.tensors.distance import Difference, Quantized
from ggufscope.compare.tensors.order import GROUP
from ggufscope.compare.tensors.refs import TensorRef
from ggufscope.compare.tensors.tolerances import BOUNDS, Tolerance, is_quantized

# Types that round each value to the nearest level, with how far from 1 the slope may be.
SLOPE_LIMITS = {
    **dict.fromkeys(("Q8_0", "Q6_K", "Q5_K", "Q4_K"), 0.01),
    **dict.fromkeys(("Q5_0", "Q5_1", "Q4_0", "Q4_1", "IQ4_XS", "IQ4_NL"), 0.02),
    **dict.fromkeys(("MXFP4", "NVFP4", "Q3_K", "Q2_K"), 0.02),
}
# A slope fitted to few values may be off by this many times error / √count.
_SLOPE_SPREAD = 4.0
# One row may have this many times the error that its tensor may have,
_ROW_SLACK = 3.0
# but a row of zeros never passes.
_MOST_ROW_ERROR = 0.8
# The sums are made in float32, which holds the squares of values up to this.
_LARGEST = 1e12

ProofFault = Literal["order", "slope", "row"]


@dataclass(frozen=True, slots=True)
class OrderProof:
    """The result of the order test. Rows count from 0, straight through a stack of matrices."""

    groups: int
    inversions: int
    """Groups of 16 neighbours in which A and B are in opposite orders."""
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
        return "row" if self.worst_row_error > self.row_limit else None


def quantized_side(a: TensorRef, b: TensorRef) -> Quantized | None:
    """The side with the coarser levels, if the order test applies to this pair."""
    if not (is_quantized(a.type) or is_quantized(b.type)) or why_no_proof(a, b):
        return None
    return "a" if BOUNDS.get(a.type, 0) >= BOUNDS.get(b.type, 0) else "b"


def why_no_proof(a: TensorRef, b: TensorRef, found: Difference | None = None) -> str:
    """Why only the bound can judge a quantized pair. Empty for any other pair."""
    quantized = [side for side in (a, b) if is_quantized(side.type)]
    if not quantized:
        return ""
    for side in quantized:
        if side.type not in SLOPE_LIMITS:
            return f"the order test does not cover {side.type}"
        if side.quantizer:
            return f"the file names {side.quantizer}, which does not round to the nearest level"
    if b.rounding:
        return "the converter's arithmetic is not known to the last digit"
    if found and (found.non_finite or found.shared_non_finite or found.peak > _LARGEST):
        return "some values are NaN, infinite or huge"
    return ""


def order_proof(
    a: TensorRef, b: TensorRef, found: Difference, tolerance: Tolerance
) -> OrderProof | None:
    """None if the order test was not made."""
    if not (counted := found.order) or why_no_proof(a, b, found):
        return None
    slope = None
    if counted.above > 0 and counted.below > 0:
        slope = counted.above / counted.below
        slope = slope if quantized_side(a, b) == "a" else 1 / slope
    limits = [SLOPE_LIMITS[side.type] for side in (a, b) if side.type in SLOPE_LIMITS]
    # Between two quants, the finer one's own error blurs the thresholds.
    blur = min(BOUNDS[a.type], BOUNDS[b.type]) ** 2 if len(limits) == 2 else 0.0
    spread = _SLOPE_SPREAD * min(found.relative_error, 1) / math.sqrt(found.count)
    underflow = tolerance.limit(found) - tolerance.relative
    return OrderProof(
        found.count // GROUP,
        counted.inversions,
        counted.inverted_rows,
        counted.first_inverted_row,
        slope,
        max(limits) + blur + spread + underflow,
        counted.worst_row,
        counted.worst_row_error,
        min(_ROW_SLACK * tolerance.relative, _MOST_ROW_ERROR),
    )
