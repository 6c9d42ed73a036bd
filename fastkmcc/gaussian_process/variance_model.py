"""A log-linear model of the inlier error variance, fitted together with the noise mixture."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.noise import NoiseMixture, Residuals
from fastkmcc.serialization.schema import Array

_KNOT_LEVELS = (0.02, 0.25, 0.5, 0.75, 0.98)
_KNOT_PRIOR_STD, _SLOPE_PRIOR_STD = 0.5, 0.3


@dataclass(frozen=True)
class VarianceModel:
    """``exp(offset + constant + spline(prediction) + slopes · covariates)``. Covariates are clipped to ``limits``."""

    knots: Annotated[FloatArray, Array("knot")]
    limits: Annotated[FloatArray, Array(2, "covariate")]
    coefficients: Annotated[FloatArray, Array(None)]

    def __post_init__(self) -> None:
        if len(self.coefficients) != 1 + len(self.knots) + self.limits.shape[1]:
            raise ValueError(f"coefficients must have one entry per term, got {len(self.coefficients)}")

    @classmethod
    def create(cls, predictions: FloatArray, covariates: FloatArray, log_scale: float) -> VarianceModel:
        """Return the model that multiplies the offset by ``exp(log_scale)``. ``covariates`` is (covariate, row)."""
        knots = np.unique(np.quantile(predictions, _KNOT_LEVELS))
        limits = np.quantile(covariates, [0.005, 0.995], axis=1) if len(covariates) else np.zeros((2, 0))
        return cls(knots, limits, np.append(log_scale, np.zeros(len(knots) + len(covariates))))

    def compute_design(self, predictions: FloatArray, covariates: FloatArray) -> FloatArray:
        hats = [np.interp(predictions, self.knots, unit) for unit in np.eye(len(self.knots))]
        lower, upper = self.limits[:, :, None]
        return np.vstack([np.ones(len(predictions)), *hats, np.clip(covariates, lower, upper) - (lower + upper) / 2]).T

    def predict(self, predictions: FloatArray, covariates: FloatArray, offsets: FloatArray | float) -> FloatArray:
        return np.exp(np.clip(offsets + self.compute_design(predictions, covariates) @ self.coefficients, -60, 60))

    def step(self, design: FloatArray, scores: FloatArray, information: FloatArray) -> VarianceModel:
        """Take a step of penalised Fisher scoring, from each row's score and information in the log variance."""
        deviations = [10.0, *[_KNOT_PRIOR_STD] * len(self.knots), *[_SLOPE_PRIOR_STD] * self.limits.shape[1]]
        precisions = np.array(deviations) ** -2.0
        gradient = scores @ design - precisions * np.append(0, self.coefficients[1:])
        change = np.linalg.solve((design.T * information) @ design + np.diag(precisions), gradient)
        return replace(self, coefficients=self.coefficients + change / max(1.0, np.abs(design @ change).max() / 1.5))


def fit_with_mixture(
    mixture: NoiseMixture,
    residuals: Residuals,
    predictions: FloatArray,
    covariates: FloatArray,
    offsets: FloatArray,
    row_weights: FloatArray,
    iterations: int = 10,
) -> VarianceModel:
    """Maximise the mixture's likelihood in the variance model and, in place, in ``mixture``."""
    ratios = residuals.errors**2 / np.exp(offsets)
    median = float(np.quantile(ratios, 0.5, weights=row_weights, method="inverted_cdf"))
    model = VarianceModel.create(predictions, covariates, np.log(2.2 * median + 1e-12))
    design = model.compute_design(predictions, covariates)
    mixture.mean_square = float(np.median(np.exp(offsets))) * 2.2 * median
    for _ in range(iterations):
        variances = np.exp(np.clip(offsets + design @ model.coefficients, -60, 60))
        posterior = mixture.compute_weights(residuals, variances)
        mixture.update(residuals, posterior, row_weights)
        is_free = mixture.floor_variances(variances) == variances
        scores = np.where(is_free | (posterior.variance_scores > 0), posterior.variance_scores, 0)
        model = model.step(design, row_weights * scores, 0.5 * row_weights * posterior.weights)
    return model


def fit_to_inliers(
    errors: FloatArray, predictions: FloatArray, covariates: FloatArray, offsets: FloatArray, weights: FloatArray
) -> VarianceModel:
    """Maximise the weighted Laplace likelihood, whose scale a natural heavy tail influences less than a Gaussian's."""
    sizes = np.abs(errors) * np.exp(-offsets / 2) + 1e-12
    model = VarianceModel.create(predictions, covariates, 2 * np.log(np.average(sizes, weights=weights)))
    design = model.compute_design(predictions, covariates)
    for _ in range(8):
        scores = 0.5 * (sizes * np.exp(-design @ model.coefficients / 2) - 1)
        model = model.step(design, weights * scores, weights * (0.25 + np.maximum(scores, 0) / 2))
    return replace(model, coefficients=model.coefficients + np.eye(design.shape[1])[0] * np.log(np.pi / 2))
