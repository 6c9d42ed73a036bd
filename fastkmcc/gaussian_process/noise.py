"""The robust likelihood: a mixture of Gaussian kernels on the out-of-fold error.

The *scale* components are the inlier noise plus ever wider disturbances of the transformed target. The *gross*
components are wide or shifted in the target's own units. The mixture is a sum of correntropy kernels whose widths the
errors select, so fitting its shares is what chooses σ.
"""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.gaussian_process.noise_loops import SCALE_COUNT, compute_posteriors
from fastkmcc.preprocessing.target_transform import TargetTransform
from fastkmcc.serialization.schema import Array, Bounds

# The mean and the standard deviation of each component, in standard deviations of the inlier targets:
_SCALES = [(0, width) for width in (0, 0.01, 0.03, 0.1, 0.3, 1)]
_SHIFTS = [(sign * mean, width) for mean, width in ((3, 1), (5, 1.3), (8, 2)) for sign in (1, -1)]
_MEANS, _WIDTHS = np.array([*_SCALES, (0, 3), (0, 10), (0, 100), (0, 3000), *_SHIFTS], float).T
COMPONENT_COUNT = len(_MEANS)
_IS_GROSS = np.arange(COMPONENT_COUNT) >= SCALE_COUNT

MIN_WEIGHT = 1e-12
_MIN_SHARE = 3e-5
_SHARE_PENALTY = 0.004  # A sparsity prior: a gross component that only helps to fit a natural tail vanishes.
_MIN_SPREAD = 0.6  # In robust standard deviations of the target; it keeps the bulk from being gross.
_NOISY_ERROR = 0.6  # The RMS error, in spreads, from which only gross errors lose weight.
_SEPARATION = 5.0  # A disturbed error of this many local standard deviations is contamination, and not a natural tail.
_GROSS_SEPARATION = 2.0  # In local standard deviations. Below it a gross component is thinned: it lies in the bulk.
_POINT_MASS_FRACTION, _POINT_MASS_WEIGHT, _POINT_MASS_RATIO, _EXTREME_MASS_RATIO = 0.1, 5.0, 2.0, 1.2


class Residuals(NamedTuple):
    errors: FloatArray  # Of the transformed target.
    raw_errors: FloatArray  # Of the standardised target.
    observed_slopes: FloatArray  # Of the inverse transform.
    predicted_slopes: FloatArray


def compute_residuals(transform: TargetTransform, target: FloatArray, predictions: FloatArray) -> Residuals:
    """``predictions`` are of the transformed target."""
    raw = transform.invert(predictions)
    slopes = transform.compute_slopes(target), transform.compute_slopes(raw)
    return Residuals(transform.apply(target) - predictions, target - raw, *slopes)


class RobustWeights(NamedTuple):
    weights: FloatArray  # The expected precision over that of an inlier, from 0 to 1.
    extra_variance: FloatArray  # Added to a row's noise, it gives the row that weight.
    outlier_probability: FloatArray
    gross_probability: FloatArray
    gross_signs: FloatArray  # Of the error if it is probably gross, else 0.
    squared_scores: FloatArray  # The squared error over the inlier variance.
    shares: FloatArray  # Of each component, among these rows.
    variance_scores: FloatArray  # The derivative of the log density in the log inlier variance.
    log_densities: FloatArray  # In the units of the standardised target.


def _make_initial_shares() -> FloatArray:
    return np.append(0.8, np.full(COMPONENT_COUNT - 1, 0.2 / (COMPONENT_COUNT - 1)))


@dataclass
class NoiseMixture:
    shares: Annotated[FloatArray, Array(COMPONENT_COUNT), Bounds(1e-300, 1)] = field(
        default_factory=_make_initial_shares
    )
    spread: Annotated[float, Bounds(1e-100, 1e100)] = 1.0  # The standard deviation of the transformed inlier targets.
    raw_spread: Annotated[float, Bounds(1e-100, 1e100)] = 1.0  # The same before the transform.
    # Of errors that are not gross. It starts low, or a large share of outliers would pass for noise.
    mean_square: Annotated[float, Bounds(0, 1e100)] = 0.1
    # No inlier variance is below this fraction of `mean_square`. While the mean is fitted, a high floor keeps the
    # rows in difficult regions, whose errors are large until they are learned.
    min_variance_fraction: Annotated[float, Bounds(0, 1)] = 0.5
    # Whether gross components are penalised where they overlap the bulk, so that they do not take a natural tail.
    is_conservative: bool = False

    def floor_variances(self, variances: FloatArray) -> FloatArray:
        """Where errors rival the target's spread they are its nature, such as a second mode, and not contamination."""
        noisiness = min(1.0, self.mean_square / (_NOISY_ERROR * self.spread) ** 2)
        return np.maximum(variances, max(noisiness, self.min_variance_fraction) * self.mean_square + 1e-12)

    def compute_weights(
        self,
        residuals: Residuals,
        variances: FloatArray,
        sigma: float | None = None,
        min_weights: FloatArray | float = 0.0,
    ) -> RobustWeights:
        """Weigh rows whose errors would have ``variances`` if they were inliers.

        ``sigma`` replaces the mixture's weights by ``exp(−e² / σ²)``.
        """
        variances = self.floor_variances(variances)
        size, raw_size = max(self.spread, _MIN_SPREAD), max(self.raw_spread, _MIN_SPREAD)
        components = np.array([self.shares, _MEANS * raw_size, (_WIDTHS * np.where(_IS_GROSS, raw_size, size)) ** 2])
        statistics, counts = np.empty((5, len(variances))), np.zeros(COMPONENT_COUNT)
        separation, scratch = _GROSS_SEPARATION * self.is_conservative, np.empty((3, COMPONENT_COUNT))
        compute_posteriors(np.array([*residuals, variances]), components, separation, scratch, counts, statistics)
        precisions, disturbed, gross, variance_scores, log_densities = statistics
        squares = residuals.errors**2
        if sigma is None:
            weights = precisions + gross * variances / (variances + 9 + 4 * squares**2)
        else:
            with np.errstate(over="ignore"):
                weights = np.exp(-((residuals.raw_errors / sigma) ** 2))
        weights = np.clip(weights, np.maximum(min_weights, MIN_WEIGHT), 1)
        separations = (np.minimum(squares / variances / _SEPARATION**2, 1e6) ** 2) ** 2
        outlier = gross + disturbed * separations / (1 + separations)
        return RobustWeights(
            weights,
            variances * (1 / weights - 1),
            np.minimum(outlier, 1),
            np.minimum(gross, 1),
            np.sign(residuals.errors) * (gross > 0.5),
            squares / variances,
            counts / max(len(variances), 1),
            variance_scores,
            log_densities,
        )

    def update(
        self, residuals: Residuals, posterior: RobustWeights, row_weights: FloatArray, rate: float = 1.0
    ) -> None:
        """Take a step of expectation–maximisation."""
        shares = posterior.shares.copy()
        if self.is_conservative:
            shares[SCALE_COUNT:] = np.maximum(shares[SCALE_COUNT:] - _SHARE_PENALTY, shares[SCALE_COUNT:] / 10)
        shares += _MIN_SHARE
        self.shares = self.shares + rate * (shares / shares.sum() - self.shares)
        inlier_weights = row_weights * np.maximum(1 - posterior.outlier_probability, MIN_WEIGHT)
        self.mean_square += rate * (float(np.average(residuals.errors**2, weights=inlier_weights)) - self.mean_square)

    def measure_spreads(self, transform: TargetTransform, target: FloatArray, inlier_weights: FloatArray) -> None:
        self.spread, self.raw_spread = (
            max(_compute_weighted_std(values, inlier_weights + MIN_WEIGHT), 0.01)
            for values in (transform.apply(target), target)
        )

    def find_effective_sigma(self, variance: float) -> float:
        """Return the error at which the weight of a row with that inlier variance has fallen by ``1 / e``."""
        errors = np.sqrt(variance) * np.geomspace(0.1, 100, 400)
        variances, ones = np.full(len(errors), variance), np.ones(len(errors))
        weights = sum(self.compute_weights(Residuals(e, e, ones, ones), variances).weights for e in (errors, -errors))
        return float(errors[np.count_nonzero(weights > weights[0] / np.e) - 1])  # type: ignore[index]


def _compute_weighted_std(values: FloatArray, weights: FloatArray) -> float:
    return float(np.sqrt(np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)))


def find_point_mass(target: FloatArray) -> BoolArray:
    """Return the rows at the most frequent value, if it holds many of them, and is no ordinary mode.

    An ordinary mode is inside the range, and has not far more rows than every other value.
    """
    values, counts = np.unique(target, return_counts=True)
    second, first = np.sort(np.append(counts, 0))[-2:]
    ratio = _POINT_MASS_RATIO if 0 < counts.argmax() < len(counts) - 1 else _EXTREME_MASS_RATIO
    threshold = max(_POINT_MASS_FRACTION * len(target), _POINT_MASS_WEIGHT, ratio * second)
    return (target == values[counts.argmax()]) & (first > threshold)


def compute_density_weights(target: FloatArray) -> FloatArray:
    """Return each row's weight in the fit of the mixture.

    A point mass, such as the zeros of a cost, has no density. It counts as a few rows, or the noise would shrink to
    fit it and every other row would be an outlier.
    """
    is_mass = find_point_mass(target)
    return np.where(is_mass, _POINT_MASS_WEIGHT / max(is_mass.sum(), 1), 1.0)
