"""How much error a storage type explains."""

import math
from dataclasses import dataclass
from functools import cache

from ggufscope.compare.tensors.distance import Difference

# Relative error, ‖A−B‖/‖B‖. Rounding to a float type cannot pass its bound, even for one value.
_ROUNDING = {"F64": 1e-6, "F32": 1e-6, "F16": 5e-4, "BF16": 4e-3}
BOUNDS = _ROUNDING | {
    "Q8_0": 0.02,
    "Q6_K": 0.045,
    "Q5_K": 0.08,
    "Q5_1": 0.09,
    "Q5_0": 0.11,
    "Q4_K": 0.13,
    "IQ4_XS": 0.18,
    "IQ4_NL": 0.18,
    "Q4_1": 0.19,
    "Q4_0": 0.21,
    "NVFP4": 0.16,
    "MXFP4": 0.25,
    "Q3_K": 0.27,
    "IQ3_S": 0.5,
    "IQ3_XXS": 0.55,
    "Q2_K": 0.5,
    "IQ2_S": 0.85,
    "IQ2_XS": 0.85,
    "IQ2_XXS": 0.9,
    "IQ1_M": 0.9,
    "IQ1_S": 0.9,
}
# Ternary types are for weights that were trained ternary, and lose only their F16 scale's digits.
_TERNARY = dict.fromkeys(("TQ1_0", "TQ2_0"), _ROUNDING["F16"])

# F16 has a smallest step, so tiny values lose more. In a quantized type it is the step of the
# scale, which the largest code multiplies.
_F16_STEP = 2.0**-24
_SCALE_STEP = 2.0**-18
UNDERFLOW = 2.0**-13
"""Values this small may be lost: half of an F16 scale's last step, times Q6_K's largest code."""
# Underflow explains no more than this: a tensor that has become all zeros never passes.
_MOST_UNDERFLOW = 0.2


@dataclass(frozen=True, slots=True)
class Tolerance:
    relative: float
    step: float = 0.0
    """The error that underflow may add to each value."""
    each_value: bool = False
    """Whether the largest error is bounded too, so that one wrong value cannot hide."""

    def limit(self, found: Difference) -> float:
        """The relative error allowed for this pair of tensors."""
        underflow = self.step * math.sqrt(found.count) / found.norm_b if found.norm_b else 0
        return self.relative + min(underflow, _MOST_UNDERFLOW)

    def allows(self, found: Difference) -> bool:
        if self.each_value and found.max_error > self.relative * found.peak + self.step:
            return False
        return not found.non_finite and found.relative_error <= self.limit(found)


def is_quantized(name: str) -> bool:
    return name in _TERNARY or (name in BOUNDS and name not in _ROUNDING)


@cache
def tolerance_for(*types: str) -> Tolerance:
    """For values that have been stored in each of these types. Integer types are exact."""
    bounds = BOUNDS | _TERNARY
    quantized = any(map(is_quantized, types))
    step = _SCALE_STEP if quantized else _F16_STEP if "F16" in types else 0.0
    relative = [bounds.get(name, 0.0) for name in types]
    # Quantization errors are independent; rounding errors can line up.
    total = math.hypot(*relative) if quantized else sum(relative)
    exact = all(name in _TERNARY or not is_quantized(name) for name in types)
    return Tolerance(total, step, each_value=exact)
