"""How far one tensor's values are from another's, measured in pieces."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ggufscope.values.data import Chunk, Values, spans
from ggufscope.values.decode import Numbers
from ggufscope.values.sums import PairSums, dot, pair_sums, peak_of
from ggufscope.values.workers import ordered_map

# Between these, float32 holds the squares of the values and of their differences.
_SMALLEST, LARGEST = 1e-12, 1e12
# The cosine follows accurately from the three norms only while the two tensors' are this close.
_ALIKE = 2.0


@dataclass(frozen=True, slots=True)
class Difference:
    """A against B. Norms are over the places where both are finite."""

    count: int = 0
    norm_a: float = 0.0
    norm_b: float = 0.0
    distance: float = 0.0
    alignment: float = 0.0
    """The cosine, or 0 if either norm is."""
    largest: float = 0.0
    peak: float = 0.0
    """B's largest magnitude."""
    non_finite: int = 0
    """Places where either is NaN or infinite and the other is not the same."""
    shared_non_finite: int = 0

    @property
    def relative_error(self) -> float:
        if self.non_finite or (self.distance and not self.norm_b):
            return math.inf
        return self.distance / self.norm_b if self.distance else 0.0

    @property
    def max_error(self) -> float:
        return math.inf if self.non_finite else self.largest

    @property
    def cosine(self) -> float | None:
        if not self.max_error:
            return 1.0
        return max(-1.0, min(1.0, self.alignment)) if self.norm_a and self.norm_b else None

    def __add__(self, other: "Difference") -> "Difference":
        norm_a = math.hypot(self.norm_a, other.norm_a)
        norm_b = math.hypot(self.norm_b, other.norm_b)
        shares = (p.alignment * (p.norm_a / norm_a) * (p.norm_b / norm_b) for p in (self, other))
        return Difference(
            self.count + other.count,
            norm_a,
            norm_b,
            math.hypot(self.distance, other.distance),
            sum(shares) if norm_a and norm_b else 0.0,
            max(self.largest, other.largest),
            max(self.peak, other.peak),
            self.non_finite + other.non_finite,
            self.shared_non_finite + other.shared_non_finite,
        )


def difference(a: Numbers, b: Numbers) -> Difference:
    """Compare two flat arrays of one length."""
    return compare_chunks(Chunk(a), Chunk(b))


def compare_chunks(a: Chunk, b: Chunk, sums: PairSums | None = None) -> Difference:
    """Compare two chunks of one size, whose sums the caller may have already."""
    if a.size and a.dtype == b.dtype == np.float32:
        found = _from_sums(a.size, sums or pair_sums(a, b, a.size))
        if found:
            return found
    return _in_float64(a, b)


def measure_pair(
    a: Values, b: Values, parts: Iterable[tuple[int, int]] | None = None, exact: bool = False
) -> Difference:
    """Compare the given ranges of values, or all of them.

    With `exact` it is slower, and gives the same digits with the `fast` extra and without.
    """
    parts = spans(a.size, span_of(a, b)) if parts is None else parts
    compare = _in_float64 if exact else compare_chunks
    return sum(ordered_map(lambda at: compare(a.chunk(*at), b.chunk(*at)), parts), Difference())


def span_of(a: Values, b: Values) -> int:
    return max(a.span, b.span)


def differences(a: list[Numbers], b: list[Numbers]) -> Iterator[Difference]:
    """`difference` of many short arrays, none empty, in a few calls to numpy."""
    if any(values.dtype != np.float32 for values in (*a, *b)):
        yield from map(difference, a, b)
        return
    sizes = [len(values) for values in a]
    starts = np.cumsum(sizes) - sizes
    with np.errstate(all="ignore"):
        x, y = (np.concatenate(side, dtype=np.float64) for side in (a, b))
        error = x - y
        norms = [np.sqrt(np.add.reduceat(v * v, starts)) for v in (x, y, error)]
        cosines = np.nan_to_num(np.add.reduceat(x * y, starts) / (norms[0] * norms[1]))
        peaks = [np.maximum.reduceat(np.abs(v), starts) for v in (error, y)]
    for n, row in enumerate(np.column_stack([*norms, cosines, *peaks]).tolist()):
        finite = math.isfinite(row[0] + row[1])
        yield Difference(sizes[n], *row) if finite else difference(a[n], b[n])


def _from_sums(count: int, sums: PairSums) -> Difference | None:
    """None if sums of squares made in float32 are not enough for these values."""
    largest, peak = sums.largest, sums.peak
    if not (_SMALLEST < peak < LARGEST and (largest == 0 or _SMALLEST < largest < LARGEST)):
        return None
    of_a, of_b, of_error = float(sums.a.sum()), float(sums.b.sum()), float(sums.error.sum())
    norm_a, norm_b, distance = math.sqrt(of_a), math.sqrt(of_b), math.sqrt(of_error)
    if not norm_b / _ALIKE < norm_a < norm_b * _ALIKE:  # as when either is NaN
        return None
    cosine = 1 - (of_error - (norm_a - norm_b) ** 2) / (2 * norm_a * norm_b)
    return Difference(count, norm_a, norm_b, distance, cosine, largest, peak)


def _in_float64(a: Chunk, b: Chunk) -> Difference:
    """The slower way, for any dtype and any values."""
    pieces = zip(a.pieces(), b.pieces(), strict=True)
    with np.errstate(all="ignore"):
        return sum((_of_any(x.decoded(), y.decoded()) for x, y in pieces), Difference())


def _of_any(a: Numbers, b: Numbers) -> Difference:
    finite = np.isfinite(a) & np.isfinite(b)
    shared = int(np.count_nonzero(~finite & ((a == b) | (np.isnan(a) & np.isnan(b)))))
    unmatched = a.size - int(np.count_nonzero(finite)) - shared
    a, b = a[finite], b[finite]
    if a.dtype.kind == b.dtype.kind == "i":  # float64 would round large integers together
        error = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    else:
        error = np.subtract(a, b, dtype=np.float64)
    unit_a, norm_a, _ = _normalized(a)
    unit_b, norm_b, peak = _normalized(b)
    _, distance, largest = _normalized(error)
    norms = (norm_a, norm_b, distance)
    return Difference(finite.size, *norms, dot(unit_a, unit_b), largest, peak, unmatched, shared)


def _normalized(values: Numbers) -> tuple[Numbers, float, float]:
    """The unit vector, the norm and the largest magnitude, whatever the scale."""
    unit = values.astype(np.float64)
    if not (peak := peak_of(unit)):
        return unit, 0.0, 0.0
    unit /= peak
    length = math.sqrt(dot(unit, unit))
    unit /= length
    return unit, length * peak, peak
