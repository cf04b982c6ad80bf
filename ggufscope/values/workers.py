"""Cuts work on tensor data into even jobs, and spreads them over the processor's cores."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ggufscope.sources.threads import thread_map
from ggufscope.values import fast

# Each thread holds a chunk and its temporaries, and numpy's calls hold the interpreter lock often
# enough that more threads than this gain nothing. The kernels have no such limit.
MOST_THREADS = 4
_SCRATCH_BYTES = 2**24
_QUOTA = Path("/sys/fs/cgroup/cpu.max")

SMALL = 2**13
"""Up to this many values, a tensor costs more to ask for than to decode."""
# Values in a job. Handing one to a thread takes as long as a kernel needs for 100,000.
_JOB = 2**23
# A longer range comes from a remote file, where each read is a request and so a job of its own.
_LONGEST_LOCAL = 2**20
# What a small tensor's values count for, which keeps a job of them to half a million.
_SMALL_COST = 16

Job = TypeVar("Job")
Result = TypeVar("Result")

_chosen: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """In place of the default, unless it is None."""
    token = _chosen.set(count)
    try:
        yield
    finally:
        _chosen.reset(token)


def thread_count() -> int:
    cores = usable_cores()
    return _chosen.get() or (cores if fast.state.active else min(MOST_THREADS, cores))


@cache
def usable_cores() -> int:
    """Those that the process may run on, or fewer if a container's quota says so."""
    affinity = getattr(os, "sched_getaffinity", None)  # Linux only
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, _QUOTA.read_text().split())
    except (OSError, ValueError):  # no such file, or "max"
        return cores
    return min(cores, math.ceil(quota / period))


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, on `thread_count` threads unless `threads` says otherwise."""
    # glibc gives large freed blocks back to the system, so that each job's temporaries would be
    # faulted in anew, at a quarter of the run time. Freeing one block raises that threshold.
    np.empty(_SCRATCH_BYTES, np.uint8)
    return thread_map(function, jobs, threads or thread_count())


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


def jobs_of(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    """Gather ranges, in order, into jobs of about the same cost."""
    job: list[Range] = []
    cost = 0
    for part in ranges:
        job.append(part)
        if part.small:
            cost += _SMALL_COST * max(part.size, 1024)
        else:
            cost += _JOB if part.size > _LONGEST_LOCAL else part.size
        if cost >= _JOB:
            yield job
            job, cost = [], 0
    if job:
        yield job


def runs_of(job: list[Range]) -> Iterator[list[Range]]:
    """Split a job into runs of small tensors, and single other ranges."""
    for small, run in groupby(job, lambda part: part.small):
        together = list(run)
        yield from [together] if small else ([part] for part in together)
