"""The solver for large tables, linear in the rows: a global Nyström fit, then local experts on its residuals."""

from dataclasses import dataclass, replace

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.gaussian_process.category_effects import fit_category_effects
from fastkmcc.gaussian_process.covariance import Covariance
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.expansion import ExpansionEvaluator
from fastkmcc.gaussian_process.local_experts import ResidualProblem, fit_local_experts
from fastkmcc.gaussian_process.nystrom import NystromDesign, select_inducing_points
from fastkmcc.gaussian_process.solver import PosteriorMean, Problem, Solution
from fastkmcc.gaussian_process.training_set import TrainingSet

_BATCH_ROWS, _CORRELATED_BATCH_ROWS = 1024, 384
_MIN_BACKFITTED_CATEGORIES = 50  # The inducing points represent fewer, and also allow for correlated noise.


def split_batches(data: TrainingSet) -> list[IntArray]:
    """Return batches of rows of one fold each. Noise is treated as uncorrelated between batches."""
    is_dependent = data.dependence.is_present
    order = data.dependence.sort_rows() if is_dependent else np.arange(data.row_count)
    size = _CORRELATED_BATCH_ROWS if is_dependent else _BATCH_ROWS
    folds = [order[data.folds[order] == fold] for fold in np.unique(data.folds)]
    return [batch for rows in folds for batch in np.array_split(rows, -(-len(rows) // size))]


def compute_residual_table(
    covariance: Covariance,
    evaluator: ExpansionEvaluator,
    table: FloatArray,
    target: FloatArray,
    needs_coordinates: bool,
    execution: Execution,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the residuals, as (function, row), the total noise, and the metric coordinates or no columns of them."""

    def evaluate_chunk(rows: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
        points = covariance.embed(covariance.basis.transform(table[rows]))
        coordinates = np.empty((len(points.noise), 0))
        if needs_coordinates:
            coordinates = covariance.compute_metric_coordinates(points.coordinates, points.inputs.codes)
        return target[rows, None] - evaluator.evaluate(points), covariance.compute_total_noise(points), coordinates

    chunks = execution.map(evaluate_chunk, split_rows(len(table), 128 + 4 * len(covariance.origin)))
    residuals, noise, coordinates = map(np.concatenate, zip(*chunks, strict=True))
    return residuals.T, noise, coordinates


def _fit_effects_by_fold(
    problem: Problem, residuals: FloatArray, noise: FloatArray, execution: Execution
) -> tuple[FloatArray, ...]:
    """Return ``Expansion.category_effects`` for each row of ``residuals``, and subtract them from it."""
    covariance, data = problem.covariance, problem.data
    chunks = split_rows(data.row_count, 4 * len(covariance.origin))
    points = (covariance.embed(covariance.basis.transform(data.table[rows])) for rows in chunks)
    codes, scale = map(np.concatenate, zip(*((part.inputs.codes, part.output_scale) for part in points), strict=True))
    variances = covariance.category_variances * (codes.max(axis=0) >= _MIN_BACKFITTED_CATEGORIES)
    if not variances.any():
        return ()
    noise = noise / data.weights + problem.extra_variance

    def fit_fold(fold: int) -> list[FloatArray]:
        return fit_category_effects(codes, variances, scale, residuals[fold], noise, data.folds != fold)

    return tuple(map(np.array, zip(*execution.map(fit_fold, range(len(residuals))), strict=True)))


@dataclass(frozen=True)
class SparseSolver:
    center_count: int
    has_local_experts: bool

    def solve(self, problem: Problem, rng: np.random.Generator, execution: Execution) -> Solution:
        covariance, data, target = problem.covariance, problem.data, problem.target
        design = NystromDesign(covariance, select_inducing_points(covariance, data.table, self.center_count, rng))
        batches, extra_variance = split_batches(data), problem.extra_variance
        equations = np.zeros((data.fold_count, design.size + 1, design.size + 1))

        def compute_equations(rows: IntArray) -> FloatArray:
            return design.compute_normal_equations(data.take(rows), target[rows], extra_variance[rows])

        for index, part in enumerate(execution.map(compute_equations, batches)):
            equations[data.folds[batches[index][0]]] += part
            execution.report_progress(0.5 * index / len(batches))
        total = equations.sum(axis=0)
        solutions = execution.map(lambda held: design.solve(total - held), [*equations, 0.0])
        expansion = design.build_expansion(np.array(list(solutions)))
        del equations

        evaluator = ExpansionEvaluator(covariance, expansion)
        residuals, noise, coordinates = compute_residual_table(
            covariance, evaluator, data.table, target, self.has_local_experts, execution
        )
        if self.has_local_experts and len(covariance.category_variances):
            expansion = replace(expansion, category_effects=_fit_effects_by_fold(problem, residuals, noise, execution))
        predictions = np.zeros((2, data.row_count))
        predictions[0] = target - residuals[data.folds, np.arange(data.row_count)]
        experts = None
        if self.has_local_experts:
            local = ResidualProblem(covariance, data, residuals, extra_variance, problem.dtype)
            experts, predictions[1] = fit_local_experts(local, coordinates, rng, execution.select_stage(0.5, 1))
        return Solution(PosteriorMean(covariance, expansion.select_last(), experts), predictions, noise)
