"""Nyström's approximation as a linear model: its inducing points, normal equations and solution."""

import numpy as np
lazy from sklearn.cluster import kmeans_plusplus

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.cholesky import Cholesky
from fastkmcc.gaussian_process.covariance import CenterKernels, Covariance, Points
from fastkmcc.gaussian_process.expansion import Expansion
from fastkmcc.gaussian_process.training_set import TrainingSet

_CANDIDATE_ROWS = 5000


def select_inducing_points(covariance: Covariance, table: FloatArray, count: int, rng: np.random.Generator) -> Points:
    """Select ``count`` rows by k-means++ seeding in the learned metric."""
    candidates = rng.choice(len(table), min(len(table), max(_CANDIDATE_ROWS, 2 * count)), replace=False)
    points = covariance.embed(covariance.basis.transform(table[candidates]))
    coordinates = covariance.compute_metric_coordinates(points.coordinates, points.inputs.codes).astype(np.float64)
    _, rows = kmeans_plusplus(coordinates, count, random_state=int(rng.integers(2**31)), n_local_trials=1)
    return points.take(rows)


class NystromDesign:
    """One term per inducing point, then the terms of ``Covariance.compute_design``. Each has a normal prior."""

    def __init__(self, covariance: Covariance, centers: Points) -> None:
        self._covariance, self._centers, self._count = covariance, centers, len(centers.noise)
        self._kernels = CenterKernels(covariance, centers.coordinates, centers.inputs.codes, np.float64)
        self._used_terms = np.flatnonzero(covariance.design_scales)
        self.size = self._count + len(self._used_terms)

    def __reduce__(self) -> tuple[type, tuple[Covariance, Points]]:
        return NystromDesign, (self._covariance, self._centers)

    def compute_normal_equations(self, data: TrainingSet, target: FloatArray, extra_variance: FloatArray) -> FloatArray:
        """Return the generalised least-squares Gram matrix of the terms and, as its last row and column, the target."""
        covariance = self._covariance
        points = covariance.embed(covariance.basis.transform(data.table))
        noise, is_correlated = points.noise / data.weights + extra_variance, covariance.correlated_variances.any()
        roots, terms = np.ones(len(target)) if is_correlated else noise**-0.5, np.zeros((len(target), self.size + 1))
        self._kernels.accumulate(points, roots * points.output_scale, np.ones(self._count), terms)
        design = covariance.compute_design(points, np.float64).take(self._used_terms, axis=1)
        np.multiply(design, roots[:, None], out=terms[:, self._count : -1])
        terms[:, -1] = roots * target
        if is_correlated:
            terms = Cholesky(covariance.compute_correlated_noise(points, data.dependence, np.float64), noise).whiten(
                terms
            )
        return terms.T @ terms

    def solve(self, equations: FloatArray) -> FloatArray:
        matrix, ones = equations[:-1, :-1].copy(), np.ones(self._count)
        self._kernels.accumulate(self._centers, ones, ones, matrix)
        return Cholesky(matrix, 1.0 * (np.arange(self.size) >= self._count), jitter=1e-15).solve(equations[-1, :-1])

    def build_expansion(self, solutions: FloatArray) -> Expansion:
        """Return the functions whose weights are the rows of ``solutions``."""
        design_weights = np.tile(self._covariance.design_scales, (len(solutions), 1))
        design_weights[:, self._used_terms] *= solutions[:, self._count :]
        return Expansion(
            self._centers.coordinates, self._centers.inputs.codes, solutions[:, : self._count], design_weights
        )
