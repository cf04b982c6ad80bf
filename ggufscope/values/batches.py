"""Shares out the values of many tensors in even jobs, and reads small tensors together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ggufscope.formats.ggml_types import TensorType
from ggufscope.formats.strings import ByteOrder
from ggufscope.values.data import LONGEST_GAP, SPAN, Stored, Values
from ggufscope.values.decode import Numbers, decode

SMALL = 2**13
"""Up to this many values, a tensor costs more to ask for than to decode."""
# Handing a job to a thread takes as long as a kernel needs for a hundred thousand values.
_JOB = 8 * SPAN
# What a small tensor counts for, which keeps a job of them to half a million values.
_SMALL_COST = 16


class Range(NamedTuple):
    """Some values of one tensor, which is named by its place in the caller's list."""

    number: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def small(self) -> bool:
        return self.start == 0 and self.stop <= SMALL


def jobs_of(stretches: Iterable[Range]) -> Iterator[list[Range]]:
    """In order. A stretch longer than a local span is a request, and so a job, of its own."""
    job: list[Range] = []
    cost = 0
    for stretch in stretches:
        job.append(stretch)
        size = stretch.size
        cost += _SMALL_COST * max(size, 1024) if stretch.small else _JOB if size > SPAN else size
        if cost >= _JOB:
            yield job
            job, cost = [], 0
    if job:
        yield job


def runs_of(job: list[Range]) -> Iterator[list[Range]]:
    """Small tensors that follow each other come together, and every other stretch alone."""
    for small, run in groupby(job, lambda stretch: stretch.small):
        together = list(run)
        yield from [together] if small else ([stretch] for stretch in together)


def read_together(tensors: Sequence[Values]) -> list[Numbers]:
    """Each one whole, with one read for neighbours in a file and one decoding for each type."""
    found: dict[int, Numbers] = {}
    by_type: dict[tuple[TensorType, ByteOrder], dict[int, bytes]] = defaultdict(dict)
    stored = {n: data for n, data in enumerate(tensors) if isinstance(data, Stored)}
    for (number, data), raw in zip(stored.items(), raw_together([*stored.values()]), strict=True):
        by_type[data.kind, data.order][number] = raw
    for (kind, order), raws in by_type.items():
        values, at = decode(np.frombuffer(b"".join(raws.values()), np.uint8), kind, order), 0
        for number in raws:
            found[number] = values[at : (at := at + tensors[number].size)]
    return [found[n] if n in found else data.read(0, data.size) for n, data in enumerate(tensors)]


def raw_together(tensors: Sequence[Stored]) -> Iterator[bytes]:
    """The bytes of each."""
    first = 0
    ends = [data.offset + data.nbytes for data in tensors]
    for stop, data in enumerate(tensors, 1):
        following = tensors[stop] if stop < len(tensors) else None
        beside = following is not None and following.source is data.source
        if following and beside and 0 <= following.offset - ends[stop - 1] <= LONGEST_GAP:
            continue
        base = tensors[first].offset
        whole = data.source.read_at(base, ends[stop - 1] - base)
        yield from (whole[tensors[n].offset - base : ends[n] - base] for n in range(first, stop))
        first = stop
