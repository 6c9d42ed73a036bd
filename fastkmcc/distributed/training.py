"""Fitting ``RFFKMCC`` from correntropy-weighted sums, which do not depend on the row order.

Each round weighs every row by ``w = exp(−e² / σ²)`` and solves ``(ZᵀWZ + λI) coef = ZᵀWy``: half-quadratic
optimisation of the objective that the one-pass filter maximises.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import clone

from fastkmcc.arrays import FloatArray
from fastkmcc.distributed.gaussian_process import fit_regressor
from fastkmcc.distributed.partitions import (
    Sample,
    draw_sample,
    merge_column_chunks,
    pair_partitions,
    reduce_in_order,
    validate_partitions,
)
from fastkmcc.distributed.prediction import copy_single_threaded
from fastkmcc.estimators.parameters import check_seed
from fastkmcc.estimators.regressor import KMCCRegressor
from fastkmcc.estimators.rff import RFFKMCC
from fastkmcc.preprocessing.frames import get_feature_names

MAX_COMPONENTS = 8192  # The sums hold n_components² / 2 numbers: 270 MB per partition at this size.
_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 1_000_000
_BLOCK_ROWS = 1024
_RELATIVE_RIDGES = np.logspace(-12, 0, 49)  # Relative to the largest eigenvalue.
_MIN_SIGMA_RATIO = 0.2  # Relative to the calibrated sigma, since training residuals underestimate the error.


def fit(
    estimator: RFFKMCC | KMCCRegressor, X: da.Array | dd.DataFrame, y: da.Array | dd.Series, *, rounds: int = 3
) -> RFFKMCC | KMCCRegressor:
    """Fit on partitioned data without gathering it, and return an ordinary fitted estimator.

    Parameters
    ----------
    estimator : RFFKMCC or KMCCRegressor
        Gives the settings, and is not changed. Those left at "auto" are calibrated on a sample of all partitions.
    X : Dask array or data frame
        With the columns that the estimator's own ``fit`` accepts.
    y : Dask array or series, partitioned like ``X``
    rounds : int, default=3
        Number of reweighting iterations of ``RFFKMCC``. The data is read once more than this, for the sample.

    Examples
    --------
    >>> X = da.random.default_rng(0).uniform(-2, 2, (4000, 1), chunks=(1000, 1))
    >>> model = fit(RFFKMCC(n_components=32), X, da.sin(X[:, 0]))
    >>> model.predict([[1.0]]).round(2)
    array([0.84])
    """
    if not isinstance(rounds, Integral) or rounds < 1:
        raise ValueError(f"rounds must be a whole number of at least 1, got {rounds!r}.")
    X = merge_column_chunks(X)
    if isinstance(estimator, KMCCRegressor):
        return fit_regressor(estimator, pair_partitions(X, y), X.shape[1])
    check_trainable(estimator)
    names = get_feature_names(pd.DataFrame(columns=X.columns)) if isinstance(X, dd.DataFrame) else None
    return fit_partitions(estimator, validate_partitions(pair_partitions(X, y)), X.shape[1], names, rounds)


def check_trainable(estimator: Any) -> None:
    """Raise an error that says what to use, if this estimator cannot be fitted from sums."""
    if not isinstance(estimator, RFFKMCC):
        raise TypeError(
            f"{type(estimator).__name__} cannot be trained on partitions, as its state is not a fixed-size vector. "
            "Use RFFKMCC or KMCCRegressor, or fit on a sample and apply the model with fastkmcc.distributed.predict."
        )
    if estimator.forgetting:
        raise ValueError("forgetting needs the rows in order. Set forgetting=0, or use partial_fit on one machine.")
    if isinstance(estimator.n_components, Integral) and estimator.n_components > MAX_COMPONENTS:
        raise ValueError(
            f"n_components is {estimator.n_components:,}, and the limit on partitions is {MAX_COMPONENTS:,}. "
            "Use fewer, or partial_fit on one machine."
        )


def fit_partitions(
    estimator: RFFKMCC, partitions: list[Delayed], n_features: int, names: Sequence[str] | None = None, rounds: int = 3
) -> RFFKMCC:
    """Fit on lazy ``(X, y)`` pairs of finite float64 arrays."""
    seed = check_seed(estimator.random_state)
    sample = draw_sample(partitions, int(np.clip(_SAMPLE_CELLS // max(n_features, 1), 2000, _SAMPLE_ROWS)), seed)
    if sample.row_count == 0:
        raise ValueError("X has no rows in any partition.")
    X_sample = sample.X if names is None else pd.DataFrame(sample.X, columns=names)
    model = clone(estimator).fit(X_sample, sample.y)  # Calibrates, and gives the first round its errors.
    first_sigma, first_error = model.sigma_, _compute_median_error(model, X_sample, sample)

    for _ in range(rounds):
        shared = dask.delayed(copy_single_threaded(model), traverse=False)
        sums = reduce_in_order(
            [dask.delayed(_accumulate_normal_equations)(shared, part) for part in partitions], _add_sums
        )
        coef = _solve_ridge(sums, len(model.coef_))
        model._adopt(coef, sample.row_count, model.sigma_)
        if estimator.sigma == "auto" and first_error > 0:  # σ keeps its calibrated ratio to the typical error.
            shrinkage = max(_compute_median_error(model, X_sample, sample) / first_error, _MIN_SIGMA_RATIO)
            model._adopt(coef, sample.row_count, first_sigma * shrinkage)
    return model


def _compute_median_error(model: RFFKMCC, X: Any, sample: Sample) -> float:
    return float(np.median(np.abs(sample.y - model.predict(X))))


def _accumulate_normal_equations(model: RFFKMCC, partition: tuple[FloatArray, FloatArray]) -> FloatArray:
    """Return the upper triangle of ``[Z y]ᵀ W [Z y]``, followed by the sum of the weights."""
    X, y = partition
    coef = np.asarray(model.coef_, np.float64)
    sums, total_weight = np.zeros((len(coef) + 1, len(coef) + 1)), 0.0
    # Dask's workers return freed memory to the system at once, so allocating arrays per block would be slow.
    inputs, augmented = np.empty((_BLOCK_ROWS, X.shape[1])), np.empty((_BLOCK_ROWS, len(coef) + 1))
    for start in range(0, len(y), _BLOCK_ROWS):
        target = y[start : start + _BLOCK_ROWS] - model.intercept_
        block, rows = inputs[: len(target)], augmented[: len(target)]
        block[:] = X[start : start + _BLOCK_ROWS]
        rows[:, :-1], rows[:, -1] = model._design_matrix(block), target
        with np.errstate(over="ignore"):
            root_weight = np.exp(-0.5 * ((target - rows[:, :-1] @ coef) / model.sigma_) ** 2)
        rows *= np.where(root_weight > 1e-20, root_weight, 0.0)[:, None]  # Subnormal products would slow BLAS down.
        sums += rows.T @ rows
        total_weight += root_weight @ root_weight
    return np.append(sums[np.triu_indices_from(sums)], total_weight)


def _add_sums(*sums: FloatArray) -> FloatArray:
    return sum(sums[1:], start=sums[0])


def _solve_ridge(packed: FloatArray, n_components: int) -> FloatArray:
    """Return the ridge solution with the best generalised cross-validation (GCV) score."""
    sums, total_weight = np.zeros((n_components + 1, n_components + 1)), packed[-1]
    sums[np.triu_indices_from(sums)] = packed[:-1]
    if total_weight == 0:
        raise ValueError('sigma is so small that every row counts as an outlier. Pass a larger one, or "auto".')
    eigenvalues, eigenvectors = np.linalg.eigh(sums[:-1, :-1], UPLO="U")
    eigenvalues = eigenvalues.clip(0)
    projections = eigenvectors.T @ sums[:-1, -1]
    inverses = 1 / (eigenvalues + eigenvalues[-1] * _RELATIVE_RIDGES[:, None])  # One row for each ridge.
    squared_errors = sums[-1, -1] - (inverses * (2 - eigenvalues * inverses)) @ projections**2
    # Counting each degree of freedom 1.4 times is the usual guard against the tendency of GCV to undersmooth.
    residual_dof = total_weight - 1.4 * inverses @ eigenvalues
    scores = np.where(residual_dof > 0, squared_errors.clip(0) / np.maximum(residual_dof, 1e-9) ** 2, np.inf)
    best = len(scores) - 1 - np.argmin(scores[::-1])  # Ties go to the largest ridge.
    return eigenvectors @ (inverses[best] * projections)
