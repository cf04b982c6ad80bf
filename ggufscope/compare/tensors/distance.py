"""How far one tensor's values are from another's, measured in pieces."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from ggufscope.compare.tensors.order import OrderTally, measured_length, tally
from ggufscope.progress import Progress, no_progress
from ggufscope.values.batches import SMALL, Stretch, jobs_of, raw_together, read_together
from ggufscope.values.data import Stored, Values, spans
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
    return sum(ordered_map(lambda part: _measure_span(a, b, *part), parts), Difference())


def measure_pairs(
    pairs: Sequence[tuple[Values, Values]],
    shortcut: bool,
    progress: Progress = no_progress,
    quantized: Sequence[Quantized | None] = (),
) -> list[Difference]:
    """With `shortcut`, pairs stored as the same bytes are not decoded, and give only a count.

    A pair with an entry in `quantized` has its order tallied in the same pass.
    """
    ordered = {index: side for index, side in enumerate(quantized) if side}
    found = [Difference()] * len(pairs)
    done, total = 0, sum(a.size for a, _ in pairs)
    unequal = {index for index, pair in enumerate(pairs) if not (shortcut and _stored_alike(*pair))}
    large = [index for index, pair in enumerate(pairs) if not _small(*pair)]

    def together(job: list[Stretch]) -> Iterable[tuple[int, Difference]]:
        numbers = [stretch.number for stretch in job]
        return _measure_small(pairs, numbers, unequal, ordered).items()

    small = (Stretch(n, 0, a.size) for n, (a, b) in enumerate(pairs) if _small(a, b))
    for measured in ordered_map(together, jobs_of(small)):
        for index, whole in measured:
            done, found[index] = done + whole.count, whole
        progress(done, total)

    def jobs(decoding: bool) -> Iterator[tuple[int, int, int]]:
        for index in large:
            a, b = pairs[index]
            span = span_of(a, b)
            if a.size and index in ordered:
                row = measured_length((a if ordered[index] == "a" else b).shape[-1])
                span = max(row, span - span % row)
            for start, stop in spans(a.size, span):
                if (index in unequal) != decoding:
                    break
                yield index, start, stop

    def by_bytes(job: tuple[int, int, int]) -> tuple[int, Difference | None]:
        index, start, stop = job
        a, b = pairs[index]
        assert isinstance(a, Stored) and isinstance(b, Stored)
        return index, Difference(stop - start) if a.raw(start, stop) == b.raw(start, stop) else None

    def by_values(job: tuple[int, int, int]) -> tuple[int, Difference | None]:
        index, start, stop = job
        if index in ordered:
            return index, _measure_rows(*pairs[index], start, stop, ordered[index])
        return index, _measure_span(*pairs[index], start, stop)

    for decoding, work in ((False, by_bytes), (True, by_values)):
        for index, part in ordered_map(work, jobs(decoding)):
            if part is None:
                unequal.add(index)
                done, found[index] = done - found[index].count, Difference()
            elif (index in unequal) == decoding:
                done, found[index] = done + part.count, found[index] + part
            progress(done, total)
    return found


def span_of(a: Values, b: Values) -> int:
    return max(a.span, b.span)


def _stored_alike(a: Values, b: Values) -> bool:
    if isinstance(a, Stored) and isinstance(b, Stored):
        return (a.kind, a.order) == (b.kind, b.order)
    return False


def _measure_span(a: Values, b: Values, start: int, stop: int) -> Difference:
    return sum(map(difference, a.pieces(start, stop), b.pieces(start, stop)), Difference())


def _measure_rows(a: Values, b: Values, start: int, stop: int, quantized: Quantized) -> Difference:
    read_a, read_b = a.read(start, stop), b.read(start, stop)
    order = _tally(a, b, read_a, read_b, start, quantized)
    return replace(difference(read_a, read_b), order=order)


def _tally(
    a: Values, b: Values, read_a: Numbers, read_b: Numbers, start: int, quantized: Quantized
) -> OrderTally:
    if quantized == "a":
        return tally(read_a, read_b, start, a.shape[-1])
    return tally(read_b, read_a, start, b.shape[-1])


def _small(a: Values, b: Values) -> bool:
    """Remote ones are left to be asked for side by side."""
    return 0 < a.size <= SMALL and _local(a) and _local(b)


def _local(values: Values) -> bool:
    return isinstance(values, Stored) and not values.source.remote


def _measure_small(
    pairs: Sequence[tuple[Values, Values]],
    numbers: list[int],
    unequal: Container[int],
    ordered: Mapping[int, Quantized],
) -> dict[int, Difference]:
    """Of many pairs, with a few reads. Those not known to be unequal are first tried by bytes."""
    alike = [n for n in numbers if n not in unequal]
    raws = (raw_together([cast("Stored", pairs[n][side]) for n in alike]) for side in (0, 1))
    same = (n for n, a, b in zip(alike, *raws, strict=True) if a == b)
    found = {n: Difference(pairs[n][0].size) for n in same}
    if rest := [n for n in numbers if n not in found]:
        read_a, read_b = (read_together([pairs[n][side] for n in rest]) for side in (0, 1))
        for n, a, b, one in zip(rest, read_a, read_b, _each(read_a, read_b), strict=True):
            side = ordered.get(n)
            found[n] = replace(one, order=_tally(*pairs[n], a, b, 0, side)) if side else one
    return found


def _each(a: list[Numbers], b: list[Numbers]) -> Iterator[Difference]:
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


def _quickly(a: Numbers, b: Numbers) -> Difference | None:
    """In float32, or None if that is not enough for these values."""
    error = a - b
    largest, peak = _peak(error), _peak(b)
    if not (_SMALLEST < peak < _LARGEST and (largest == 0 or _SMALLEST < largest < _LARGEST)):
        return None
    norm_a, norm_b, distance = (math.sqrt(dot(values, values)) for values in (a, b, error))
    if not norm_b / _ALIKE < norm_a < norm_b * _ALIKE:
        return None
    cosine = 1 - (distance**2 - (norm_a - norm_b) ** 2) / (2 * norm_a * norm_b)
    return Difference(a.size, norm_a, norm_b, distance, cosine, largest, peak)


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
