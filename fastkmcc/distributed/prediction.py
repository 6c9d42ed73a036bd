"""Lazy predictions, one partition at a time."""

import copy
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fastkmcc.distributed.partitions import merge_column_chunks


def copy_single_threaded(estimator: Any) -> Any:
    """Return a copy for the workers. Dask already runs a task on each core, so more threads would only compete."""
    worker_copy = copy.deepcopy(estimator)
    worker_copy.n_jobs = 1
    return worker_copy


def predict(estimator: Any, X: da.Array | dd.DataFrame) -> da.Array | dd.Series:
    """Return a fitted regressor's predictions, not yet computed.

    Parameters
    ----------
    estimator : fitted ExactKMCC, RFFKMCC or KMCCRegressor
        It is one node of the task graph, so each worker receives it once.
    X : Dask array or data frame

    Returns
    -------
    A Dask array for an array, or for a data frame a series named "prediction" on the same index.
    """
    if not hasattr(estimator, "predict"):
        raise TypeError(
            f"{type(estimator).__name__} cannot predict partition by partition. Pass a fitted KMCCRegressor, "
            "ExactKMCC or RFFKMCC; a KMCCForecaster follows one series in order, with its own run and forecast."
        )
    check_is_fitted(estimator)
    X = merge_column_chunks(X)
    if X.shape[1] != estimator.n_features_in_:
        raise ValueError(f"X has {X.shape[1]} features, but the model was fitted on {estimator.n_features_in_}.")
    model = dask.delayed(copy_single_threaded(estimator), traverse=False)
    if isinstance(X, dd.DataFrame):
        return X.map_partitions(_predict_frame, model, meta=("prediction", float))
    return X.map_blocks(_predict_block, model, drop_axis=1, meta=np.empty(0))


def _predict_block(block: Any, model: Any) -> np.ndarray:
    return model.predict(block) if len(block) else np.empty(0)


def _predict_frame(frame: pd.DataFrame, model: Any) -> pd.Series:
    return pd.Series(_predict_block(frame, model), frame.index, name="prediction")
