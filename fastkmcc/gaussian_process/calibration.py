"""Calibration of the outlier flags and the intervals on the out-of-fold errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.evaluation.calibration import ErrorQuantiles
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.mean_fitting import MeanFit
from fastkmcc.gaussian_process.model import TargetScale, make_observations
from fastkmcc.gaussian_process.noise import MIN_WEIGHT, compute_density_weights, compute_residuals
from fastkmcc.gaussian_process.outliers import OutlierModel
from fastkmcc.gaussian_process.runs import select_long_runs
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.uncertainty import MAX_REFERENCE_ROWS, NeighborVariance, Uncertainty, compute_covariates
from fastkmcc.gaussian_process.variance_model import fit_to_inliers, fit_with_mixture

_NATURAL_TAIL_FRACTION = 0.025
_MIN_EFFECTIVE_COUNT = 15
_MIN_VARIANCE_FRACTION = 0.03


class Calibration(NamedTuple):
    fit: MeanFit
    data: TrainingSet
    sample: IntArray  # The rows of `data` on which the models are fitted.
    missing_variances: FloatArray  # For each row of `data`, the variance due to its missing cells.

    def _compute_errors(self) -> FloatArray:
        return self.fit.function.transform.apply(self.data.target) - self.fit.prediction.centers

    def fit_outlier_model(self, scale: TargetScale, y: FloatArray) -> tuple[OutlierModel, FloatArray, FloatArray]:
        """Return the model, each row's inlier variance, and the weights of ``sample`` in the fit of the intervals."""
        fit, data, sample, missing_variances = self
        transform, centers, noise = fit.function.transform, fit.prediction.centers, fit.prediction.noise / data.weights
        mixture = replace(fit.mixture, min_variance_fraction=_MIN_VARIANCE_FRACTION, is_conservative=True)
        covariates, offsets = compute_covariates(fit.prediction, noise, missing_variances), np.log(noise)
        residuals = compute_residuals(transform, data.target[sample], centers[sample])
        density_weights = compute_density_weights(data.target[sample])
        variance_model = fit_with_mixture(
            mixture, residuals, centers[sample], covariates[:, sample], offsets[sample], density_weights
        )
        chunks, errors = split_rows(data.row_count, data.table.shape[1]), self._compute_errors()
        variances = np.concatenate(
            [variance_model.predict(centers[rows], covariates[:, rows], offsets[rows]) for rows in chunks]
        )
        variances = np.where(fit.is_signal, np.maximum(variances, errors**2 / 4), variances)
        observations = make_observations(scale, y, centers, variances).take(sample)
        outliers = OutlierModel.fit(mixture, variance_model, transform, observations)
        weights = np.maximum(1 - outliers.diagnose(transform, observations)[0], MIN_WEIGHT)

        # The first few moderate outliers are as likely to be a natural tail, which new rows will have too.
        moderate = np.maximum(1 - weights - mixture.compute_weights(residuals, variances[sample]).gross_probability, 0)
        weights = weights + moderate * _NATURAL_TAIL_FRACTION / max(moderate.mean(), _NATURAL_TAIL_FRACTION)
        # Between periods or groups, only an isolated outlier is excluded: excursions will recur.
        if data.dependence.is_present:
            order, is_excursion = data.dependence.sort_rows(), np.empty(data.row_count, bool)
            is_excursion[order] = select_long_runs((errors**2 > 4 * variances)[order])
            weights = np.where(is_excursion[sample], 1, weights)
        return outliers, variances, weights

    def fit_uncertainty(self, inlier_weights: FloatArray, max_centers: int | None, execution: Execution) -> Uncertainty:
        """``inlier_weights`` are those of ``sample``."""
        fit, data, sample, missing_variances = self
        prediction, errors = fit.prediction.take(sample), self._compute_errors()[sample]
        reference_count = min(MAX_REFERENCE_ROWS, max_centers or data.row_count)
        references = sample[np.argsort(inlier_weights < 0.5, kind="stable")][:reference_count]
        neighbors = NeighborVariance(data.table[references])
        labels = data.folds if data.dependence.is_present else np.arange(data.row_count)
        base = prediction.noise / data.weights[sample] + neighbors.compute(
            fit.function.members[0].covariance, data.table[sample], execution, (labels[sample], labels[references])
        )
        terms = prediction.centers, compute_covariates(prediction, base, missing_variances[sample]), np.log(base)
        variance_model = fit_to_inliers(errors, *terms, fit.effective_fraction * inlier_weights)
        effective_count = min(max(fit.effective_fraction * data.row_count, _MIN_EFFECTIVE_COUNT), inlier_weights.sum())
        scores = errors / np.sqrt(variance_model.predict(*terms))
        return Uncertainty(neighbors, 0.0, variance_model, ErrorQuantiles.fit(scores, inlier_weights, effective_count))
