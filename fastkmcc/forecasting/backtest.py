"""A rolling-origin backtest of a forecaster against the seasonal naive forecast."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastkmcc.arrays import FloatArray

_ORIGIN_COUNT = 5
_MIN_HISTORY = 8


class BacktestResult(NamedTuple):
    origins: int
    steps: int
    season_length: int
    mae: float
    seasonal_naive_mae: float
    coverage: float


def run_backtest(
    forecast: Callable[[int, int], pd.DataFrame], values: FloatArray, steps: int, season_lengths: Sequence[int]
) -> BacktestResult | None:
    """Score ``forecast(origin, steps)``, a ``forecast_frame`` from ``values[:origin]``, on the last third at most.

    NaN marks the values that are not scored and not repeated, such as spikes. Returns ``None`` if there are too few.
    """
    steps = min(steps, len(values) // 3)
    if steps == 0:
        return None
    origins = len(values) - steps * np.arange(1, min(_ORIGIN_COUNT, len(values) // 3 // steps) + 1)
    origins = origins[np.isfinite(values).cumsum()[origins - 1] >= _MIN_HISTORY]
    actual = values[origins[:, None] + np.arange(steps)]
    is_scored = ~np.isnan(actual)
    if not is_scored.any():
        return None
    predicted, lower, upper = np.array([forecast(origin, steps) for origin in origins.tolist()]).transpose(2, 0, 1)
    filled = pd.Series(values).ffill().bfill().to_numpy()
    # The baseline gets whichever season suits it best.
    naive_errors = {
        length: np.abs(filled[origins[:, None] - length + np.arange(steps) % length] - actual)[is_scored].mean()
        for length in [length for length in season_lengths if length <= origins.min()] or [1]
    }
    length = min(naive_errors, key=naive_errors.__getitem__)
    margin = 1e-9 * np.abs(actual)
    is_covered = (lower - margin <= actual) & (actual <= upper + margin)
    mae, coverage = np.abs(predicted - actual)[is_scored].mean(), is_covered[is_scored].mean()
    return BacktestResult(len(origins), steps, length, float(mae), float(naive_errors[length]), float(coverage))
