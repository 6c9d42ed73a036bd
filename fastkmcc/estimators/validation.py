"""Validation of the estimators' data arguments. No check changes an estimator, and errors name the row and column."""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.frames import NUMERIC_KINDS
from fastkmcc.preprocessing.frames import get_feature_names as get_feature_names

_FINITE_CHECK_CELLS = 2**18


def set_input_columns(estimator: Any, n_features: int, names: list[str] | None) -> None:
    """Set ``n_features_in_`` and ``feature_names_in_``. Call it after the last step of ``fit`` that can fail."""
    estimator.n_features_in_ = n_features
    if names is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def check_same_columns(estimator: Any, X: Any, n_features: int) -> None:
    """Raise, or warn, as scikit-learn does if the columns of ``X`` differ from the training columns."""
    expected, names = getattr(estimator, "feature_names_in_", None), get_feature_names(X)
    if n_features != estimator.n_features_in_ or names != (None if expected is None else expected.tolist()):
        header = pd.DataFrame(np.empty((0, n_features)), columns=names)  # scikit-learn rejects mixed label types.
        validate_data(estimator, header, reset=False, skip_check_array=True)
    elif names is None and (labels := frames.get_column_labels(X)) and labels != sorted(labels):
        warnings.warn(f"X has the integer column labels {labels[:10]}, which are taken by position.", stacklevel=3)


def _format_location(row: int, column: list[int], names: list[str] | None) -> str:
    if not column:
        return f"row {row}"
    return f'row {row}, column "{names[column[0]]}"' if names else f"row {row}, column {column[0]}"


def check_finite(values: FloatArray, argument: str, names: list[str] | None = None) -> None:
    if values.dtype.kind != "f":
        return
    chunk_rows = max(1, _FINITE_CHECK_CELLS * len(values) // max(values.size, 1))
    for start in range(0, len(values), chunk_rows):
        is_finite = np.isfinite(values[start : start + chunk_rows])
        if not is_finite.all():
            row, *column = np.argwhere(~is_finite)[0]
            value = "NaN" if np.isnan(values[(start + row, *column)]) else "infinity"
            location = _format_location(start + row, column, names)
            raise ValueError(f"{argument} has {value} at {location}. Drop or fill that row.")


def _reject_text_and_times(cells: np.ndarray, argument: str, names: list[str] | None) -> None:
    """Raise for the first cell that holds non-numeric text, a date or a duration."""
    for (row, *column), cell in np.ndenumerate(cells) if cells.ndim in (1, 2) else ():
        if isinstance(cell, str | datetime.date | datetime.time | datetime.timedelta):
            try:
                float(cell)  # type: ignore[arg-type]
            except TypeError, ValueError:
                location = _format_location(row, column, names)
                raise ValueError(f"{argument} has {cell!r}, which is not a number, at {location}.") from None


def _convert_to_numbers(values: Any, argument: str, dimension_count: int) -> np.ndarray:
    """Return a numeric array. One that already is numeric, in any layout or precision, is not copied."""
    if type(values) is np.ndarray and values.dtype.kind in NUMERIC_KINDS and values.ndim == dimension_count:
        return values
    names = get_feature_names(values)
    if isinstance(values, np.ma.MaskedArray):
        values = frames.fill_masked(values)
    elif frames.get_column_labels(values):
        values = table = frames.read_table(values)
        if not isinstance(table, np.ndarray):
            columns = [frames.decode_dictionary(column) for column in table.columns]
            if all(frames.is_numeric_type(column.type) for column in columns):
                values = np.column_stack([frames.cast_to_floats(column) for column in columns])
            else:
                values = table.rename_columns([str(index) for index in range(len(columns))]).to_pandas().astype(object)
    array = np.asarray(values) if hasattr(values, "to_numpy") else values
    if isinstance(array, np.ndarray) and array.dtype.kind in NUMERIC_KINDS and array.ndim == dimension_count:
        return np.asarray(array)
    if isinstance(array, np.ndarray) and array.dtype.kind in "Mm" and array.size:  # NumPy would cast them silently.
        _reject_text_and_times(array.astype(str).astype(object), argument, names)
        raise ValueError(f"{argument} holds dates or durations. Convert them to numbers.")
    try:
        return check_array(
            values,
            dtype=np.float64,
            ensure_2d=dimension_count == 2,
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name=argument,
        )
    except TypeError, ValueError:
        _reject_text_and_times(np.asarray(values, dtype=object), argument, names)
        raise


def check_features(X: Any) -> FloatArray:
    """Return ``X`` as a finite two-dimensional array."""
    array = _convert_to_numbers(X, "X", 2)
    if array.shape[1] == 0:
        check_array(array)  # Raises scikit-learn's message.
    check_finite(array, "X", get_feature_names(X))
    return array


def check_vector(values: Any, argument: str, n_rows: int | None = None) -> FloatArray:
    """Return one float64 per row, which may be NaN or infinite."""
    if values is None:
        raise ValueError(f"This estimator requires {argument} to be passed, but the target {argument} is None.")
    array = _convert_to_numbers(values, argument, 1)
    if array.ndim != 1:
        if array.ndim != 2 or array.shape[1] != 1:
            raise ValueError(f"{argument} should be a 1d array, one value per row, got shape {array.shape}.")
        array = column_or_1d(array, warn=argument == "y")
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(f"X and {argument} have inconsistent numbers of samples: {n_rows} and {len(array)}.")
    return np.asarray(array, np.float64)


def check_target(y: Any, n_rows: int) -> FloatArray:
    target = check_vector(y, "y", n_rows)
    check_finite(target, "y")
    return target


def check_weights(sample_weight: Any, n_rows: int) -> FloatArray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_vector(sample_weight, "sample_weight", n_rows)
    check_finite(weights, "sample_weight")
    if (weights < 0).any():
        row = np.argmax(weights < 0)
        raise ValueError(f"sample_weight must not be negative, got {weights[row]} at row {row}.")
    return weights


def check_has_rows(X: FloatArray) -> None:
    if len(X) == 0:
        raise ValueError(f"X has 0 sample(s) (shape={X.shape}) while a minimum of 1 is required.")
