"""Reading the series of ``fastkmcc forecast`` from a table, each on its regular grid."""

import dataclasses
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.cli.inputs import MIN_ROWS, make_read_options
from fastkmcc.forecasting.time_grid import TimeGrid, align_rows
from fastkmcc.io.columns import find_columns, find_timestamp_columns, read_target, read_times, report_missing_codes
from fastkmcc.io.names import find_column, fold_name, format_names
from fastkmcc.io.reader import open_table
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.parser import ColumnParser, Rows
from fastkmcc.preprocessing.timestamps import Timestamps, make_datetime_index

_TIME_NAMES = {"t", "ts", "time", "timestamp", "date", "datetime", "epoch", "unixtime", "year", "month", "seconds"}
_EPOCH_RANGE = (3e8, 4.2e9)  # Seconds: 1979 to 2103.
_COMPACT_DATES = {"%Y%m": (190001, 210012), "%Y%m%d": (19000101, 21001231)}


@dataclass(frozen=True)
class TableSeries:
    """One series, with an element for each step. ``lines`` is 0 where the file has no row."""

    labels: dict[str, str]
    observed: FloatArray
    lines: IntArray
    exog: pd.DataFrame | None
    grid: TimeGrid | None = None
    coordinates: FloatArray | None = None

    def make_times(self, count: int) -> pd.Index | None:
        """Return the times of the first ``count`` steps, which may go past the last row."""
        if self.grid is None or self.coordinates is None:
            return None
        later = self.grid.last + self.grid.step * np.arange(1, count - len(self.coordinates) + 1)
        seconds = self.grid.compute_seconds(np.append(self.coordinates, later)[:count])
        if self.grid.unit != "number":
            return make_datetime_index(seconds, self.grid.time_zone)
        is_whole = not (seconds % 1).any() and np.abs(seconds).max() < 2**53
        return pd.Index(seconds.astype(np.int64) if is_whole else seconds.round(12))


@dataclass(frozen=True)
class SeriesTable:
    column: str
    time_column: str | None
    series: list[TableSeries]
    diagnostics: Diagnostics


def read_series_table(args: Namespace) -> SeriesTable:
    with open_table(args.data, [args.column] if args.column else [], make_read_options(args)) as table:
        column = args.column and find_column(args.column, table.names)
        by, exog_names = find_columns(args.by, table.names), find_columns(args.exog, table.names)
        rows, parser, diagnostics = table.read_all(), table.parser, table.diagnostics
    if column in (*by, *exog_names):
        raise ValueError(f'"{column}" is the series, so it cannot be in --by or --exog too.')
    unused = [name for name in table.names if name not in (column, *by, *exog_names)]
    time_column = args.time and find_column(args.time, table.names)
    if not (args.time or args.no_time) and len(unused) > (column is None):
        time_column = _find_time_column(rows, parser, unused, by)
    if column is None:
        candidates = [name for name in unused if name != time_column]
        if len(candidates) > 1:
            candidates = [name for name in candidates if parser.infer_kind(rows, name) == "number"]
        if len(candidates) != 1:
            raise ValueError(f"Name the series with --column. The columns are {format_names(table.names)}.")
        column = candidates[0]
    if column == time_column:
        raise ValueError(f'"{column}" is the series, so it cannot be --time too.')

    observed, is_usable, times = read_target(rows, parser, column), np.ones(len(rows), bool), None
    report_missing_codes(pd.DataFrame({column: observed}), diagnostics)
    if time_column:
        times = _interpret_numbers(read_times(rows, parser, time_column))
        is_usable = ~np.isnan(times.seconds)
        diagnostics.add_lines(f'Skipped for having no time in "{time_column}"', rows.lines[~is_usable])
    exog = None
    if exog_names:
        encoder = TableEncoder([parser.infer_type(rows, name) for name in exog_names])
        exog = encoder.inverse_transform(encoder.transform_rows(rows, parser, exog_names), exog_names)

    series, largest_count = [], 0
    for labels, indices in _group_rows(rows, parser, by):
        indices = indices[is_usable[indices]]
        count = int(np.isfinite(observed[indices]).sum())
        largest_count = max(largest_count, count)
        if count < MIN_ROWS:
            diagnostics.add_lines(f"Skipped for being in a series of fewer than {MIN_ROWS} values", rows.lines[indices])
            continue
        part = TableSeries(labels, observed[indices], rows.lines[indices], None if exog is None else exog.iloc[indices])
        series.append(part if times is None else _align_series(part, times, indices, time_column, diagnostics))
    if not series:
        raise ValueError(f'At least {MIN_ROWS} rows need a value of "{column}", and only {largest_count} have one.')
    return SeriesTable(column, time_column or None, series, diagnostics)


def format_labels(labels: dict[str, str]) -> str:
    return ", ".join(f"{name}={label}" for name, label in labels.items())


def _find_time_column(rows: Rows, parser: ColumnParser, names: list[str], by: list[str]) -> str | None:
    """Return the first column of dates, or else one of epoch times or distinct numbers with a time's name."""
    if dated := [name for name in find_timestamp_columns(rows, parser) if name in names]:
        if len(dated) > 1:
            parser.diagnostics.add(f'Took the times from "{dated[0]}" (see --time)')
        return dated[0]
    for name in names:
        if fold_name(name) in _TIME_NAMES and parser.infer_kind(rows, name) in ("number", "duration"):
            times = _interpret_numbers(parser.clone_with_new_diagnostics().parse_timestamps(rows, name))
            groups = (times.seconds[indices] for _, indices in _group_rows(rows, parser, by))
            if times.is_datetime or all(len(np.unique(group)) == len(group) for group in groups):
                return name
    return None


def _interpret_numbers(times: Timestamps) -> Timestamps:
    """Return numbers as dates if all are like 202401 or 20240131, or are Unix times in s, ms, µs or ns."""
    if times.is_datetime or np.isnan(times.seconds).all():
        return times
    lowest, highest = np.nanmin(times.seconds), np.nanmax(times.seconds)
    for ticks in (1, 1e3, 1e6, 1e9):
        if _EPOCH_RANGE[0] <= lowest / ticks and highest / ticks <= _EPOCH_RANGE[1]:
            return Timestamps(times.seconds / ticks, times.seconds / ticks)
    for date_format, (first, last) in _COMPACT_DATES.items():
        if first <= lowest and highest <= last and not np.nansum(times.seconds % 1):
            dates = pd.to_datetime(pd.array(times.seconds, "Int64").astype(str), format=date_format, errors="coerce")
            seconds = (dates - pd.Timestamp(0)).total_seconds().to_numpy()
            if (np.isnan(seconds) == np.isnan(times.seconds)).all():
                return Timestamps(seconds, seconds)
    return times


def _group_rows(rows: Rows, parser: ColumnParser, by: list[str]) -> list[tuple[dict[str, str], IntArray]]:
    if not by:
        return [({}, np.arange(len(rows)))]
    labels = pd.DataFrame({name: parser.parse_labels(rows, name) for name in by}).fillna("")
    groups = sorted(labels.groupby(by).indices.values(), key=lambda indices: indices[0])
    return [(dict(zip(by, labels.iloc[indices[0]], strict=True)), np.asarray(indices)) for indices in groups]


def _align_series(
    series: TableSeries, times: Timestamps, indices: IntArray, time_column: str | None, diagnostics: Diagnostics
) -> TableSeries:
    times = dataclasses.replace(times, seconds=times.seconds[indices], local_seconds=times.local_seconds[indices])
    try:
        alignment = align_rows(times, series.observed)
    except ValueError as error:
        group = f" for {format_labels(series.labels)}" if series.labels else ""
        raise ValueError(f'In "{time_column}"{group}: {error} To ignore the times, pass --no-time.') from None
    if (np.diff(alignment.positions) < 0).any():
        diagnostics.add(f'Sorted the rows by "{time_column}"')
    first_rows = alignment.get_first_rows()
    is_repeat = first_rows[alignment.positions] != np.arange(len(indices))
    diagnostics.add_lines("Averaged with an earlier row of the same time", series.lines[is_repeat])
    exog = None if series.exog is None else series.exog.reset_index(drop=True).reindex(first_rows)
    lines = np.where(first_rows >= 0, series.lines[first_rows], 0)
    observed = alignment.place_values(series.observed)
    return TableSeries(series.labels, observed, lines, exog, alignment.grid, alignment.coordinates)
