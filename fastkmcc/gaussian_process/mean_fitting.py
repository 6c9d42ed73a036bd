"""The fit of the mean: search, solve, boost and stack."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process.boosting import BoostedTrees, BoostingOptions, FeatureBins, boost_trees
from fastkmcc.gaussian_process.dependence import estimate_effective_fraction
from fastkmcc.gaussian_process.exact_solver import ExactSolver
from fastkmcc.gaussian_process.execution import SERIAL, Execution, split_rows
from fastkmcc.gaussian_process.expansion import ExpansionEvaluator
from fastkmcc.gaussian_process.model import MeanFunction
from fastkmcc.gaussian_process.noise import NoiseMixture, compute_density_weights, compute_residuals
from fastkmcc.gaussian_process.outliers import (
    find_corroborated_outliers,
    find_outliers_between_modes,
    find_predictable_outliers,
)
from fastkmcc.gaussian_process.search import OptimizationResult, SearchProblem, optimize_covariance
from fastkmcc.gaussian_process.solver import PosteriorMean, Problem, Solution, Solver
from fastkmcc.gaussian_process.sparse_solver import SparseSolver, compute_residual_table
from fastkmcc.gaussian_process.stacking import Components, Prediction, Stack, fit_blend, fit_link
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.variance_model import fit_with_mixture

MAX_CENTERS = 6000  # One factorisation of this size is as long as Ctrl-C should wait.
_MAX_EXACT_ROWS = 3500
_MIN_GLOBAL_CENTERS, _MAX_GLOBAL_CENTERS, _ROWS_PER_GLOBAL_CENTER = 500, 700, 50
_MIN_ENSEMBLE_ROWS, _MAX_ENSEMBLE_ROWS = 8, 1600
_MEMBER_STEPS, _STEPS = 45, 80
_WEIGHTING_ROWS, _MIXTURE_ROWS = 1500, 4000
_MIN_TREE_ROWS, _MAX_TREE_ROWS = 30, 200_000
_TREE_OPTIONS = BoostingOptions(max_rounds=20, learning_rate=0.08, max_stalled_rounds=2)
_LARGE_TABLE_TREE_OPTIONS = _TREE_OPTIONS._replace(max_rounds=15, learning_rate=0.11, tolerance=0.003)


class MeanFit(NamedTuple):
    function: MeanFunction
    prediction: Prediction  # Out of fold.
    mixture: NoiseMixture
    is_signal: BoolArray  # Suspect rows that the features predict.
    effective_fraction: float  # The effective sample size over the row count.


def select_solver(row_count: int, max_centers: int | None) -> Solver:
    if max_centers is None:
        center_count = min(max(row_count // _ROWS_PER_GLOBAL_CENTER, _MIN_GLOBAL_CENTERS), _MAX_GLOBAL_CENTERS)
        return ExactSolver() if row_count <= _MAX_EXACT_ROWS else SparseSolver(center_count, has_local_experts=True)
    if min(row_count, max_centers) > MAX_CENTERS:
        raise ValueError(f'max_centers is limited to {MAX_CENTERS:,}, got {max_centers:,}. Pass fewer, or "auto".')
    return ExactSolver() if row_count <= max_centers else SparseSolver(max_centers, has_local_experts=False)


class Assessment(NamedTuple):
    outlier_probability: FloatArray
    gross_signs: FloatArray
    extra_variance: FloatArray


def assess_rows(
    problem: SearchProblem, mixture: NoiseMixture, data: TrainingSet, predictions: FloatArray, noise: FloatArray
) -> Assessment:
    """Refit a copy of ``mixture`` to the errors of ``predictions``, and weigh every row."""
    mixture, offsets = copy.copy(mixture), np.log(noise / data.weights)
    sample = slice(None, None, -(-data.row_count // _MIXTURE_ROWS))
    residuals = compute_residuals(problem.transform, data.target[sample], predictions[sample])
    model = fit_with_mixture(
        mixture,
        residuals,
        predictions[sample],
        offsets[None, sample],
        offsets[sample],
        compute_density_weights(data.target[sample]),
    )
    result = Assessment._make(np.empty((3, data.row_count)))
    for rows in split_rows(data.row_count, 64):
        posterior = mixture.compute_weights(
            compute_residuals(problem.transform, data.target[rows], predictions[rows]),
            model.predict(predictions[rows], offsets[None, rows], offsets[rows]),
            problem.settings.sigma,
        )
        result.outlier_probability[rows], result.extra_variance[rows] = (
            posterior.outlier_probability,
            posterior.extra_variance,
        )
        result.gross_signs[rows] = posterior.gross_signs
        if problem.settings.sigma is not None:
            result.outlier_probability[rows] = 1 - posterior.weights
    return result


def _pose_problem(
    search: SearchProblem, result: OptimizationResult, data: TrainingSet, extra_variance: FloatArray
) -> Problem:
    def reweight(predictions: FloatArray, noise: FloatArray) -> FloatArray:
        return assess_rows(search, result.mixture, data, predictions, noise).extra_variance

    return Problem(result.covariance, data, search.transform.apply(data.target), extra_variance, result.dtype, reweight)


def _fit_ensemble(
    search: SearchProblem, rng: np.random.Generator, execution: Execution
) -> tuple[list[Solution], NoiseMixture]:
    """Run one search per fold, without that fold.

    Tuning on few rows fits their noise. Averaging the members cancels much of that, and each row's prediction comes
    from the member that was not tuned on it.
    """
    data, folds = search.data, range(search.data.fold_count)
    generators = rng.spawn(len(folds))
    tasks = execution.map(
        lambda fold: optimize_covariance(search.take(data.folds != fold), _MEMBER_STEPS, 1, generators[fold], SERIAL),
        folds,
    )
    results, extra_variances = [], np.full((len(folds), data.row_count), np.inf)
    for fold, result in enumerate(tasks):
        results.append(result)
        extra_variances[fold, data.folds != fold] = result.extra_variance
        execution.report_progress(0.8 * (fold + 1) / len(folds))
    extra_variances = np.where(np.isinf(extra_variances), extra_variances.min(axis=0), extra_variances)

    def solve_member(fold: int) -> Solution:
        return ExactSolver().solve(
            _pose_problem(search, results[fold], data, extra_variances[fold]), generators[fold], SERIAL
        )

    return list(execution.map(solve_member, folds)), results[0].mixture


def _extend_weights(
    search: SearchProblem, result: OptimizationResult, data: TrainingSet, rng: np.random.Generator, execution: Execution
) -> FloatArray:
    """Return an extra variance for every row of ``data``, from an exact fit to a few of the search's rows."""
    rows = rng.permutation(search.data.row_count)[:_WEIGHTING_ROWS]
    problem = _pose_problem(search, result, search.data.take(rows), result.extra_variance[rows])
    covariance, mean = result.covariance, ExactSolver().solve(problem, rng, SERIAL).mean
    evaluator, target = ExpansionEvaluator(covariance, mean.expansion), search.transform.apply(data.target)
    residuals, noise, _ = compute_residual_table(covariance, evaluator, data.table, target, False, execution)
    return assess_rows(search, result.mixture, data, target - residuals[0], noise).extra_variance


def _fit_process(
    search: SearchProblem, data: TrainingSet, search_rows: IntArray, rng: np.random.Generator, execution: Execution
) -> tuple[tuple[PosteriorMean, ...], FloatArray, NoiseMixture]:
    """Return the members, the out-of-fold global predictions, corrections and noise, and the search's mixture."""
    solver = select_solver(data.row_count, search.settings.max_centers)
    is_small = _MIN_ENSEMBLE_ROWS <= data.row_count <= _MAX_ENSEMBLE_ROWS and data.fold_count > 1
    if is_small and search.settings.learns_metric and isinstance(solver, ExactSolver):
        solutions, mixture = _fit_ensemble(search, rng, execution)
        rows = np.array([[*solution.predictions, solution.noise] for solution in solutions])
        return tuple(solution.mean for solution in solutions), rows[data.folds, :, np.arange(data.row_count)].T, mixture
    result = optimize_covariance(search, _STEPS, 2 if data.row_count > 300 else 1, rng, execution.select_stage(0, 0.4))
    extra_variance = result.extra_variance
    if len(search_rows) < data.row_count:
        extra_variance = _extend_weights(search, result, data, rng, execution)
        extra_variance[search_rows] = result.extra_variance
    solution = solver.solve(_pose_problem(search, result, data, extra_variance), rng, execution.select_stage(0.4, 1))
    return (solution.mean,), np.array([*solution.predictions, solution.noise]), result.mixture


def _add_trees(
    search: SearchProblem,
    bins: FeatureBins,
    data: TrainingSet,
    search_rows: IntArray,
    weights: FloatArray,
    rng: np.random.Generator,
    execution: Execution,
    blend: Callable[[IntArray | slice, FloatArray], Stack],
) -> tuple[BoostedTrees, FloatArray] | None:
    """Return the trees and their out-of-fold predictions; ``None`` if a sample of a large table has no use for them."""
    sample = search.data
    options = _LARGE_TABLE_TREE_OPTIONS if data.row_count > _MAX_EXACT_ROWS else _TREE_OPTIONS
    result = boost_trees(
        bins, search.inputs, sample.target, weights[search_rows], sample.folds, options, rng, execution
    )
    if len(search_rows) == data.row_count:
        return result.trees, result.predictions
    if blend(search_rows, result.predictions).blend_weights[2] == 0:  # type: ignore[index]
        return None
    rows, transform = np.sort(rng.permutation(data.row_count)[:_MAX_TREE_ROWS]), search.basis.transform
    sample = data.take(rows)
    trees = boost_trees(
        bins, transform(sample.table), sample.target, weights[rows], sample.folds, _TREE_OPTIONS, rng, execution
    ).trees
    chunks = split_rows(data.row_count, 16 * len(search.basis.column))
    parts = execution.map(lambda part: trees.predict_out_of_fold(transform(data.table[part]), data.folds[part]), chunks)
    return trees, np.concatenate(list(parts))


def fit_mean(
    search: SearchProblem,
    bins: FeatureBins,
    data: TrainingSet,
    search_rows: IntArray,
    is_trusted: BoolArray,
    rng: np.random.Generator,
    execution: Execution,
) -> MeanFit:
    """``search`` holds the rows ``search_rows`` of ``data``. A row marked ``is_trusted`` is never an outlier."""
    settings, transform = search.settings, search.transform
    members, (process, correction, noise), mixture = _fit_process(
        search, data, search_rows, rng, execution.select_stage(0, 0.7)
    )
    probabilities, gross_signs, _ = assess_rows(search, mixture, data, process + correction, noise)
    if data.dependence.is_present and settings.sigma is None:
        probabilities[search_rows[search.is_suspect]] = 1.0
    is_signal = is_trusted & (probabilities > 0.01)
    if settings.sigma is None:
        is_signal[search_rows] |= find_predictable_outliers(
            bins, search.inputs, search.data, probabilities[search_rows], gross_signs[search_rows], rng, execution
        )
        errors = (data.target - transform.invert(process + correction))[search_rows]
        is_signal[search_rows] |= find_corroborated_outliers(
            search.inputs, search.data, probabilities[search_rows], errors
        )
        target, is_accepted = transform.apply(data.target), is_signal | (probabilities < 0.5)
        is_masked = find_outliers_between_modes(target, target - process - correction, is_accepted)
        probabilities[is_masked & ~is_trusted] = 1.0
    weights = data.weights * (is_signal | (probabilities < 0.5))  # Soft weights would bias the mean of a natural tail.
    weights, fraction = weights if weights.any() else data.weights, 1.0
    if data.dependence.is_present:
        errors = (transform.apply(data.target) - process - correction) * (weights > 0.1 * data.weights)
        fraction = estimate_effective_fraction(errors[data.dependence.sort_rows()])

    components, stack, trees = Components(process, correction, noise), Stack.create_identity(), None
    if settings.is_automatic or not transform.is_identity or members[0].experts:
        stack = fit_link(components, data.target, fraction * weights, transform)

    def blend(rows: IntArray | slice, predictions: FloatArray) -> Stack:
        # Folds of periods or groups validate extrapolation too, so the process needs no limit there.
        parts, is_limited = components.take(rows)._replace(trees=predictions), not data.dependence.is_present
        return fit_blend(stack, parts, data.target[rows], fraction * weights[rows], transform, is_limited)

    has_trees = settings.is_automatic and data.row_count >= _MIN_TREE_ROWS
    if has_trees and (
        found := _add_trees(search, bins, data, search_rows, weights, rng, execution.select_stage(0.7, 1), blend)
    ):
        trees, stack, components = found[0], blend(slice(None), found[1]), components._replace(trees=found[1])
    return MeanFit(
        MeanFunction(transform, members, trees, stack),
        stack.combine(components, transform),
        mixture,
        is_signal,
        fraction,
    )
