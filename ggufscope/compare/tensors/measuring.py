"""Measures many pairs of tensors on several threads, and small ones together."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import cast

from ggufscope.compare.tensors.distance import (
    Difference,
    Quantized,
    differences,
    measure_span,
    row_of,
    span_of,
)
from ggufscope.compare.tensors.order import OrderTally, measured_length, tallies
from ggufscope.progress import Progress, no_progress
from ggufscope.values import fast
from ggufscope.values.batches import SMALL, Range, jobs_of, raw_together, read_together
from ggufscope.values.data import Stored, Values, spans
from ggufscope.values.decode import Numbers
from ggufscope.values.workers import ordered_map

# Without kernels, the order test takes about this many times as long as statistics do.
_ORDER_COST = 4


def measure_pairs(
    pairs: Sequence[tuple[Values, Values]],
    shortcut: bool,
    progress: Progress = no_progress,
    quantized: Sequence[Quantized | None] = (),
    kernels: bool = True,
) -> list[Difference]:
    """With `shortcut`, pairs stored as the same bytes are not decoded, and give only a count.

    A pair with an entry in `quantized` has its order tallied in the same pass.
    """
    ordered = {index: side for index, side in enumerate(quantized) if side}
    found = [Difference()] * len(pairs)
    done, total = 0, sum(a.size for a, _ in pairs)
    unequal = {index for index, pair in enumerate(pairs) if not (shortcut and _stored_alike(*pair))}
    large = [index for index, pair in enumerate(pairs) if not _small(*pair)]

    def together(job: list[Range]) -> Iterable[tuple[int, Difference]]:
        numbers = [stretch.number for stretch in job]
        return _measure_small(pairs, numbers, unequal, ordered).items()

    small = (Range(n, 0, a.size) for n, (a, b) in enumerate(pairs) if _small(a, b))
    for measured in ordered_map(together, jobs_of(small)):
        for index, whole in measured:
            done, found[index] = done + whole.count, whole
        progress(done, total)

    def jobs(decoding: bool) -> Iterator[tuple[int, int, int]]:
        for index in large:
            a, b = pairs[index]
            span = span_of(a, b)
            if a.size and index in ordered:
                row = measured_length(row_of(a, b, ordered[index]))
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
        return index, measure_span(*pairs[index], start, stop, ordered.get(index), kernels)

    for decoding, work in ((False, by_bytes), (True, by_values)):
        if decoding:
            costs = ((n, _ORDER_COST if n in ordered else 1) for n in large if n in unequal)
            fast.expect(sum(pairs[n][0].size * cost for n, cost in costs))
        for index, part in ordered_map(work, jobs(decoding)):
            if part is None:
                unequal.add(index)
                done, found[index] = done - found[index].count, Difference()
            elif (index in unequal) == decoding:
                done, found[index] = done + part.count, found[index] + part
            progress(done, total)
    return found


def _stored_alike(a: Values, b: Values) -> bool:
    if isinstance(a, Stored) and isinstance(b, Stored):
        return (a.kind, a.order) == (b.kind, b.order)
    return False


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
        orders = _orders([(*pairs[n], ordered.get(n)) for n in rest], read_a, read_b)
        found.update(zip(rest, differences(read_a, read_b, orders), strict=True))
    return found


def _orders(
    pairs: list[tuple[Values, Values, Quantized | None]], a: list[Numbers], b: list[Numbers]
) -> list[OrderTally | None]:
    """From the values that were read of each pair. Those of one shape are tallied together."""
    alike: dict[tuple[Quantized, int, int], list[int]] = defaultdict(list)
    for n, (first, second, side) in enumerate(pairs):
        if side:
            alike[side, row_of(first, second, side), len(a[n])].append(n)
    found: dict[int, OrderTally] = {}
    for (side, row, _), numbers in alike.items():
        levels, source = (
            [read[n] for n in numbers] for read in ((a, b) if side == "a" else (b, a))
        )
        found.update(zip(numbers, tallies(levels, source, row), strict=True))
    return [found.get(n) for n in range(len(pairs))]
