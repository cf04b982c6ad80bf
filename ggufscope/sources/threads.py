"""Reads several sources at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from threading import Event, Thread
from typing import TypeVar

REMOTE_THREADS = 8
"""Enough to hide the time of a round trip, and few enough for a server's rate limit."""

Job = TypeVar("Job")
Result = TypeVar("Result")


def side_by_side(
    read: Callable[[Job], Result], jobs: Sequence[Job], threads: int
) -> Iterator[Result]:
    """Like `map`. Unlike an executor, it does not keep Ctrl-C waiting for a silent server."""
    if min(threads, len(jobs)) <= 1:
        yield from map(read, jobs)
        return
    results: list[Future[Result]] = [Future() for _ in jobs]
    waiting = iter(range(len(jobs)))
    stopped = Event()

    def work() -> None:
        for index in waiting:
            if stopped.is_set():
                return
            try:
                results[index].set_result(read(jobs[index]))
            except BaseException as error:
                results[index].set_exception(error)

    try:
        for _ in range(min(threads, len(jobs))):
            Thread(target=work, daemon=True).start()
        for result in results:
            yield result.result()
    finally:
        stopped.set()
