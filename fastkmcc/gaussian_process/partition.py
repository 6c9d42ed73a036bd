"""Balanced blocks of neighbouring rows, from a random projection tree."""

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray

_DIRECTION_ROWS = 256


def partition_rows(
    coordinates: FloatArray, block_count: int, rng: np.random.Generator, limit: int | None = None
) -> list[IntArray]:
    """Split the rows into ``block_count`` blocks, and return ``limit`` of them, or all, in random order.

    Each split is across a random direction that favours the axes of largest variance.
    """
    selected = rng.permutation(block_count)[:limit]
    blocks: dict[int, IntArray] = {}
    pending = [(rng.permutation(len(coordinates)), 0, block_count)]
    while pending:
        rows, first, count = pending.pop()
        if count == 1:
            blocks[first] = rows
        elif ((selected >= first) & (selected < first + count)).any():
            sample = coordinates[rows[:: -(-len(rows) // _DIRECTION_ROWS)]]
            direction = rng.standard_normal(len(sample), np.float32) @ (sample - sample.mean(axis=0))
            half, size = count // 2, len(rows) * (count // 2) // count
            rows = rows[np.argpartition(coordinates.take(rows, axis=0) @ direction, size)]
            pending += [(rows[:size], first, half), (rows[size:], first + half, count - half)]
    return [blocks[index] for index in selected]
