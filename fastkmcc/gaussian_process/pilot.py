"""A quick fit that no monotonic transform of the target changes. It selects the transform and the initial weights."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.boosting import BoostedTrees, BoostingOptions, FeatureBins, boost_trees
from fastkmcc.gaussian_process.execution import Execution
from fastkmcc.gaussian_process.features import Inputs, LinearSplineBasis
from fastkmcc.gaussian_process.noise import NoiseMixture, RobustWeights, compute_density_weights, compute_residuals
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.variance_model import VarianceModel, fit_with_mixture
from fastkmcc.preprocessing.target_transform import TargetTransform

_OPTIONS = BoostingOptions(max_rounds=5, learning_rate=0.25, trees_per_round=10, tolerance=0.02, huber_threshold=0.08)
_MIN_OFFSET, _MAX_OFFSET, _OFFSET_COUNT = 2.0**-8, 16.0, 12  # In robust standard deviations of the target.
_SELECTION_ROWS = 1200
_MIN_INITIAL_SPREAD = 0.5
_OFFSET_PENALTY_PER_OUTLIER = 0.7  # Unless contamination is one-sided, prefer the offset that keeps more of the tail.
_ONE_SIDED_FRACTION = 0.08  # Gross outliers on one side that no natural tail imitates under its transform.
# In noisy data a logarithm can imitate one-sided contamination, so explaining many outliers away needs more evidence.
_ABSORBED_FRACTION, _PENALTY_PER_ABSORBED_OUTLIER = 0.04, 0.7
_MAX_ABSORPTION_PENALTY_PER_ROW = 0.06
_PARTIAL_ABSORPTION_PENALTY = 3.0  # Per outlier, for an offset that leaves contamination and hides only part of it.
_MIN_LOWER_TAIL_FRACTION = 0.02  # The excess of gross errors below over those above, for a reflection to be tried.
_MIN_MASS_FRACTION, _MASS_OFFSET_LEVEL, _OFFSET_LEVEL = 0.1, 0.1, 0.01
_TRANSFORM_PENALTY = 4.0  # The log-likelihood that a logarithm must gain over the identity,
_TRANSFORM_PENALTY_PER_ROW = 0.02  # and more for each row, since the pilot's own errors are not noise.


class RankFit(NamedTuple):
    trees: BoostedTrees
    sorted_target: FloatArray
    predictions: FloatArray  # Out of fold, of the standardised target.
    rank_errors: FloatArray
    column_shares: FloatArray  # Of the trees' gain.

    def predict(self, inputs: Inputs) -> FloatArray:
        return _convert_ranks(self.sorted_target, self.trees.predict(inputs))


def _convert_ranks(sorted_target: FloatArray, ranks: FloatArray) -> FloatArray:
    return np.interp(ranks, (np.arange(len(sorted_target)) + 0.5) / len(sorted_target), sorted_target)


def fit_ranks(
    basis: LinearSplineBasis,
    bins: FeatureBins,
    inputs: Inputs,
    data: TrainingSet,
    rng: np.random.Generator,
    execution: Execution,
) -> RankFit:
    ordered = np.sort(data.target)
    ranks = (ordered.searchsorted(data.target, "left") + ordered.searchsorted(data.target, "right")) / (
        2 * len(ordered)
    )
    result = boost_trees(bins, inputs, ranks, data.weights, data.folds, _OPTIONS, rng, execution)
    columns = np.append(basis.column, basis.categorical_columns)
    gains = np.bincount(columns, result.gains + 1e-300, data.table.shape[1])
    predictions = _convert_ranks(ordered, result.predictions)
    return RankFit(result.trees, ordered, predictions, ranks - result.predictions, gains / gains.sum())


class ErrorDistribution(NamedTuple):
    """The distribution of a target about the pilot's prediction, under one transform."""

    transform: TargetTransform
    mixture: NoiseMixture
    variance_model: VarianceModel
    biases: FloatArray  # Coefficients on the variance model's design: a mean rank is no mean target.
    log_likelihood: float
    outlier_count: float

    def correct_predictions(self, predictions: FloatArray) -> FloatArray:
        """Return the predictions of the transformed target."""
        transformed = self.transform.apply(predictions)
        return transformed + self.variance_model.compute_design(transformed, _repeat_none(transformed)) @ self.biases

    def compute_weights(self, target: FloatArray, predictions: FloatArray) -> RobustWeights:
        residuals = compute_residuals(self.transform, target, self.correct_predictions(predictions))
        variances = self.variance_model.predict(self.transform.apply(predictions), _repeat_none(target), 0.0)
        return self.mixture.compute_weights(residuals, variances)


def _repeat_none(values: FloatArray) -> FloatArray:
    return np.zeros((0, len(values)))


def _fit_errors(
    transform: TargetTransform,
    target: FloatArray,
    predictions: FloatArray,
    row_weights: FloatArray,
    inlier_weights: FloatArray,
) -> ErrorDistribution:
    mixture, transformed, none = NoiseMixture(), transform.apply(predictions), _repeat_none(target)
    design = VarianceModel.create(transformed, none, 0.0).compute_design(transformed, none)
    errors, biases = transform.apply(target) - transformed, np.zeros(design.shape[1])
    for iterations in (3, 6):
        mixture.measure_spreads(transform, target, inlier_weights)
        residuals = compute_residuals(transform, target, transformed + design @ biases)
        model = fit_with_mixture(mixture, residuals, transformed, none, np.zeros(len(target)), row_weights, iterations)
        posterior = mixture.compute_weights(residuals, model.predict(transformed, none, 0.0))
        if iterations == 3:
            inlier_weights = 1 - posterior.gross_probability
            weighted = design.T * (row_weights * posterior.weights)
            biases = np.linalg.solve(weighted @ design + 2 * np.eye(len(biases)), weighted @ errors)
    above, below = (np.mean(posterior.gross_probability * (sign * residuals.errors > 0)) for sign in (1, -1))
    mixture.is_conservative = bool(
        abs(above - below) < _ONE_SIDED_FRACTION or min(above, below) > 0.4 * _ONE_SIDED_FRACTION
    )
    log_likelihood, outlier_count = (
        float(row_weights @ v) for v in (posterior.log_densities, posterior.outlier_probability)
    )
    return ErrorDistribution(transform, mixture, model, biases, log_likelihood, outlier_count)


def _fit_logarithm(
    direction: Literal[-1, 1],
    identity: ErrorDistribution,
    target: FloatArray,
    predictions: FloatArray,
    is_required: bool,
    execution: Execution,
) -> ErrorDistribution | None:
    """Return the distribution under the most likely offset, or ``None`` if ``identity`` is to be preferred."""
    row_weights, oriented = compute_density_weights(target), direction * target
    inlier_weights = 1 - identity.compute_weights(target, predictions).gross_probability
    anchor = float(np.quantile(oriented, 0.005, weights=inlier_weights + 1e-12, method="inverted_cdf"))
    # An offset far below the spacing of the smallest targets only inflates the density of the rows at the anchor.
    has_mass = np.mean(oriented == anchor) > _MIN_MASS_FRACTION
    level = _MASS_OFFSET_LEVEL if has_mass else _OFFSET_LEVEL
    min_offset = np.quantile(oriented[oriented > anchor] - anchor, level) if oriented.max() > anchor else 0.0
    offsets = np.geomspace(np.clip(min_offset, _MIN_OFFSET, _MAX_OFFSET / 2), _MAX_OFFSET, _OFFSET_COUNT)
    candidates: dict[int, ErrorDistribution] = {}
    total = float(row_weights.sum())
    outlier_penalty = _OFFSET_PENALTY_PER_OUTLIER if identity.mixture.is_conservative else 0.0

    def fit_candidate(index: int) -> ErrorDistribution:
        transform = TargetTransform.fit(direction * np.maximum(oriented, anchor), float(offsets[index]), direction)
        return _fit_errors(transform, target, predictions, row_weights, inlier_weights)

    def count_absorbed(candidate: ErrorDistribution) -> float:
        """Return the one-sided outliers that ``candidate`` explains away, beyond a few."""
        if identity.mixture.is_conservative or has_mass:  # Counts and costs with many zeros have natural tails.
            return 0.0
        return max(0.0, identity.outlier_count - candidate.outlier_count - _ABSORBED_FRACTION * total)

    def compute_score(index: int) -> float:
        candidate = candidates[index]
        absorption_penalty = 0.0 if candidate.mixture.is_conservative else _PARTIAL_ABSORPTION_PENALTY
        penalty = outlier_penalty * candidate.outlier_count + absorption_penalty * count_absorbed(candidate)
        return candidate.log_likelihood - penalty

    def select_best(indices: range) -> int:
        candidates.update(zip(indices, execution.map(fit_candidate, indices), strict=True))
        return max(candidates, key=compute_score)

    index = select_best(range(1, _OFFSET_COUNT, 3))
    if is_required or candidates[index].log_likelihood > identity.log_likelihood + _TRANSFORM_PENALTY:
        index = select_best(range(index - 1, index + 2, 2))
    best = candidates[index]
    penalty = _TRANSFORM_PENALTY + _TRANSFORM_PENALTY_PER_ROW * total
    penalty += min(_PENALTY_PER_ABSORBED_OUTLIER * count_absorbed(best), _MAX_ABSORPTION_PENALTY_PER_ROW * total)
    return best if is_required or best.log_likelihood - identity.log_likelihood >= penalty else None


def select_transform(
    target: FloatArray, predictions: FloatArray, requires_log: bool, rng: np.random.Generator, execution: Execution
) -> tuple[ErrorDistribution, ErrorDistribution]:
    """Return the distribution under the most likely transform, and that under the identity.

    A natural tail is continuous with the bulk, so a logarithm explains it better than the gross components do.
    Contamination is separated from the bulk, and no logarithm explains it.
    """
    all_target, all_predictions, rows = target, predictions, rng.permutation(len(target))[:_SELECTION_ROWS]
    target, predictions, row_weights = target[rows], predictions[rows], compute_density_weights(target[rows])
    # One-sided contamination inflates even a robust scale, so the first spread is that of the narrower side.
    spread = max(_MIN_INITIAL_SPREAD, min(-np.quantile(target, 0.16), np.quantile(target, 0.84), 1))
    identity = _fit_errors(TargetTransform(), target, predictions, row_weights, 1 / (1 + (target / (3 * spread)) ** 8))
    if np.ptp(target) == 0:
        return identity, identity
    chosen = _fit_logarithm(1, identity, target, predictions, requires_log, execution)
    if chosen is None and identity.compute_weights(target, predictions).gross_signs.mean() < -_MIN_LOWER_TAIL_FRACTION:
        chosen = _fit_logarithm(-1, identity, target, predictions, False, execution)
    if chosen is None:
        return identity, identity
    is_inlier = chosen.compute_weights(all_target, all_predictions).gross_probability < 0.5
    limit = float(np.max(chosen.transform.direction * all_target[is_inlier], initial=chosen.transform.anchor))
    return chosen._replace(transform=replace(chosen.transform, limit=limit)), identity
