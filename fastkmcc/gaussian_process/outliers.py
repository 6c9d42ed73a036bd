"""Which unusual rows are signal, and what probably caused the others."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import bdtrc

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process.boosting import BoostingOptions, FeatureBins, boost_trees
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.features import Inputs
from fastkmcc.gaussian_process.noise import NoiseMixture, compute_density_weights, compute_residuals
from fastkmcc.gaussian_process.noise_loops import SCALE_COUNT
from fastkmcc.gaussian_process.runs import find_runs, select_long_runs
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.variance_model import VarianceModel
from fastkmcc.preprocessing.target_transform import TargetTransform
from fastkmcc.serialization.schema import Array, Bounds

_FACTORS = {"x10": 10.0, "/10": 0.1, "x100": 100.0, "/100": 0.01, "x1000": 1e3, "/1000": 1e-3, "sign": -1.0}
CAUSES = (*_FACTORS, "zero", "missing_code", "stuck", "unknown")
NO_CAUSE = -1
_MIN_CAUSE_SHARE = 1e-5
# The range of inlier errors that gives a target of exactly 0, in local standard deviations. Where zeros are frequent
# they are censored or rounded values, which take a whole tail.
_ZERO_WIDTH, _FREQUENT_ZERO_WIDTH, _FREQUENT_ZERO_FRACTION = 1e-3, 1.0, 0.1
_MAX_DROPOUT_FRACTION = 0.06
_MIN_CAUSE_SEPARATION = 2.5  # In standard deviations of the local noise.

_RATE_OPTIONS = BoostingOptions(max_rounds=4, learning_rate=0.1, trees_per_round=8, tolerance=0.005)
_MASKING_FRACTION = 0.06
_SUPPORT_RADIUS = 0.3  # In robust standard deviations of the target.
_NEIGHBOR_COUNT, _RELATIVE_TOLERANCE, _MAX_FALSE_DISCOVERIES, _MAX_TESTED_SUSPECTS = 5, 0.1, 0.002, 1000
_MIN_SUSPECT_COUNT = 5
_MIN_MODE_ROWS, _MIN_GAP_ERROR = 15, 2.0  # The error is in robust standard deviations of the target.
_MAX_SIDE_P_VALUE = 1e-3
_MAX_P_VALUE = 1e-5  # Of the binomial test. It is strict: two adjacent outliers predict each other.
_RATE_RATIO, _RATE_MARGIN = 2.5, 0.02


def find_predictable_outliers(
    bins: FeatureBins,
    inputs: Inputs,
    data: TrainingSet,
    probabilities: FloatArray,
    gross_signs: FloatArray,
    rng: np.random.Generator,
    execution: Execution,
) -> BoolArray:
    """Return the suspect rows that are signal. ``gross_signs`` is the sign of a gross error, and 0 for any other.

    Contamination is independent of the features. Where the features predict, out of fold, a rate of suspect rows far
    above the background, those rows are a feature of the function or of its noise. A run of consecutive suspect rows is
    one event, so it cannot support itself. Dependent rows hold too few independent events for this test.
    """
    is_suspect, is_moderate = probabilities > 0.5, gross_signs == 0
    if data.dependence.is_present:
        return np.zeros(data.row_count, bool)
    is_signal = _test_outlier_rates(bins, inputs, data, is_suspect, gross_signs, rng, execution)
    if is_moderate.mean() < 1 - _MASKING_FRACTION:  # Many gross outliers mask the rate of the moderate ones.
        is_signal |= _test_outlier_rates(bins, inputs, data, is_suspect & is_moderate, gross_signs, rng, execution)
    # An outlier within a real cluster has a target that few accepted rows share.
    return is_signal & (_count_support(data.target, is_signal | ~is_suspect)[1] >= _MIN_SUSPECT_COUNT)


def _count_support(target: FloatArray, is_accepted: BoolArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the number of accepted targets below, near and above each target."""
    accepted = np.sort(target[is_accepted])
    start, stop = accepted.searchsorted([target - _SUPPORT_RADIUS, target + _SUPPORT_RADIUS])
    return start, stop - start, len(accepted) - stop


def find_outliers_between_modes(target: FloatArray, errors: FloatArray, is_accepted: BoolArray) -> BoolArray:
    """Return the rows with a gross error whose target lies in a gap between the accepted ones.

    At a sharp step the process has large errors, and the noise that it infers there masks such rows.
    """
    below, near, above = _count_support(target, is_accepted)
    is_in_gap = (near < _MIN_SUSPECT_COUNT) & (np.minimum(below, above) >= _MIN_MODE_ROWS)
    return is_in_gap & (np.abs(errors) > _MIN_GAP_ERROR)


def _test_outlier_rates(
    bins: FeatureBins,
    inputs: Inputs,
    data: TrainingSet,
    is_suspect: BoolArray,
    gross_signs: FloatArray,
    rng: np.random.Generator,
    execution: Execution,
) -> BoolArray:
    is_signal = np.zeros(data.row_count, bool)
    if not _MIN_SUSPECT_COUNT <= is_suspect.sum() < data.row_count:
        return is_signal
    starts, lengths, _ = find_runs(is_suspect)
    folds = np.where(select_long_runs(is_suspect), np.repeat(data.folds[starts], lengths), data.folds)
    rates = boost_trees(
        bins, inputs, is_suspect * 1.0, np.ones(data.row_count), folds, _RATE_OPTIONS, rng, execution
    ).predictions
    is_predicted = rates > _RATE_RATIO * is_suspect[rates <= np.median(rates)].mean() + _RATE_MARGIN

    def is_enriched(mask: BoolArray, max_p_value: float) -> bool:
        return bool(bdtrc(np.sum(mask & is_predicted) - 1, np.sum(is_predicted), mask.mean()) < max_p_value)

    if is_enriched(is_suspect, _MAX_P_VALUE):
        for side in (-1, 0, 1):  # Separately, so that gross outliers in a difficult region stay outliers.
            is_event = is_suspect & (gross_signs == side)
            if (
                is_enriched(is_event, _MAX_SIDE_P_VALUE)
                and is_event[is_predicted].mean() > _RATE_RATIO * is_event[~is_predicted].mean()
            ):
                is_signal |= is_event & is_predicted
    return is_signal


def find_corroborated_outliers(
    inputs: Inputs, data: TrainingSet, probabilities: FloatArray, errors: FloatArray
) -> BoolArray:
    """Return the suspect rows whose nearest neighbours share their target more often than contamination would.

    They are a regime too rare for a test of rates. The binomial test has a Bonferroni correction.
    """
    is_suspect, is_corroborated = probabilities > 0.5, np.zeros(data.row_count, bool)
    if data.dependence.is_present or data.row_count <= _NEIGHBOR_COUNT:
        return is_corroborated
    suspects = np.flatnonzero(is_suspect & ~select_long_runs(is_suspect))[:_MAX_TESTED_SUSPECTS]
    coordinates = (inputs.positions / np.maximum(np.ptp(inputs.positions, axis=0), 1)).astype(np.float32)
    half_norms, suspect_targets = np.vecdot(coordinates, coordinates) / 2, np.sort(data.target[is_suspect])
    for part in split_rows(len(suspects), data.row_count // 8):
        nearest = rows = suspects[part]
        target, tolerances = data.target[rows], _RELATIVE_TOLERANCE * np.abs(errors[rows])
        distances, counts = half_norms - coordinates[rows] @ coordinates.T, np.zeros(len(rows), np.intp)
        for _ in range(_NEIGHBOR_COUNT):
            distances[np.arange(len(rows)), nearest] = np.inf
            nearest = distances.argmin(axis=1)
            counts += np.abs(data.target[nearest] - target) < tolerances
        lower, upper = suspect_targets.searchsorted([target - tolerances, target + tolerances])
        p_values = bdtrc(counts - 1, _NEIGHBOR_COUNT, np.maximum(upper - lower, 1) / data.row_count)
        is_corroborated[rows] = (p_values * len(suspects) < _MAX_FALSE_DISCOVERIES) & (2 * counts > _NEIGHBOR_COUNT)
    return is_corroborated


class Observations(NamedTuple):
    target: FloatArray  # Standardised.
    predictions: FloatArray  # Of the transformed target.
    variances: FloatArray  # Of an inlier's error.
    zero: float  # The standardised value of a target of 0.

    def take(self, rows: slice | IntArray) -> Observations:
        return Observations(self.target[rows], self.predictions[rows], self.variances[rows], self.zero)


def _has_dropouts(observations: Observations) -> bool:
    """Return whether 0 is far more frequent than the values near it, at a rate independent of the prediction."""
    is_zero, predictions = observations.target == observations.zero, observations.predictions
    if not _MIN_SUSPECT_COUNT <= is_zero.sum() <= _MAX_DROPOUT_FRACTION * len(is_zero):
        return False
    values, counts = np.unique(observations.target[~is_zero], return_counts=True)
    nearest = np.argsort(np.abs(values - observations.zero))[:5]
    z_score = (predictions[is_zero].mean() - predictions.mean()) / (predictions.std() + 1e-300) * np.sqrt(is_zero.sum())
    return bool(is_zero.sum() > 3 * np.median(counts[nearest]) and abs(z_score) < 2.5)


@dataclass(frozen=True)
class OutlierModel:
    """The noise mixture, extended by the entry errors that people and instruments make.

    These depend on where 0 is, so they affect only the flags: the predictions shift with the target.
    """

    mixture: NoiseMixture
    variance_model: VarianceModel
    cause_shares: Annotated[FloatArray, Array(len(_FACTORS) + 1), Bounds(0, 1)]
    has_dropouts: bool = False  # Whether every exact zero is an entry error.
    zero_width: Annotated[float, Bounds(1e-300)] = _ZERO_WIDTH

    @classmethod
    def fit(
        cls,
        mixture: NoiseMixture,
        variance_model: VarianceModel,
        transform: TargetTransform,
        observations: Observations,
    ) -> OutlierModel:
        shares = np.full(len(_FACTORS) + 1, 0.002)
        has_frequent_zeros = np.mean(observations.target == observations.zero) > _FREQUENT_ZERO_FRACTION
        zero_width = _FREQUENT_ZERO_WIDTH if has_frequent_zeros else _ZERO_WIDTH
        model = cls(mixture, variance_model, shares, _has_dropouts(observations), zero_width)
        ratios, _ = model._compute_likelihood_ratios(transform, observations)
        weights = compute_density_weights(observations.target)  # A point mass is natural, and no evidence of a cause.
        for _ in range(20):
            joint = ratios * shares[:, None]
            shares = joint / (1 - shares.sum() + joint.sum(axis=0)) @ weights / (len(weights) + 1) + _MIN_CAUSE_SHARE
        return replace(model, cause_shares=shares)

    def _compute_likelihood_ratios(
        self, transform: TargetTransform, observations: Observations
    ) -> tuple[FloatArray, FloatArray]:
        """Return each cause's density over the mixture's, and the mixture's outlier probability."""
        target, predictions, variances, zero = observations
        residuals = compute_residuals(transform, target, predictions)
        posterior = self.mixture.compute_weights(residuals, variances)
        variances = self.mixture.floor_variances(variances)
        deviations, ratios = np.sqrt(variances), np.zeros((len(self.cause_shares), len(target)))
        for index, factor in enumerate(_FACTORS.values()):
            original = zero + (target - zero) / factor
            errors = transform.apply(original) - predictions
            logs = np.logaddexp(-0.5 * errors**2 / variances, -3 - errors**2 / (12 * variances))
            logs -= np.log(np.sqrt(2 * np.pi) * deviations * transform.compute_slopes(original) * abs(factor))
            # A cause that the noise could imitate is not identifiable, and neither is any multiple of 0.
            is_distinct = (np.abs(errors - residuals.errors) > _MIN_CAUSE_SEPARATION * deviations) & (target != zero)
            ratios[index] = is_distinct * np.exp(np.minimum(logs - posterior.log_densities, 200))
        is_distinct_zero = (target == zero) & (
            self.has_dropouts | (np.abs(residuals.errors) > _MIN_CAUSE_SEPARATION * deviations)
        )
        ratios[-1] = is_distinct_zero * np.exp(
            np.minimum(-np.log(self.zero_width * deviations * residuals.observed_slopes) - posterior.log_densities, 200)
        )
        return ratios, posterior.outlier_probability

    def diagnose(self, transform: TargetTransform, observations: Observations) -> tuple[FloatArray, IntArray]:
        """Return each row's outlier probability, and the index in ``CAUSES`` that is most probable if it is one."""
        probabilities, causes = np.empty(len(observations.target)), np.empty(len(observations.target), np.int8)
        # Given that a row is an outlier, each cause is plausible even if the training rows never showed it.
        min_share = self.mixture.shares[SCALE_COUNT - 1 :].sum() / len(self.cause_shares)
        for rows in split_rows(len(causes), 32):
            ratios, unexplained = self._compute_likelihood_ratios(transform, observations.take(rows))
            joint, rest = ratios * self.cause_shares[:, None], max(1 - self.cause_shares.sum(), 1e-3)
            probabilities[rows] = (joint.sum(axis=0) + rest * unexplained) / (joint.sum(axis=0) + rest)
            joint += ratios * min_share
            causes[rows] = np.where(
                joint.max(axis=0) > rest * unexplained, joint.argmax(axis=0), CAUSES.index("unknown")
            )
        return probabilities, causes
