"""Permutation importance."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastkmcc.arrays import FloatArray

MAX_PERMUTED_COLUMNS = 100  # The cost grows with the square of the column count.


def compute_permutation_importance(
    predict: Callable[[Any], FloatArray], sample: Any, columns: Iterable[int] | None = None
) -> FloatArray:
    """Return each column's share of ``compute_permutation_changes``."""
    return convert_to_shares(compute_permutation_changes(predict, sample, columns))


def convert_to_shares(changes: FloatArray) -> FloatArray:
    """Return ``changes`` scaled to sum to 1; equal shares if all are 0."""
    return changes / changes.sum() if changes.sum() > 0 else np.full(len(changes), 1 / len(changes))


def compute_permutation_changes(
    predict: Callable[[Any], FloatArray],
    sample: Any,
    columns: Iterable[int] | None = None,
    map_tasks: Callable[..., Iterable[float]] = map,
) -> FloatArray:
    """Return the mean squared change in ``predict`` when each column alone is permuted.

    ``sample`` is an array or a pandas frame whose rows are in random order. Columns not in ``columns`` get 0.
    """
    row_count, column_count = sample.shape
    baseline, changes = predict(sample), np.zeros(column_count)
    donors = np.roll(np.arange(row_count), 1)

    def measure_column(column: int) -> float:
        permuted = sample.copy()
        if isinstance(sample, np.ndarray):
            permuted[:, column] = sample[donors, column]
        else:
            permuted.isetitem(column, sample.iloc[:, column].array.take(donors))
        return float(np.mean((predict(permuted) - baseline) ** 2))

    selected = list(range(column_count) if columns is None else columns)
    changes[selected] = list(map_tasks(measure_column, selected))
    return changes
