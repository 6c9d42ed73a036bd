"""The last phase of a fit: assemble the calibrated model, and diagnose the training rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.evaluation.importance import convert_to_shares
from fastkmcc.evaluation.metrics import compute_rmse
from fastkmcc.gaussian_process import relevance
from fastkmcc.gaussian_process.calibration import Calibration
from fastkmcc.gaussian_process.domain import InputDomain
from fastkmcc.gaussian_process.execution import Execution, split_rows
from fastkmcc.gaussian_process.mean_fitting import MeanFit
from fastkmcc.gaussian_process.model import Model, TargetScale
from fastkmcc.gaussian_process.noise import compute_residuals
from fastkmcc.gaussian_process.outliers import CAUSES, NO_CAUSE
from fastkmcc.gaussian_process.screening import Screening
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.serialization.schema import Array, Bounds

_CALIBRATION_ROWS = 5000
_MIN_LIMIT_FRACTION, _MIN_LIMIT_COUNT = 0.05, 5  # Inliers at an extreme value, for it to be a limit.


@dataclass(frozen=True)
class Diagnostics:
    """What a fit found. Each array over rows has the user's rows, in order."""

    fitted: Annotated[FloatArray, Array("row")]
    weights: Annotated[FloatArray, Array("row"), Bounds(0, 1)]
    outlier_probability: Annotated[FloatArray, Array("row"), Bounds(0, 1)]
    causes: Annotated[IntArray, Array("row", dtype=np.int8), Bounds(NO_CAUSE, len(CAUSES) - 1)]
    folds: Annotated[IntArray, Array("row", dtype=np.int8)]  # −1 for a row that was not learned.
    importances: Annotated[FloatArray, Array("column")]
    bandwidths: Annotated[FloatArray, Array("column", finite=False), Bounds(0, np.inf)]
    sigma: Annotated[float, Bounds(0, np.inf)]
    ridge: float
    scheme: Literal["random", "groups", "time"]
    rmse: Annotated[float, Bounds(0, np.inf)] | None
    beats_constant: bool


def _find_limits(scale: TargetScale, inliers: FloatArray, is_skewed: bool) -> TargetScale:
    lower, upper = float(inliers.min()), float(inliers.max())
    threshold = max(_MIN_LIMIT_FRACTION * len(inliers), _MIN_LIMIT_COUNT)
    has_lower, has_upper = (np.count_nonzero(inliers == value) >= threshold for value in (lower, upper))
    return replace(
        scale,
        lower=lower if has_lower else 0.0 if lower >= 0 else -np.inf,
        upper=upper if has_upper else np.inf,
        is_lower_firm=bool(has_lower or is_skewed),
    )


def _beats_constant(target: FloatArray, predictions: FloatArray, weights: FloatArray, feature_count: int) -> bool:
    """Compare squared errors, by a margin that tuning on pure noise would rarely reach."""
    constant_loss = weights @ (target - np.average(target, weights=weights)) ** 2
    margin = min(0.1, 0.005 + (10 + 5 * feature_count) / len(target))
    return bool(weights @ (target - predictions) ** 2 < (1 - margin) * constant_loss)


def calibrate_model(
    fit: MeanFit,
    data: TrainingSet,
    screening: Screening,
    scale: TargetScale,
    domain: InputDomain,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
) -> tuple[Model, Diagnostics]:
    mean, transform, centers = fit.function, fit.function.transform, fit.prediction.centers
    y, sample = screening.y[screening.is_used], rng.permutation(data.row_count)[:_CALIBRATION_ROWS]
    changes = relevance.measure_columns(mean, data.table[sample], execution)
    domain = replace(domain, column_variances=0.75 * changes)
    chunks = split_rows(data.row_count, data.table.shape[1])
    missing_variances = np.concatenate(
        [domain.compute_variances(domain.inspect(data.table[rows])[1])[0] for rows in chunks]
    )
    calibration = Calibration(fit, data, sample, missing_variances)
    outliers, variances, inlier_weights = calibration.fit_outlier_model(scale, y)
    uncertainty = calibration.fit_uncertainty(inlier_weights, settings.max_centers, execution)
    model, mixture = Model(scale, domain, mean, uncertainty, outliers), outliers.mixture

    # Every row of the user's, those that were not learned included.
    (all_centers, all_variances), folds = np.empty((2, len(screening.y))), np.full(len(screening.y), -1, np.int8)
    all_centers[screening.is_used], all_variances[screening.is_used] = centers, variances
    folds[screening.is_used] = data.folds
    source = screening.representatives
    is_predicted = ~screening.is_used & (source == np.arange(len(source)))
    distribution = model.predict_distribution(screening.table[is_predicted], execution)
    all_centers[is_predicted], all_variances[is_predicted] = distribution.centers, distribution.outlier_variances
    all_centers, all_variances, is_stuck = all_centers[source], all_variances[source], screening.is_stuck[source]
    probabilities, causes = model.diagnose(screening.y, all_centers, all_variances)
    probabilities[is_stuck], causes[is_stuck] = 1.0, CAUSES.index("stuck")

    is_inlier: BoolArray = probabilities[screening.is_used] <= 0.5
    model = replace(
        model, target_scale=_find_limits(scale, y[is_inlier] if is_inlier.any() else y, transform.name == "log")
    )
    fitted = model.target_scale.restore(transform.invert(all_centers))
    target, weights = scale.standardize(screening.y), np.empty(len(fitted))
    for rows in split_rows(len(fitted), 64):
        row_residuals = compute_residuals(transform, target[rows], all_centers[rows])
        row_residuals = row_residuals._replace(raw_errors=target[rows] - scale.standardize(fitted[rows]))
        weights[rows] = mixture.compute_weights(row_residuals, all_variances[rows], settings.sigma).weights
    if settings.sigma is None:
        weights = np.minimum(weights, 1 - probabilities)

    unit, slopes = scale.scale or 1.0, transform.compute_slopes(transform.invert(centers[sample]))
    sigma = mixture.find_effective_sigma(float(np.median(variances))) * float(np.median(slopes))
    ridges = [member.covariance.noise / member.covariance.amplitudes.sum() for member in mean.members]
    is_scored = (screening.weights > 0) & ~np.isin(screening.y, scale.missing_codes)
    return model, Diagnostics(
        fitted,
        weights * (folds[source] >= 0),
        probabilities,
        causes.astype(np.int8),
        folds[source],
        convert_to_shares(changes),
        relevance.compute_bandwidths(mean, data.table[sample]) if settings.bandwidths is None else settings.bandwidths,
        unit * sigma,
        settings.ridge or float(np.median(ridges)),
        data.dependence.scheme,
        2 * compute_rmse(screening.y[is_scored] / 2 - fitted[is_scored] / 2),
        scale.scale == 0
        or _beats_constant(
            data.target[sample],
            transform.invert(centers[sample]),
            inlier_weights,
            len(mean.members[0].covariance.origin),
        ),
    )
