import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator

from fastkmcc.estimators import validation


def make_fitted_estimator(X):
    estimator = BaseEstimator()
    validation.set_input_columns(estimator, 2, validation.get_feature_names(X))
    return estimator


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_frame_libraries_give_the_same_array_and_errors(make_frame):
    frame = make_frame({"a": [1, 2], "b": [0.5, 1.5]})
    assert validation.check_features(frame).tolist() == [[1, 0.5], [2, 1.5]]
    with pytest.raises(ValueError, match="same order"):
        validation.check_same_columns(make_fitted_estimator(frame), make_frame({"b": [1], "a": [2]}), 2)
    for cells in ([1, None], ["1", "<0.5"], pd.to_datetime([None, "2024-01-01"]).to_numpy()):
        with pytest.raises(ValueError, match=r'row [01], column "b"'):
            validation.check_features(make_frame({"a": [1, 2], "b": cells}))


@pytest.mark.parametrize("labels", [["a", 0], [400.0, 410.0], [("a", 1), ("a", 2)]])
def test_swapped_labels_of_any_type_are_refused(labels):
    frame = pd.DataFrame([[1, 2]], columns=labels)
    validation.check_same_columns(make_fitted_estimator(frame), frame, 2)
    with pytest.raises(ValueError, match="same order"):
        validation.check_same_columns(make_fitted_estimator(frame), frame.iloc[:, ::-1], 2)


def test_swapped_integer_labels_warn():
    frame = pd.DataFrame(np.ones((1, 2)))
    with pytest.warns(UserWarning, match="by position"):
        validation.check_same_columns(make_fitted_estimator(frame), frame[[1, 0]], 2)


@pytest.mark.parametrize("make_column", [pa.array, pl.Series, lambda cells: pd.Series(cells, dtype="Int64")])
def test_a_null_in_a_vector_is_nan(make_column):
    np.testing.assert_array_equal(validation.check_vector(make_column([1, None]), "y"), [1, np.nan])
