"""The distinction between an outlier and a level shift, and the calibration of intervals.

Both have a large error, but only that of a level shift persists in the next row. The filter estimates the probability
of persistence from its own past, for each *context*: the size of the error relative to the targets' spread, or the
number of consecutive rejected rows that agree with each other.
"""

import math

import numpy as np

from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.online.recursive.state import HISTOGRAM_SIZE
from fastkmcc.online.weighting import update_median

PRIOR_PERSISTENCE = np.array(
    [
        *[0.25] * 6,  # By size, in half octaves from a quarter of the spread.
        *[0.1] * 4,
        0.0,  # Over 32 spreads.
        0.9,  # The reversal of the last level shift.
        *[0.7, 0.8, 0.95],  # By the number of consecutive rejected errors that agree with each other.
    ]
)
PRIOR_COUNT = 2.0
_LAST_SIZE_CONTEXT, _REVERSAL_CONTEXT = 10, 11
_MAX_COUNT = 50.0
_SIGMA_PER_SCALE = 8.0
_SIGMA_PER_PRIOR = 13.0
_SPREAD_RATE = 0.0005
_HISTOGRAM_RATE = 0.002
_BINS_PER_OCTAVE = 4

# The initial distribution of |error| / scale: a half-Cauchy, with the weight of three rows.
_BIN_EDGES = 2.0 ** ((np.arange(HISTOGRAM_SIZE + 1) - HISTOGRAM_SIZE // 2) / _BINS_PER_OCTAVE)
PRIOR_HISTOGRAM = 3 * np.diff(np.arctan(_BIN_EDGES)) / (math.pi / 2)


@inline
def compute_sigma(state: Record, scale: float, uncertainty: float) -> float:
    """Return the automatic σ for a row whose predicted absolute error is ``scale``.

    ``uncertainty`` is the posterior variance relative to the prior's: σ is wider where the model has seen few rows.
    It narrows as outliers become frequent. On quantised targets, it is at least the typical change.
    """
    sigma = max(_SIGMA_PER_SCALE * scale, _SIGMA_PER_PRIOR * state.target_spread * math.sqrt(max(uncertainty, 0.0)))
    sigma /= 1.0 + 4.0 * state.outlier_rate
    return max(sigma, state.tie_rate * state.median_change)


@inline
def find_context(state: Record, error: float, sigma: float) -> int:
    unexplained = state.previous_error * (1.0 - state.previous_gain)
    tolerance = min(0.3 * abs(error), 0.5 * sigma + 0.03 * abs(error))
    if state.is_previous_rejected and abs(error - unexplained) < tolerance:
        return min(max(state.previous_context, _REVERSAL_CONTEXT) + 1, len(state.persistence) - 1)
    # The return from a spike that was taken for a shift persists. Counted by size, it would confirm the mistake.
    if state.previous_excess > 0.3 and abs(error + state.previous_gain * state.previous_error) < 0.5 * abs(error):
        return _REVERSAL_CONTEXT
    size = abs(error) / (state.target_spread + 1e-300)
    if size > 32.0:
        return _LAST_SIZE_CONTEXT
    return int(min(max(2.0 * math.log2(size + 1e-9) + 4.0, 0.0), _LAST_SIZE_CONTEXT - 1))


@inline
def get_persistence(state: Record, context: int) -> float:
    return 0.0 if state.is_static else state.persistence[context]


@inline
def compute_acceptance(persistence: float) -> float:
    """Return the fraction of a large error to take as a level shift: all of it if it more likely persists than not."""
    return min(max((persistence - 0.3) / 0.2, 0.0), 1.0)


@inline
def update_persistence(state: Record, error: float) -> None:
    """Record whether the previous row's error, if it was large, persists in this row's ``error``."""
    context, weight = state.previous_context, state.previous_excess
    if weight > 0.3 and context != _LAST_SIZE_CONTEXT and not state.is_static:
        error_if_rejected = error + state.previous_gain * state.previous_error
        has_persisted = abs(error_if_rejected - state.previous_error) < abs(error_if_rejected)
        radius = 1 if context < _LAST_SIZE_CONTEXT else 0  # Adjacent sizes share their evidence.
        for index in range(max(context - radius, 0), max(min(context + radius, _LAST_SIZE_CONTEXT - 1), context) + 1):
            share = weight if index == context else 0.5 * weight
            state.persistence_counts[index] = count = min(state.persistence_counts[index] + share, _MAX_COUNT)
            state.persistence[index] += share / count * (has_persisted - state.persistence[index])


@inline
def update_target_statistics(state: Record, target: float, weight: float) -> None:
    """Update the range and the long-run spread of the accepted targets, and the size and frequency of their changes."""
    if weight > 0.5:
        state.min_target, state.max_target = min(state.min_target, target), max(state.max_target, target)
    is_tie = target == state.last_target
    state.tie_rate += max(1.0 / (state.age + 2), 0.02) * (is_tie - state.tie_rate)
    if not is_tie:  # The spread must outlast a constant stretch of any length.
        rate, limit = weight * max(1.0 / (state.age + 50), _SPREAD_RATE), 4.0 * state.target_spread
        deviation = min(max(target - state.target_center, -limit), limit)
        state.target_center += rate * deviation
        state.target_spread += rate * (abs(deviation) - state.target_spread)
        state.median_change = update_median(state.median_change, abs(target - state.last_target))
        state.needs_calibration |= state.target_spread == 0.0
    state.last_target = target


@inline
def update_histogram(state: Record, score: float, weight: float) -> None:
    """Add ``score = |error| / scale`` to the exponentially weighted histogram."""
    for index in range(HISTOGRAM_SIZE):
        state.error_histogram[index] *= 1.0 - _HISTOGRAM_RATE * weight
    position = _BINS_PER_OCTAVE * math.log2(score + 1e-9) + HISTOGRAM_SIZE // 2
    state.error_histogram[int(min(max(position, 0.0), HISTOGRAM_SIZE - 1))] += weight


@inline
def get_interval_multiplier(state: Record, coverage: float) -> float:
    """Return the ``coverage`` quantile of the recent ``|error| / scale``."""
    remaining = 0.0
    for count in state.error_histogram:
        remaining += coverage * count
    position = float(HISTOGRAM_SIZE)
    for index in range(HISTOGRAM_SIZE):
        if remaining < state.error_histogram[index]:
            position = index + remaining / state.error_histogram[index]
            break
        remaining -= state.error_histogram[index]
    return 2.0 ** ((position - HISTOGRAM_SIZE // 2) / _BINS_PER_OCTAVE)
