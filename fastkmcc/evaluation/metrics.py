"""Error metrics, with variants that outliers among the held-out targets do not dominate."""

from collections.abc import Sequence

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.preprocessing.scales import MAD_TO_STD, compute_center_and_scale, compute_median

_OUTLIER_DEVIATIONS = 4.0


def compute_rmse(residuals: FloatArray) -> float:
    """Return the root mean square of ``residuals``, without overflow; NaN if there are none.

    >>> compute_rmse(np.array([3e300, -3e300]))
    3e+300
    """
    if len(residuals) == 0:
        return np.nan
    largest = float(np.abs(residuals).max())
    return largest * float(np.sqrt(np.mean((residuals / largest) ** 2))) if 0 < largest < np.inf else largest


def compute_outlier_threshold(y: FloatArray, residuals: FloatArray) -> float:
    """Return the larger of 4 robust standard deviations of ``residuals`` and 1 of ``y``."""
    residual_scale = MAD_TO_STD * compute_median(np.abs(residuals))
    return max(_OUTLIER_DEVIATIONS * residual_scale, compute_center_and_scale(y)[1])


def find_common_outliers(y: FloatArray, predictions: Sequence[FloatArray]) -> BoolArray:
    """Return the rows on which the residual of every model exceeds the smallest of the models' outlier thresholds.

    Trimming these rows favours no model: a row that any model predicts well is scored for all.
    """
    residuals = np.abs(y - np.array(predictions))
    return residuals.min(axis=0) > min(compute_outlier_threshold(y, row) for row in residuals)
