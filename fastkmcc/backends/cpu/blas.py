"""A context manager that limits BLAS to one thread: its rounding depends on the count, and it competes with Numba."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # It bundles a BLAS, which must be loaded to be found.
from threadpoolctl import ThreadpoolController


@cache
def _find_libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the BLAS libraries with one limit for the process, then those with one for each calling thread."""
    blas = ThreadpoolController().select(user_api="blas")
    process_wide: list[str] = []
    per_thread: list[str] = []
    for info in blas.info():
        name = info["internal_api"]
        is_per_thread = name == "mkl" or (name == "openblas" and info["threading_layer"] == "openmp")
        (per_thread if is_per_thread else process_wide).append(info["filepath"])
    return blas.select(filepath=process_wide), blas.select(filepath=per_thread)


def _release_ownership(libraries: ThreadpoolController) -> None:
    """Once a thread has set a limit, threadpoolctl ignores the others until it leaves a ``with`` block, of any kind."""
    with libraries.select(filepath=[]).limit():
        pass


class _BlasThreadLimiter:
    """A reference-counted limit: the first caller sets it and the last one restores it, on any threads."""

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_state)

    def _reset_state(self) -> None:
        self._lock, self._caller_count = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        process_wide, per_thread = _find_libraries()
        with self._lock:
            if self._caller_count == 0:
                self._limit = process_wide.limit(limits=1)
                _release_ownership(process_wide)
            self._caller_count += 1
        try:
            with per_thread.limit(limits=1):
                yield
        finally:
            with self._lock:
                self._caller_count -= 1
                if self._caller_count == 0:
                    self._limit.restore_original_limits()
                    _release_ownership(process_wide)


limit_blas_threads = _BlasThreadLimiter()
