"""From an encoded table to a model: screen the rows, run the pilot, fit the mean, and calibrate."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.evaluation.folds import assign_folds
from fastkmcc.gaussian_process.boosting import FeatureBins
from fastkmcc.gaussian_process.dependence import Dependence, collapse_duplicates, is_autocorrelated, is_sorted
from fastkmcc.gaussian_process.diagnostics import Diagnostics, calibrate_model
from fastkmcc.gaussian_process.domain import InputDomain
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.features import LinearSplineBasis
from fastkmcc.gaussian_process.mean_fitting import MeanFit, fit_mean, select_solver
from fastkmcc.gaussian_process.model import Model, TargetScale
from fastkmcc.gaussian_process.noise import find_point_mass
from fastkmcc.gaussian_process.outliers import find_predictable_outliers
from fastkmcc.gaussian_process.pilot import ErrorDistribution, RankFit, fit_ranks, select_transform
from fastkmcc.gaussian_process.runs import (
    drop_explained_runs,
    label_displaced_runs,
    label_stuck_runs,
    select_stuck_rows,
)
from fastkmcc.gaussian_process.screening import Screening
from fastkmcc.gaussian_process.search import SearchProblem
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.preprocessing.missing_codes import find_missing_codes
from fastkmcc.preprocessing.scales import compute_center_and_scale, compute_median

_MAX_SEARCH_ROWS = 30_000
_MIN_ORDER_TEST_ROWS = 50
_DEPENDENT_PILOT_PASSES = 3


class _Pilot(NamedTuple):
    rows: IntArray  # Of the training set; sorted.
    problem: SearchProblem
    bins: FeatureBins
    ranks: RankFit
    errors: ErrorDistribution
    is_trusted: BoolArray  # For every row of the training set: whether it is an inlier whatever its later errors.


def _run_pilot(
    data: TrainingSet, is_categorical: BoolArray, settings: Settings, rng: np.random.Generator, execution: Execution
) -> _Pilot:
    rows = np.sort(rng.permutation(data.row_count)[:_MAX_SEARCH_ROWS])
    sample = data.take(rows)
    basis = LinearSplineBasis.fit(sample.table, is_categorical, settings.learns_metric, settings.bandwidths is not None)
    inputs = basis.transform(sample.table)
    bins = FeatureBins.fit(inputs)
    inlier_weights = np.ones(len(rows))
    # One long outage can be most of the rows in its region, and misleads the other folds there until it is removed.
    for _ in range(_DEPENDENT_PILOT_PASSES if data.dependence.is_present else 1):
        ranks = fit_ranks(basis, bins, inputs, sample._replace(weights=sample.weights * inlier_weights), rng, execution)
        errors, untransformed = select_transform(
            sample.target, ranks.predictions, settings.target_transform == "log", rng, execution
        )
        inlier_weights = 1 - errors.compute_weights(sample.target, ranks.predictions).outlier_probability
        if inlier_weights.mean() > 0.98:
            break
    is_trusted = np.full(data.row_count, settings.sigma == math.inf)
    if settings.target_transform == "none" and errors is not untransformed:
        # A natural tail is still not contamination.
        predictions = np.concatenate(
            [ranks.predict(basis.transform(data.table[part])) for part in split_rows(data.row_count, 256)]
        )
        predictions[rows] = ranks.predictions
        is_trusted |= errors.compute_weights(data.target, predictions).outlier_probability < 0.01
        errors = untransformed
    posterior = errors.compute_weights(sample.target, ranks.predictions)
    is_signal = np.zeros(len(rows), bool)
    if settings.sigma is None:
        is_signal = find_predictable_outliers(
            bins, inputs, sample, posterior.outlier_probability, posterior.gross_signs, rng, execution
        )
    is_signal |= is_trusted[rows]
    target = errors.transform.apply(sample.target)
    cleaned = np.where(
        is_signal | (posterior.gross_probability < 0.5), target, errors.correct_predictions(ranks.predictions)
    )
    extra_variance = np.where(is_signal, 0, posterior.extra_variance)
    problem = SearchProblem(
        basis,
        settings,
        errors.transform,
        errors.mixture,
        ranks.column_shares,
        sample,
        inputs,
        extra_variance,
        cleaned,
        is_signal,
        posterior.outlier_probability > 0.5,
    )
    return _Pilot(rows, problem, bins, ranks, errors, is_trusted)


def _measure_target(y: FloatArray, codes: list[float]) -> TargetScale:
    """A point mass is left out of the scale, which must describe the values that vary."""
    center = compute_median(y)
    scale = (
        compute_center_and_scale(np.where(find_point_mass(y), center, y), center)[1] or compute_center_and_scale(y)[1]
    )
    return TargetScale(center, scale, missing_codes=tuple(codes))


def _scale_times(timestamps: FloatArray) -> FloatArray:
    """Return times in units of their central 98%, rounded so that the unit of ``timestamps`` does not matter."""
    lower, upper = np.quantile(timestamps, [0.01, 0.99])
    return np.rint((timestamps - lower) / (upper - lower or np.ptp(timestamps) or 1.0) * 2**30) / 2**30


def fit_model(
    table: FloatArray,
    is_categorical: BoolArray,
    y: FloatArray,
    weights: FloatArray,
    dependence: Dependence,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
) -> tuple[Model, Diagnostics]:
    """``table`` has NaN for a missing cell, and codes in the columns marked ``is_categorical``.

    ``dependence.times`` may have any unit. Rows of weight 0 are only predicted.
    """
    select_solver(int(np.count_nonzero(weights)), settings.max_centers)  # Refuse too many centres at once.
    is_used = weights > 0
    domain = InputDomain.fit(table if is_used.all() else table[is_used], is_categorical)
    if len(domain.missing_codes):
        table = domain.inspect(table)[0]
    codes = find_missing_codes(y[is_used]) if settings.sigma != math.inf else []
    is_used &= ~np.isin(y, codes)
    representatives, weights, used = np.arange(len(y)), weights / weights.max(), np.flatnonzero(is_used)
    first, weights[used] = collapse_duplicates(table if is_used.all() else table[used], y[used], weights[used])
    representatives[used] = used[first]
    is_used &= representatives == np.arange(len(y))

    scale = _measure_target(y[is_used], codes)
    target = scale.standardize(y)
    given_sigma = settings.sigma
    if settings.sigma is not None:  # In single precision for the reason that the target is quantised.
        sigma = settings.sigma / (scale.scale or 1.0)
        settings = replace(settings, sigma=math.inf if sigma > 1e30 else float(np.float32(max(sigma, 1e-30))))
    runs, used = np.full(len(y), -1), np.flatnonzero(is_used)
    if settings.sigma != math.inf:
        order = used[dependence.take(used).sort_rows()] if dependence.times is not None else used
        is_used[order] = drop_explained_runs(label_displaced_runs(target[order]), table, order) < 0
        runs[order] = drop_explained_runs(label_stuck_runs(y[order]), table, order)

    def select_rows(is_selected: BoolArray, dependence: Dependence) -> TrainingSet:
        rows = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
        groups, times = dependence.take(rows)
        dependence = Dependence(groups, None if times is None else _scale_times(times))
        folds = assign_folds(int(is_selected.sum()), *dependence, rng)
        return TrainingSet(
            table[rows], target[rows], np.maximum(weights[rows] / weights[rows].mean(), 1e-12), folds, dependence
        )

    def start(is_selected: BoolArray, dependence: Dependence) -> tuple[TrainingSet, _Pilot]:
        data = select_rows(is_selected, dependence)
        return data, _run_pilot(data, is_categorical, settings, rng, execution.select_stage(0, 0.05))

    data, pilot = start(is_used & (runs < 0), dependence)
    if (stuck := np.flatnonzero(runs >= 0)).size:  # A run is a real plateau if the other rows predict it.
        predictions = pilot.ranks.predict(pilot.problem.basis.transform(table[stuck]))
        squared_scores = pilot.errors.compute_weights(target[stuck], predictions).squared_scores
        lower, upper = np.quantile(data.target, [0.01, 0.99])
        is_extreme = (target[stuck] <= lower) | (target[stuck] >= upper)
        if (plateaus := stuck[~select_stuck_rows(runs[stuck], squared_scores, is_extreme)]).size:
            runs[plateaus] = -1
            data, pilot = start(is_used & (runs < 0), dependence)
    is_used &= runs < 0

    def complete(data: TrainingSet, pilot: _Pilot) -> MeanFit:
        return fit_mean(
            pilot.problem, pilot.bins, data, pilot.rows, pilot.is_trusted, rng, execution.select_stage(0.05, 0.9)
        )

    file_order = Dependence(times=np.arange(len(y), dtype=np.float64))
    tests_order = not dependence.is_present and data.row_count >= _MIN_ORDER_TEST_ROWS and not is_sorted(data.target)
    mean_fit = None
    if tests_order and is_autocorrelated(pilot.ranks.rank_errors):
        # A sort key makes the pilot's own bias autocorrelated, so only the errors of the full model are evidence.
        if any(map(is_sorted, data.table.T, is_categorical, strict=True)):
            mean_fit = complete(data, pilot)
            errors = mean_fit.function.transform.apply(data.target) - mean_fit.prediction.centers
        if mean_fit is None or is_autocorrelated(errors):
            (data, pilot), mean_fit = start(is_used, file_order), None
    screening = Screening(table, y, weights, is_used, representatives, runs >= 0)
    model, diagnostics = calibrate_model(
        mean_fit or complete(data, pilot), data, screening, scale, domain, settings, rng, execution
    )
    execution.report_progress(1.0)
    return model, replace(diagnostics, sigma=given_sigma or diagnostics.sigma)
