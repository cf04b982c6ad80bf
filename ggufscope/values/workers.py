"""Spreads work on tensor data over the processor's cores."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from ggufscope.sources.threads import thread_map
from ggufscope.values import fast

# Each thread holds a chunk and its temporaries, and numpy's calls hold the interpreter lock often
# enough that more threads than this gain nothing. The kernels have no such limit.
MOST_THREADS = 4
_SCRATCH_BYTES = 2**24
_QUOTA = Path("/sys/fs/cgroup/cpu.max")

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
