"""A fitted model: the mean, the quantiles and the outlier probability of a target, given encoded rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.gaussian_process.boosting import BoostedTrees
from fastkmcc.gaussian_process.domain import Departures, InputDomain
from fastkmcc.gaussian_process.execution import SERIAL, Execution, split_rows
from fastkmcc.gaussian_process.outliers import CAUSES, NO_CAUSE, Observations, OutlierModel
from fastkmcc.gaussian_process.runs import label_stuck_runs, select_stuck_rows
from fastkmcc.gaussian_process.solver import PosteriorMean
from fastkmcc.gaussian_process.stacking import Components, Prediction, Stack
from fastkmcc.gaussian_process.uncertainty import Uncertainty, compute_covariates
from fastkmcc.preprocessing.missing_codes import is_conventional_code
from fastkmcc.preprocessing.scales import quantize_values, standardize_values
from fastkmcc.preprocessing.target_transform import TargetTransform
from fastkmcc.serialization.schema import Bounds

_MAX_STANDARD_SCORE = 1e4
_MOMENT_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class TargetScale:
    center: float
    scale: Annotated[float, Bounds(0)]  # 0 for a constant target.
    # Limits that no inlier passed: 0, or a point mass at an end of the range.
    lower: Annotated[float, Bounds(-np.inf, np.inf)] = -np.inf
    upper: Annotated[float, Bounds(-np.inf, np.inf)] = np.inf
    is_lower_firm: bool = True  # If not, a trend may cross `lower` outside the range of the training inputs.
    missing_codes: tuple[float, ...] = ()

    def standardize(self, y: FloatArray) -> FloatArray:
        return quantize_values(standardize_values(y, self.center, self.scale or 1.0, _MAX_STANDARD_SCORE))

    def restore(self, standardized: FloatArray, excess: FloatArray | float = 0.0) -> FloatArray:
        """``excess`` is each row's distance beyond the range of the training inputs, in multiples of that range."""
        lower = self.lower if self.is_lower_firm else self.lower - 20 * self.scale * excess
        return np.clip(self.center + self.scale * standardized, lower, self.upper)


@dataclass(frozen=True)
class MeanFunction:
    """The stacked ensemble, on the transformed target."""

    transform: TargetTransform
    members: tuple[PosteriorMean, ...]  # Their mean is the Gaussian process's prediction. They share one basis.
    trees: BoostedTrees | None
    stack: Stack

    def __post_init__(self) -> None:
        if not self.members:
            raise ValueError("members must not be empty")
        basis = self.members[0].covariance.basis
        if any(not np.array_equal(member.covariance.basis.feature, basis.feature) for member in self.members):
            raise ValueError("members must share one basis")
        if self.trees and any(
            len(item.category_bins) != len(basis.categorical_columns) for item in self.trees.sequences
        ):
            raise ValueError("trees must have category_bins for each categorical column")

    def predict(self, table: FloatArray, execution: Execution = SERIAL) -> Prediction:
        return self.stack.combine(self.compute_components(table, execution), self.transform)

    def compute_components(self, table: FloatArray, execution: Execution = SERIAL) -> Components:
        basis, total = self.members[0].covariance.basis, np.zeros((3, len(table)))
        inputs, trees = basis.transform(table), None
        for member in self.members:
            points = member.covariance.embed(inputs)
            total[:2] += member.evaluate(points, execution)
            total[2] += member.covariance.compute_total_noise(points)
        process, correction, noise = total / len(self.members)
        if self.trees:
            trees = self.trees.predict(inputs)
            # Trees are constant outside the training range, so they follow the linear trend, as far as the process.
            trend = basis.compute_linear_excess(inputs) @ sum(member.linear_weights for member in self.members)
            if trend.any():
                gaps = self.transform.invert(process + correction) - trees
                trend *= self.transform.compute_slopes(trees) / len(self.members)
                trees += np.clip(trend, np.minimum(gaps, 0), np.maximum(gaps, 0))
        return Components(process, correction, noise, trees)


class Distribution(NamedTuple):
    """The predictive distribution of some rows, on the transformed scale."""

    centers: FloatArray
    variances: FloatArray
    outlier_variances: FloatArray  # The inlier variance under the outlier model.
    excess: FloatArray
    suspect_columns: IntArray


@dataclass(frozen=True)
class Model:
    target_scale: TargetScale
    domain: InputDomain
    mean: MeanFunction
    uncertainty: Uncertainty
    outliers: OutlierModel

    def __post_init__(self) -> None:
        for member in self.mean.members:
            basis = member.covariance.basis
            if np.append(basis.column, basis.categorical_columns).max() >= len(self.domain.is_closed):
                raise ValueError("a feature refers to a column that does not exist")

    def replace_kernels(self, kernels: tuple[Any, ...]) -> Model:
        members = tuple(
            replace(member, covariance=replace(member.covariance, kernels=kernels)) for member in self.mean.members
        )
        return replace(self, mean=replace(self.mean, members=members))

    def _iterate_chunks(
        self, table: FloatArray, execution: Execution
    ) -> Iterator[tuple[FloatArray, Departures, Prediction]]:
        first = self.mean.members[0]
        # Local experts are evaluated one at a time, so each needs many rows per chunk.
        values_per_row = len(first.covariance.origin) // 4 if first.experts else 4 * len(first.covariance.origin)
        for rows in split_rows(len(table), max(values_per_row, table.shape[1] // 4, 8)):
            chunk, departures = self.domain.inspect(table[rows])
            yield chunk, departures, self.mean.predict(chunk, execution)

    def _restore(self, transformed: FloatArray, excess: FloatArray) -> FloatArray:
        return self.target_scale.restore(self.mean.transform.invert(transformed), excess)

    def predict(self, table: FloatArray, execution: Execution) -> FloatArray:
        chunks = self._iterate_chunks(table, execution)
        parts = [self._restore(part.centers, cells.excess.max(axis=1)) for _, cells, part in chunks]
        return np.concatenate([[], *parts])

    def predict_distribution(self, table: FloatArray, execution: Execution) -> Distribution:
        uncertainty, parts = self.uncertainty, [Distribution._make([*np.zeros((4, 0)), np.zeros(0, np.intp)])]
        for chunk, departures, prediction in self._iterate_chunks(table, execution):
            centers, noise = prediction.centers, prediction.noise + uncertainty.constant_variance
            base = noise.copy()
            if uncertainty.neighbors:
                base += uncertainty.neighbors.compute(self.mean.members[0].covariance, chunk, execution)
            familiar, unfamiliar = self.domain.compute_variances(departures)
            variances, outlier_variances = (
                unfamiliar + model.predict(centers, compute_covariates(prediction, offset, familiar), np.log(offset))
                for model, offset in ((uncertainty.variance_model, base), (self.outliers.variance_model, noise))
            )
            excess, suspects = departures.excess.max(axis=1), departures.find_suspect_columns()
            parts.append(
                Distribution(centers, variances, np.maximum(outlier_variances, variances / 2), excess, suspects)
            )
        return Distribution(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_means(self, distribution: Distribution) -> FloatArray:
        return self._restore(distribution.centers, distribution.excess)

    def compute_quantiles(self, distribution: Distribution, levels: FloatArray) -> FloatArray:
        errors = np.sqrt(distribution.variances)[:, None] * self.uncertainty.quantiles.evaluate(levels)
        return self._restore(distribution.centers[:, None] + errors, distribution.excess[:, None])

    def compute_standard_deviations(self, distribution: Distribution) -> FloatArray:
        """Return the root mean square of a new inlier about the prediction, by quadrature over its quantiles."""
        deviations, unit = np.empty(len(distribution.centers)), self.target_scale.scale or 1.0
        for rows in split_rows(len(deviations), len(_MOMENT_LEVELS)):
            chunk = Distribution(*(field[rows] for field in distribution))
            errors = (self.compute_quantiles(chunk, _MOMENT_LEVELS) - self.compute_means(chunk)[:, None]) / unit
            deviations[rows] = unit * np.sqrt(np.mean(errors**2, axis=1))
        return deviations

    def diagnose(self, y: FloatArray, centers: FloatArray, variances: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return each target's outlier probability, and the index of its probable cause or ``NO_CAUSE``."""
        observations = make_observations(self.target_scale, y, centers, variances)
        probabilities, causes = self.outliers.diagnose(self.mean.transform, observations)
        probabilities[np.isin(y, self.target_scale.missing_codes)] = 1.0
        causes[is_conventional_code(y) & ((y < 0) | (y > 100) | np.isin(y, self.target_scale.missing_codes))] = (
            CAUSES.index("missing_code")
        )
        return probabilities, np.where(probabilities > 0.5, causes, NO_CAUSE)

    def diagnose_new_rows(self, y: FloatArray, distribution: Distribution) -> tuple[FloatArray, IntArray]:
        """Like ``diagnose``, for rows in their order of arrival. A NaN in ``y`` gets a NaN probability."""
        probabilities, causes, rows = np.full(len(y), np.nan), np.full(len(y), NO_CAUSE), np.flatnonzero(~np.isnan(y))
        if len(rows):
            probabilities[rows], causes[rows] = self.diagnose(
                y[rows], distribution.centers[rows], distribution.outlier_variances[rows]
            )
            errors = self.mean.transform.apply(self.target_scale.standardize(y[rows])) - distribution.centers[rows]
            squared_scores = errors**2 / distribution.outlier_variances[rows]
            is_extreme = (y[rows] <= self.target_scale.lower) | (y[rows] >= self.target_scale.upper)
            stuck = rows[select_stuck_rows(label_stuck_runs(y[rows]), squared_scores, is_extreme)]
            probabilities[stuck] = 1.0
            causes[stuck] = np.where(
                causes[stuck] == CAUSES.index("missing_code"), causes[stuck], CAUSES.index("stuck")
            )
        return probabilities, causes


def make_observations(scale: TargetScale, y: FloatArray, centers: FloatArray, variances: FloatArray) -> Observations:
    with np.errstate(over="ignore"):
        target, zero = (
            standardize_values(values, scale.center, scale.scale or 1.0, 1e12) for values in (y, np.zeros(1))
        )
    return Observations(target, centers, variances, float(zero[0]))
