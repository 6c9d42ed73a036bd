"""The encoding of rows whose columns and labels are not known in advance, on top of the column-typing layer."""

import copy
import math
import numbers
import re
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.cells import are_numbers, is_missing
from fastkmcc.preprocessing.column_types import ColumnKind, ColumnType
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import LabelIndex, format_label
from fastkmcc.preprocessing.parser import ColumnParser, Rows
from fastkmcc.serialization.schema import Bounds

MAX_COLUMN_COUNT = 10_000
MAX_LABEL_COUNT = 224
_HASHED_SLOT_COUNT = 32  # Labels beyond MAX_LABEL_COUNT share this many slots.
_SUSPECT_LABEL_COUNT = 20
_NUMBER = ColumnType()
# A spreadsheet error or an infinity stands for a number, so it must not make its column categorical.
_ERROR_CELL = re.compile(r"#[A-Z/0]+[!?]|[+-]?(?i:inf|infinity|∞)")
_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})

type Slot = Annotated[int, Bounds(0, MAX_COLUMN_COUNT + MAX_LABEL_COUNT + _HASHED_SLOT_COUNT)]


@dataclass
class StreamColumn:
    key: Any  # A name, or a position.
    type: ColumnType | None = None  # None until the first non-empty cell.
    slot: Slot | None = None  # Of a column that is not categorical.
    label_slots: dict[str, Slot] = field(default_factory=dict)

    @cached_property
    def label_index(self) -> LabelIndex:
        return LabelIndex(list(self.label_slots))


@dataclass
class StreamEncoder:
    """Encodes a number as itself, a label as the index of its slot, and a missing cell as NaN.

    Only rows that are learned add columns, types and labels. ``slot_keys`` identify the slots independently of the
    order in which they were added.
    """

    columns: list[StreamColumn] = field(default_factory=list)
    slot_keys: list[list[Annotated[int, Bounds(0, 2**33)]]] = field(default_factory=list)
    hashed_slots: list[Slot] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.positions = {column.key: index for index, column in enumerate(self.columns)}
        self._numeric_positions = {
            column.key: index
            for index, column in enumerate(self.columns)
            if column.type and column.type.kind == "number"
        }
        self.label_count = sum(len(column.label_slots) for column in self.columns)
        if len(self.positions) != len(self.columns):
            raise ValueError("column names must be unique")

    @property
    def column_slots(self) -> list[int]:
        return [-1 if column.slot is None else column.slot for column in self.columns]

    def copy(self) -> StreamEncoder:
        columns = [replace(column, label_slots=dict(column.label_slots)) for column in self.columns]
        return StreamEncoder(columns, copy.copy(self.slot_keys), copy.copy(self.hashed_slots))

    def add_columns(self, keys: Sequence[Any]) -> None:
        """Add the keys that are new."""
        new_keys = [key for key in keys if key not in self.positions]
        if len(set(new_keys)) != len(new_keys):
            raise ValueError(f"X must have unique column names, got {[str(key) for key in keys]}.")
        if (count := len(self.columns) + len(new_keys)) > MAX_COLUMN_COUNT:
            raise ValueError(f"X has {count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. Use RFFKMCC.")
        for key in new_keys:
            if not isinstance(key, str | numbers.Integral):
                raise ValueError(f"Feature names must be strings or integers, got {key!r}.")
            self.positions[key] = len(self.columns)
            self.columns.append(StreamColumn(key if isinstance(key, str) else int(key)))

    def encode_known_row(self, x: Mapping[Any, Any], is_learned: bool) -> list[float] | None:
        """Encode a row of plain numbers and known labels, or return ``None`` if it needs ``encode_rows``."""
        values, numeric_positions = [math.nan] * len(self.columns), self._numeric_positions
        for key, cell in x.items():
            if type(cell) in _NUMBER_TYPES and key in numeric_positions and not math.isinf(cell):
                values[numeric_positions[key]] = cell
                continue
            if (index := self.positions.get(key)) is None:
                if is_learned:
                    return None
                continue
            column = self.columns[index]
            if cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell):
                continue
            if column.type and column.type.kind == "number":
                is_plain_text = isinstance(cell, str) and column.type.decimal_mark != ","
                if not (is_plain_text and math.isfinite(number := _parse_plain_number(cell))):
                    return None
                values[index] = number
            elif (slot := column.label_slots.get(format_label(cell))) is not None:
                values[index] = slot
            else:
                return None
        return values

    def encode_array(self, X: np.ndarray, is_learned: BoolArray, categorical: Sequence[Any]) -> FloatArray | None:
        """Encode a numeric array of all the columns, or return ``None`` if it needs ``encode_rows``."""
        if categorical or any(column.type and column.type.kind != "number" for column in self.columns):
            return None
        X = np.asarray(X, np.float64)
        for index, column in enumerate(self.columns):
            if column.type is None and not np.isnan(X[is_learned, index]).all():
                self._set_type(index, _NUMBER)
        is_untyped = np.array([column.type is None for column in self.columns])
        return np.where(is_untyped, np.nan, X) if is_untyped.any() else X

    def encode_rows(
        self,
        rows: Rows,
        parser: ColumnParser,
        sources: Mapping[Any, str | int],
        is_learned: BoolArray,
        categorical: Sequence[Any],
        is_causal: bool = True,
    ) -> FloatArray:
        """Encode a block. ``sources`` maps a key to its column in ``rows``; the other columns are missing.

        If ``is_causal``, the first non-empty cell sets a column's type, and otherwise all cells do.
        """
        encoded = np.full((len(rows), len(self.columns)), np.nan)
        labels: dict[int, tuple[list[str], np.ndarray]] = {}
        for key, source in sources.items():
            index = self.positions[key]
            column, first = self.columns[index], 0
            if column.type is None:
                is_present = _find_present_cells(rows, parser, source) & is_learned
                if not is_present.any():
                    continue
                first = int(is_present.argmax())
                sample = _select_row(rows, first) if is_causal else rows
                kind: ColumnKind | None = "category" if key in categorical or index in categorical else None
                column_type = replace(parser.infer_type(sample, source, kind), labels=[])
                self._set_type(index, column_type)
                if column_type.kind == "number" and parser.infer_kind(rows, source) == "category":
                    parser.diagnostics.add(
                        f'"{key}" is read as numbers because its first cell is one, but later cells look like labels. '
                        "If they are, name it in --categorical (categorical_features in Python)"
                    )
            assert column.type is not None
            if column.slot is None:
                cells, codes = frames.factorize_text(rows.cells[source])
                is_present = _find_present_cells(rows, parser, source)
                labels[index] = [format_label(cell) for cell in cells], np.where(is_present, codes, len(cells))
            else:
                encoded[:, index] = parser.parse_column(rows, source, column.type)
                encoded[:first, index] = np.nan
        label_counts = {index: len(self.columns[index].label_slots) for index in labels}
        self._add_labels(labels, is_learned)
        for index, previous_count in label_counts.items():
            column = self.columns[index]
            is_inferred = is_causal and column.key not in categorical and index not in categorical
            if is_inferred and previous_count < _SUSPECT_LABEL_COUNT <= len(column.label_slots):
                _report_numeric_labels(column, parser)
        for index, (cells, codes) in labels.items():
            encoded[:, index] = np.array([*(self._find_slot(index, cell) for cell in cells), np.nan])[codes]
        return encoded

    def _set_type(self, index: int, column_type: ColumnType) -> None:
        self.columns[index].type = column_type
        if column_type.kind == "number":
            self._numeric_positions[self.columns[index].key] = index
        if column_type.kind != "category":
            self.columns[index].slot = self._add_slot(index, 0)

    def _add_slot(self, *key: int) -> int:
        self.slot_keys.append(list(key))
        return len(self.slot_keys) - 1

    def _add_labels(self, labels: dict[int, tuple[list[str], np.ndarray]], is_learned: BoolArray) -> None:
        """Add new labels by row and then by column, so that the limit applies alike under any batching."""
        occurrences = [
            (first, index, cells[code])
            for index, (cells, codes) in labels.items()
            for code, first in zip(*np.unique(codes[is_learned], return_index=True), strict=True)
            if code < len(cells)
        ]
        for _, index, label in sorted(occurrences):
            column = self.columns[index]
            if label in column.label_slots:
                continue
            if self.label_count < MAX_LABEL_COUNT:
                column.label_slots[label] = self._add_slot(index, 1 + len(column.label_slots))
                self.label_count += 1
                vars(column).pop("label_index", None)
            elif not self.hashed_slots:
                self.hashed_slots = [self._add_slot(MAX_COLUMN_COUNT, bucket) for bucket in range(_HASHED_SLOT_COUNT)]
                warnings.warn(
                    f'The categorical columns have over {MAX_LABEL_COUNT} labels, first exceeded in "{column.key}". '
                    f"Later labels share {_HASHED_SLOT_COUNT} coefficients. Omit columns of identifiers.",
                    stacklevel=2,
                )

    def _find_slot(self, index: int, label: str) -> float:
        """Return the slot of the equal label, or of the only one that matches it in case or in value, or NaN."""
        column = self.columns[index]
        if (slot := column.label_slots.get(label)) is not None:
            return slot
        if self.hashed_slots:
            return self.hashed_slots[(_hash_label(label) + index) % len(self.hashed_slots)]
        code = column.label_index.get_code(label)
        return list(column.label_slots.values())[int(code)] if code >= 0 else math.nan


def create_parser() -> ColumnParser:
    return ColumnParser(diagnostics=Diagnostics("row"))


def make_single_row(x: Mapping[Any, Any]) -> Rows:
    """Return a block of one row, with its columns in the order of ``x``."""
    cells = pa.table([frames.read_column([cell]) for cell in x.values()], names=[str(key) for key in x])
    return Rows(cells, np.zeros(1, np.intp))


def find_first_value(rows: Rows, parser: ColumnParser, source: str | int) -> Rows | None:
    """Return the first row in which the column ``source`` is not missing, if there is one."""
    indices = np.flatnonzero(_find_present_cells(rows, parser, source))
    return _select_row(rows, indices[0]) if len(indices) else None


def _report_numeric_labels(column: StreamColumn, parser: ColumnParser) -> None:
    first, *others = column.label_slots
    if are_numbers(others) and not are_numbers([first]):
        parser.diagnostics.add(
            f'"{column.key}" is read as labels because its first cell is "{first[:40]}", but later cells are numbers. '
            "If it holds measurements, blank that cell or declare it with --missing, and start a new model"
        )


def _select_row(rows: Rows, index: int) -> Rows:
    return Rows(rows.cells.slice(index, 1), rows.lines[index : index + 1])


def _find_present_cells(rows: Rows, parser: ColumnParser, source: str | int) -> BoolArray:
    column = rows.cells[source]
    if frames.is_numeric_type(column.type) and not parser.options.missing:
        return ~np.isnan(frames.cast_to_floats(column))
    cells, codes = frames.factorize_text(column)
    declared = {format_label(code) for code in parser.options.missing}
    is_absent = [is_missing(cell) or format_label(cell) in declared or _ERROR_CELL.fullmatch(cell) for cell in cells]
    return np.array([not flag for flag in is_absent], bool)[codes]


def _parse_plain_number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _hash_label(label: str) -> int:
    return zlib.crc32(label.encode(errors="surrogatepass"))
