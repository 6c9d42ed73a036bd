"""``clean_series``."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastkmcc.backends.cpu.blas import limit_blas_threads
from fastkmcc.estimators import series_inputs
from fastkmcc.forecasting.decomposition import SeasonSettings, decompose_series


def clean_series(series: ArrayLike, exog: Any = None, *, season_lengths: Any = "auto") -> pd.DataFrame:
    """Replace a series' spikes and bursts, and fill its gaps, from the values on both sides and the seasons.

    Parameters
    ----------
    series : array-like or Series
        NaN is a gap. A series with a time index is sorted and put on its regular grid, where absent rows are gaps.
    exog : array-like or DataFrame, optional
        Inputs that explain the series, as in :meth:`KMCCForecaster.fit`. A peak that they explain is kept.
    season_lengths : "auto", int or sequence of int, default="auto"
        In steps.

    Returns
    -------
    DataFrame
        ``observed``; ``expected``, given the other accepted values; ``value``, the cleaned series; and ``status``,
        which is ``"ok"``, ``"spike"`` or ``"gap"``.

    Examples
    --------
    >>> series = 50 + 10 * np.sin(np.arange(200) * np.pi / 12)
    >>> series[60:63], series[150] = 0, np.nan
    >>> clean_series(series).query("status != 'ok'")[["value", "status"]].round()
         value status
    60    50.0  spike
    61    47.0  spike
    62    45.0  spike
    150   60.0    gap
    """
    given = series_inputs.check_season_lengths(season_lengths)
    gridded = series_inputs.read_series(series)
    series_inputs.check_has_observations(gridded.values)
    features, _ = series_inputs.fit_exog_features(series_inputs.read_exog_table(exog), series, gridded)
    with limit_blas_threads():
        parts = decompose_series(gridded.values, features, SeasonSettings(given, gridded.calendar_lengths))
    index = gridded.make_index()
    if isinstance(series, pd.Series | pd.DataFrame):
        index = series.index if index is None else index.rename(series.index.name)
    status = np.array(["ok", "spike", "gap"], object)[parts.is_spike + 2 * np.isnan(gridded.values)]
    columns = {"observed": gridded.values, "expected": parts.expected, "value": parts.cleaned, "status": status}
    return pd.DataFrame(columns, index)
