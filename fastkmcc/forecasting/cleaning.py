"""Offline, two-sided detection of additive outliers in a series.

A series is a seasonal profile plus an autoregression. A segmentation proposes spikes and bursts, and their
interpolation errors confirm them, unless they recur.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.forecasting.autoregression import fit_autoregression, interpolate_missing
from fastkmcc.forecasting.segmentation import propose_spikes
from fastkmcc.forecasting.statistics import compute_quantiles, fill_linearly, fit_line
from fastkmcc.forecasting.thresholds import MIN_RECURRENCES, compute_offline_thresholds, find_active_values

MIN_LENGTH = 8  # Fewer observations cannot identify an outlier.
_MAX_ORDER, _ESTIMATION_ROWS = 8, 4096  # Of the autoregression.
_PASSES = 2
_NEIGHBOR_CYCLES = 3  # On each side.
_MAX_STATES, _MIN_STATE_SHARE = 4, 0.07


class CleaningResult(NamedTuple):
    expected: FloatArray
    is_spike: BoolArray


def detect_spikes(values: FloatArray, season_lengths: Sequence[int]) -> CleaningResult:
    """Return the expected value and the spike flag of each of the standardized ``values``. NaN is a gap."""
    is_gap, is_spike = np.isnan(values), np.zeros(len(values), bool)
    rows = np.flatnonzero(~is_gap)
    if len(rows) < MIN_LENGTH:
        return CleaningResult(fill_linearly(values), is_spike)
    seasonal = _estimate_seasonal_component(values, season_lengths)
    adjusted, is_active = values - seasonal, find_active_values(values)
    steps = np.diff(adjusted[rows], prepend=adjusted[rows[0]])[is_active[rows]]
    step_scale = max(2.5 * compute_quantiles(np.abs(steps), [0.75])[0], 1e-9)
    is_spike[rows] = propose_spikes(adjusted[rows], step_scale)
    expected = seasonal + _interpolate(adjusted, is_gap | is_spike)

    for pass_index in range(_PASSES):  # Each pass interpolates from the values that the last one accepted.
        errors, cleaned = (
            np.where(is_gap, 0.0, np.abs(values - expected)),
            np.where(is_gap | is_spike, expected, values),
        )
        # A spike that the segmentation missed also raises its neighbours' errors, but by less.
        accepted_errors = errors * ~is_spike
        is_peak = (accepted_errors == ndimage.maximum_filter1d(accepted_errors, 5)) & _find_extrema(adjusted)
        thresholds = compute_offline_thresholds(values, is_active, cleaned, seasonal, errors, step_scale)
        is_confirmed = (is_spike | is_peak) & (errors > thresholds)
        is_confirmed[rows] = _find_abrupt_runs(adjusted[rows], errors[rows], is_confirmed[rows])
        is_confirmed &= ~_find_recurring_states(values, errors, is_confirmed)
        is_confirmed &= ~_find_seasonal_repeats(values - expected, season_lengths)
        if pass_index == 0 and is_confirmed.sum() > 2 and seasonal.any():  # Spikes bias the profile of other cycles.
            seasonal = _estimate_seasonal_component(np.where(is_confirmed, np.nan, values), season_lengths)
            adjusted = values - seasonal
        elif (is_confirmed == is_spike).all():
            break
        is_spike = is_confirmed
        expected = seasonal + _interpolate(adjusted, is_gap | is_spike)
    return CleaningResult(expected, is_spike)


def _estimate_seasonal_component(values: FloatArray, season_lengths: Sequence[int]) -> FloatArray:
    """Return the seasonal profile, whole or halved, that leaves the smallest steps; or zeros."""
    profiles = [_estimate_profile(values, length) for length in season_lengths if 4 * length <= len(values)]
    filled = fill_linearly(values)
    candidates = [np.zeros(len(values)), *profiles, *(profile / 2 for profile in profiles)]
    return min(candidates, key=lambda seasonal: np.sqrt(np.abs(np.diff(filled - seasonal))).sum())


def _estimate_profile(values: FloatArray, length: int) -> FloatArray:
    """Return the median of each detrended value's phase in the neighbouring cycles."""
    count = len(values)
    detrended = values - ndimage.median_filter(fill_linearly(values), 2 * length + 1, mode="mirror")
    cycles = np.append(detrended, np.full(-count % length, np.nan)).reshape(-1, length)
    width = min(2 * _NEIGHBOR_CYCLES + 1, len(cycles))
    own = np.arange(len(cycles))[:, None]
    neighbors = np.clip(own - _NEIGHBOR_CYCLES, 0, len(cycles) - width) + np.arange(width - 1)
    ordered = np.sort(cycles[neighbors + (neighbors >= own)].transpose(0, 2, 1).reshape(-1, width - 1)[:count])
    counts, rows = width - 1 - np.isnan(ordered).sum(axis=1), np.arange(count)
    profile = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
    profile[counts < 3] = np.nan  # A median of fewer copies a spike into the other cycles.
    return np.zeros(count) if np.isnan(profile).all() else fill_linearly(profile)


def _interpolate(values: FloatArray, is_missing: BoolArray) -> FloatArray:
    filled = fill_linearly(np.where(is_missing, np.nan, values))
    trend = fit_line(filled)
    coefficients = fit_autoregression((filled - trend)[-_ESTIMATION_ROWS:], _MAX_ORDER)
    return trend + interpolate_missing(values - trend, is_missing, coefficients)


def _find_extrema(values: FloatArray) -> BoolArray:
    """Return the values that are clearly above or below both neighbours, unlike those at the edge of a step."""
    before, after = np.diff(values, prepend=np.nan), -np.diff(values, append=np.nan)
    return np.abs(before - after) < 0.6 * np.abs(before + after)


def _find_abrupt_runs(values: FloatArray, errors: FloatArray, is_flagged: BoolArray) -> BoolArray:
    """Return the runs of flagged values that start and end with a jump, unlike an excursion of the series itself."""
    starts, ends = np.flatnonzero(np.diff(is_flagged, prepend=False, append=False)).reshape(-1, 2).T
    steps = np.abs(np.diff(values, prepend=np.inf, append=np.inf))
    is_abrupt = (steps[starts] > 0.6 * errors[starts]) & (steps[ends] > 0.6 * errors[ends - 1])
    result = is_flagged.copy()
    result[is_flagged] = np.repeat(is_abrupt, ends - starts)
    return result


def _find_recurring_states(values: FloatArray, errors: FloatArray, is_spike: BoolArray) -> BoolArray:
    """Return the flagged values at a level that the series keeps returning to, as an on/off signal does."""
    is_state, remaining = np.zeros(len(values), bool), is_spike.copy()
    for _ in range(_MAX_STATES):
        if not remaining.any():
            break
        levels, width = np.sort(values[remaining]), 0.25 * compute_quantiles(errors[remaining], [0.5])[0]
        counts = levels.searchsorted(levels + width, "right") - np.arange(len(levels))
        distances = np.abs(values - levels[counts.argmax() + counts.max() // 2])
        is_at_level = distances <= width
        count, run_count = np.count_nonzero(is_at_level), _count_runs(is_at_level)
        is_mode = 2 * np.count_nonzero(distances <= width / 3) >= np.count_nonzero(distances <= 2 * width)
        is_dwelling = count >= 2 * run_count and run_count >= max(MIN_RECURRENCES, 0.4 * _count_runs(is_spike))
        is_common = run_count >= 3 and count >= _MIN_STATE_SHARE * len(values)
        if is_mode and (is_dwelling or is_common):
            is_state |= is_at_level
        elif counts.max() < 0.2 * len(levels):
            break
        remaining &= ~is_at_level
    return is_state


def _count_runs(mask: BoolArray) -> int:
    return int(mask[0] + np.count_nonzero(mask[1:] & ~mask[:-1]))


def _find_seasonal_repeats(residuals: FloatArray, season_lengths: Sequence[int]) -> BoolArray:
    """Return the residuals that repeat in an adjacent cycle of a season with too few cycles for a median profile."""
    is_repeated = np.zeros(len(residuals), bool)
    for length in season_lengths:
        if 4 * length > len(residuals) > length:
            earlier, later = residuals[:-length], residuals[length:]
            is_similar = np.abs(earlier - later) < np.abs(earlier + later) / 3
            is_repeated[:-length] |= is_similar
            is_repeated[length:] |= is_similar
    return is_repeated
