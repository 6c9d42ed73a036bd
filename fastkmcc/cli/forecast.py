"""``fastkmcc forecast``."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import clone

from fastkmcc.cli.console import format_table, print_json, print_message
from fastkmcc.cli.forecast_inputs import SeriesTable, TableSeries, format_labels, read_series_table
from fastkmcc.cli.forecast_plot import plot_forecasts
from fastkmcc.cli.plots import save_plot
from fastkmcc.estimators.forecaster import KMCCForecaster
from fastkmcc.estimators.series_cleaning import clean_series
from fastkmcc.forecasting.backtest import BacktestResult, run_backtest
from fastkmcc.forecasting.series_model import HISTORY_LENGTH
from fastkmcc.io.memory import require_memory
from fastkmcc.io.names import make_unique_name
from fastkmcc.io.writer import write_table

_DEFAULT_STEPS = 10
_BYTES_PER_STEP = 400
_MAX_SUMMARY_ROWS = 20


@dataclass(frozen=True)
class _Result:
    """``frame`` has a row for each past and future step, and is indexed by time if there is a time column."""

    labels: dict[str, str]
    frame: pd.DataFrame
    season_lengths: list[int]
    backtest: BacktestResult | None


def run(args: Namespace) -> None:
    table = read_series_table(args)
    steps = args.steps or _DEFAULT_STEPS
    require_memory(_BYTES_PER_STEP * steps * len(table.series), f"--steps {steps}", "Ask for fewer.")
    results = [_forecast_series(series, table.column, args) for series in table.series]
    _report_repairs(results, table)
    print_message(*table.diagnostics.get_messages(), _format_summary(results, args.interval))
    if args.plot:
        frames = {format_labels(result.labels): result.frame for result in results}
        save_plot(plot_forecasts(frames, table.column, table.time_column, args.interval), args.plot)
    if args.json:
        records = [_make_record(result, table) for result in results]
        header = {"column": table.column, "time_column": table.time_column, "interval": args.interval}
        print_json(header | ({"series": records} if args.by else records[0]))
    if args.out != "-" or not args.json:
        write_table(args.out, [_make_table(results, table.time_column)])


def _count_steps(series: TableSeries, column: str, args: Namespace) -> tuple[int, int]:
    """Return the numbers of past and of future steps. With ``--exog``, the rows after the last value are the future."""
    if series.exog is None:
        return len(series.observed), _DEFAULT_STEPS if args.steps is None else args.steps
    past_count = int(np.flatnonzero(~np.isnan(series.observed))[-1]) + 1
    available = len(series.observed) - past_count
    steps = available if args.steps is None else args.steps
    if steps > available or (args.steps is None and not available):
        group = f" for {format_labels(series.labels)}" if series.labels else ""
        raise ValueError(
            f'--exog needs a row for each future step, with the inputs filled in and "{column}" empty. '
            f"There are {available:,} such rows{group}. Add more, or pass --steps {available}."
        )
    return past_count, steps


def _forecast_series(series: TableSeries, column: str, args: Namespace) -> _Result:
    past_count, steps = _count_steps(series, column, args)
    times, season_lengths = series.make_times(past_count + steps), args.seasons or "auto"
    values = pd.Series(
        series.observed[:past_count], times[:past_count] if isinstance(times, pd.DatetimeIndex) else None
    )
    template = KMCCForecaster(args.lags or "auto", season_lengths=season_lengths)

    def get_exog(start: int, stop: int) -> pd.DataFrame | None:
        return None if series.exog is None else series.exog.iloc[start:stop]

    def fit_until(origin: int) -> KMCCForecaster:
        last_value = int(np.flatnonzero(~np.isnan(series.observed[:origin]))[-1])
        start = max(last_value + 1 - max(HISTORY_LENGTH, 3 * max(args.seasons or [0])), 0)
        return clone(template).fit(values.iloc[start:origin], get_exog(start, origin))

    def forecast_from(origin: int, count: int) -> pd.DataFrame:
        return fit_until(origin).forecast_frame(count, args.interval, get_exog(origin, origin + count))

    forecaster = fit_until(past_count)
    future = forecaster.forecast_frame(steps, args.interval, get_exog(past_count, past_count + steps))
    past = clean_series(values, get_exog(0, past_count), season_lengths=season_lengths)
    frame = pd.concat([past, future.rename(columns={"forecast": "value"}).assign(status="forecast")], ignore_index=True)
    frame.insert(0, "step", np.arange(1, len(frame) + 1))
    frame.insert(1, "line", pd.Series(series.lines, dtype="Int64").replace(0, pd.NA))
    accepted = past["observed"].where(past["status"] == "ok").to_numpy()
    backtest = run_backtest(forecast_from, accepted, steps, forecaster.season_lengths_)
    frame = frame.drop(columns="expected").set_axis(frame["step"].to_numpy() if times is None else times)
    return _Result(series.labels, frame, forecaster.season_lengths_, backtest)


def _report_repairs(results: list[_Result], table: SeriesTable) -> None:
    rows = pd.concat([result.frame[["line", "status"]] for result in results], ignore_index=True)
    for status, message in (("gap", "Filled a gap"), ("spike", "Replaced a spike")):
        table.diagnostics.add_lines(message, np.sort(rows["line"][rows["status"] == status].dropna().to_numpy(int)))
    if absent_count := (rows["line"].isna() & (rows["status"] == "gap")).sum():
        table.diagnostics.add(f"Filled {absent_count:,} {'time' if absent_count == 1 else 'times'} with no row")


def _format_summary(results: list[_Result], coverage: float) -> str:
    """Return the seasons and the backtest of each series as a table."""
    rows: list[list[Any]] = [
        ["Backtest", "seasons", "origins × steps", "MAE", "seasonal naive MAE", f"in {100 * coverage:g}% interval"]
    ]
    for result in results[:_MAX_SUMMARY_ROWS]:
        scores: list[Any] = ["too short", None, None, None]
        if test := result.backtest:
            scores = [f"{test.origins} × {test.steps}", test.mae, test.seasonal_naive_mae, f"{test.coverage:.0%}"]
        rows.append([format_labels(result.labels), ", ".join(map(str, result.season_lengths)) or "none", *scores])
    remainder = len(results) - _MAX_SUMMARY_ROWS
    return format_table(rows) + (f"\nand {remainder:,} more series; --json has them all." if remainder > 0 else "")


def _make_record(result: _Result, table: SeriesTable) -> dict[str, Any]:
    status = result.frame["status"]
    past, future, spikes = (
        result.frame[mask] for mask in (status != "forecast", status == "forecast", status == "spike")
    )
    record: dict[str, Any] = {"by": result.labels} if result.labels else {}
    if table.time_column:
        record["time"] = [time.isoformat() if isinstance(time, pd.Timestamp) else time for time in future.index]
    return record | {
        "forecast": future["value"].tolist(),
        "lower": future["lower"].tolist(),
        "upper": future["upper"].tolist(),
        "season_lengths": result.season_lengths,
        "backtest": result.backtest and result.backtest._asdict(),
        "spikes": spikes[["line", "observed", "value"]].rename(columns={"value": "expected"}).to_dict("records"),
        "gaps": result.frame["line"][status == "gap"].dropna().tolist(),
        "cleaned": past["value"].tolist(),
    }


def _make_table(results: list[_Result], time_column: str | None) -> pa.Table:
    frame = pd.concat([result.frame for result in results])
    columns = {name: pa.array(frame[name], from_pandas=True) for name in frame}
    if time_column:
        times = frame.index
        is_date = isinstance(times, pd.DatetimeIndex) and times.tz is None and (times == times.normalize()).all()
        is_whole_seconds = isinstance(times, pd.DatetimeIndex) and not times.microsecond.any()
        column = pa.array(times.as_unit("s") if is_whole_seconds else times)
        columns[make_unique_name(time_column, list(columns))] = column.cast(pa.date32()) if is_date else column
    for name in results[0].labels:
        labels = np.repeat([result.labels[name] for result in results], [len(result.frame) for result in results])
        columns[make_unique_name(name, list(columns))] = pa.array(labels)
    return pa.table(columns)
