"""Statistics and an exact histogram, measured in pieces and merged without losing accuracy.

Bins are a power of two wide and start at multiples of their width, so any two histograms merge.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from ggufscope.formats.header import Tensor
from ggufscope.model.model import Model
from ggufscope.progress import Progress, no_progress
from ggufscope.values import fast
from ggufscope.values.data import Chunk, Values, read_together, spans, stored, threads_for
from ggufscope.values.decode import Numbers
from ggufscope.values.sums import dot, value_sums
from ggufscope.values.workers import Range, jobs_of, ordered_map, runs_of

# Below this share of the mean square, the variance has lost digits to cancellation.
_CANCELLATION = 1e-4
# Outside these, the squares of F64 values underflow or overflow.
_SQUARABLE = (1e-140, 1e140)


@dataclass(frozen=True, slots=True)
class Statistics:
    """`min`, `max`, `sum`, `mean`, `std` and `rms` are over the finite values.

    With no finite value, the sum is 0 and the others are None. `std` divides by the count.
    """

    count: int = 0
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    min: float | None = None
    max: float | None = None
    sum: float = 0.0
    std: float | None = None

    @property
    def finite(self) -> int:
        return self.count - self.nan - self.inf

    @property
    def mean(self) -> float | None:
        return self.sum / self.finite if self.finite else None

    @property
    def rms(self) -> float | None:
        return None if self.std is None else math.hypot(self.sum / self.finite, self.std)


def measure(values: Numbers) -> Statistics:
    """Measure a flat array."""
    return _measure_chunk(Chunk(values))


def _measure_chunk(chunk: Chunk) -> Statistics:
    summable = chunk.size and chunk.dtype == np.float32
    if summable and (found := _from_sums(chunk.size, *value_sums(chunk))):
        return found
    return merge(_measure_any(piece.decoded()) for piece in chunk.pieces())


def _measure_any(values: Numbers) -> Statistics:
    """The slower way, for other dtypes, NaN, infinity and values with almost no spread."""
    count, nan = values.size, 0
    if count and not (math.isfinite(low := values.min()) & math.isfinite(high := values.max())):
        nan = int(np.count_nonzero(np.isnan(values)))
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0, 0)
    inf = count - nan - values.size
    if not values.size:
        return Statistics(count, nan, inf)
    zeros = int(np.count_nonzero(values == 0)) if low <= 0 <= high else 0
    total, std = _moments(values.astype(np.float64), max(-float(low), float(high)))
    # Adding 0 turns -0.0 into 0.0, so that it does not matter which of them was met first.
    return Statistics(count, nan, inf, zeros, low.item() + 0, high.item() + 0, total + 0, std)


def merge(parts: Iterable[Statistics]) -> Statistics:
    return reduce(_merge_two, parts, Statistics())


def tensor_statistics(model: Model, tensor: Tensor) -> Statistics:
    """Raises FormatError if the tensor cannot be decoded."""
    return measure_all([stored(model, tensor)], threads_for(model))[0]


def measure_all(
    tensors: Sequence[Values], threads: int | None = None, progress: Progress = no_progress
) -> list[Statistics]:
    def work(job: list[Range]) -> list[tuple[int, Statistics]]:
        parts: list[Statistics] = []
        for run in runs_of(job):
            if len(run) > 1:
                parts += _measure_each(read_together([tensors[each.number] for each in run]))
            else:
                parts.append(_measure_span(tensors[run[0].number], run[0].start, run[0].stop))
        return [(each.number, part) for each, part in zip(job, parts, strict=True)]

    ranges = (
        Range(n, *span) for n, data in enumerate(tensors) for span in spans(data.size, data.span)
    )
    found = [Statistics()] * len(tensors)
    done, total = 0, sum(data.size for data in tensors)
    fast.expect(total)
    for parts in ordered_map(work, jobs_of(ranges), threads):
        for index, part in parts:
            found[index] = _merge_two(found[index], part) if found[index].count else part
            done += part.count
        progress(done, total)
    return found


def _measure_span(data: Values, start: int, stop: int) -> Statistics:
    return _measure_chunk(data.chunk(start, stop))


def _measure_each(arrays: list[Numbers]) -> list[Statistics]:
    """Of many short arrays, none empty, in a few calls to numpy."""
    if any(values.dtype != np.float32 for values in arrays):
        return [measure(values) for values in arrays]
    sizes = [len(values) for values in arrays]
    starts = np.cumsum(sizes) - sizes
    with np.errstate(all="ignore"):
        wide = np.concatenate(arrays, dtype=np.float64)
        columns = (
            np.minimum.reduceat(wide, starts),
            np.maximum.reduceat(wide, starts),
            np.add.reduceat(wide == 0, starts, dtype=np.intp),
            np.add.reduceat(wide, starts),
            np.add.reduceat(wide * wide, starts),
        )
    rows = zip(sizes, *(column.tolist() for column in columns), strict=True)
    return [_from_sums(*row) or measure(values) for row, values in zip(rows, arrays, strict=True)]


def _from_sums(
    count: int, low: float, high: float, zeros: int, total: float, squares: float
) -> Statistics | None:
    """Of float32 values. None if some are not finite, or the sums do not give their spread."""
    mean, square = total / count, squares / count
    variance = 0.0 if low == high else square - mean * mean
    if not math.isfinite(square) or (low != high and variance < _CANCELLATION * square):
        return None
    return Statistics(count, 0, 0, zeros, low + 0, high + 0, total + 0, math.sqrt(variance))


def _moments(values: Numbers, peak: float) -> tuple[float, float]:
    """The sum and the standard deviation. `values` is overwritten."""
    scale = 1.0
    if peak and not _SQUARABLE[0] < peak < _SQUARABLE[1]:
        scale = peak
        values /= scale
    total = float(np.einsum("i->", values))
    mean, square = total / values.size, dot(values, values) / values.size
    variance = square - mean * mean
    if variance < _CANCELLATION * square:
        values -= values[0]  # exact, so that equal values give exactly 0
        variance = float(values.var())
    return total * scale, math.sqrt(variance) * scale


def _merge_two(a: Statistics, b: Statistics) -> Statistics:
    counts = (a.count + b.count, a.nan + b.nan, a.inf + b.inf, a.zeros + b.zeros)
    if a.std is None or a.min is None or a.max is None:
        return Statistics(*counts, b.min, b.max, b.sum, b.std)
    if b.std is None or b.min is None or b.max is None:
        return Statistics(*counts, a.min, a.max, a.sum, a.std)
    # The variance of a mixture: that within each part, and that between their means.
    root_a, root_b = (math.sqrt(part.finite / (a.finite + b.finite)) for part in (a, b))
    apart = a.sum / a.finite - b.sum / b.finite
    std = math.hypot(root_a * a.std, root_b * b.std, root_a * root_b * apart)
    return Statistics(*counts, min(a.min, b.min), max(a.max, b.max), a.sum + b.sum, std)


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
