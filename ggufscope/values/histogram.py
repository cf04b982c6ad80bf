"""An exact histogram in one pass, with no range known beforehand.

Bins are a power of two wide and start at multiples of their width, so any two histograms merge.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ggufscope.values.decode import Numbers

MOST_BINS = 20
_MANTISSA_BITS = 52
_SMALLEST_POWER = -1074


@dataclass(frozen=True, slots=True)
class Bin:
    low: float
    high: float
    """Not included."""
    count: int


@dataclass(frozen=True, slots=True)
class Histogram:
    power: int = _SMALLEST_POWER
    counts: dict[int, int] = field(default_factory=dict)
    """By bin number: bin n starts at n · 2^power."""

    def __add__(self, other: "Histogram") -> "Histogram":
        power = max(self.power, other.power)
        counts: Counter[int] = Counter()
        for part in (self, other):
            for number, count in part.counts.items():
                counts[number >> (power - part.power)] += count
        if shift := _shift_to_fit(min(counts, default=0), max(counts, default=0)):
            return Histogram(power, counts) + Histogram(power + shift)
        return Histogram(power, counts)

    def bins(self) -> list[Bin]:
        if not self.counts:
            return []
        width = 2.0**self.power
        numbers = range(min(self.counts), max(self.counts) + 1)
        return [Bin(n * width, (n + 1) * width, self.counts.get(n, 0)) for n in numbers]


def histogram(values: Numbers) -> Histogram:
    """Of the finite values in a flat array."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return Histogram()
    low, high = float(finite.min()), float(finite.max())
    power = _SMALLEST_POWER
    if peak := max(-low, high):
        power = max(power, math.frexp(peak)[1] - _MANTISSA_BITS)
    if values.dtype.kind == "i":
        power = max(power, 0)
    power += _shift_to_fit(*(math.floor(math.ldexp(end, -power)) for end in (low, high)))
    numbers = np.floor(np.ldexp(finite, -power)).astype(np.int64)
    first = int(numbers.min())
    counts = enumerate(np.bincount(numbers - first).tolist(), first)
    return Histogram(power, {number: count for number, count in counts if count})


def _shift_to_fit(low: int, high: int) -> int:
    shift = 0
    while (high >> shift) - (low >> shift) >= MOST_BINS:
        shift += 1
    return shift
