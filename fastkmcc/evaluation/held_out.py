"""Scores of several models on the same held-out rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.evaluation.metrics import compute_rmse, find_common_outliers
from fastkmcc.preprocessing.scales import compute_median

CONSTANT = "constant"


class Errors(NamedTuple):
    """The errors of one model, in the units of the target."""

    rmse: float
    trimmed_rmse: float
    median_error: float


class HeldOutScores(NamedTuple):
    """``errors`` has an entry per model, then ``CONSTANT``. ``trimmed_rmse`` excludes ``trimmed_count`` rows."""

    row_count: int
    trimmed_count: int
    errors: dict[str, Errors]


def score_held_out(y: FloatArray, predictions: Mapping[str, FloatArray]) -> HeldOutScores:
    """Score each model's held-out ``predictions`` of ``y``, and a constant baseline.

    The constant is the best one for each metric: the mean of the scored rows for an RMSE, and otherwise the median.
    """
    median = compute_median(y)
    is_kept = ~find_common_outliers(y, [*predictions.values(), np.full(len(y), median)])
    errors = {
        name: Errors(compute_rmse(y - values), compute_rmse((y - values)[is_kept]), compute_median(np.abs(y - values)))
        for name, values in predictions.items()
    }
    errors[CONSTANT] = Errors(_compute_std(y), _compute_std(y[is_kept]), compute_median(np.abs(y - median)))
    return HeldOutScores(len(y), int(np.sum(~is_kept)), errors)


def _compute_std(y: FloatArray) -> float:
    return compute_rmse(y - np.sum(y / len(y)))  # Unlike np.std, it does not overflow.
