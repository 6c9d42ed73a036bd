"""The input and target scales of the recursive filter, estimated from rows that may have missing values."""

import math
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.online.calibration import NORMAL_RANGE
from fastkmcc.online.recursive.bank import KalmanBank
from fastkmcc.preprocessing.scales import compute_median, compute_median_magnitude

_BANDWIDTH_FACTOR = 1.3  # In standard deviations, times √(number of columns).
_NORMAL_IQR = 1.349
_AUTO_LIMIT = 8.0  # In standard deviations.
_FIXED_LIMIT = 1e3  # In bandwidths.
_MAX_GROWTH, _MAX_SHRINKAGE, _MAX_DISPLACEMENT = 4.0, 32.0, 6.0
_MAX_VALUE = 1e150


class ColumnStatistics(NamedTuple):
    """Each is NaN for a column without values. The two standard deviations are 0 for a constant column."""

    median: FloatArray
    deviation: FloatArray  # From the 5–95% range.
    central_deviation: FloatArray  # From the interquartile range, which a burst of fault codes does not change.


def compute_column_statistics(X: FloatArray) -> ColumnStatistics:
    ordered = X.T.clip(-_MAX_VALUE, _MAX_VALUE, order="C")
    ordered.sort()  # NaN sorts last.
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0)
    tail = np.where(last >= 4, np.ceil(0.05 * last), 0).astype(np.intp)  # Rounded up to exclude one outlier.
    indices = np.array([tail, last // 4, last // 2, last - last // 4, last - tail])
    lowest, lower, median, upper, highest = ordered[np.arange(len(ordered)), indices]
    deviation = (highest - lowest) / NORMAL_RANGE
    for column in np.flatnonzero(deviation == 0):  # Mostly constant: use the size of its changes, if there are two.
        changes = ordered[column, : last[column] + 1] - median[column]
        deviation[column] = compute_median_magnitude(changes, 1 if last[column] < 7 else 2) / 2
    return ColumnStatistics(median, deviation, (upper - lower) / _NORMAL_IQR)


def compute_target_scale(y: FloatArray) -> tuple[float, float, float]:
    """Return the median of ``y``, its median non-zero deviation, and its median non-zero change."""
    y = y.clip(-_MAX_VALUE, _MAX_VALUE)
    center = compute_median(y)
    spread = compute_median_magnitude(y - center, 1 if len(y) < 4 else 2)  # One deviating value is an outlier.
    if spread and len(y) >= 64:  # The median deviation understates a skewed target.
        ordered = np.sort(y)
        spread = max(spread, 0.3 * float(ordered[-1 - len(y) // 10] - ordered[len(y) // 10]))
    return center, spread, compute_median_magnitude(np.diff(y)) if spread else 0.0


def _get_fixed_bandwidths(bank: KalmanBank) -> FloatArray:
    """Return the given bandwidth of each column, or NaN where it is automatic."""
    bandwidths, given = np.full(len(bank.columns), np.nan), bank.settings.bandwidths
    if given is not None:
        bandwidths[: len(given) if given.ndim else None] = given
    return bandwidths


def set_distance_scale(bank: KalmanBank, X: FloatArray, statistics: ColumnStatistics) -> None:
    """Set the factor that makes the typical distance between rows independent of the number of varying columns."""
    is_varying = np.where(bank.columns["slot"] < 0, ~np.isnan(X).all(axis=0), statistics.deviation > 0)
    bank.scalars["distance_scale"] = 1 / math.sqrt(max(int(is_varying.sum()), 1)) / _BANDWIDTH_FACTOR


def set_column_scales(bank: KalmanBank, statistics: ColumnStatistics, mask: BoolArray) -> None:
    """Set the center and the bandwidth of the numeric columns in ``mask`` that have values."""
    if not mask.any():
        return
    columns, fixed, unit = bank.columns, _get_fixed_bandwidths(bank), bank.scalars["distance_scale"].item()
    mask = mask & (columns["slot"] >= 0) & ~np.isnan(statistics.median)
    inverse = unit / np.where(statistics.deviation > 1e-290, statistics.deviation, np.inf)
    columns["center"][mask] = statistics.median[mask]
    columns["inverse_bandwidth"][mask] = np.where(np.isnan(fixed), inverse, 1 / fixed)[mask]
    columns["limit"][mask] = np.where(np.isnan(fixed), _AUTO_LIMIT * unit, _FIXED_LIMIT)[mask]


def find_stale_scales(bank: KalmanBank, statistics: ColumnStatistics) -> tuple[BoolArray, BoolArray, FloatArray]:
    """Return which automatic scales are far too small, which far too large, and a deviation that suits each column."""
    columns = bank.columns
    is_automatic = np.isnan(_get_fixed_bandwidths(bank)) & (columns["inverse_bandwidth"] > 0)
    current = bank.scalars["distance_scale"].item() / np.where(is_automatic, columns["inverse_bandwidth"], np.nan)
    displacement = np.abs(statistics.median - columns["center"])
    is_too_small = (statistics.central_deviation > _MAX_GROWTH * current) | (displacement > _MAX_DISPLACEMENT * current)
    is_too_large = (statistics.central_deviation > 0) & (statistics.deviation < current / _MAX_SHRINKAGE)
    # The scale of a trending column, such as a counter, grows with its displacement, so resets become ever rarer.
    deviation = np.fmax(np.fmax(statistics.deviation, current), np.where(is_too_small, displacement / 2, 0.0))
    return is_too_small, is_too_large & ~is_too_small, deviation
