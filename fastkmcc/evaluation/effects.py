"""Effect curves: the partial dependence of a prediction on one column (Friedman, 2001)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fastkmcc.arrays import FloatArray

_BACKGROUND_ROWS = 64
_GRID_POINTS = 25
_MAX_CATEGORIES = 25


def compute_effect_curve(
    predict: Callable[[Any], FloatArray], X: Any, column: int, is_categorical: bool = False
) -> tuple[np.ndarray, FloatArray]:
    """Return values of one column, and the mean prediction when that column is set to each of them.

    ``X`` is a float array or a pandas frame, and ``column`` an index. The curve is centred: its mean over the column's
    values in ``X`` is 0. The values are the most frequent categories, most frequent first, or a sorted grid of
    observed numbers or dates. Both results are empty if the column has only missing cells.
    """
    is_frame = isinstance(X, pd.DataFrame)
    observed = (X.iloc[:, column] if is_frame else pd.Series(X[:, column])).dropna()
    if observed.empty:
        return np.empty(0), np.empty(0)
    if is_categorical:
        counts = observed.astype(object).value_counts().head(_MAX_CATEGORIES)
        values = counts.index.to_series().astype(observed.dtype)
    else:
        values = _select_grid(observed)

    background = np.random.default_rng(0).choice(len(X), min(len(X), _BACKGROUND_ROWS), replace=False)
    indices, cells = np.tile(background, len(values)), values.repeat(len(background))
    probes = X.iloc[indices].reset_index(drop=True) if is_frame else X[indices]
    if is_frame:
        probes.isetitem(column, cells.reset_index(drop=True))
    else:
        probes[:, column] = cells
    means = predict(probes).reshape(len(values), -1).mean(axis=1)
    if is_categorical:
        center = np.average(means, weights=counts)
    else:
        center = np.interp(pd.to_numeric(observed), pd.to_numeric(values), means).mean()
    return values.to_numpy(), means - center


def _select_grid(observed: pd.Series) -> pd.Series:
    """Return every distinct value if there are few, else quantiles from the 1st to the 99th percentile."""
    if observed.nunique() > _GRID_POINTS:
        observed = observed.quantile(np.linspace(0.01, 0.99, _GRID_POINTS), interpolation="nearest")
    return observed.drop_duplicates().sort_values()
