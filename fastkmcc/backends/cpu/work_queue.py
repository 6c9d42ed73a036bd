"""A queue of rows for several threads.

Threads claim rows a chunk at a time, so that a slow or busy core delays no other. Where part of the work is
sequential, a ticket lock runs the chunks in row order.
"""

from typing import Any

import numpy as np
from numba import types

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import inline, intrinsic
from fastkmcc.backends.cpu.numba_compat import unpack_array

_NEXT_ROW, _TURN, _WAITING, THREADS, OUTCOME, _SPIN_LIMIT = range(6)
_MIN_SPIN_LIMIT = 1_000_000  # Reads of the queue; a few hundred microseconds.


def create_queue(thread_count: int, work_per_chunk: int = 0) -> FloatArray:
    """Return a queue. ``work_per_chunk``, in multiply-adds, extends the spin limit of ``wait_for_turn``."""
    return np.array([0, 0, 0, thread_count, 0, _MIN_SPIN_LIMIT + work_per_chunk // 4], np.intp)


def _get_field_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data, _ = unpack_array(context, builder, signature.args[0], values[0])
    return builder.gep(data, [values[1]])


@intrinsic
def _load_atomic(_: Any, queue: Any, field: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_get_field_pointer(context, builder, signature, values), "acquire", 8)

    return types.intp(queue, types.intp), generate


@intrinsic
def _add_atomic(_: Any, queue: Any, field: Any, amount: Any) -> Any:
    """Add to a field, and return its previous value. A thread that reads the sum sees all that this one has written."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _get_field_pointer(context, builder, signature, values), values[2], "release")

    return types.intp(queue, types.intp, types.intp), generate


@inline
def claim_rows(queue: FloatArray, n_rows: int) -> int:
    """Return the first of ``n_rows`` rows that no other thread has claimed."""
    return _add_atomic(queue, _NEXT_ROW, n_rows)


@inline
def claim_guided_chunk(queue: FloatArray, n_rows: int, unit: int, max_units: int) -> tuple[int, int]:
    """Return a chunk's first row and its end, by guided self-scheduling: chunks shrink towards the last row."""
    remaining_rows = n_rows - _load_atomic(queue, _NEXT_ROW)
    size = unit * min(max(remaining_rows // (2 * queue[THREADS] * unit), 1), max_units)
    first_row = claim_rows(queue, size)
    return first_row, min(first_row + size, n_rows)


@inline
def wait_for_turn(queue: FloatArray, first_row: int) -> tuple[bool, bool]:
    """Spin until the chunks before ``first_row`` are done. Return whether they are, and whether this thread waited.

    Reaching the spin limit means that their thread is descheduled, and further spinning would only delay it.
    """
    if _load_atomic(queue, _TURN) == first_row:
        return True, False
    _add_atomic(queue, _WAITING, 1)
    spin_count = 0
    while _load_atomic(queue, _TURN) != first_row and spin_count < queue[_SPIN_LIMIT]:
        spin_count += 1
    _add_atomic(queue, _WAITING, -1)
    return spin_count < queue[_SPIN_LIMIT], True


@inline
def pass_turn(queue: FloatArray, n_rows: int) -> bool:
    """Release the lock to the chunk after these ``n_rows`` rows, and return whether a thread was waiting."""
    has_waiters = _load_atomic(queue, _WAITING) > 0
    _add_atomic(queue, _TURN, n_rows)
    return has_waiters
