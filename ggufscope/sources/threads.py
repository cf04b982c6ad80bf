"""Runs jobs that read from sources on threads, in order and in bounded memory."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

REMOTE_THREADS = 8
"""Enough to hide the time of a round trip, and few enough for a server's rate limit."""

# Jobs in flight for each thread: one running and one ready.
_DEPTH = 2
# Long enough for a job on local data to end. One that waits on a server is left behind.
_JOIN_SECONDS = 0.5

Job = TypeVar("Job")
Result = TypeVar("Result")


def thread_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], threads: int
) -> Generator[Result, None, None]:
    """Like `map`, on threads. With one, jobs run on the caller's thread, one at a time.

    ThreadPoolExecutor is not used, since it makes Ctrl-C wait for a silent server.
    """
    if threads == 1:
        yield from map(function, jobs)
        return
    queue: SimpleQueue[tuple[Job, Future[Result]] | None] = SimpleQueue()
    pending: deque[Future[Result]] = deque()
    workers: list[Thread] = []
    try:
        for job in jobs:
            pending.append(Future())
            queue.put((job, pending[-1]))
            if len(workers) < threads:
                worker = Thread(
                    target=copy_context().run, args=(_work, function, queue), daemon=True
                )
                worker.start()
                workers.append(worker)
            if len(pending) >= threads * _DEPTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for result in pending:
            result.cancel()
        queue.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))


def _work(
    function: Callable[[Job], Result], queue: SimpleQueue[tuple[Job, Future[Result]] | None]
) -> None:
    while task := queue.get():
        job, result = task
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(job))
            except BaseException as error:
                result.set_exception(error)
    queue.put(None)  # for the next worker
