"""Refitting a model's Nyström function on more rows than it was tuned on, one partition at a time."""

from dataclasses import replace

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.execution import SERIAL, Execution, split_rows
from fastkmcc.gaussian_process.expansion import ExpansionEvaluator
from fastkmcc.gaussian_process.local_experts import ResidualProblem, fit_local_experts
from fastkmcc.gaussian_process.model import Model
from fastkmcc.gaussian_process.noise import compute_residuals
from fastkmcc.gaussian_process.nystrom import NystromDesign, select_inducing_points
from fastkmcc.gaussian_process.solver import PosteriorMean
from fastkmcc.gaussian_process.sparse_solver import compute_residual_table, split_batches
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.uncertainty import compute_covariates


class Refit:
    """Normal equations add up over partitions in any order. ``model`` must come from the sparse solver."""

    def __init__(self, model: Model, table: FloatArray, sigma: float | None, rng: np.random.Generator) -> None:
        (member,) = model.mean.members
        count = member.expansion.center_weights.shape[1]
        centers = select_inducing_points(member.covariance, model.domain.inspect(table)[0], count, rng)
        self._design, self._model = NystromDesign(member.covariance, centers), model
        self._sigma = sigma and sigma / (model.target_scale.scale or 1.0)

    def _weigh_rows(self, table: FloatArray, y: FloatArray, times: FloatArray) -> tuple[TrainingSet, FloatArray]:
        """Return the rows, and the extra variances that the tuned model's errors imply."""
        model = self._model
        is_used, covariance = ~np.isin(y, model.target_scale.missing_codes), model.mean.members[0].covariance
        table, target = model.domain.inspect(table[is_used])[0], model.target_scale.standardize(y[is_used])
        extra_variance, mixture = np.empty(len(target)), replace(model.outliers.mixture, min_variance_fraction=0.5)
        for rows in split_rows(len(target), 64):
            prediction = model.mean.predict(table[rows])
            covariates = compute_covariates(prediction, prediction.noise, np.zeros(len(prediction.noise)))
            variances = model.outliers.variance_model.predict(prediction.centers, covariates, np.log(prediction.noise))
            residuals = compute_residuals(model.mean.transform, target[rows], prediction.centers)
            extra_variance[rows] = mixture.compute_weights(residuals, variances, self._sigma).extra_variance
        dependence = Dependence(times=times[is_used] if covariance.correlated_variances.any() else None)
        return TrainingSet(
            table, target, np.ones(len(target)), np.zeros(len(target), np.intp), dependence
        ), extra_variance

    def compute_normal_equations(self, table: FloatArray, y: FloatArray, times: FloatArray) -> FloatArray:
        """``times`` is each row's position in the whole table, from 0 to 1."""
        data, extra_variance = self._weigh_rows(table, y, times)
        target, total = self._model.mean.transform.apply(data.target), np.zeros((self._design.size + 1,) * 2)
        for rows in split_batches(data):
            total += self._design.compute_normal_equations(data.take(rows), target[rows], extra_variance[rows])
        return total

    def build_model(
        self,
        equations: FloatArray,
        table: FloatArray,
        y: FloatArray,
        times: FloatArray,
        rng: np.random.Generator,
        execution: Execution = SERIAL,
    ) -> Model:
        """Solve the summed ``equations``. Any local experts are refitted on the rows given, the tuning sample."""
        model, (member,) = self._model, self._model.mean.members
        covariance, experts = member.covariance, None
        expansion = self._design.build_expansion(self._design.solve(equations)[None])
        if member.experts:
            data, extra_variance = self._weigh_rows(table, y, times)
            evaluator, target = ExpansionEvaluator(covariance, expansion), model.mean.transform.apply(data.target)
            residuals, _, coordinates = compute_residual_table(
                covariance, evaluator, data.table, target, True, execution
            )
            problem = ResidualProblem(covariance, data, np.tile(residuals, (2, 1)), extra_variance, np.float64)
            experts = fit_local_experts(problem, coordinates, rng, execution)[0]
        return replace(model, mean=replace(model.mean, members=(PosteriorMean(covariance, expansion, experts),)))
