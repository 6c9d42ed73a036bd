"""When a parallel loop may run. Where one is unsafe, a single thread computes the same result."""

import multiprocessing
import os
import threading
import time
from functools import cache
from typing import Any

import joblib
import numba

from fastkmcc.backends.cpu.jit import Compiled
from fastkmcc.backends.cpu.numba_compat import MAX_THREAD_COUNT


def _has_inherited_thread_pool() -> bool:
    try:
        numba.threading_layer()
    except ValueError:  # No layer has started.
        return False
    return multiprocessing.parent_process() is not None


# GNU OpenMP kills a forked child that enters a parallel region after its parent did.
_THREAD_POOL_PID = None if _has_inherited_thread_pool() else os.getpid()
# The workqueue layer aborts if two Python threads are in parallel regions at once.
_PARALLEL_REGION_LOCK = threading.Lock()
# A loop's first call ignores the backoff, so that it is compiled and cached now, not by a later process.
_EXECUTED_ADDRESSES: set[int] = set()


class Backoff:
    """Exponential backoff for parallel loops: while another program occupies a core, threads only spin."""

    MIN_SECONDS, MAX_SECONDS = 0.03, 2.0

    def __init__(self) -> None:
        self.delay, self.resume_time = self.MIN_SECONDS, 0.0

    def record(self, busy: bool) -> None:
        """Record whether the last parallel loop found a core busy."""
        if busy:
            self.resume_time = time.monotonic() + self.delay
        self.delay = min(2 * self.delay, self.MAX_SECONDS) if busy else self.MIN_SECONDS


BACKOFF = Backoff()


@cache
def _count_usable_cores() -> int:
    return min(joblib.cpu_count(), MAX_THREAD_COUNT)  # joblib respects a container's CPU quota.


def get_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for ``n_jobs``: ``None`` and −1 mean every usable core, −2 all but one."""
    core_count = _count_usable_cores()
    if n_jobs is None:
        return core_count
    return max(1, min(core_count, n_jobs if n_jobs > 0 else core_count + 1 + n_jobs))


@cache
def _start_thread_pool() -> None:
    """Start Numba's threads, and undo its side effect of fixing the ``multiprocessing`` start method."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)


def try_parallel(thread_count: int, parallel_loop: Compiled, address: int, *arguments: Any) -> bool:
    """Run a ``prange`` loop around the function at ``address``, unless unsafe or backing off. Return whether it ran."""
    is_backing_off = time.monotonic() < BACKOFF.resume_time and address in _EXECUTED_ADDRESSES
    if is_backing_off or os.getpid() != _THREAD_POOL_PID or not _PARALLEL_REGION_LOCK.acquire(blocking=False):
        return False
    try:
        _start_thread_pool()
        previous_count = numba.get_num_threads()
        numba.set_num_threads(thread_count)
        try:
            parallel_loop(address, (address, *arguments))
        finally:
            numba.set_num_threads(previous_count)
    finally:
        _PARALLEL_REGION_LOCK.release()
    _EXECUTED_ADDRESSES.add(address)
    return True
