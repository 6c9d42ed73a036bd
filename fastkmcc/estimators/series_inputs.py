"""The arguments ``series``, ``exog`` and ``season_lengths``, as values on a regular grid."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.estimators import validation
from fastkmcc.estimators.parameters import is_auto, is_number, require
from fastkmcc.forecasting.exogenous_encoder import ExogenousEncoder, fill_forward
from fastkmcc.forecasting.power_transform import MAX_MAGNITUDE
from fastkmcc.forecasting.series_model import MAX_SEASON_LENGTH
from fastkmcc.forecasting.time_grid import Alignment, TimeGrid, align_rows
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.cells import is_date
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.timestamps import Timestamps, make_datetime_index, make_timedeltas, parse_timestamps

_MAX_GIVEN_SEASONS = 4


@dataclass(frozen=True)
class TimeAxis:
    """A grid, and the kind of pandas index that it came from. A grid of numbers stands for durations in seconds."""

    grid: TimeGrid
    period_frequency: str | None = None

    def make_index(self, coordinates: FloatArray) -> pd.Index:
        seconds = self.grid.compute_seconds(coordinates)
        if self.grid.unit == "number":
            return pd.TimedeltaIndex(make_timedeltas(seconds))
        index = make_datetime_index(seconds, self.grid.time_zone)
        return index.to_period(self.period_frequency) if self.period_frequency else index

    def make_future_index(self, count: int) -> pd.Index:
        return self.make_index(self.grid.last + self.grid.step * np.arange(1, count + 1))

    def advance(self, count: int) -> TimeAxis:
        return dataclasses.replace(self, grid=self.grid.advance(count))


class GriddedSeries(NamedTuple):
    values: FloatArray
    axis: TimeAxis | None = None
    alignment: Alignment | None = None

    @property
    def positions(self) -> IntArray | slice:
        """The position of each of the caller's rows."""
        return slice(None) if self.alignment is None else self.alignment.positions

    @property
    def calendar_lengths(self) -> list[int]:
        return self.axis.grid.get_calendar_lengths() if self.axis else []

    def make_index(self) -> pd.Index | None:
        return self.axis.make_index(self.alignment.coordinates) if self.axis and self.alignment else None


def read_series(series: Any, previous: TimeAxis | None = None) -> GriddedSeries:
    """Return the values in time order. With ``previous``, they continue that axis."""
    if isinstance(series, list | tuple):
        series = [np.nan if value is None or value is pd.NA else value for value in series]
    elif isinstance(series, pd.Series) and series.dtype == object:
        series = series.where(series.notna(), np.nan)
    values = validation.check_vector(series, "series")
    if np.isinf(values).any():
        raise ValueError(f"series has infinity at row {np.isinf(values).argmax()}. Use NaN for a missing value.")
    values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if not has_time_index(series):
        return GriddedSeries(values, previous and previous.advance(len(values)))
    times = _parse_index(series.index)
    if previous and (previous.grid.unit == "number") == times.is_datetime:
        raise ValueError("series must have the same kind of time index, dates or durations, as the fitted series.")
    alignment = align_rows(times, values, previous.grid if previous else None)
    frequency = series.index.freqstr if isinstance(series.index, pd.PeriodIndex) else None
    return GriddedSeries(alignment.place_values(values), TimeAxis(alignment.grid, frequency), alignment)


def has_time_index(table: Any) -> bool:
    if not isinstance(table, pd.Series | pd.DataFrame) or len(table) == 0:
        return False
    index = table.index
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return True
    is_text = index.inferred_type == "string" and all(map(is_date, index[:20].dropna()))
    return is_text or index.inferred_type in ("date", "datetime")


def _parse_index(index: pd.Index) -> Timestamps:
    return parse_timestamps(index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index, "The index")


def read_exog_table(exog: Any) -> Any:
    """Return ``exog`` with two dimensions: a vector is one column."""
    if exog is None:
        return None
    if isinstance(exog, pd.Series):
        return exog.to_frame()
    if isinstance(exog, dict):
        return pd.DataFrame(exog)
    if frames.get_column_labels(exog) is None and np.ndim(exog) == 1:
        return exog[:, None] if isinstance(exog, np.ndarray) else [[cell] for cell in exog]
    return exog


def encode_exog(table_encoder: TableEncoder, exog: Any, series: Any, gridded: GriddedSeries) -> FloatArray:
    """Return a row for each position of the grid. Rows are matched by time if both have a time index."""
    encoded = table_encoder.transform(exog)
    index = gridded.make_index()
    if index is not None and has_time_index(exog) and not exog.index.equals(series.index):
        return select_rows_by_time(encoded, exog, index)
    row_count = len(gridded.values) if gridded.alignment is None else len(gridded.alignment.positions)
    if len(encoded) != row_count:
        raise ValueError(f"exog must have one row per value of series ({row_count:,}), got {len(encoded):,}.")
    if gridded.alignment is None:
        return encoded
    rows = gridded.alignment.get_first_rows()
    return np.where(rows[:, None] >= 0, encoded[rows], np.nan)


def select_rows_by_time(encoded: FloatArray, exog: Any, index: pd.Index) -> FloatArray:
    """Return the rows of ``exog`` at the times in ``index``, with NaN where it has none."""
    own, required = _parse_index(exog.index), _parse_index(index)
    seconds, first_rows = np.unique(own.seconds, return_index=True)
    rows = pd.Index(seconds).get_indexer(required.seconds)
    if (rows < 0).mean() > 0.5 or rows[-1] < 0:
        absent = index[-1] if rows[-1] < 0 else index[rows.argmin()]
        raise ValueError(f"exog must cover the times from {index[0]} to {index[-1]}, but has no row at {absent}.")
    return np.where(rows[:, None] >= 0, encoded[first_rows[rows]], np.nan)


def fit_exog_features(
    exog: Any, series: Any, gridded: GriddedSeries, is_causal: bool = False
) -> tuple[FloatArray, ExogenousEncoder | None]:
    """Return the features of a first batch, which have no columns if ``exog`` is ``None``, and their encoder."""
    if exog is None:
        return np.empty((len(gridded.values), 0)), None
    table_encoder = TableEncoder.fit(exog)
    encoded = encode_exog(table_encoder, exog, series, gridded)
    if not is_causal:
        encoded = fill_forward(fill_forward(encoded)[::-1])[::-1]
    return ExogenousEncoder.create(table_encoder, encoded).compute_features(encoded)


def check_season_lengths(season_lengths: Any) -> list[int] | None:
    """Return the given lengths above 1 in increasing order, or ``None`` for ``"auto"``."""
    if is_auto(season_lengths):
        return None
    lengths = [] if season_lengths is None else np.ravel(season_lengths).tolist()
    is_valid = len(lengths) <= _MAX_GIVEN_SEASONS and all(
        is_number(length) and 1 <= length <= MAX_SEASON_LENGTH and length == int(length) for length in lengths
    )
    expected = f'"auto", or up to {_MAX_GIVEN_SEASONS} whole numbers from 1 to {MAX_SEASON_LENGTH:,}'
    require(is_valid, "season_lengths", season_lengths, expected)
    return sorted({int(length) for length in lengths} - {1})


def check_has_observations(values: FloatArray) -> None:
    if np.isnan(values).all():
        raise ValueError(f"series has no readings: all {len(values)} values are missing.")
