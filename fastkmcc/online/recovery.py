"""The response to a detected change. Without it, the filter would reject every later row as an outlier."""

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.online.drift import HISTORY_LENGTH
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.weighting import compute_auto_sigma
from fastkmcc.preprocessing.scales import compute_median, compute_median_magnitude

_REQUIRED_ERROR_RATIO = 0.6  # A shifted function must reduce the recent errors to this fraction.


def recover_from_drift(model: FirstOrderFilter, is_stream: bool) -> bool:
    """Widen σ to the recent errors, and return whether a level shift explains the change.

    A stream keeps its function, with either sign, if a new intercept makes it fit the recent targets, and discards it
    if a constant fits them better. The intercept stays in the range of those targets, and no coefficient grows.
    """
    state = model.state[0]
    order = (model.row_count - np.arange(HISTORY_LENGTH)) % HISTORY_LENGTH
    errors, targets = state["recent_errors"][order], state["recent_targets"][order]
    error, is_level_shift = compute_median_magnitude(errors), False
    if is_stream and model.settings.fit_intercept:
        values = targets - errors - state["intercept"] - state["intercept_offset"]
        constant_fit, *shifted_fits = (_fit_intercept(targets, values, factor) for factor in (0.0, 1.0, -1.0))
        is_level_shift = min(shifted_fits)[0] < _REQUIRED_ERROR_RATIO * min(error, constant_fit[0])
        if is_level_shift or 0 < constant_fit[0] < error:
            error, intercept, factor = min(shifted_fits) if is_level_shift else constant_fit
            model.set_intercept(intercept)
            model.scale_coefficients(factor)
    if is_stream and not is_level_shift and model.settings.average == "auto":
        state["restart_index"] = model.row_count
    state["drift_score"], state["drift_warning_count"], state["median_error"] = 0, 0, error
    state["median_change"] = compute_median_magnitude(np.diff(targets)) or state["median_change"]
    state["target_spread"] = state["target_spread"] or error
    state["sigma"] = compute_auto_sigma(state["median_error"], state["median_change"])
    return is_level_shift


def _fit_intercept(targets: FloatArray, values: FloatArray, factor: float) -> tuple[float, float, float]:
    """Return the median error of ``intercept + factor · values``, that intercept, and ``factor``."""
    residuals = targets - factor * values
    lower, upper = np.sort(targets)[[HISTORY_LENGTH // 8, -1 - HISTORY_LENGTH // 8]]
    intercept = min(max(compute_median(residuals), lower), upper)
    return compute_median_magnitude(residuals - intercept), intercept, factor
