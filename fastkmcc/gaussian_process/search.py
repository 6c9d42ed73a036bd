"""Type-II maximum a posteriori estimation of the covariance, by stochastic gradient ascent over blocks of rows."""

import copy
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process.covariance import Covariance
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.features import Inputs, LinearSplineBasis
from fastkmcc.gaussian_process.hyperparameters import Hyperparameters
from fastkmcc.gaussian_process.likelihood import BlockLikelihood
from fastkmcc.gaussian_process.noise import (
    NoiseMixture,
    Residuals,
    RobustWeights,
    compute_density_weights,
    compute_residuals,
)
from fastkmcc.gaussian_process.partition import partition_rows
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.preprocessing.target_transform import TargetTransform

_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS, _BLOCKS_PER_PARTITION = 200, 256, 14
_LEARNING_RATE = 0.22
_TREND_ROWS = 2000
_LOCAL_FRACTION = 0.7  # Of the partitions.
# Fractions of the steps:
_ANNEALED_FRACTION = 0.15  # At the start no weight is below a falling multiple of the Cauchy weight.
_AVERAGED_FRACTION = 0.3  # At the end, Polyak averaging.
_SIGNAL_FRACTION = 0.75  # After these, a predictable outlier keeps its weight only if its own error allows.
_SINGLE_PRECISION_NOISE = 3e-5  # A smaller fraction of the signal's variance is below float32's rounding.


class SearchProblem(NamedTuple):
    basis: LinearSplineBasis
    settings: Settings
    transform: TargetTransform
    mixture: NoiseMixture  # The pilot's.
    column_shares: FloatArray
    # One entry per row:
    data: TrainingSet
    inputs: Inputs
    extra_variance: FloatArray  # Initial values.
    cleaned_target: FloatArray  # Transformed, with outliers replaced.
    is_signal: BoolArray
    is_suspect: BoolArray

    def take(self, rows: IntArray | BoolArray) -> SearchProblem:
        return self._replace(
            data=self.data.take(rows),
            inputs=self.inputs.take(rows),
            extra_variance=self.extra_variance[rows],
            cleaned_target=self.cleaned_target[rows],
            is_signal=self.is_signal[rows],
            is_suspect=self.is_suspect[rows],
        )


class OptimizationResult(NamedTuple):
    covariance: Covariance
    mixture: NoiseMixture
    extra_variance: FloatArray
    dtype: type  # Precise enough for this noise.


class _Adam:
    """Adam (Kingma and Ba, 2015), with short averages and clipping: a block with a new outlier has a huge gradient."""

    def __init__(self, size: int) -> None:
        self._mean, self._square, self._count = np.zeros(size), np.zeros(size), 0

    def _compute_magnitude(self) -> FloatArray:
        return np.sqrt(self._square / (1 - 0.95**self._count)) + 1e-8

    def compute_direction(self, gradient: FloatArray) -> FloatArray:
        if self._count > 3:
            limit = 4 * self._compute_magnitude()
            gradient = np.clip(gradient, -limit, limit)
        self._count += 1
        self._mean += 0.2 * (gradient - self._mean)
        self._square += 0.05 * (gradient**2 - self._square)
        return self._mean / (1 - 0.8**self._count) / self._compute_magnitude()


def _draw_blocks(
    problem: SearchProblem, covariance: Covariance, count: int, is_local: bool, rng: np.random.Generator
) -> list[IntArray]:
    """Random blocks show the trend, blocks of neighbours the detail, and consecutive blocks the correlated noise."""
    data, inputs = problem.data, problem.inputs
    if count > 1 and data.dependence.is_present and rng.random() < 0.5:
        blocks = np.array_split(np.roll(data.dependence.sort_rows(), rng.integers(data.row_count)), count)
    elif count > 1 and is_local:
        chunks = (
            covariance.embed(inputs.take(rows)) for rows in split_rows(data.row_count, 4 * inputs.positions.shape[1])
        )
        coordinates = [covariance.compute_metric_coordinates(chunk.coordinates, chunk.inputs.codes) for chunk in chunks]
        return partition_rows(np.concatenate(coordinates), count, rng, _BLOCKS_PER_PARTITION)
    else:
        blocks = np.array_split(rng.permutation(data.row_count), count)
    return [blocks[index] for index in rng.permutation(count)[:_BLOCKS_PER_PARTITION]]


def optimize_covariance(
    problem: SearchProblem, step_count: int, blocks_per_step: int, rng: np.random.Generator, execution: Execution
) -> OptimizationResult:
    """Alternate Adam steps in the hyperparameters with expectation–maximisation steps in the row weights."""
    basis, settings, transform, data = problem.basis, problem.settings, problem.transform, problem.data
    sample = rng.permutation(data.row_count)[:_TREND_ROWS]
    splines = basis.expand(problem.inputs.positions[sample])
    parameters = Hyperparameters(basis, splines, problem.cleaned_target[sample], settings, data.dependence)
    parameters.initialize_relevance(problem.column_shares)
    adam, mixture, extra_variance = (
        _Adam(len(parameters.values)),
        copy.copy(problem.mixture),
        problem.extra_variance.copy(),
    )
    target, density_weights = transform.apply(data.target), compute_density_weights(data.target)
    # Correlated noise lets a run of outliers predict itself, so the pilot's blocked assessment of it stands.
    min_extra_variance = problem.extra_variance * (problem.is_suspect & data.dependence.is_present)
    block_rows = np.clip(data.row_count / 15, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS)
    block_count = max(1, round(data.row_count / block_rows))
    dtype: type = np.float32 if settings.learns_metric else np.float64

    def evaluate_block(rows: IntArray) -> tuple[FloatArray, Residuals, RobustWeights, float]:
        block = BlockLikelihood(
            covariance,
            problem.inputs.take(rows),
            target[rows],
            data.weights[rows],
            extra_variance[rows],
            data.dependence.take(rows),
            dtype,
        )
        residuals = compute_residuals(transform, data.target[rows], target[rows] - block.errors)
        cauchy_weights = 1 / (1 + block.errors**2 / block.variances)
        min_weights = np.maximum(
            (1 - fraction / _ANNEALED_FRACTION) * cauchy_weights,
            problem.is_signal[rows] * (fraction < _SIGNAL_FRACTION),
        )
        posterior = mixture.compute_weights(residuals, block.variances, settings.sigma, min_weights)
        gradient = parameters.compute_likelihood_gradient(
            block.compute_gradient(np.maximum(posterior.extra_variance, min_extra_variance[rows]))
        )
        return gradient, residuals, posterior, block.noise_fraction

    blocks: list[IntArray] = []
    late_values = []
    for step in range(step_count):
        fraction, covariance = step / step_count, parameters.build_covariance()
        batch = []
        for _ in range(blocks_per_step):
            blocks = blocks or _draw_blocks(
                problem, covariance, block_count, step > 0 and rng.random() < _LOCAL_FRACTION, rng
            )
            batch.append(blocks.pop())
        gradient = parameters.compute_prior_gradient()
        for rows, result in zip(batch, list(execution.map(evaluate_block, batch)), strict=True):
            block_gradient, residuals, posterior, noise_fraction = result
            gradient += block_gradient * (block_count / len(batch))
            mixture.update(residuals, posterior, density_weights[rows], rate=0.15)
            extra_variance[rows] = np.maximum(posterior.extra_variance, min_extra_variance[rows])
            if noise_fraction < _SINGLE_PRECISION_NOISE:
                dtype = np.float64
        rate = _LEARNING_RATE * min(1, (step + 1) / 5, 2.1 - 2 * fraction)
        parameters.values += rate * parameters.learning_rate_scale * adam.compute_direction(gradient)
        if fraction >= 1 - _AVERAGED_FRACTION:
            late_values.append(parameters.values.copy())
        execution.report_progress(fraction)
    parameters.values[:] = np.mean(late_values, axis=0)
    return OptimizationResult(parameters.build_covariance(), mixture, extra_variance, dtype)
