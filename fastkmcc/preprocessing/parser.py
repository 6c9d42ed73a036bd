"""The column-typing layer under the estimators, the command line and Dask: infers column types and applies them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.cells import is_date, parse_number
from fastkmcc.preprocessing.column_types import ColumnKind, ColumnType, infer_text_kind, infer_unit
from fastkmcc.preprocessing.diagnostics import MAX_LINES_SHOWN, CellError, Diagnostics
from fastkmcc.preprocessing.durations import parse_duration_column
from fastkmcc.preprocessing.labels import fold_text, format_label, rank_labels
from fastkmcc.preprocessing.numbers import infer_decimal_mark, is_likely_group_separator, parse_number_column
from fastkmcc.preprocessing.timestamps import DateOrder, Timestamps, convert_to_local, parse_timestamp_column

_TYPICAL_VALUE_ROWS = 1000
_NUMBER = ColumnType()
_SECONDS_PER_UNIT = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9, "days": 86_400.0}
_SPREADSHEET_EPOCH = -25_569 * 86_400.0  # Day 0 of a spreadsheet, in seconds since 1970.


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a table, with the line number of each. ``progress`` is the fraction of the file read."""

    cells: pa.Table
    lines: IntArray
    progress: float = 1.0

    def __len__(self) -> int:
        return len(self.lines)

    def filter(self, mask: BoolArray) -> Rows:
        return self if mask.all() else Rows(self.cells.filter(mask), self.lines[mask], self.progress)


def concatenate_rows(blocks: Sequence[Rows]) -> Rows:
    cells = pa.concat_tables(rows.cells for rows in blocks)
    return Rows(cells, np.concatenate([rows.lines for rows in blocks]), blocks[-1].progress)


@dataclass(frozen=True)
class ParseOptions:
    """The user's settings for parsing cells. Those left at ``None`` are inferred."""

    decimal: str | None = None
    date_order: DateOrder | None = None
    time_zone: str | None = None
    missing: tuple[str, ...] = ()


@dataclass
class ColumnParser:
    """Parses the columns of one table block by block, and keeps each column's format the same across blocks.

    ``points_may_group`` is for semicolon-separated files, in which 1.234 often means 1234. ``percent_is_format`` is for
    workbooks, which store 25% as 0.25: a column that was trained on such fractions gets the stored value.
    A column is given by name, or by index if names may repeat.
    """

    options: ParseOptions = field(default_factory=ParseOptions)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    points_may_group: bool = False
    percent_is_format: bool = False
    _decimal_marks: dict[str, str | None] = field(default_factory=dict)
    _date_orders: dict[str | int, DateOrder | None] = field(default_factory=dict)
    _time_units: dict[str | int, str] = field(default_factory=dict)

    def clone_with_new_diagnostics(self) -> ColumnParser:
        """Return a parser for a trial parse or for another process, whose messages are kept apart."""
        return replace(self, diagnostics=Diagnostics(self.diagnostics.unit))

    def infer_kind(self, rows: Rows, key: str | int) -> ColumnKind:
        data_type = rows.cells[key].type
        if pa.types.is_dictionary(data_type):
            return "category"
        if frames.is_numeric_type(data_type):
            return "number"
        if pa.types.is_temporal(data_type):
            return "timestamp" if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type) else "duration"
        cells = frames.sample_text(self._mask_missing_words(rows.cells[key]))
        kind = infer_text_kind(cells)
        if kind == "timestamp" and 2 * len(set(cells)) <= len(cells):  # Repeated codes can have the shape of dates.
            dates = pa.array(sorted(set(filter(is_date, cells))), pa.string())
            try:
                invalid_count = np.isinf(parse_timestamp_column(dates).seconds).sum()
                return kind if invalid_count < min(len(dates) / 2, 2 + len(dates) / 10) else "category"
            except CellError:
                pass
        return kind

    def infer_type(self, rows: Rows, key: str | int, kind: ColumnKind | None = None) -> ColumnType:
        """Return the type of a column. ``kind`` overrides the inferred one."""
        kind, column = kind or self.infer_kind(rows, key), rows.cells[key]
        if kind == "category":
            cells, indices = frames.factorize_text(column)
            counts: Counter[str] = Counter()
            for cell, count in zip(cells, np.bincount(indices).tolist(), strict=True):
                if (label := format_label(cell)) and not self._is_declared_missing(label):
                    counts[label] += count
            return ColumnType(kind, rank_labels(counts))
        trial, column_type = self.clone_with_new_diagnostics(), ColumnType(kind)
        if kind == "timestamp":
            timestamps = trial.parse_timestamps(rows, key)
            column_type = ColumnType(kind, date_order=timestamps.date_order, time_zone=timestamps.time_zone)
            return replace(column_type, typical_value=_compute_typical_value(timestamps.seconds))
        if kind == "number" and not frames.is_numeric_type(column.type):
            mark: Any = self._get_decimal_mark(rows, key)
            column_type = ColumnType(unit=infer_unit(frames.sample_text(column)), decimal_mark=mark)
        return replace(column_type, typical_value=_compute_typical_value(trial.parse_column(rows, key, column_type)))

    def parse_column(self, rows: Rows, key: str | int, column_type: ColumnType) -> FloatArray:
        """Return numbers, seconds or category codes, with NaN for a missing cell. Invalid cells are reported."""
        if column_type.kind == "category":
            cells, indices = frames.factorize_text(rows.cells[key])
            get_code = column_type.label_index.get_code
            codes = [np.nan if self._is_declared_missing(cell) else get_code(cell) for cell in cells]
            return np.array(codes, np.float64)[indices]
        with self._locate_errors(rows, key):
            kind, values = self._parse_values(rows, key, column_type)
        values = self._report_invalid(rows, key, values, kind)
        if (kind == "number") != (column_type.kind == "number"):
            with np.errstate(over="ignore"):
                values = self._convert_time_unit(rows, key, values, kind, column_type)
            return self._report_invalid(rows, key, values, "timestamp")
        return values

    def parse_numbers(self, rows: Rows, key: str | int) -> FloatArray:
        """Return a column as numbers. Durations become seconds."""
        kind: ColumnKind = "duration" if self.infer_kind(rows, key) == "duration" else "number"
        return self.parse_column(rows, key, self.infer_type(rows, key, kind))

    def parse_timestamps(self, rows: Rows, key: str | int) -> Timestamps:
        """Return a column of dates or numbers. Invalid cells are reported, and NaN."""
        with self._locate_errors(rows, key):
            timestamps = self._parse_dates(rows, key, _NUMBER)
        seconds = self._report_invalid(rows, key, timestamps.seconds, "timestamp")
        local_seconds = np.where(np.isnan(seconds), np.nan, timestamps.local_seconds)
        return replace(timestamps, seconds=seconds, local_seconds=local_seconds)

    def parse_labels(self, rows: Rows, key: str | int) -> np.ndarray:
        """Return a column as an object array of labels, with ``None`` for a missing cell."""
        column_type = self.infer_type(rows, key, "category")
        codes = np.nan_to_num(self.parse_column(rows, key, column_type), nan=-1).clip(-1).astype(np.intp)
        return np.array([*column_type.labels, None], dtype=object)[codes]

    def report_cells(self, message: str, rows: Rows, key: str | int, mask: BoolArray) -> None:
        """Record ``message`` with the line numbers and the text of a column's cells in ``mask``."""
        if len(indices := np.flatnonzero(mask)):
            cells = frames.cast_to_text(rows.cells[key].take(indices[:MAX_LINES_SHOWN])).to_pylist()
            self.diagnostics.add_lines(message, rows.lines[indices], cells)

    def _parse_values(self, rows: Rows, key: str | int, column_type: ColumnType) -> tuple[ColumnKind, FloatArray]:
        """Return the kind of values that the cells hold, which may differ from training, and the values."""
        column = frames.decode_dictionary(rows.cells[key])
        is_numeric = frames.is_numeric_type(column.type)
        if column_type.kind == "number" and not pa.types.is_temporal(column.type):
            values = frames.cast_to_floats(column) if is_numeric else self._parse_number_text(rows, key, column_type)
            if is_numeric or np.isfinite(values).any() or not np.isinf(values).any():
                return "number", values

        kind = self.infer_kind(Rows(pa.table({"cells": column}), rows.lines), 0)
        if {kind, column_type.kind} == {"timestamp", "duration"}:
            text = frames.cast_to_text(column)
            index = pc.index(pc.equal(text, ""), False).as_py()
            if index < 0:
                return column_type.kind, np.full(len(rows), np.nan)
            raise CellError(
                index, text[index].as_py(), f"is a {kind}, but the model was fitted on {column_type.kind}s."
            )
        if "timestamp" in (kind, column_type.kind):
            return self._parse_timestamp_values(rows, key, column_type)
        if "duration" in (kind, column_type.kind):
            if is_numeric:
                return "number", frames.cast_to_floats(column)
            seconds = parse_duration_column(self._mask_missing_words(column))
            is_duration = kind != "number" or np.isfinite(seconds).any()
            return ("duration", seconds) if is_duration else ("number", self._parse_number_text(rows, key, _NUMBER))
        if not column_type.unit and (unit := infer_unit(frames.sample_text(column))):
            self.diagnostics.add(f'Ignored the unit "{unit}" in "{_get_name(rows, key)}", which had none in training')
            return "number", self._parse_number_text(rows, key, replace(column_type, unit=unit))
        return "number", values

    def _parse_timestamp_values(
        self, rows: Rows, key: str | int, column_type: ColumnType
    ) -> tuple[ColumnKind, FloatArray]:
        timestamps = self._parse_dates(rows, key, column_type)
        if column_type.kind == "timestamp" and column_type.time_zone is None and timestamps.time_zone:
            return "timestamp", self._convert_to_wall_clock(rows, key, timestamps)
        return "timestamp" if timestamps.is_datetime else "number", timestamps.seconds

    def _parse_number_text(self, rows: Rows, key: str | int, column_type: ColumnType) -> FloatArray:
        text = frames.cast_to_text(self._mask_missing_words(rows.cells[key]))
        mark = self._get_decimal_mark(rows, key)
        values = parse_number_column(text, mark, column_type.unit, partial(self._select_decimal_mark, column_type))
        if column_type.unit not in ("", "%"):  # Beside 1.2k or 2 t, a bare 900 may be in another unit.
            has_unit = pc.match_substring_regex(text, r"[^\d\s.,]\d?\s*$").to_numpy(zero_copy_only=False)
            if (has_unit & np.isfinite(values)).any():
                message = f'No unit in "{_get_name(rows, key)}", so read as "{column_type.unit}"'
                self.report_cells(message, rows, key, ~has_unit & np.isfinite(values))
        if self.percent_is_format and column_type.unit != "%" and abs(column_type.typical_value or 0) <= 1:
            values[pc.ends_with(text, "%").to_numpy(zero_copy_only=False)] /= 100
        return values

    def _parse_dates(self, rows: Rows, key: str | int, column_type: ColumnType) -> Timestamps:
        timestamps = parse_timestamp_column(
            self._mask_missing_words(rows.cells[key]),
            date_order=self.options.date_order or self._date_orders.get(key),
            default_date_order=column_type.date_order,
            time_zone=self.options.time_zone or column_type.time_zone,
        )
        self._date_orders[key] = self._date_orders.get(key) or timestamps.date_order
        return timestamps

    def _convert_to_wall_clock(self, rows: Rows, key: str | int, timestamps: Timestamps) -> FloatArray:
        if self.options.time_zone:
            return convert_to_local(timestamps.seconds, self.options.time_zone)
        if timestamps.time_zone != "UTC":
            name = _get_name(rows, key)
            self.diagnostics.add(f'Ignored the time zone of "{name}", which had none in training (see --time-zone)')
        return timestamps.local_seconds

    def _convert_time_unit(
        self, rows: Rows, key: str | int, values: FloatArray, kind: ColumnKind, column_type: ColumnType
    ) -> FloatArray:
        """Convert numbers to seconds, or back, in the unit that brings their median nearest that of training.

        JSON writers store times as milliseconds, and spreadsheets as days.
        """
        typical_value, expected = _compute_typical_value(values), column_type.typical_value
        if typical_value is None or expected is None:
            return values
        is_timestamp = "timestamp" in (kind, column_type.kind)

        def get_epoch(unit: str) -> float:
            return _SPREADSHEET_EPOCH if is_timestamp and unit == "days" else 0.0

        def compute_distance(unit: str) -> float:
            number, seconds = (typical_value, expected) if kind == "number" else (expected, typical_value)
            converted = number * _SECONDS_PER_UNIT[unit] + get_epoch(unit)
            return abs(math.asinh(1e6 * converted) - math.asinh(1e6 * seconds)) if seconds else 0.0

        unit = self._time_units.setdefault(key, min(_SECONDS_PER_UNIT, key=compute_distance))
        if unit != "seconds" or not is_timestamp:
            subject = "numbers" if kind == "number" else "training numbers"
            self.diagnostics.add(f'Read the {subject} of "{_get_name(rows, key)}" as times in {unit}')
        if kind == "number":
            return np.round(values * _SECONDS_PER_UNIT[unit] + get_epoch(unit), 6)
        return (values - get_epoch(unit)) / _SECONDS_PER_UNIT[unit]

    def _report_invalid(self, rows: Rows, key: str | int, values: FloatArray, kind: ColumnKind) -> FloatArray:
        if (is_invalid := np.isinf(values)).any():
            self.report_cells(f'Not a {kind} in "{_get_name(rows, key)}", so read as missing', rows, key, is_invalid)
            values[is_invalid] = np.nan
        if kind == "number" and self.options.missing:
            values[np.isin(values, parse_missing_codes(self.options.missing))] = np.nan
        return values

    def _is_declared_missing(self, cell: str) -> bool:
        return any(fold_text(format_label(cell)) == fold_text(format_label(code)) for code in self.options.missing)

    def _mask_missing_words(self, column: frames.ArrowColumn) -> frames.ArrowColumn:
        """Blank the text cells that equal an entry of ``options.missing``. Numeric codes are matched after parsing."""
        words = [code.strip().lower() for code in self.options.missing if not parse_number(code)]
        if not words or frames.is_numeric_type(column.type) or pa.types.is_temporal(column.type):
            return column
        text = frames.cast_to_text(column)
        return pc.if_else(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(words)), "", text)

    def _get_decimal_mark(self, rows: Rows, key: str | int) -> str | None:
        """Return the mark that the column shows in the first block, or else the one that all other columns show."""
        if self.options.decimal:
            return self.options.decimal
        if _get_name(rows, key) not in self._decimal_marks:
            samples = {
                name: frames.sample_text(column, 200)
                for name, column in zip(rows.cells.column_names, rows.cells.columns, strict=True)
                if pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            }
            own_marks = {name: infer_decimal_mark(cells) for name, cells in samples.items()}
            distinct = set(own_marks.values()) - {None}
            common = distinct.pop() if len(distinct) == 1 else None
            for name in rows.cells.column_names:
                mark = own_marks.get(name)
                if not mark and common and not is_likely_group_separator(samples.get(name, []), common):
                    mark = common
                self._decimal_marks[name] = mark
        return self._decimal_marks[_get_name(rows, key)]

    def _select_decimal_mark(self, column_type: ColumnType, cell: str) -> str | None:
        """Return the mark for a cell such as "1,234" in a table that shows none.

        The training mark applies, unless it reads the cell as thousands and the training values were far smaller.
        """
        mark, typical_value = column_type.decimal_mark, abs(column_type.typical_value or math.inf)
        as_fraction, as_thousands = sorted(map(abs, parse_number(cell).values()))
        if mark and (mark in cell or typical_value > math.sqrt(as_fraction * as_thousands)):
            return mark
        is_fraction = "." in cell and not self.points_may_group and (not mark or typical_value < 10 * as_fraction)
        return "." if is_fraction else None

    @contextmanager
    def _locate_errors(self, rows: Rows, key: str | int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            location = f"{self.diagnostics.unit} {rows.lines[error.index]}"
            raise ValueError(error.format_message(_get_name(rows, key), location)) from None


def parse_missing_codes(missing: Sequence[str]) -> list[float]:
    """Return the numeric values among the user's missing-value codes."""
    return [value for code in missing for value in parse_number(code).values()]


def _get_name(rows: Rows, key: str | int) -> str:
    return key if isinstance(key, str) else rows.cells.field(key).name


def _compute_typical_value(values: FloatArray) -> float | None:
    """Return the median of a subsample of the finite, non-zero values."""
    values = values[np.isfinite(values) & (values != 0)]
    sample = np.sort(values[:: len(values) // _TYPICAL_VALUE_ROWS + 1])
    return float(sample[len(sample) // 2]) if len(sample) else None
