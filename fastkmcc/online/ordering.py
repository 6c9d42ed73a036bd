"""The order in which ``fit`` visits rows. Stochastic approximation assumes independent draws."""

import math

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.online.calibration import sample_row_indices

_MAX_PAIR_COUNT = 512
_CRITICAL_MARGIN = 2.2  # In standard errors, above the expected maximum over the columns.


def is_order_random(X: FloatArray, y: FloatArray) -> bool:
    """Return whether a sign test finds no serial dependence in the target or in any column.

    If rows are exchangeable, a value is as often nearer to that of the next row as to that of a distant row.
    """
    row_count = len(y)
    if row_count < 8:
        return True
    rows = sample_row_indices(row_count - 1, _MAX_PAIR_COUNT)
    distant_rows = (rows + round(0.382 * row_count)) % row_count  # The golden section avoids resonance with a period.
    current, following, distant = (np.column_stack([X[index], y[index]]) for index in (rows, rows + 1, distant_rows))
    signs = np.sign(np.abs(distant / 4 - current / 4) - np.abs(following / 4 - current / 4))
    critical_value = math.sqrt(2 * math.log(signs.shape[1])) + _CRITICAL_MARGIN
    return not (np.abs(signs.sum(axis=0)) > critical_value * np.sqrt(np.abs(signs).sum(axis=0))).any()


def choose_row_order(X: FloatArray, y: FloatArray, shuffle: bool | None, seed: int) -> IntArray | None:
    """Return a seeded permutation, or ``None`` for the given order. ``shuffle=None`` tests the order first."""
    if shuffle is None:
        shuffle = not is_order_random(X, y)
    return np.random.default_rng(seed).permutation(len(y)) if shuffle else None
