"""Small array helpers that the analysis of a series shares."""

from collections.abc import Sequence

import numpy as np

from fastkmcc.arrays import FloatArray


def compute_quantiles(values: FloatArray, levels: Sequence[float]) -> FloatArray:
    """Return the nearest order statistics. One vectorised sort is several times faster than ``np.quantile``."""
    return np.sort(values)[(np.asarray(levels) * (len(values) - 1) + 0.499).astype(np.intp)]


def fill_linearly(values: FloatArray) -> FloatArray:
    """Return ``values`` with NaN replaced by linear interpolation. At least one value must be finite."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    filled = values.copy()
    filled[is_missing] = np.interp(np.flatnonzero(is_missing), np.flatnonzero(~is_missing), values[~is_missing])
    return filled


def fit_line(values: FloatArray) -> FloatArray:
    """Return the least-squares line in time through two or more values."""
    time = np.linspace(-1, 1, len(values))
    return values.mean() + time * ((time @ values) / (time @ time))
