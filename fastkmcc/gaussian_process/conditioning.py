"""Exact Gaussian process regression on one set of rows, with out-of-fold predictions."""

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.cholesky import Cholesky
from fastkmcc.gaussian_process.covariance import CenterKernels, Covariance
from fastkmcc.gaussian_process.execution import SERIAL, Execution
from fastkmcc.gaussian_process.expansion import Expansion
from fastkmcc.gaussian_process.training_set import TrainingSet

_TILE_ROWS = 192


class DenseSystem:
    """The covariance matrix of a training set."""

    def __init__(self, covariance: Covariance, data: TrainingSet, dtype: type, execution: Execution = SERIAL) -> None:
        self._covariance, self._data, self._execution = covariance, data, execution
        self.points = points = covariance.embed(covariance.basis.transform(data.table))
        self._design = covariance.compute_design(points, np.float64)
        design: FloatArray = self._design.astype(dtype)
        scale = points.output_scale
        self._prior: FloatArray = np.zeros((data.row_count, data.row_count), dtype)
        self._observed = self._prior

        def fill_tile(start: int) -> None:
            """Fill some columns down to the diagonal. Only predictions for a whole fold read the lower triangle."""
            columns, rows = slice(start, start + _TILE_ROWS), slice(start + _TILE_ROWS)
            kernels = CenterKernels(covariance, points.coordinates[:, columns], points.inputs.codes[columns], dtype)
            tile = kernels.accumulate(points.take(rows), scale[rows], scale[columns], design[rows] @ design[columns].T)
            self._prior[rows, columns] = tile
            if data.dependence.is_present:
                self._prior[columns, rows] = tile.T

        list(execution.map(fill_tile, reversed(range(0, data.row_count, _TILE_ROWS))))
        if covariance.correlated_variances.any():
            self._observed = self._prior + covariance.compute_correlated_noise(points, data.dependence, dtype)

    def condition(
        self, target: FloatArray, extra_variance: FloatArray, fold_targets: FloatArray | None = None
    ) -> tuple[Expansion, FloatArray]:
        """Return the posterior mean given ``target``, and out-of-fold predictions.

        A row is predicted without itself or, if rows are dependent, without its fold. ``fold_targets[k]`` replaces
        ``target`` in the predictions for fold ``k``.
        """
        data, points = self._data, self.points
        noise = points.noise / data.weights + extra_variance
        targets = target[None] if fold_targets is None else np.vstack([fold_targets, target])
        factor = Cholesky(self._observed, noise, execution=self._execution)
        duals, predictions = factor.solve(targets), np.zeros(len(target))
        if data.dependence.is_present:
            for fold in np.unique(data.folds):
                held, kept = np.flatnonzero(data.folds == fold), np.flatnonzero(data.folds != fold)
                if len(kept):
                    matrix, dual = self._observed.take(kept, axis=0).take(kept, axis=1), np.zeros(len(target))
                    factor = Cholesky(matrix, noise[kept], execution=self._execution)
                    dual[kept] = factor.solve(targets[-1 if fold_targets is None else fold, kept])
                    predictions[held] = self._prior[held] @ dual
        else:  # Rasmussen and Williams, equation 5.12.
            own = (-1 if fold_targets is None else data.folds), np.arange(len(target))
            predictions = targets[own] - duals[own] / factor.compute_inverse_diagonal()
        design_weights = duals[-1:] @ self._design * self._covariance.design_scales
        center_weights = duals[-1:] * points.output_scale
        return Expansion(points.coordinates, points.inputs.codes, center_weights, design_weights), predictions
