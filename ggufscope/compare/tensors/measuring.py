"""Measures many pairs of tensors in one pass on several threads, and small ones together."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple, cast

from ggufscope.compare.tensors.codebook import CodebookTest
from ggufscope.compare.tensors.distance import Difference, compare_chunks, differences, span_of
from ggufscope.compare.tensors.order import OrderCounts, OrderTest
from ggufscope.progress import Progress, no_progress
from ggufscope.values import fast
from ggufscope.values.data import Stored, Values, raw_together, read_together, spans
from ggufscope.values.sums import pair_sums
from ggufscope.values.workers import SMALL, Range, jobs_of, ordered_map

QuantTest = OrderTest | CodebookTest
# In numpy, comparing a quant takes about this many times as long as its statistics do.
_QUANT_COST = 2


class Pair(NamedTuple):
    a: Values
    b: Values
    test: QuantTest | None = None


class Measured(NamedTuple):
    difference: Difference = Difference()
    counts: Any = None
    """What the pair's test counted, for that test to judge. None if no values were decoded."""

    def then(self, later: "Measured") -> "Measured":
        counts = self.counts + later.counts if self.counts else later.counts
        return Measured(self.difference + later.difference, counts)


def measure_pairs(
    pairs: Sequence[Pair], shortcut: bool, progress: Progress = no_progress
) -> list[Measured]:
    """With `shortcut`, pairs stored as the same bytes are not decoded, and give only a count."""
    found = [Measured()] * len(pairs)
    done, total = 0, sum(pair.a.size for pair in pairs)
    unequal = {n for n, pair in enumerate(pairs) if not (shortcut and _stored_alike(pair))}
    large = [n for n, pair in enumerate(pairs) if not _small(pair)]

    small = (Range(n, 0, pair.a.size) for n, pair in enumerate(pairs) if _small(pair))
    for batch in ordered_map(lambda job: _measure_small(pairs, job, unequal), jobs_of(small)):
        for number, whole in batch.items():
            done, found[number] = done + whole.difference.count, whole
        progress(done, total)

    def ranges(decoding: bool) -> Iterator[Range]:
        for number in large:
            for start, stop in _spans(pairs[number]):
                if (number in unequal) != decoding:
                    break
                yield Range(number, start, stop)

    def by_bytes(part: Range) -> tuple[int, Measured | None]:
        a, b = (cast("Stored", side).raw(part.start, part.stop) for side in pairs[part.number][:2])
        return part.number, Measured(Difference(part.size)) if a == b else None

    def by_values(part: Range) -> tuple[int, Measured | None]:
        return part.number, measure_span(pairs[part.number], part.start, part.stop)

    for decoding, work in ((False, by_bytes), (True, by_values)):
        if decoding:
            decoded = (pairs[n] for n in large if n in unequal)
            fast.expect(sum(pair.a.size * (_QUANT_COST if pair.test else 1) for pair in decoded))
        for number, measured in ordered_map(work, ranges(decoding)):
            if measured is None:
                unequal.add(number)
                done, found[number] = done - found[number].difference.count, Measured()
            elif (number in unequal) == decoding:
                done, found[number] = done + measured.difference.count, found[number].then(measured)
            progress(done, total)
    return found


def measure_span(pair: Pair, start: int, stop: int) -> Measured:
    """Measure a range of values, which is whole rows if the pair has a test."""
    a, b = pair.a.chunk(start, stop), pair.b.chunk(start, stop)
    if not pair.test:
        return Measured(compare_chunks(a, b))
    sums = pair_sums(a, b, pair.test.length)
    return Measured(compare_chunks(a, b, sums), pair.test.count(a, b, sums, start))


def _spans(pair: Pair) -> Iterator[tuple[int, int]]:
    span, row = span_of(pair.a, pair.b), pair.test.length if pair.test else 1
    return spans(pair.a.size, max(row, span - span % row))


def _stored_alike(pair: Pair) -> bool:
    a, b, _ = pair
    if isinstance(a, Stored) and isinstance(b, Stored):
        return (a.kind, a.order) == (b.kind, b.order)
    return False


def _small(pair: Pair) -> bool:
    """Whether to measure it with others. Remote ones are better requested in parallel."""
    a, b, test = pair
    return 0 < a.size <= SMALL and _local(a) and _local(b) and not isinstance(test, CodebookTest)


def _local(values: Values) -> bool:
    return isinstance(values, Stored) and not values.source.remote


def _measure_small(
    pairs: Sequence[Pair], job: list[Range], unequal: Container[int]
) -> dict[int, Measured]:
    """Measure many pairs with a few reads. Those that may be equal are first tried by bytes."""
    alike = [part.number for part in job if part.number not in unequal]
    raws = (raw_together([cast("Stored", pairs[n][side]) for n in alike]) for side in (0, 1))
    same = (n for n, a, b in zip(alike, *raws, strict=True) if a == b)
    found = {n: Measured(Difference(pairs[n].a.size)) for n in same}
    if not (rest := [part.number for part in job if part.number not in found]):
        return found
    a, b = read_together([pairs[n].a for n in rest]), read_together([pairs[n].b for n in rest])
    by_test: dict[OrderTest, list[int]] = defaultdict(list)
    for at, number in enumerate(rest):
        if isinstance(test := pairs[number].test, OrderTest):
            by_test[test].append(at)
    counts: dict[int, OrderCounts] = {}
    for test, places in by_test.items():
        counted = test.count_whole([a[at] for at in places], [b[at] for at in places])
        counts.update(zip(places, counted, strict=True))
    measured = (Measured(one, counts.get(at)) for at, one in enumerate(differences(a, b)))
    return found | dict(zip(rest, measured, strict=True))
