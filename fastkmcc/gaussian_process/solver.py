"""The ``Solver`` interface: from a covariance and training rows to a posterior mean and out-of-fold predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.covariance import Covariance, Points
from fastkmcc.gaussian_process.execution import Execution, TransientCaches
from fastkmcc.gaussian_process.expansion import Expansion, ExpansionEvaluator
from fastkmcc.gaussian_process.local_experts import LocalExperts
from fastkmcc.gaussian_process.training_set import TrainingSet


@dataclass(frozen=True)
class PosteriorMean(TransientCaches):
    covariance: Covariance
    expansion: Expansion
    experts: LocalExperts | None = None

    def __post_init__(self) -> None:
        shapes = {self.expansion.design_weights.shape[1], len(self.covariance.design_scales)}
        if len(shapes | ({self.experts.design_weights.shape[1]} if self.experts else set())) > 1:
            raise ValueError("design_weights must have one column per term of the covariance")

    @cached_property
    def _evaluator(self) -> ExpansionEvaluator:
        return ExpansionEvaluator(self.covariance, self.expansion)

    @property
    def center_count(self) -> int:
        return len(self.experts.table) if self.experts else self.expansion.center_weights.shape[1]

    @property
    def linear_weights(self) -> FloatArray:
        return self.expansion.design_weights[0, -1 - len(self.covariance.linear_variances) : -1]

    def evaluate(self, points: Points, execution: Execution) -> FloatArray:
        """Return the global function and the local experts' correction, as two rows."""
        values = np.zeros((2, len(points.noise)))
        values[0] = self._evaluator.evaluate(points, execution.thread_count)[:, 0]
        if self.experts:
            values[1] = self.experts.evaluate(self.covariance, points, execution)
        return values


class Problem(NamedTuple):
    covariance: Covariance
    data: TrainingSet
    target: FloatArray  # Transformed.
    extra_variance: FloatArray  # Added to each row's noise, to discount outliers.
    dtype: type
    # Maps out-of-fold predictions and the inlier noise to a new `extra_variance`.
    reweight: Callable[[FloatArray, FloatArray], FloatArray]


class Solution(NamedTuple):
    mean: PosteriorMean
    predictions: FloatArray  # Out of fold; two rows, as from `PosteriorMean.evaluate`.
    noise: FloatArray  # `Covariance.compute_total_noise` at each row.


class Solver(Protocol):
    def solve(self, problem: Problem, rng: np.random.Generator, execution: Execution) -> Solution:
        """Condition on every row. For dependent rows, a row's prediction must use no row of its fold."""
        ...
