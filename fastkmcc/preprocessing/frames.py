"""Conversion of arrays, lists and data frames of any library to a numeric array or to Arrow columns."""

import datetime
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.cells import format_float
from fastkmcc.preprocessing.labels import format_label

type ArrowColumn = pa.Array | pa.ChunkedArray

NUMERIC_KINDS = "fiub"  # The NumPy dtype kinds that convert to float64 without parsing.
_UNIFORM_OBJECT_TYPES = ("string", "floating", "integer", "mixed-integer-float", "boolean", "timedelta", "empty")


def get_column_labels(X: Any) -> list[Any] | None:
    """Return the column labels of a data frame, or ``None`` for other input."""
    if isinstance(X, np.ndarray | list):
        return None
    if isinstance(X, pd.DataFrame):  # narwhals rejects duplicate labels, which pandas and scikit-learn accept.
        return X.columns.tolist()
    if isinstance(X, pa.Table | pa.RecordBatch):
        return X.column_names
    return nw.from_native(X, eager_only=True).columns if nw.dependencies.is_into_dataframe(X) else None


def get_feature_names(X: Any) -> list[str] | None:
    """Return the column labels of a data frame as strings. All-integer labels are positions, and give ``None``."""
    labels = get_column_labels(X)
    if not labels or all(isinstance(label, int | np.integer) for label in labels):
        return None
    return [str(label) for label in labels]


def get_shape(X: Any) -> tuple[int, int]:
    """Return the row and column counts, or raise scikit-learn's error if ``X`` is not two-dimensional."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and shape[1] and not issparse(X):
        return shape
    return read_table(X).shape


def read_table(X: Any) -> np.ndarray | pa.Table:
    """Return ``X`` as a two-dimensional numeric array if it is one, or else as an Arrow table."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in NUMERIC_KINDS and X.shape[1]:
        return X
    if labels := get_column_labels(X):
        return _read_frame(X, [str(label) for label in labels])
    if isinstance(X, np.ma.MaskedArray):
        X = fill_masked(X)
    elif not issparse(X):
        array = np.asarray(X)
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array  # Text would absorb a list's numbers.
    array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    return pa.table({str(index): read_column(column) for index, column in enumerate(array.T)})


def _read_frame(frame: Any, names: list[str]) -> np.ndarray | pa.Table:
    if isinstance(frame, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS for dtype in frame.dtypes):
            return frame.to_numpy(np.float64)
        columns = [column for _, column in frame.items()]
    elif isinstance(frame, pa.Table | pa.RecordBatch):
        columns = frame.columns
    else:
        columns = list(nw.from_native(frame, eager_only=True).iter_columns())
    return pa.table([read_column(column) for column in columns], names=names)


def fill_masked(array: np.ma.MaskedArray) -> np.ndarray:
    """Return a plain array with NaN, or NaT, in the masked cells."""
    if array.dtype.kind in "Mm":
        return array.filled(array.dtype.type("NaT", np.datetime_data(array.dtype)[0]))
    return np.asarray(np.ma.filled(array.astype(np.float64 if array.dtype.kind in NUMERIC_KINDS else object), np.nan))


def read_column(values: Any) -> ArrowColumn:
    """Return a one-dimensional sequence as an Arrow column. Cells of mixed types become text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = fill_masked(values)
    if not isinstance(values, pd.Series | np.ndarray | list):
        values = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(values, nw.Series):
            return read_column(values.to_list()) if values.dtype in (nw.Object, nw.Int128) else values.to_arrow()
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {series.name!r} has dtype {series.dtype}.")
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, categories = series.array.codes, read_column(series.dtype.categories)
        categories = categories.combine_chunks() if isinstance(categories, pa.ChunkedArray) else categories
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), categories)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    is_uniform = series.dtype != object or infer_dtype(series) in _UNIFORM_OBJECT_TYPES
    if is_uniform and not isinstance(series.dtype, pd.IntervalDtype):
        try:
            return pa.array(series, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:
            pass
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return pa.array([None if is_null else format_cell(cell) for cell, is_null in cells], pa.string())


def format_cell(cell: Any) -> str:
    """Return text that parses back to the value of ``cell``."""
    if isinstance(cell, complex):
        raise ValueError(f"Complex data not supported: got {cell!r}.")
    if isinstance(cell, float | np.floating | Decimal):
        return format_float(float(str(cell)))
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(cell))
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def is_numeric_type(data_type: pa.DataType) -> bool:
    predicates = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(predicate(data_type) for predicate in predicates)


def decode_dictionary(column: ArrowColumn) -> pa.Array:
    """Return one contiguous array without dictionary encoding."""
    if pa.types.is_dictionary(column.type):
        if pa.types.is_string_view(column.type.value_type):  # Arrow cannot decode views.
            column = column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def cast_to_floats(column: ArrowColumn) -> FloatArray:
    """Return a numeric column as a writable float64 array, with NaN for null."""
    return decode_dictionary(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def cast_to_text(column: ArrowColumn) -> pa.Array:
    """Return any column as strings, with the empty string for null."""
    column = decode_dictionary(column)
    if not (pa.types.is_duration(column.type) or isinstance(column.type, pa.BaseExtensionType)):
        try:
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:  # Lists, structs and bytes that are not UTF-8.
            pass
    return pa.array(["" if cell is None else format_cell(cell) for cell in column.to_pylist()], pa.string())


def factorize_text(column: ArrowColumn) -> tuple[list[str], np.ndarray]:
    """Return the distinct cells as text, with the empty string for null and NaN, and each row's index into them."""
    column = decode_dictionary(column)
    if not (is_numeric_type(column.type) or pa.types.is_timestamp(column.type)) or pa.types.is_null(column.type):
        encoded = cast_to_text(column).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    encoded = column.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    cells = distinct.to_numpy(zero_copy_only=False) if pa.types.is_floating(column.type) else distinct.to_pylist()
    return ["" if pd.isna(cell) else format_label(cell) for cell in cells], encoded.indices.to_numpy()


def sample_text(column: ArrowColumn, size: int = 1000) -> list[str]:
    """Return up to ``size`` non-empty cells, drawn at random so that a period in the data cannot bias them."""
    text = cast_to_text(column)
    indices = np.flatnonzero(pc.not_equal(text, "").to_numpy(zero_copy_only=False))
    if len(indices) > size:
        indices = np.random.default_rng(0).choice(indices, size, replace=False)
    return text.take(indices).to_pylist()
