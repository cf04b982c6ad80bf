"""Spreads work on tensor data over the processor's cores."""

import os
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

import numpy as np

from ggufscope.sources.threads import side_by_side

# Each thread holds a chunk and its temporaries, and numpy's calls hold the interpreter lock often
# enough that more threads than this gain nothing.
MOST_THREADS = 4
_SCRATCH_BYTES = 2**24

Job = TypeVar("Job")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores that this process may use, up to MOST_THREADS."""
    affinity = getattr(os, "sched_getaffinity", None)  # Linux only
    return min(MOST_THREADS, len(affinity(0)) if affinity else os.cpu_count() or 1)


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, on a thread for each core unless `threads` says otherwise."""
    # glibc gives large freed blocks back to the system, so that each job's temporaries would be
    # faulted in anew, at a quarter of the run time. Freeing one block raises that threshold.
    np.empty(_SCRATCH_BYTES, np.uint8)
    return side_by_side(function, jobs, threads or thread_count())
