"""The columns that describe rows instead of being features: ``fit --group``, ``--time`` and ``--weight``."""

from argparse import Namespace
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.cli.fit_summary import Validation
from fastkmcc.cli.inputs import MIN_ROWS, TrainingData, read_training_data
from fastkmcc.evaluation.folds import FOLD_COUNT
from fastkmcc.io.columns import find_columns, find_timestamp_columns, read_times
from fastkmcc.io.names import find_column, format_names
from fastkmcc.preprocessing.timestamps import Timestamps, make_datetime_index


@dataclass(frozen=True)
class RowMetadata:
    """Each row's weight, group code and time, where given, and the columns that the last two came from."""

    weights: FloatArray | None = None
    groups: IntArray | None = None
    times: Timestamps | None = None
    group_column: str | None = None
    time_column: str | None = None

    @property
    def timestamps(self) -> FloatArray | None:
        return None if self.times is None else self.times.seconds

    def get_time_axis(self) -> pd.Index | None:
        """Return the times as the file has them, as dates or numbers."""
        if self.times is None:
            return None
        values = self.times.local_seconds
        return make_datetime_index(values, None) if self.times.is_datetime else pd.Index(values)

    def get_validation(self, scheme: str | None = None) -> Validation:
        """Return ``scheme`` with its column. The default is the scheme that the given columns ask for."""
        scheme = scheme or ("groups" if self.group_column else "time" if self.time_column else "random")
        return Validation(scheme, {"groups": self.group_column, "time": self.time_column}.get(scheme))


def read_data_and_metadata(args: Namespace) -> tuple[TrainingData, RowMetadata]:
    """Read the table. Rows of weight 0 are dropped."""
    options = {option: getattr(args, option) for option in ("group", "time", "weight") if getattr(args, option)}
    data = read_training_data(args, list(options.values()))
    columns = {option: find_column(name, data.rows.cells.column_names) for option, name in options.items()}
    for option, name in columns.items():
        if name == data.target:
            raise ValueError(f'"{name}" is the target, so it cannot be --{option} too.')
    weights = groups = times = None
    if "weight" in columns:
        data, weights = _read_weights(data, columns["weight"])
    if "group" in columns:
        groups = _read_groups(data, columns["group"])
    if "time" in columns:
        times = _read_times(data, columns["time"], 2)
    elif groups is None and not args.no_time and (default := _read_default_times(data, [*args.ignore, *args.features])):
        columns["time"], times = default
    return data, RowMetadata(weights, groups, times, columns.get("group"), columns.get("time"))


def _read_weights(data: TrainingData, name: str) -> tuple[TrainingData, FloatArray]:
    weights = data.parser.parse_numbers(data.rows, name)
    if len(invalid := np.flatnonzero(~(weights >= 0))):
        cell, line = data.rows.cells[name][invalid[0]].as_py(), data.rows.lines[invalid[0]]
        raise ValueError(
            f'--weight "{name}" must hold numbers of at least 0, got {cell!r} in {data.diagnostics.unit} {line}.'
        )
    is_kept = weights > 0
    if is_kept.sum() < MIN_ROWS:
        raise ValueError(f'--weight "{name}" must be above 0 in at least {MIN_ROWS} rows, got {is_kept.sum()}.')
    data.diagnostics.add_lines(f'Skipped for having a weight of 0 in "{name}"', data.rows.lines[~is_kept])
    return replace(data, rows=data.rows.filter(is_kept), encoded=data.encoded[is_kept], y=data.y[is_kept]), weights[
        is_kept
    ]


def _read_groups(data: TrainingData, name: str) -> IntArray:
    groups, labels = pd.factorize(data.parser.parse_labels(data.rows, name))
    if len(labels) < 2:
        raise ValueError(f'--group "{name}" must have at least 2 different values, got {len(labels)}.')
    is_missing = groups < 0
    data.diagnostics.add_lines(f'No value of "{name}", so taken as a group of one row', data.rows.lines[is_missing])
    groups[is_missing] = len(labels) + np.arange(is_missing.sum())
    return groups


def _read_times(data: TrainingData, name: str, min_distinct: int) -> Timestamps:
    times = read_times(data.rows, data.parser, name)
    seconds, local_seconds = pd.Series(times.seconds), pd.Series(times.local_seconds)
    if seconds.nunique() < min_distinct:
        raise ValueError(
            f'--time "{name}" must have at least {min_distinct} different dates or numbers, got {seconds.nunique()}.'
        )
    data.diagnostics.add_lines(
        f'No time in "{name}", so given that of the adjacent row', data.rows.lines[seconds.isna()]
    )
    return replace(
        times, seconds=seconds.ffill().bfill().to_numpy(), local_seconds=local_seconds.ffill().bfill().to_numpy()
    )


def _read_default_times(data: TrainingData, assigned: list[str]) -> tuple[str, Timestamps] | None:
    """Return the name and times of the sole date column not in ``assigned``. An unusable one is only reported."""
    excluded = find_columns(assigned, data.rows.cells.column_names)
    names = [name for name in find_timestamp_columns(data.rows, data.parser) if name not in excluded]
    if len(names) > 1:
        data.diagnostics.add(f"If the model is for later rows, name one of {format_names(names)} with --time")
    if len(names) != 1:
        return None
    try:
        times = _read_times(data, names[0], FOLD_COUNT)
    except ValueError as error:
        data.diagnostics.add(f'"{names[0]}" was not used as the time of the rows: {str(error).rstrip(".")}')
        return None
    data.diagnostics.add(f'Used "{names[0]}" as the time of the rows (see --time and --no-time)')
    return names[0], times
