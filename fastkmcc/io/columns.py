"""Selecting and reading the target, feature and time columns of a table file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import FloatArray
from fastkmcc.io.names import find_column, fold_name, format_names
from fastkmcc.preprocessing.cells import is_word
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.frames import sample_text
from fastkmcc.preprocessing.missing_codes import find_missing_codes
from fastkmcc.preprocessing.parser import ColumnParser, Rows
from fastkmcc.preprocessing.timestamps import Timestamps

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|no|nr|number|#)\.?|row|serial|record|unnamed.*|column_1)|.*[a-z]I[Dd]"
)
_STORED_INDEX_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__")
_DATE_NAME = re.compile(r"(?<![a-z])(date|datetime|timestamp)(?![a-z])", re.IGNORECASE)
_TIME_OF_DAY_NAMES = {
    "time",
    "timeofday",
    "timestamp",
    "localtime",
    "clock",
    "hour",
    "uhrzeit",
    "zeit",
    "heure",
    "hora",
}
_SERIAL_DATE_RANGE = (25_569, 73_050)  # A spreadsheet's day numbers for 1970 and 2100.
_SECONDS_PER_DAY = 86_400
_TIMES = "dates or times (see --features)"
_CONSTANT = "the same in every row"


@dataclass(frozen=True)
class Selection:
    """The values of ``--features``, ``--ignore`` and ``--categorical``."""

    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()


def find_columns(arguments: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the columns that ``arguments`` name. Commas separate names, unless they are part of one."""
    columns = []
    for argument in arguments:
        try:
            columns.append(find_column(argument, names))
        except ValueError:
            columns += [find_column(part, names) for part in argument.split(",") if part.strip()]
    return columns


def is_stored_index(name: str) -> bool:
    """Return whether ``name`` is the name under which pandas or Dask stores an unnamed index in Parquet."""
    return bool(_STORED_INDEX_NAME.fullmatch(name))


def infer_target_type(rows: Rows, parser: ColumnParser, name: str) -> ColumnType:
    """Return the type of the column to predict, or raise if it does not hold numbers or durations."""
    kind = parser.infer_kind(rows, name)
    target_type = parser.infer_type(rows, name, "duration" if kind == "duration" else "number")
    is_missing = np.isnan(parser.clone_with_new_diagnostics().parse_column(rows, name, target_type))
    if kind == "timestamp" or (kind == "category" and is_missing.mean() > 0.5):
        example = next(filter(is_word, sample_text(rows.cells[name])), "")
        raise ValueError(f'"{name}" must hold numbers, but holds text such as "{example[:40]}".')
    if is_missing.all():
        raise ValueError(f'"{name}" must hold numbers, but all its cells are missing.')
    return target_type


def read_target(rows: Rows, parser: ColumnParser, name: str) -> FloatArray:
    """Return the column to predict, with NaN for a missing cell."""
    return parser.parse_column(rows, name, infer_target_type(rows, parser, name))


def drop_missing_targets(rows: Rows, y: FloatArray, name: str, diagnostics: Diagnostics) -> tuple[Rows, FloatArray]:
    """Return the rows that have a target, and their targets."""
    is_present = ~np.isnan(y)
    diagnostics.add_lines(f'Skipped for having no value of "{name}"', rows.lines[~is_present])
    return rows.filter(is_present), y[is_present]


def holds_dates(rows: Rows, parser: ColumnParser, name: str) -> bool:
    """Return whether a column holds dates, or a spreadsheet's day numbers under a name such as "date"."""
    kind = parser.infer_kind(rows, name)
    if kind == "number" and _DATE_NAME.search(name):
        return _are_serial_dates(name, parser.clone_with_new_diagnostics().parse_numbers(rows, name))
    return kind == "timestamp"


def find_timestamp_columns(rows: Rows, parser: ColumnParser) -> list[str]:
    return [name for name in rows.cells.column_names if holds_dates(rows, parser, name)]


def read_times(rows: Rows, parser: ColumnParser, name: str) -> Timestamps:
    """Return a column of dates or numbers. If it has only whole days, a sole time-of-day column is added to it."""
    timestamps = parser.parse_timestamps(rows, name)
    if not timestamps.is_datetime and _are_serial_dates(name, timestamps.seconds):
        # Day numbers are usually written with too few digits for fractions of a second.
        seconds = np.round((timestamps.seconds - _SERIAL_DATE_RANGE[0]) * _SECONDS_PER_DAY)
        timestamps = Timestamps(seconds, seconds)
    if not timestamps.is_datetime or (timestamps.local_seconds % _SECONDS_PER_DAY > 0).any():
        return timestamps
    clocks = [other for other in rows.cells.column_names if _is_time_of_day(rows, parser, other)]
    if len(clocks) != 1:
        return timestamps
    parser.diagnostics.add(f'Combined the dates in "{name}" with the times in "{clocks[0]}"')
    seconds = parser.parse_numbers(rows, clocks[0])
    return replace(timestamps, seconds=timestamps.seconds + seconds, local_seconds=timestamps.local_seconds + seconds)


def _are_serial_dates(name: str, values: FloatArray) -> bool:
    values = values[~np.isnan(values)]
    is_in_range = len(values) > 0 and _SERIAL_DATE_RANGE[0] <= values.min() <= values.max() <= _SERIAL_DATE_RANGE[1]
    return bool(is_in_range and _DATE_NAME.search(name))


def _is_time_of_day(rows: Rows, parser: ColumnParser, name: str) -> bool:
    if pa.types.is_duration(rows.cells[name].type):
        return False
    if fold_name(name) not in _TIME_OF_DAY_NAMES or parser.infer_kind(rows, name) != "duration":
        return False
    return not (parser.clone_with_new_diagnostics().parse_numbers(rows, name) > _SECONDS_PER_DAY).any()


def select_features(rows: Rows, parser: ColumnParser, target: str, selection: Selection) -> dict[str, ColumnType]:
    """Return the type of each feature column, and report why each other column is excluded."""
    names = rows.cells.column_names
    requested, ignored, categorical = (
        set(find_columns(group, names)) for group in (selection.features, selection.ignore, selection.categorical)
    )
    if target in requested:
        raise ValueError(f'"{target}" is the target, so it cannot be in --features too.')
    features: dict[str, ColumnType] = {}
    excluded: dict[str, list[str]] = {}
    for name in names:
        if name == target or name in ignored or (requested and name not in requested):
            continue
        if is_stored_index(name) and name not in requested:
            continue
        result = _infer_feature(rows, parser.clone_with_new_diagnostics(), name, name in requested, name in categorical)
        if isinstance(result, str):
            excluded.setdefault(result, []).append(name)
        else:
            features[name] = result
    if not features and _TIMES in excluded:
        features = {name: parser.infer_type(rows, name) for name in excluded.pop(_TIMES)}
    reasons = [f"Left out {format_names(columns)}: {reason}" for reason, columns in excluded.items()]
    if not features:
        raise ValueError(". ".join(["No column is left to learn from", *reasons, "For one series, use forecast."]))
    for reason in reasons:
        parser.diagnostics.add(reason)
    for kind, description in (("category", "categories"), ("timestamp", "times"), ("duration", "durations in seconds")):
        if columns := [name for name, column_type in features.items() if column_type.kind == kind]:
            parser.diagnostics.add(f"Read as {description}: {format_names(columns)}")
    return features


def _infer_feature(
    rows: Rows, parser: ColumnParser, name: str, is_requested: bool, is_categorical: bool
) -> ColumnType | str:
    """Return the type of a column, or the reason to exclude it."""
    kind = "category" if is_categorical else parser.infer_kind(rows, name)
    if not (is_requested or is_categorical) and (kind == "timestamp" or _is_time_of_day(rows, parser, name)):
        return _TIMES
    column_type = parser.infer_type(rows, name, kind)
    values = parser.parse_column(rows, name, column_type)
    values = values[~np.isnan(values)]
    if kind == "category":
        if len(column_type.labels) < 2 and len(values) in (0, len(rows)):
            return _CONSTANT
        if 2 * len(column_type.labels) > max(len(values), 4) and not (is_requested or is_categorical):
            return "text that differs in most rows, like an identifier (see --categorical)"
        return column_type
    if len(values) == 0:
        return "no values"
    if values.min() == values.max():
        return _CONSTANT
    if is_requested or kind != "number":
        return column_type
    if _are_serial_dates(name, values):
        return _TIMES
    if _IDENTIFIER_NAME.fullmatch(name) and not (values % 1).any() and len(np.unique(values)) == len(values):
        return "a different whole number in every row, like an identifier (see --features)"
    return column_type


def report_missing_codes(columns: pd.DataFrame, diagnostics: Diagnostics) -> None:
    """Report the values, such as -200 or 9999, that appear to be missing-value codes."""
    names_by_code: dict[float, list[str]] = {}
    for name, column in columns.select_dtypes("float").items():
        for code in find_missing_codes(column.to_numpy()):
            names_by_code.setdefault(code, []).append(str(name))
    for code, names in names_by_code.items():
        diagnostics.add(
            f"{code:.12g} in {format_names(names, 3)} looks like a missing-value code. "
            f"To read it as an empty cell in every column, add --missing {code:.12g}"
        )
