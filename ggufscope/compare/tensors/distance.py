"""How far one tensor's values are from another's, measured in pieces."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ggufscope.compare.tensors.order import (
    KERNEL_CONSTANTS,
    OrderTally,
    measured_length,
    tally,
    tally_of,
)
from ggufscope.values import fast
from ggufscope.values.data import KernelInput, Values, kernel_input, spans
from ggufscope.values.decode import Numbers
from ggufscope.values.statistics import dot
from ggufscope.values.workers import ordered_map

# Between these, float32 holds the squares of the values and of their differences.
_SMALLEST, _LARGEST = 1e-12, 1e12
# The cosine follows accurately from the three norms only while the two tensors' are this close.
_ALIKE = 2.0

Quantized = Literal["a", "b"]
"""The side that holds the levels in an order test."""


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
    order: OrderTally | None = None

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
            self.order + other.order if self.order and other.order else self.order or other.order,
        )


def difference(a: Numbers, b: Numbers) -> Difference:
    """Of two flat arrays of one length."""
    with np.errstate(all="ignore"):
        return (a.dtype == b.dtype == np.float32 and _quickly(a, b)) or _carefully(a, b)


def measure_pair(
    a: Values, b: Values, parts: Iterable[tuple[int, int]] | None = None
) -> Difference:
    """Over the given ranges of values, or all of them."""
    parts = spans(a.size, span_of(a, b)) if parts is None else parts
    return sum(ordered_map(lambda part: measure_span(a, b, *part), parts), Difference())


def span_of(a: Values, b: Values) -> int:
    return max(a.span, b.span)


def measure_span(
    a: Values,
    b: Values,
    start: int,
    stop: int,
    quantized: Quantized | None = None,
    kernels: bool = True,
) -> Difference:
    """With `quantized`, the span is whole rows, and their order is tallied too."""
    count, kernel = stop - start, fast.kernel("compare") if kernels else None
    if not kernel or not count or count % fast.LANES:
        return _by_numpy(a, b, start, stop, quantized)
    held = [side.feed(start, stop) or side.read(start, stop) for side in (a, b)]
    feed_a, feed_b = (
        side if isinstance(side, KernelInput) else kernel_input(side) for side in held
    )
    if feed_a and feed_b:
        row = row_of(a, b, quantized) if quantized else 0
        sums = np.zeros((6, row and count // measured_length(row)))
        order_test = sums, quantized == "a", *KERNEL_CONSTANTS
        squares = kernel(*feed_a.arguments, *feed_b.arguments, count, *order_test)
        if found := from_squares(count, *squares):
            return replace(found, order=tally_of(sums, start, row)) if row else found
    read_a, read_b = (side.decoded() if isinstance(side, KernelInput) else side for side in held)
    return _of_arrays(a, b, read_a, read_b, start, quantized)


def _by_numpy(
    a: Values, b: Values, start: int, stop: int, quantized: Quantized | None
) -> Difference:
    if quantized:
        return _of_arrays(a, b, a.read(start, stop), b.read(start, stop), start, quantized)
    return sum(map(difference, a.pieces(start, stop), b.pieces(start, stop)), Difference())


def _of_arrays(
    a: Values, b: Values, read_a: Numbers, read_b: Numbers, start: int, quantized: Quantized | None
) -> Difference:
    found = difference(read_a, read_b)
    if not quantized:
        return found
    levels, source = (read_a, read_b) if quantized == "a" else (read_b, read_a)
    return replace(found, order=tally(levels, source, start, row_of(a, b, quantized)))


def row_of(a: Values, b: Values, quantized: Quantized) -> int:
    """The length of a row in the order test."""
    return (a if quantized == "a" else b).shape[-1]


def differences(
    a: list[Numbers], b: list[Numbers], orders: Sequence[OrderTally | None]
) -> Iterator[Difference]:
    """`difference` of many short arrays, none empty, in a few calls to numpy."""
    if any(values.dtype != np.float32 for values in (*a, *b)):
        yield from (replace(difference(a[n], b[n]), order=one) for n, one in enumerate(orders))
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
        if math.isfinite(row[0] + row[1]):
            yield Difference(sizes[n], *row, order=orders[n])  # type: ignore[misc]
        else:
            yield replace(difference(a[n], b[n]), order=orders[n])


def from_squares(
    count: int, of_a: float, of_b: float, of_error: float, largest: float, peak: float
) -> Difference | None:
    """From sums of squares made in float32. None if that is not enough for these values."""
    if not (_SMALLEST < peak < _LARGEST and (largest == 0 or _SMALLEST < largest < _LARGEST)):
        return None
    norm_a, norm_b, distance = math.sqrt(of_a), math.sqrt(of_b), math.sqrt(of_error)
    if not norm_b / _ALIKE < norm_a < norm_b * _ALIKE:  # as when either is NaN
        return None
    cosine = 1 - (of_error - (norm_a - norm_b) ** 2) / (2 * norm_a * norm_b)
    return Difference(count, norm_a, norm_b, distance, cosine, largest, peak)


def _quickly(a: Numbers, b: Numbers) -> Difference | None:
    error = a - b
    return from_squares(a.size, dot(a, a), dot(b, b), dot(error, error), _peak(error), _peak(b))


def _carefully(a: Numbers, b: Numbers) -> Difference:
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
    if not (peak := _peak(unit)):
        return unit, 0.0, 0.0
    unit /= peak
    length = math.sqrt(dot(unit, unit))
    unit /= length
    return unit, length * peak, peak


def _peak(values: Numbers) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
