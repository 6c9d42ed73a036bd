"""The solver with a centre at every row: cubic time, for small tables."""

import numpy as np

from fastkmcc.gaussian_process.conditioning import DenseSystem
from fastkmcc.gaussian_process.execution import Execution
from fastkmcc.gaussian_process.solver import PosteriorMean, Problem, Solution

_DOUBLE_PRECISION_ROWS = 700


class ExactSolver:
    def solve(self, problem: Problem, rng: np.random.Generator, execution: Execution) -> Solution:
        covariance, data = problem.covariance, problem.data
        dtype = np.float64 if data.row_count <= _DOUBLE_PRECISION_ROWS else problem.dtype
        system = DenseSystem(covariance, data, dtype, execution)
        noise = covariance.compute_total_noise(system.points)
        execution.report_progress(0.3)
        expansion, predictions = system.condition(problem.target, problem.extra_variance)
        if data.dependence.is_present:  # Within a fold, the search lets a run of outliers predict itself.
            extra_variance = np.maximum(problem.extra_variance, problem.reweight(predictions, noise))
            expansion, predictions = system.condition(problem.target, extra_variance)
        return Solution(PosteriorMean(covariance, expansion), np.array([predictions, np.zeros(data.row_count)]), noise)
