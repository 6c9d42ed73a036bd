"""The covariance function: kernels on learned warps, additive, linear and categorical terms, and the noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.operator import CpuKernelOperator
from fastkmcc.gaussian_process import covariance_loops, spline_loops
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.features import Inputs, LinearSplineBasis
from fastkmcc.serialization.schema import Array, Bounds

INTERCEPT_VARIANCE = 1.0  # Of its prior, for a standardised target.
_MAX_LOGS = np.array([[4.0], [8.0]])  # Of the output scale, and of the noise over its base value.


class Points(NamedTuple):
    """Rows with the quantities that the hyperparameters derive from them."""

    inputs: Inputs
    warped: FloatArray  # (kernel, row, feature), before mixing.
    coordinates: FloatArray  # The same after mixing, in bandwidths.
    output_scale: FloatArray
    noise: FloatArray  # The variance of independent noise in an inlier of unit weight.

    def take(self, rows: Any) -> Points:
        return Points(
            self.inputs.take(rows),
            self.warped[:, rows],
            self.coordinates[:, rows],
            self.output_scale[rows],
            self.noise[rows],
        )


@dataclass(frozen=True)
class Covariance:
    """``h(x)·h(u)·(Σ amplitude·K(x, u) + Σ additive·spline(x)·spline(u) + Σ category·[same code]) + Σ linear·x·u``.

    ``h`` is the output scale. Dependent rows share correlated noise ``h(x)·h(u)·D·(a + b·K(x, u))``, where ``D`` is
    ``Dependence.compute_correlations``, ``K`` the first kernel, and ``(a, b)`` is ``correlated_variances``.
    """

    basis: LinearSplineBasis
    kernels: tuple[Any, ...]  # Not stored in a file: the estimator's parameters determine them.
    amplitudes: Annotated[FloatArray, Array("kernel"), Bounds(0)]
    warp_weights: Annotated[FloatArray, Array("kernel", "spline")]  # The bandwidths that each knot interval spans.
    origin: Annotated[FloatArray, Array("feature")]  # Matters only to a kernel that is not stationary.
    mixing: Annotated[FloatArray, Array("mixed", "mixed")]  # The first kernel sees ``warped @ (I + mixing)``.
    additive_variances: Annotated[FloatArray, Array("spline"), Bounds(0)]
    linear_variances: Annotated[FloatArray, Array("feature"), Bounds(0)]
    category_variances: Annotated[FloatArray, Array("categorical"), Bounds(0)]
    output_scale_weights: Annotated[FloatArray, Array("spline")]  # Of log h.
    noise_weights: Annotated[FloatArray, Array("spline")]  # Of the log noise variance.
    noise: Annotated[float, Bounds(5e-324)]
    correlated_variances: Annotated[FloatArray, Array(2), Bounds(0)]
    correlation_time: Annotated[float, Bounds(5e-324)]

    def __post_init__(self) -> None:
        if len(self.mixing) not in (0, len(self.origin)):
            raise ValueError(f"mixing must be empty or have one row per feature, got shape {self.mixing.shape}")

    @cached_property
    def _spline_table(self) -> FloatArray:
        table = self.basis.tabulate(np.vstack([self.warp_weights, self.output_scale_weights, self.noise_weights]))
        table[:, :-2, 0] += self.origin[self.basis.feature, None]
        return table

    def embed(self, inputs: Inputs) -> Points:
        warped, logs = self.basis.evaluate(inputs.positions, self._spline_table, len(self.amplitudes))
        coordinates = warped
        if self.mixing.size:
            coordinates = warped.copy()
            coordinates[0] += warped[0] @ self.mixing
        output_scale, noise = np.exp(np.minimum(np.maximum(logs, -_MAX_LOGS), _MAX_LOGS))
        noise *= self.noise
        return Points(inputs, warped, coordinates, output_scale, noise)

    def compute_metric_coordinates(self, coordinates: FloatArray, codes: IntArray) -> FloatArray:
        """Return one vector per row, such that strongly correlated rows are close. It is used to group rows."""
        parts = list(coordinates * np.sqrt(self.amplitudes)[:, None, None])
        angles = codes * (np.pi * (3 - np.sqrt(5)))  # The golden angle spreads the codes evenly over a circle.
        parts += [np.sqrt(self.category_variances) * function(angles) for function in (np.cos, np.sin)]
        return np.hstack(parts, dtype=np.float32)

    def compute_design(self, points: Points, dtype: DTypeLike) -> FloatArray:
        """Return the additive terms, the linear terms and the intercept, each scaled to a prior variance of 1."""
        basis, scales, spline_count = self.basis, self.design_scales, len(self.additive_variances)
        design = np.empty((len(points.noise), len(scales)), dtype)
        spline_loops.expand_splines(
            points.inputs.positions, basis.starts, basis.means, points.output_scale, scales, design
        )
        np.multiply(points.inputs.linear, scales[spline_count:-1], out=design[:, spline_count:-1])
        design[:, -1] = scales[-1]
        return design

    @cached_property
    def design_scales(self) -> FloatArray:
        """The factors that turn weights of ``compute_design`` into weights of the unscaled terms."""
        return np.sqrt(np.concatenate([self.additive_variances, self.linear_variances, [INTERCEPT_VARIANCE]]))

    def compute_correlated_noise(self, points: Points, dependence: Dependence, dtype: DTypeLike) -> FloatArray:
        (constant, varying), rows = self.correlated_variances.tolist(), points.coordinates[0]
        matrix = dependence.compute_correlations(self.correlation_time, dtype)
        matrix *= constant + (
            varying and varying * CpuKernelOperator.from_centers(self.kernels[0], rows, dtype).matrix(rows)
        )
        scale = points.output_scale.astype(matrix.dtype)
        matrix *= scale
        matrix *= scale[:, None]
        return matrix

    def compute_kernel_diagonal(self, points: Points) -> FloatArray:
        """Return the prior variance of the kernel and categorical terms, before the output scale."""
        diagonal = np.full(len(points.noise), self.category_variances.sum())
        for kernel, rows, amplitude in zip(self.kernels, points.coordinates, self.amplitudes, strict=True):
            if kernel.stationary:
                diagonal += amplitude
            else:
                blocks = np.array_split(rows, -(-len(rows) // 8))
                matrices = (CpuKernelOperator.from_centers(kernel, block, np.float64).matrix(block) for block in blocks)
                diagonal += amplitude * np.concatenate([matrix.diagonal() for matrix in matrices])
        return diagonal

    def compute_total_noise(self, points: Points) -> FloatArray:
        """Return the variance of a new observation about the function, correlated noise included."""
        return points.noise + self.correlated_variances.sum() * points.output_scale**2


class CenterKernels:
    """The kernel and categorical terms between any points and fixed centres."""

    def __init__(self, covariance: Covariance, coordinates: FloatArray, codes: IntArray, dtype: DTypeLike) -> None:
        self.covariance, self.codes, self.dtype = covariance, codes, np.dtype(dtype)
        self.operators = [
            CpuKernelOperator.from_centers(kernel, centers, dtype)
            for kernel, centers in zip(covariance.kernels, coordinates, strict=True)
        ]

    def compute_kernel_matrices(self, points: Points) -> list[FloatArray]:
        return [operator.matrix(rows) for operator, rows in zip(self.operators, points.coordinates, strict=True)]

    def accumulate(
        self,
        points: Points,
        row_scale: FloatArray,
        center_scale: FloatArray,
        out: FloatArray,
        kernel_matrices: list[FloatArray] | None = None,
    ) -> FloatArray:
        """Add ``row_scale · center_scale · (Σ amplitude·K + Σ category·[same code])`` to ``out``, and return it."""
        matrices, amplitudes = kernel_matrices or self.compute_kernel_matrices(points), self.covariance.amplitudes
        covariance_loops.accumulate_terms(
            covariance_loops.get_padded(matrices[0]),
            covariance_loops.get_padded(matrices[-1]),
            np.array([amplitudes[0], amplitudes[1:].sum(), *self.covariance.category_variances], self.dtype),
            np.array(points.inputs.codes, np.int32, order="C"),
            np.array(self.codes.T, np.int32, order="C"),
            row_scale.astype(self.dtype),
            center_scale.astype(self.dtype),
            np.empty(len(center_scale), self.dtype),
            out,
        )
        return out


def compute_prior_matrix(
    covariance: Covariance, points: Points, dtype: DTypeLike
) -> tuple[FloatArray, FloatArray, list[FloatArray], list[CpuKernelOperator]]:
    """Return the function's covariance matrix on ``points``, the design, and each kernel's matrix and operator."""
    design = covariance.compute_design(points, dtype)
    centers = CenterKernels(covariance, points.coordinates, points.inputs.codes, dtype)
    matrices, scale = centers.compute_kernel_matrices(points), points.output_scale
    return centers.accumulate(points, scale, scale, design @ design.T, matrices), design, matrices, centers.operators
