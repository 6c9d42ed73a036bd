"""The log marginal likelihood of a block of rows: leave-one-out errors, and the gradient in the covariance.

Equation numbers refer to Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.operator import CpuKernelOperator
from fastkmcc.gaussian_process import covariance_loops
from fastkmcc.gaussian_process.cholesky import Cholesky
from fastkmcc.gaussian_process.covariance import Covariance, compute_prior_matrix
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.features import Inputs
from fastkmcc.kernels import Kernel, Radial
from fastkmcc.preprocessing.scales import compute_median

_FINITE_DIFFERENCE_STEP = 1e-5


class Gradient(NamedTuple):
    """Of the log marginal likelihood, in the fields of ``Covariance``."""

    log_amplitudes: FloatArray
    log_warp_weights: FloatArray
    mixing: FloatArray
    log_additive_variances: FloatArray
    log_linear_variances: FloatArray
    log_category_variances: FloatArray
    output_scale_weights: FloatArray
    noise_weights: FloatArray
    log_noise: float
    log_correlated_variances: FloatArray
    log_correlation_time: float


def compute_leave_one_out_variances(
    precisions: FloatArray, noise: FloatArray, extra_variance: FloatArray
) -> FloatArray:
    """Return the variance of each row's leave-one-out error if the row is an inlier (equation 5.12).

    ``precisions`` is the diagonal of the inverse covariance, and ``noise`` includes ``extra_variance``.
    """
    inlier_noise = np.maximum(noise - extra_variance, 1e-15 * noise)
    latent = np.maximum(1 / precisions - noise, 0)
    # For a row of almost no weight that subtraction is rounding error, so the row gets the typical ratio.
    is_accurate = extra_variance < 1e4 * inlier_noise
    if not is_accurate.all():
        ratio = compute_median(latent[is_accurate] / inlier_noise[is_accurate]) if is_accurate.any() else 1.0
        latent = np.where(is_accurate, latent, ratio * inlier_noise)
    return inlier_noise + latent


class BlockLikelihood:
    """A solved block. A row's noise is divided by its entry of ``weights``, and ``extra_variance`` is added."""

    def __init__(
        self,
        covariance: Covariance,
        inputs: Inputs,
        target: FloatArray,
        weights: FloatArray,
        extra_variance: FloatArray,
        dependence: Dependence,
        dtype: DTypeLike,
    ) -> None:
        self._covariance, self._dependence, self._points = covariance, dependence, covariance.embed(inputs)
        self._matrix, self._design, self._kernel_matrices, self._operators = compute_prior_matrix(
            covariance, self._points, dtype
        )
        if covariance.correlated_variances.any():
            self._matrix += covariance.compute_correlated_noise(self._points, dependence, dtype)
        self._noise = self._points.noise / weights
        factor = Cholesky(self._matrix, self._noise + extra_variance)
        self._dual = factor.solve(target)
        self._inverse = factor.invert()
        precisions = self._inverse.diagonal().astype(np.float64)
        self.errors = self._dual / precisions
        self.variances = compute_leave_one_out_variances(precisions, factor.noise, extra_variance)
        self.noise_fraction = compute_median(self._noise / self._matrix.diagonal())

    def compute_gradient(self, extra_variance: FloatArray) -> Gradient:
        """Apply equation 5.9. ``extra_variance`` reflects ``errors``, so a new outlier does not raise the noise."""
        covariance, points, dtype = self._covariance, self._points, self._matrix.dtype
        basis, dual, scale = covariance.basis, self._dual.astype(dtype), points.output_scale.astype(dtype)
        spline_count = len(basis.feature)
        sensitivity = np.outer(dual, dual)  # Twice the derivative in the covariance matrix.
        sensitivity -= self._inverse
        by_design = sensitivity @ self._design
        by_term = 0.5 * np.einsum("ij,ij->j", by_design, self._design)
        unscaled = np.vecdot(by_design[:, spline_count:], self._design[:, spline_count:])
        by_output_scale = np.vecdot(sensitivity, self._matrix) - unscaled
        sensitivity *= scale
        sensitivity *= scale[:, None]

        by_category = np.zeros(points.inputs.codes.T.shape, dtype)
        covariance_loops.sum_by_category(sensitivity, np.array(points.inputs.codes.T, order="C"), by_category)
        by_amplitude = [0.5 * _sum_products(sensitivity, matrix) for matrix in self._kernel_matrices]
        by_kernel = [float(amplitude) * sensitivity for amplitude in covariance.amplitudes]
        by_correlated, by_time = np.zeros(2), 0.0
        if covariance.correlated_variances.any():
            (constant, varying), first = covariance.correlated_variances.tolist(), self._kernel_matrices[0]
            correlated = sensitivity * self._dependence.compute_correlations(covariance.correlation_time, dtype)
            by_correlated[:] = 0.5 * constant * correlated.sum(), 0.5 * varying * _sum_products(correlated, first)
            by_kernel[0] += varying * correlated
            if self._dependence.times is not None:
                lags = self._dependence.compute_lags(dtype) * (constant + varying * first)
                by_time = 0.5 * _sum_products(correlated, lags) / covariance.correlation_time

        by_warped, by_mixing, by_scale = np.zeros(points.warped.shape), covariance.mixing, np.zeros((len(by_kernel), 1))
        for index, kernel in enumerate(covariance.kernels):
            if isinstance(kernel, Radial):
                by_warped[index] = _differentiate_coordinates(
                    self._operators[index].replace_kernel(kernel.slope), points.coordinates[index], by_kernel[index]
                )
            else:
                by_scale[index] = _differentiate_scale(kernel, points.coordinates[index], by_kernel[index])
        if covariance.mixing.size:
            by_mixing = points.warped[0].T @ by_warped[0]
            by_warped[0] += by_warped[0] @ covariance.mixing.T

        totals = self.variances + extra_variance
        by_noise = 0.5 * (self.errors**2 / totals - 1) / totals * self._noise
        by_weight = basis.differentiate(points.inputs.positions, by_warped, np.array([by_output_scale, by_noise]))
        return Gradient(
            np.array(by_amplitude) * covariance.amplitudes,
            by_weight[:-2] * covariance.warp_weights + by_scale / spline_count,
            by_mixing,
            by_term[:spline_count],
            by_term[spline_count:-1],
            0.5 * by_category.sum(axis=1) * covariance.category_variances,
            by_weight[-2],
            by_weight[-1],
            float(by_noise.sum()),
            by_correlated,
            by_time,
        )


def _sum_products(left: FloatArray, right: FloatArray) -> float:
    return float(np.vecdot(left, right).sum())


def _differentiate_coordinates(
    slope: CpuKernelOperator, coordinates: FloatArray, sensitivity: FloatArray
) -> FloatArray:
    """Return the gradient of ``½ Σ sensitivity · K`` in each row's coordinates."""
    sensitivity *= slope.matrix(coordinates)
    np.fill_diagonal(sensitivity, 0)
    moments = sensitivity @ np.column_stack([coordinates, np.ones(len(coordinates))]).astype(sensitivity.dtype)
    return moments[:, :-1] - moments[:, -1:] * coordinates


def _differentiate_scale(kernel: Kernel, coordinates: FloatArray, sensitivity: FloatArray) -> float:
    """Return the derivative of ``½ Σ sensitivity · K`` in the log of a common scale, by a finite difference."""
    larger, smaller = (
        CpuKernelOperator.from_centers(kernel, scaled, sensitivity.dtype).matrix(scaled)
        for scaled in (coordinates * (1 + _FINITE_DIFFERENCE_STEP), coordinates)
    )
    return 0.5 * _sum_products(sensitivity, larger - smaller) / _FINITE_DIFFERENCE_STEP
