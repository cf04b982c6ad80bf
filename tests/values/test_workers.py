import itertools
import threading

import pytest

from ggufscope.values.workers import ordered_map


def test_results_keep_the_order_of_jobs_that_end_out_of_order():
    second_done = threading.Event()

    def work(job):
        assert second_done.wait(10) if job == 0 else second_done.set() is None
        return -job

    assert list(ordered_map(work, range(50), threads=3)) == [-job for job in range(50)]


def test_few_jobs_are_taken_ahead():
    jobs = itertools.count()
    results = ordered_map(abs, jobs, threads=3)
    assert next(results) == 0
    results.close()
    assert next(jobs) == 6


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_an_endless_run(error):
    def work(job):
        if job == 5:
            raise error

    before = threading.active_count()
    with pytest.raises(error):
        list(ordered_map(work, itertools.count(), threads=2))
    assert threading.active_count() == before


def test_one_thread_is_the_callers():
    used = set(ordered_map(lambda _: threading.get_ident(), range(9), threads=1))
    assert used == {threading.get_ident()}
