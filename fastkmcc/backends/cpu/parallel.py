"""The package's two parallel loops: rows shared among threads, and one job on every thread."""

import time
from typing import Any

from numba import prange

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import Compiled, bind_entry_point, call_by_address, get_function_address, jit_parallel
from fastkmcc.backends.cpu.threads import BACKOFF, try_parallel
from fastkmcc.backends.cpu.tiles import GROUP, ROWS_PER_PASS, scale_rows
from fastkmcc.backends.cpu.work_queue import OUTCOME, THREADS, claim_guided_chunk, create_queue

_SINGLE_THREADED = 1  # The outcome of a loop in which one thread did every row.
_MAX_WAKEUP_SECONDS = 0.001  # For a thread whose core is idle.


@bind_entry_point
@jit_parallel
def _distribute_rows(
    loop_address: int,
    queue: FloatArray,
    scale_address: int,
    X: FloatArray,
    scaling: FloatArray,
    rows: FloatArray,
    out: FloatArray,
    arguments: tuple[Any, ...],
) -> None:
    for _ in prange(queue[THREADS]):
        completed_rows = 0
        while True:
            first_row, end = claim_guided_chunk(queue, len(rows), GROUP, ROWS_PER_PASS // GROUP)
            if first_row >= end:
                break
            call_by_address(scale_address, (X[first_row:end], scaling, rows[first_row:end]))
            call_by_address(loop_address, (rows[first_row:end], out[first_row:end], *arguments))
            completed_rows += end - first_row
        if completed_rows == len(rows):
            queue[OUTCOME] = _SINGLE_THREADED


@bind_entry_point
@jit_parallel
def _run_on_each_thread(
    loop_address: int, queue: FloatArray, rows: FloatArray, values: FloatArray, arguments: tuple[Any, ...]
) -> None:
    for thread in prange(queue[THREADS]):
        call_by_address(loop_address, (queue, rows[thread], values[thread], *arguments))


def run_tile_loop(
    thread_count: int,
    tile_loop: Compiled,
    X: FloatArray,
    scaling: FloatArray,
    rows: FloatArray,
    out: FloatArray,
    *arguments: Any,
) -> None:
    """Scale ``X`` into ``rows`` and call ``tile_loop(rows, out, *arguments)``, on ``thread_count`` threads if safe."""
    if thread_count > 1:
        scale_address = get_function_address(scale_rows, rows.itemsize, (X, scaling, rows))
        loop_address = get_function_address(tile_loop, rows.itemsize, (rows, out, *arguments))
        queue, start = create_queue(thread_count), time.perf_counter()
        if try_parallel(
            thread_count, _distribute_rows, loop_address, queue, scale_address, X, scaling, rows, out, arguments
        ):
            elapsed = time.perf_counter() - start
            BACKOFF.record(busy=queue[OUTCOME] == _SINGLE_THREADED and elapsed > _MAX_WAKEUP_SECONDS)
            return
    scale_rows(X, scaling, rows)
    tile_loop(rows, out, *arguments)


def run_per_thread(job: Compiled, queue: FloatArray, rows: FloatArray, values: FloatArray, *arguments: Any) -> bool:
    """Call ``job(queue, rows[thread], values[thread], *arguments)`` on each thread. Return whether it ran."""
    loop_address = get_function_address(job, rows.itemsize, (queue, rows[0], values[0], *arguments))
    return try_parallel(queue[THREADS], _run_on_each_thread, loop_address, queue, rows, values, arguments)
