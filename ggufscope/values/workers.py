"""Runs jobs on threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

# Each thread holds a chunk and its temporaries, and numpy's calls hold the interpreter lock often
# enough that more threads than this gain nothing.
MOST_THREADS = 6
# Jobs in flight for each thread: one running and one ready.
_DEPTH = 2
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
    """Like `map`, on threads. With `threads=1`, on the caller's own and with no reading ahead.

    An exception, Ctrl-C or dropping the iterator waits only for the jobs that have started.
    """
    threads = threads or thread_count()
    # glibc gives large freed blocks back to the system, so that each job's temporaries would be
    # faulted in anew, at a quarter of the run time. Freeing one block raises that threshold.
    np.empty(_SCRATCH_BYTES, np.uint8)
    if threads == 1:
        yield from map(function, jobs)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) >= threads * _DEPTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
