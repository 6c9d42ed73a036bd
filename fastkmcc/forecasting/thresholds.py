"""The error sizes that separate spikes from a series' own variation, offline and in a stream."""

import numpy as np
from scipy import ndimage

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.forecasting.segmentation import MAX_TRAILING_SPIKES
from fastkmcc.forecasting.statistics import compute_quantiles

MIN_RECURRENCES = 5  # What happens this often belongs to the series.
_MAX_THRESHOLD = 2.5  # In standard deviations of the series: a predictable one has no natural error beyond it.
_NORMAL_TAIL_RATIO = 1.89  # The 95% over the 70% quantile of absolute normal errors.
_RECENT_ROWS = 4096


def compute_offline_thresholds(
    values: FloatArray,
    is_active: BoolArray,
    cleaned: FloatArray,
    seasonal: FloatArray,
    errors: FloatArray,
    step_scale: float,
) -> FloatArray:
    """Return the interpolation error that confirms each value as a spike. ``step_scale`` is a large ordinary step."""
    spread, seasonal_spread = cleaned.std(), seasonal.std()
    # An error that is small against the steps, the variation or the season of a smooth series has no practical effect.
    variation = np.abs(cleaned - np.roll(cleaned, len(cleaned) // 16)).mean()
    floor = max(min(step_scale, spread), min(0.3 * variation, 4 * step_scale), 0.2 * seasonal_spread)
    threshold = _pass_continuous_tail(errors, max(_extrapolate_tail(errors[is_active], spread), floor))
    if _is_intermittent(values, errors, is_active):
        threshold = max(threshold, 3 * np.sort(errors)[-3])
    # The amplitude of a noisy season varies between cycles, so its peaks are less certain.
    uncertainty = min(8 * compute_quantiles(errors, [0.5])[0] / (seasonal_spread + 1e-12), 0.75)
    thresholds = np.maximum(threshold, uncertainty * ndimage.maximum_filter1d(np.abs(seasonal), 3))
    steps = np.abs(np.diff(cleaned - seasonal))
    thresholds = np.maximum(thresholds, 3 * ndimage.uniform_filter1d(np.append(steps[0], steps), 9))
    # No later value can show whether a last jump to a plausible value lasts, and it may if equally large ones have.
    margin, trailing = 0.25 * np.ptp(cleaned), slice(-MAX_TRAILING_SPIKES, None)
    if cleaned.min() - margin <= values[-1] <= cleaned.max() + margin and errors[-1] > thresholds[-1]:
        thresholds[trailing] = np.maximum(thresholds[trailing], 1.6 * np.sort(np.abs(np.diff(cleaned)))[-3])
    return thresholds


def compute_causal_threshold(values: FloatArray, observed: FloatArray, errors: FloatArray) -> tuple[float, float]:
    """Return the one-step error that marks a new value as a spike, and the mean error.

    ``values`` are the cleaned history, and ``errors`` its absolute one-step errors, or NaN.
    """
    has_error, is_active = ~np.isnan(errors), find_active_values(observed)
    sample = errors[has_error & is_active] if (has_error & is_active).any() else errors[has_error]
    recent, steps = values[-_RECENT_ROWS:], np.abs(np.diff(values, prepend=values[0]))
    spread = 0.9 * recent.std()  # A one-step error also holds the model's own.
    floor = min(2 * compute_quantiles(steps[-_RECENT_ROWS:], [0.9])[0], _MAX_THRESHOLD * spread)
    # An unpredictable switch between usual values belongs to the series if its size recurs.
    lower, upper = compute_quantiles(recent, [0.02, 0.98])
    is_usual = (values >= lower - spread / 2) & (values <= upper + spread / 2)
    is_switch = is_usual & np.roll(is_usual, 1) & (np.abs(errors - steps) < 0.3 * steps)
    is_switch &= np.roll(steps, -1) < 0.2 * steps
    recurring = np.sort(np.append(errors[is_switch], np.zeros(3)))[-3]
    is_bursty = _is_intermittent(values[has_error], errors[has_error], is_active[has_error])
    threshold = max(_extrapolate_tail(sample, spread), floor, 1.3 * recurring)
    if is_bursty:
        threshold = max(threshold, 4 * np.sort(sample)[-min(MIN_RECURRENCES, len(sample))])
    return threshold * (1 + 4 / len(sample)), float(errors[has_error][-100:].mean())


def find_active_values(values: FloatArray) -> BoolArray:
    """Return the observations that have a scale: all but the resting value of an intermittent series."""
    is_observed = ~np.isnan(values)
    for resting_value in compute_quantiles(values[is_observed], [0.25, 0.5]):
        is_active = is_observed & (values != resting_value)
        if MIN_RECURRENCES <= is_active.sum() <= 0.7 * is_observed.sum():
            return is_active
    return is_observed


def _is_intermittent(values: FloatArray, errors: FloatArray, is_active: BoolArray) -> bool:
    """Return whether the series rests at one value, and leaves it at times that the model cannot predict."""
    resting_values = values[~is_active & ~np.isnan(values)]
    if not len(resting_values) or not is_active.any():
        return False
    return bool(np.median(errors[is_active]) > 0.3 * np.median(np.abs(values[is_active] - resting_values[0])))


def _extrapolate_tail(errors: FloatArray, spread: float) -> float:
    """Return the size beyond which absolute ``errors`` are separated from their own tail.

    The tail is extrapolated from two quantiles of the errors below the threshold, which grows to a fixed point.
    Normal errors give about 4 standard deviations. ``spread`` is the standard deviation of the series.
    """
    ordered = np.sort(errors) + 1e-10
    threshold = 5.2 * ordered[(len(ordered) - 1) // 2]
    for _ in range(20):
        count = int(ordered.searchsorted(threshold, "right"))
        shoulder, tail, extreme = (ordered[int(level * (count - 1))] for level in (0.7, 0.95, 0.99))
        normal_threshold = 1.9 * tail * (1 + 4 / count)
        heaviness = max(tail / shoulder / _NORMAL_TAIL_RATIO, 1.0)
        heavy_threshold = max(normal_threshold * heaviness**2, extreme * 1.2 * heaviness**3)
        extrapolated = min(heavy_threshold, max(_MAX_THRESHOLD * spread, normal_threshold))
        if extrapolated <= threshold:
            break
        threshold = extrapolated
    return float(threshold)


def _pass_continuous_tail(errors: FloatArray, threshold: float) -> float:
    """Raise the threshold if most errors beyond it are only just beyond it, as those of a natural tail are."""
    beyond, far_beyond = (np.count_nonzero(errors > factor * threshold) for factor in (1, 1.4))
    return 1.6 * threshold if beyond - far_beyond >= max(MIN_RECURRENCES, 1.5 * far_beyond) else threshold
