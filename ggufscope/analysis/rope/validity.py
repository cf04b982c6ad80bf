"""Which RoPE parameters ggml can work with. `rope`, `rotate` and `check` all judge by these."""

import math
from collections.abc import Sequence

MAX_ROTARY_DIMS = 4096
"""A report has a row for each pair. Real heads have at most 512 channels."""
SECTIONS_DEMAND = "none may be negative, nor the first three all 0"


def positive_finite(value: float) -> bool:
    """As a base, a scale and YaRN's betas must be."""
    return 0 < value < math.inf


def usable_dims(n_dims: int, channels: int = MAX_ROTARY_DIMS) -> bool:
    return 0 < n_dims <= channels and n_dims % 2 == 0


def usable_sections(sections: Sequence[int]) -> bool:
    return min(sections) >= 0 and any(sections[:3])


def unevenness(sections: Sequence[int], n_dims: int) -> str:
    """ggml repeats or cuts sections that miss the number of pairs, which no model intends."""
    if (total := sum(sections)) == n_dims // 2:
        return ""
    return f"totals {total:,}, not {n_dims // 2:,} (half of the {n_dims:,} rotary dims)"


def unusable_factors(factors: Sequence[float]) -> list[int]:
    """The pairs whose frequency cannot be divided by its factor."""
    return [pair for pair, factor in enumerate(factors) if not factor > 0]
