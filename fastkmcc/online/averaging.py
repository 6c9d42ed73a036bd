"""Iterate averaging (Polyak–Ruppert), and its adaptation to drift.

The mean of the iterates has the lower variance, and the last iterate the lower lag. A stream predicts with
``mean + drift_weight · (last − mean)``, where ``drift_weight`` follows a regression over recent rows.
"""

import math
from dataclasses import dataclass

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.backends.cpu.simd import Vector, fma, load, store
from fastkmcc.online.records import Count, Fraction, Magnitude

LAST, MEAN = 0, 1  # Rows of `coef`: the last iterate, and the mean of the iterates.
STREAM_HORIZON = 150
ADAPTATION_RATE = 0.01
_RESTART_RATE = 4.0
_RANGE_MARGIN = 0.1
# The regression coefficients that map to a `drift_weight` of 0 and of 1. The first absorbs sampling noise, and the
# second the shrinkage that normalising the rows causes.
_NO_DRIFT, _FULL_DRIFT = 0.15, 0.6


@dataclass
class AveragingSettings:
    is_averaged: bool
    is_adaptive: bool
    burn_in_count: int  # Leading rows that the mean excludes.
    min_averaging_rate: float  # 1 / horizon.


@dataclass
class AveragingState:
    restart_index: Count  # The row at which the mean last restarted, or 0.
    adaptation_rate: Fraction  # Of the two moments below.
    drift_covariance: float  # Between the mean's error and `last − mean`.
    drift_variance: Magnitude  # Of `last − mean`.
    drift_weight: Fraction


def get_prediction_bounds(state: Record) -> tuple[float, float]:
    """Return the bounds of a prediction: under drift, the range of the accepted targets plus a margin.

    The last iterate of a stationary kernel overshoots that range after an abrupt change. Other kernels extrapolate.
    """
    if state["drift_weight"] == 0.0 or state["intercept_share"] == 0.0 or state["is_normalized"]:
        return -math.inf, math.inf
    margin = _RANGE_MARGIN * (state["max_target"] - state["min_target"])
    return state["min_target"] - margin, state["max_target"] + margin


_get_prediction_bounds = inline(get_prediction_bounds)


@inline
def blend_outputs(state: Record, last: float, mean: float) -> float:
    """Return the prediction, given the values of the last iterate and of the mean."""
    weight = state.drift_weight if state.is_averaged else 1.0
    value = weight * last + (1.0 - weight) * mean
    lower, upper = _get_prediction_bounds(state)
    prediction = state.intercept + weight * state.intercept_offset + value
    return lower if prediction < lower else upper if prediction > upper else prediction


@inline
def update_drift_weight(state: Record, error: float, difference: float, weight: float) -> None:
    """Update ``drift_weight`` from the last iterate's ``error``, ``difference = last − mean`` and the row's weight."""
    mean_error = error + difference
    norm = abs(mean_error) + abs(difference)
    if not (weight > 0.0 and 1e-300 < norm < 1e300):
        return
    # Normalised rows have equal leverage, so the large errors of a past change do not dominate the moments.
    inverse_norm, rate = 1.0 / norm, weight * state.adaptation_rate
    mean_error, difference = mean_error * inverse_norm, difference * inverse_norm
    state.drift_covariance += rate * (mean_error * difference - state.drift_covariance)
    state.drift_variance += rate * (difference * difference - state.drift_variance)
    variance = state.drift_variance + 1e-3
    excess = state.drift_covariance - _NO_DRIFT * variance
    state.drift_weight = min(excess / ((_FULL_DRIFT - _NO_DRIFT) * variance), 1.0) if excess > 0.0 else 0.0


@inline
def compute_averaging_rate(state: Record) -> float:
    """Return the weight of the current iterate in the mean."""
    averaged_count = state.row_count - state.burn_in_count
    if averaged_count <= 0 or not state.is_averaged:
        return 0.0
    rate = max(1.0 / averaged_count, state.min_averaging_rate)
    if state.restart_index:  # Iterates from before a change, and from just after it, must decay quickly.
        rate = max(rate, _RESTART_RATE / (max(state.row_count - state.restart_index, 0) + _RESTART_RATE))
    return rate


@inline
def store_iterate(coef: FloatArray, column: int, iterate: Vector, rate: float) -> Vector:
    """Store one vector of the new iterate's coefficients, and update the mean's. Return the latter if ``rate > 0``."""
    store(coef, (LAST, column), iterate)
    mean = iterate
    if rate > 0.0:
        mean = load(coef, (MEAN, column))
        mean = fma(iterate - mean, rate, mean)
        store(coef, (MEAN, column), mean)
    return mean
