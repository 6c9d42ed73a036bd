"""The compiled loop that forecasts each new value one step ahead, tests it, and learns it if it is plausible."""

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu.jit import jit_allocating
from fastkmcc.forecasting.cleaning import MIN_LENGTH
from fastkmcc.forecasting.filter_bank import advance_filters, predict_members
from fastkmcc.forecasting.kernel_learners import MAX_STANDARDIZED, OUTPUT_COUNT, compute_outputs, learn_target
from fastkmcc.forecasting.lag_model import MAX_LINEAR_LAGS
from fastkmcc.forecasting.power_transform import invert_values, transform_values
from fastkmcc.forecasting.segmentation import MAX_TRAILING_SPIKES

# The elements of the detector's state. The tolerance is the larger of the threshold and a multiple of the mean error,
# plus a slack that decays after a gap or a change.
THRESHOLD, MEAN_ERROR, SLACK, SUSPECT_COUNT = range(4)
DETECTOR_SIZE = 4
_MEAN_ERRORS = 5.0
_ERROR_GAIN, _SLACK_DECAY = 0.02, 0.85


@jit_allocating
def filter_values(
    direct: tuple,
    lag_model: tuple,
    history: tuple,
    detector: FloatArray,
    start: int,
    stop_at_suspect: bool,
    values: FloatArray,
    forecasts: FloatArray,
    is_spike: BoolArray,
) -> int:
    """Process ``values``, the first of which has index ``start``, and return how many were processed.

    A suspect value is replaced by its forecast and is not learned. The loop ends early after too many in a row, or
    after any if ``stop_at_suspect``. Without frequencies, the caller has written the row of ``outputs``.
    """
    profiles, members, padding, lead_coefficients, weights, median, power, floor, center, scale = direct
    frequencies, coefficients, features, lag_count, lag_center, lag_scale, lag_weights, share, max_deviation = lag_model
    states, inputs, outputs = history
    origin, lead, member_forecasts = np.empty(1, np.intp), np.empty(1, np.intp), np.empty((1, len(weights)))
    scalar, window = np.empty(1), np.empty(lag_count)
    lead[0] = 1
    limit = MAX_STANDARDIZED if len(frequencies) else np.inf
    for offset in range(len(values)):
        index, value = start + offset, values[offset]
        origin[0] = index - 1
        predict_members(profiles, members, padding, states, lead_coefficients, 1, origin, lead, member_forecasts)
        total = median * weights[len(weights) - 1]
        for member in range(len(weights) - 1):
            total += weights[member] * member_forecasts[0, member]
        scalar[0] = total
        invert_values(power, center, scale, scalar)
        forecast = scalar[0]

        has_window = lag_scale > 0.0 and index >= lag_count
        if has_window:
            for lag in range(lag_count):
                window[lag] = min(max((inputs[index - lag_count + lag] - lag_center) / lag_scale, -limit), limit)
            if len(frequencies):
                compute_outputs(frequencies, coefficients, features, window, outputs[index])
            total = lag_weights[OUTPUT_COUNT + MAX_LINEAR_LAGS]
            for output in range(OUTPUT_COUNT):
                total += lag_weights[output] * outputs[index, output]
            for lag in range(1, min(lag_count, MAX_LINEAR_LAGS) + 1):
                total += lag_weights[OUTPUT_COUNT + MAX_LINEAR_LAGS - lag] * window[lag_count - lag]
            forecast += share * min(max(lag_center + lag_scale * total - forecast, -max_deviation), max_deviation)

        error = abs(value - forecast)
        tolerance = max(detector[THRESHOLD], _MEAN_ERRORS * detector[MEAN_ERROR]) + detector[SLACK]
        is_suspect = error > tolerance and index >= MIN_LENGTH
        forecasts[offset] = forecast
        is_spike[offset] = is_suspect
        if is_suspect:
            detector[SUSPECT_COUNT] += 1.0
            value = forecast
        else:
            detector[SUSPECT_COUNT] = 0.0
            detector[MEAN_ERROR] += _ERROR_GAIN * (error - detector[MEAN_ERROR])
            detector[SLACK] *= _SLACK_DECAY
            if has_window and len(frequencies):
                target = min(max((value - lag_center) / lag_scale, -limit), limit)
                learn_target(coefficients, features, outputs[index], target)
        inputs[index] = value
        scalar[0] = value
        transform_values(power, floor, center, scale, scalar)
        advance_filters(profiles, members, padding, states, index, scalar)
        if is_suspect and (stop_at_suspect or detector[SUSPECT_COUNT] > MAX_TRAILING_SPIKES):
            return offset + 1
    return len(values)
