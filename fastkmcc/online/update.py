"""The scalar part of a first-order update, shared by the exact and Fourier filters.

It combines weighting, drift detection and averaging, whose fields share one record so that a call passes one array.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.online.averaging import AveragingSettings, AveragingState, compute_averaging_rate, update_drift_weight
from fastkmcc.online.drift import DriftState, detect_drift
from fastkmcc.online.records import Count, make_record_dtype
from fastkmcc.online.weighting import WeightingState, compute_weight, update_sigma, update_target_spread
from fastkmcc.serialization.schema import Bounds

# Columns of `records`, which has one line per row: three inputs, then three outputs.
TARGET, WEIGHT, STEP, PREDICTION, GAIN, RATE = range(6)
COLUMN_COUNT = 6
# The status that a compiled loop returns. From UNSTABLE on, it has not learned the current row.
OK, DRIFT_DETECTED, UNSTABLE, DIVERGED, NOT_FINITE = range(5)

_CONVERGED_ERROR_RATIO = 0.4  # Of `median_error` to `median_change`.


@dataclass
class StepSettings:
    step_scale: float
    is_normalized: bool  # Whether the step is divided by max(K(x, x), min_diagonal).
    min_diagonal: float
    stability_limit: float  # Of step · K(x, x); infinite once the warning has been issued.
    max_gain: float
    retention: float  # 1 − forgetting.
    intercept_share: float  # The part of an update that goes to the intercept when `drift_weight` is 1.
    has_auto_sigma: bool


@dataclass
class StepState:
    row_count: Count
    has_warned: bool
    intercept: float  # Of the mean.
    intercept_offset: float  # The last iterate's intercept minus the mean's.
    min_target: (
        float  # The range of the accepted targets, which bounds the intercept and, under drift, the predictions.
    )
    max_target: float
    target_unit: Annotated[float, Bounds(0.0)]
    is_target_constant: bool
    constant_target: float


STATE_DTYPE = make_record_dtype(StepSettings, AveragingSettings, StepState, WeightingState, AveragingState, DriftState)


@inline
def _update_intercept(state: Record, change: float, rate: float) -> None:
    offset = state.intercept_offset
    if change != 0.0:
        offset = min(max(offset + change, state.min_target - state.intercept), state.max_target - state.intercept)
    state.intercept += rate * offset
    state.intercept_offset = offset - rate * offset


@inline
def take_step(
    state: Record, records: FloatArray, row: int, last: float, mean: float, diagonal: float
) -> tuple[int, float, float, float]:
    """Advance by a row at which the last iterate is ``last``, the mean is ``mean`` and ``K(x, x)`` is ``diagonal``.

    Return the status, the influence ``e · exp(−e² / σ²)``, the step size and the averaging rate.
    ``mean`` is read only if the averaging is adaptive.
    """
    target, sample_weight = records[row, TARGET], records[row, WEIGHT]
    error = target - state.intercept - state.intercept_offset - last
    weight = compute_weight(error, state.sigma)
    influence = error * weight if weight > 0.0 else 0.0

    step = records[row, STEP] * state.step_scale
    if state.is_normalized:
        step = step / max(diagonal, state.min_diagonal) if diagonal > 0.0 else 0.0
    if step * diagonal > state.stability_limit:
        return UNSTABLE, 0.0, 0.0, 0.0
    if sample_weight != 1.0:
        max_step = max(step, state.step_scale / diagonal) if diagonal > 0.0 else step
        step = min(step * sample_weight, max_step)
    if not abs(step * influence) < state.max_gain or math.isnan(last + diagonal):
        return DIVERGED, 0.0, 0.0, 0.0

    state.row_count += 1
    status, drift_weight = OK, state.drift_weight
    if weight > 0.5 and sample_weight > 0.0:
        state.min_target, state.max_target = min(state.min_target, target), max(state.max_target, target)
    if state.is_adaptive and sample_weight > 0.0:
        update_drift_weight(state, error, last - mean + state.intercept_offset, weight)
        update_target_spread(state, target)
    if state.has_auto_sigma and sample_weight > 0.0:
        status = DRIFT_DETECTED if detect_drift(state, target, error) else OK
        if not state.drift_warning_count:  # A burst of outliers must not widen σ.
            update_sigma(state, target, error, drift_weight)
        elif state.median_error < _CONVERGED_ERROR_RATIO * state.median_change and drift_weight < 0.5:
            # Learning only the rows that still fit would mix the function before a change with the one after it.
            influence = 0.0
        state.last_target = target
    rate = compute_averaging_rate(state)
    if state.is_adaptive:
        share = state.intercept_share * drift_weight
        _update_intercept(state, share * min(sample_weight, 1.0) * influence, rate)
        step *= 1.0 - share
    records[row, GAIN], records[row, RATE] = step * influence, rate
    return status, influence, step, rate
