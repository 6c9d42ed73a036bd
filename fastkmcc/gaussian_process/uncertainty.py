"""Predictive variance: a nearest-neighbour posterior variance, calibrated on out-of-fold errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.evaluation.calibration import ErrorQuantiles
from fastkmcc.gaussian_process import covariance_loops
from fastkmcc.gaussian_process.covariance import CenterKernels, Covariance, compute_prior_matrix
from fastkmcc.gaussian_process.execution import Execution, TransientCaches, split_rows
from fastkmcc.gaussian_process.stacking import Prediction
from fastkmcc.gaussian_process.variance_model import VarianceModel
from fastkmcc.serialization.schema import Array, Bounds

MAX_REFERENCE_ROWS = 800
_NEIGHBOR_COUNT = 16


@dataclass(frozen=True)
class NeighborVariance(TransientCaches):
    """The posterior variance of the function given only the nearest of a sample of training rows."""

    references: Annotated[FloatArray, Array(None, "column", finite=False)]

    def __post_init__(self) -> None:
        if len(self.references) == 0:
            raise ValueError("references must not be empty")

    @cached_property
    def _cache(self) -> dict[str, Any]:
        return {}

    def compute(
        self,
        covariance: Covariance,
        table: FloatArray,
        execution: Execution,
        labels: tuple[IntArray, IntArray] | None = None,
    ) -> FloatArray:
        """``labels`` has one entry per row and one per reference; a row does not use a reference with its label."""
        if "references" not in self._cache:
            points = covariance.embed(covariance.basis.transform(self.references))
            matrix, design, *_ = compute_prior_matrix(covariance, points, np.float64)
            matrix[np.diag_indices_from(matrix)] += covariance.compute_total_noise(points)
            kernels = CenterKernels(covariance, points.coordinates, points.inputs.codes, np.float64)
            self._cache["references"] = matrix, design, kernels, points.output_scale
        matrix, design, kernels, reference_scale = self._cache["references"]

        def compute_chunk(rows: slice) -> FloatArray:
            points = covariance.embed(covariance.basis.transform(table[rows]))
            own_design, scale = covariance.compute_design(points, np.float64), points.output_scale
            cross = kernels.accumulate(points, scale, reference_scale, own_design @ design.T)
            distances = matrix.diagonal() / 2 - cross  # Half the variance of the difference, up to a constant.
            if labels is not None:
                distances[labels[0][rows, None] == labels[1]] = np.inf
            variances = np.vecdot(own_design, own_design) + scale**2 * covariance.compute_kernel_diagonal(points)
            scratch = np.empty(_NEIGHBOR_COUNT, np.intp), np.empty((_NEIGHBOR_COUNT + 1, _NEIGHBOR_COUNT + 1))
            covariance_loops.condition_on_neighbors(cross, distances, matrix, *scratch, variances)
            return np.maximum(variances, 0)

        return np.concatenate([[], *execution.map(compute_chunk, split_rows(len(table), 4 * MAX_REFERENCE_ROWS))])


def compute_covariates(prediction: Prediction, variances: FloatArray, missing_variances: FloatArray) -> FloatArray:
    """Return the covariates of a ``VarianceModel`` whose offset is ``log(variances)``."""
    ratios = np.array([prediction.disagreements**2, missing_variances, prediction.corrections**2]) / variances
    return np.vstack([np.log(variances), np.log1p(4 * ratios)])


@dataclass(frozen=True)
class Uncertainty:
    neighbors: NeighborVariance | None
    constant_variance: Annotated[float, Bounds(0)]  # Added to the noise.
    variance_model: VarianceModel
    quantiles: ErrorQuantiles  # Of an inlier's error over its predictive standard deviation.
