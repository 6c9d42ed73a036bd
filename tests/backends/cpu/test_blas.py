from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastkmcc.backends.cpu.blas import limit_blas_threads


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    # A `with` block held open would make threadpoolctl ignore the test's other threads.
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize("exit_order", list(permutations(range(2))))
def test_blas_is_serial_until_the_last_thread_exits(exit_order):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        callers = [(first, limit_blas_threads()), (second, limit_blas_threads())]
        for thread, guard in callers:
            thread.submit(guard.__enter__).result()
        for thread, guard in (callers[index] for index in exit_order):
            assert thread.submit(get_blas_thread_counts).result() == {1}
            thread.submit(guard.__exit__, None, None, None).result()
        assert get_blas_thread_counts() == {2}
        with threadpool_limits(1, "blas"):  # The user's own limits still work.
            assert get_blas_thread_counts() == {1}


def test_user_limit_is_restored():
    with threadpool_limits(2, "blas"):
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}
