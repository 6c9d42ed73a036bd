"""Parallel loops: that they use threads, and their backoff under a fake clock."""

import math
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from fastkmcc import RFFKMCC, ExactKMCC
from fastkmcc.backends.cpu import parallel, threads, work_queue
from tests.problems import make_contaminated_data


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads, "BACKOFF", threads.Backoff())
    monkeypatch.setattr(threads, "_EXECUTED_ADDRESSES", set())
    return clock


def try_empty_loop():
    calls = []
    assert threads.try_parallel(1, lambda *arguments: calls.append(arguments), 0) == bool(calls)
    return bool(calls)


def test_backoff_doubles_up_to_a_limit_and_resets_on_an_idle_core(clock):
    assert try_empty_loop()
    for delay in (0.03, 0.06, 0.12, 0.24, 0.48, 0.96, 1.92, 2.0, 2.0):
        threads.BACKOFF.record(busy=True)
        clock.now += 0.99 * delay
        assert not try_empty_loop()
        clock.now += 0.02 * delay
        assert try_empty_loop()
    threads.BACKOFF.record(busy=False)
    assert try_empty_loop()
    threads.BACKOFF.record(busy=True)
    clock.now += 0.031
    assert try_empty_loop()


def test_first_call_of_a_loop_ignores_the_backoff(clock):
    threads.BACKOFF.record(busy=True)
    assert [try_empty_loop(), try_empty_loop()] == [True, False]


def test_jobs_run_on_distinct_threads(parallel_loops):
    @numba.njit
    def store_thread_id(queue, thread_id, _):
        thread_id[0] = numba.get_thread_id()

    thread_ids = np.full((2, 1), -1.0)
    assert parallel.run_per_thread(store_thread_id, work_queue.create_queue(2), thread_ids, np.empty((2, 1)))
    assert parallel_loops == [2]
    assert sorted(thread_ids.flat) == [0, 1]


@pytest.mark.parametrize(("estimator_class", "n_rows"), [(ExactKMCC, 3000), (RFFKMCC, 40_000)])
def test_serial_fallback_gives_the_parallel_result(estimator_class, n_rows, parallel_loops, monkeypatch):
    X, y = make_contaminated_data(n_rows, 8)
    model = estimator_class(n_jobs=2).fit(X, y)
    fit_loop_count = len(parallel_loops)
    expected = model.predict(X)
    assert 0 < fit_loop_count < len(parallel_loops)
    assert set(parallel_loops) == {2}

    parallel_loops.clear()
    monkeypatch.setattr(threads.BACKOFF, "resume_time", math.inf)
    np.testing.assert_array_equal(estimator_class(n_jobs=2).fit(X, y).predict(X), expected)
    assert parallel_loops == []
