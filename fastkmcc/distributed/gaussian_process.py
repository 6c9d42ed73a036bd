"""Fitting ``KMCCRegressor`` on partitions: tune on a sample, then sum the Nyström normal equations over all rows."""

from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import clone

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.distributed.partitions import reduce_in_order
from fastkmcc.estimators import validation
from fastkmcc.estimators.parameters import check_seed
from fastkmcc.estimators.regressor import KMCCRegressor
from fastkmcc.gaussian_process.mean_fitting import MAX_CENTERS
from fastkmcc.gaussian_process.refitting import Refit
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.frames import fill_masked

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _SAMPLE_CELLS = 2 * MAX_CENTERS, 100_000, 4_000_000


def fit_regressor(estimator: KMCCRegressor, pairs: list[Delayed], column_count: int) -> KMCCRegressor:
    """Fit on lazy, unconverted ``(X, y)`` pairs. Attributes with one entry per row describe the sample."""
    settings, rng = estimator._check_settings(column_count), np.random.default_rng(check_seed(estimator.random_state))
    counts = dask.compute(*(dask.delayed(_count_rows)(pair, index) for index, pair in enumerate(pairs)))
    starts, row_count = np.cumsum([0, *counts]), sum(counts)
    if row_count == 0:
        raise ValueError("X has no rows in any partition.")
    size = min(row_count, int(np.clip(_SAMPLE_CELLS // max(column_count, 1), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)))
    selected = np.sort(rng.choice(row_count, size, replace=False))
    parts = zip(pairs, np.split(selected, selected.searchsorted(starts[1:-1])), starts[:-1], strict=True)
    features, targets = zip(
        *dask.compute(*(dask.delayed(_take_rows)(pair, rows - start) for pair, rows, start in parts if len(rows))),
        strict=True,
    )
    X, y = (
        pd.concat(features) if isinstance(features[0], pd.DataFrame) else np.concatenate(features),
        np.concatenate(targets),
    )

    fitted = clone(estimator).fit(X, y)
    if (
        size == row_count
        or np.sum(fitted.validation_folds_ >= 0) == fitted._model.mean.members[0].expansion.center_weights.shape[1]
    ):
        return fitted
    table = fitted._encoder.transform(X)
    refit = Refit(fitted._model, table, settings.sigma, rng)
    shared = dask.delayed((refit, fitted._encoder), traverse=False)
    sums = [
        dask.delayed(_compute_normal_equations)(shared, pair, start, row_count)
        for pair, start, count in zip(pairs, starts[:-1], counts, strict=True)
        if count
    ]
    equations = reduce_in_order(sums, lambda *terms: sum(terms[1:], start=terms[0]))
    with fitted._start_execution(size) as execution:
        fitted._model = refit.build_model(equations, table, y, selected / row_count, rng, execution)
    return fitted


def _read_target(pair: tuple[Any, Any]) -> FloatArray:
    X, y = pair
    return validation.check_target(y.squeeze(axis=1) if y.ndim == 2 else y, len(X))


def _count_rows(pair: tuple[Any, Any], index: int) -> int:
    try:
        return len(_read_target(pair)) if len(pair[0]) or len(pair[1]) else 0
    except ValueError as error:
        raise ValueError(f"In partition {index}: {error}") from None


def _take_rows(pair: tuple[Any, Any], rows: IntArray) -> tuple[Any, FloatArray]:
    X = fill_masked(pair[0]) if isinstance(pair[0], np.ma.MaskedArray) else pair[0]
    return X.take(rows, axis=0), _read_target(pair)[rows]


def _compute_normal_equations(
    shared: tuple[Refit, TableEncoder], pair: tuple[Any, Any], start: int, row_count: int
) -> FloatArray:
    (refit, encoder), y = shared, _read_target(pair)
    return refit.compute_normal_equations(encoder.transform(pair[0]), y, (start + np.arange(len(y))) / row_count)
