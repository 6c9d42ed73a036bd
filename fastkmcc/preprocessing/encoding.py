"""The table encoder: any table as one float64 array."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import UNSEEN_CODE
from fastkmcc.preprocessing.parser import ColumnParser, ParseOptions, Rows, parse_missing_codes
from fastkmcc.preprocessing.timestamps import make_datetime_index, make_timedeltas

__all__ = ["UNSEEN_CODE", "TableEncoder"]

_UNSEEN_LABEL = "<unseen category>"


@dataclass(frozen=True)
class TableEncoder:
    """Encodes numbers unchanged, timestamps and durations as seconds, categories as codes, and missing cells as NaN.

    Codes are 0, 1, 2, ... by falling training frequency, and ``UNSEEN_CODE`` for any other label. Columns are taken
    by position: the caller checks their names. ``missing_codes`` are the values that the user declared missing.

    >>> encoder = TableEncoder.fit([["3 kg", "a"], ["4 kg", "b"], ["", "b"]])
    >>> encoder.transform([["2.5 kg", "A"], [None, "c"]])
    array([[ 2.5,  1. ],
           [ nan, -3. ]])
    """

    columns: list[ColumnType]
    missing_codes: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, X: Any) -> TableEncoder:
        """Infer the column types of an array, a list of rows, or a pandas, Polars or PyArrow frame."""
        table = frames.read_table(X)
        if isinstance(table, np.ndarray):
            return cls([ColumnType()] * table.shape[1])
        rows, parser = Rows(table, np.arange(len(table))), ColumnParser(diagnostics=Diagnostics("row"))
        return cls([parser.infer_type(rows, index) for index in range(table.num_columns)])

    @property
    def column_count(self) -> int:
        return len(self.columns)

    @cached_property
    def categorical_mask(self) -> BoolArray:
        return np.array([column.kind == "category" for column in self.columns], bool)

    @cached_property
    def timestamp_mask(self) -> BoolArray:
        return np.array([column.kind == "timestamp" for column in self.columns], bool)

    @property
    def labels(self) -> list[list[str] | None]:
        """The labels of each column in code order, or ``None`` for a column that is not categorical."""
        return [column.labels if column.kind == "category" else None for column in self.columns]

    @cached_property
    def _is_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def transform(self, X: Any) -> FloatArray:
        """Return the encoded table, which may be ``X`` itself. Invalid text is NaN, with a warning that names it."""
        table = frames.read_table(X)
        if table.shape[1] != self.column_count:
            raise ValueError(f"X has {table.shape[1]} features, but the model was fitted on {self.column_count}.")
        if isinstance(table, np.ndarray):
            encoded = np.asarray(table, np.float64)
            _check_no_infinity(encoded, X)
            if self._is_numeric and self.missing_codes:
                return np.where(np.isin(encoded, parse_missing_codes(self.missing_codes)), np.nan, encoded)
            if self._is_numeric:
                return encoded
            names = frames.get_feature_names(X) or [str(index) for index in range(self.column_count)]
            table = pa.table([frames.read_column(column) for column in table.T], names=names)
        for index, column in enumerate(table.columns):
            if pa.types.is_floating(column.type):
                _check_no_infinity(frames.cast_to_floats(column)[:, None], X, index)
        parser = ColumnParser(ParseOptions(missing=tuple(self.missing_codes)), Diagnostics("row"))
        encoded = self.transform_rows(Rows(table, np.arange(len(table))), parser, range(self.column_count))
        for message in parser.diagnostics.get_messages():
            warnings.warn(message, stacklevel=3)
        return encoded

    def transform_rows(self, rows: Rows, parser: ColumnParser, keys: Sequence[str | int]) -> FloatArray:
        """Encode the columns ``keys`` of a block of rows. Invalid cells go to ``parser.diagnostics``."""
        encoded = np.empty((len(rows), self.column_count))
        for index, (key, column_type) in enumerate(zip(keys, self.columns, strict=True)):
            encoded[:, index] = parser.parse_column(rows, key, column_type)
        return encoded

    def inverse_transform(self, encoded: FloatArray, names: Sequence[Any] | None = None) -> pd.DataFrame:
        """Return a frame of float, datetime, timedelta and categorical columns that encodes as ``encoded``."""
        if self._is_numeric:
            return pd.DataFrame(encoded, columns=names, copy=False)
        columns = {index: self._decode_column(encoded[:, index], index) for index in range(self.column_count)}
        frame = pd.DataFrame(columns, copy=False)
        return frame if names is None else frame.set_axis(list(names), axis=1)

    def _decode_column(self, values: FloatArray, index: int) -> Any:
        column_type = self.columns[index]
        if column_type.kind == "category":
            codes = np.where(values == UNSEEN_CODE, len(column_type.labels), np.nan_to_num(values, nan=-1))
            categories = pd.Index([*column_type.labels, _UNSEEN_LABEL], dtype=str)
            return pd.Categorical.from_codes(codes.astype(np.intp), categories)
        if column_type.kind == "timestamp":
            return make_datetime_index(values, column_type.time_zone)
        return make_timedeltas(values) if column_type.kind == "duration" else values


def _check_no_infinity(values: FloatArray, X: Any, first_column: int = 0) -> None:
    if (is_infinite := np.isinf(values)).any():
        row, column = np.argwhere(is_infinite)[0] + (0, first_column)
        names = frames.get_feature_names(X)
        label = f'"{names[column]}"' if names else column
        raise ValueError(f"X has infinity at row {row}, column {label}. Drop that row, or set the cell to NaN.")
