"""A bank of exponential smoothing filters. Each member forecasts a level, a seasonal profile and optionally a trend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import inline, jit

# The columns of a row of states: these, then two for each profile (its value and its mean absolute update), then
# each member's level.
_VALUE, _CUMULATIVE_SUM, _SLOPE, _FIRST_PROFILE = range(4)
_CLIP = 2.5  # A profile's update is limited to this multiple of its mean size, so a holiday leaves little trace.
# Each season's profiles: the gain per cycle, and whether the mean of the last cycle is subtracted first.
_PROFILES = ((0.7, False), (0.4, True), (0.12, True))
# Profiles of the shortest season, on what the last profile of the longest leaves (Taylor's double seasonal method).
_NESTED_PROFILE_GAINS = (0.6, 0.2)
# The levels for each profile: the gain per step, and whether it follows the trend. The first member is the last value.
_NONSEASONAL_LEVELS = (
    (1.0, False),
    (0.3, False),
    (0.05, False),
    (0.003, False),
    (1.0, True),
    (0.5, True),
    (0.08, True),
)
_SEASONAL_LEVELS = ((1.0, False), (0.2, False), (0.02, False), (0.4, True), (0.05, True))


_PROFILE = np.dtype([("length", "i8"), ("gain", "f8"), ("is_detrended", "i8"), ("parent", "i8")])
_MEMBER = np.dtype([("profile", "i8"), ("gain", "f8"), ("has_trend", "f8")])


class FilterBank(NamedTuple):
    """The profiles (the first has length 1 and is zero) and the members that use them."""

    profiles: np.ndarray
    members: np.ndarray
    padding: int  # The rows of states before the first value: one synthetic cycle of the longest season.


def create_filter_bank(season_lengths: Sequence[int]) -> FilterBank:
    profiles = [(1, 0.0, False, 0)] + [(length, *settings, 0) for length in season_lengths for settings in _PROFILES]
    if len(season_lengths) > 1:
        profiles += [(season_lengths[0], gain, True, len(profiles) - 1) for gain in _NESTED_PROFILE_GAINS]
    members = [
        (index, gain, has_trend)
        for index, (_, _, is_detrended, _) in enumerate(profiles)
        for gain, has_trend in (_SEASONAL_LEVELS if index else _NONSEASONAL_LEVELS)
        if index == 0 or is_detrended or not has_trend
    ]
    return FilterBank(np.array(profiles, _PROFILE), np.array(members, _MEMBER), max(season_lengths, default=1))


def initialize_states(bank: FilterBank, values: FloatArray, capacity: int) -> FloatArray:
    """Return the states after each of ``values``, with room for ``capacity`` values in all."""
    padding = bank.padding
    states = np.empty((padding + capacity, _FIRST_PROFILE + 2 * len(bank.profiles) + len(bank.members)))
    drift = np.median((values[padding:] - values[:-padding])[: 2 * padding]) if padding > 1 else 0.0
    states[:padding] = 0
    states[:padding, _VALUE] = values[:padding] - drift
    states[:padding, _CUMULATIVE_SUM] = states[:padding, _VALUE].cumsum()
    advance_filters(*bank, states, 0, values)
    return states


@inline
def _get_seasonal(profiles: np.ndarray, profile: int, states: FloatArray, row: int, lead: int) -> float:
    """Return the profile's latest value, as of ``row``, for the phase ``lead`` steps after it."""
    return states[row - (-lead) % profiles[profile].length, _FIRST_PROFILE + 2 * profile]


@jit
def advance_filters(
    profiles: np.ndarray, members: np.ndarray, padding: int, states: FloatArray, start: int, values: FloatArray
) -> None:
    """Write the rows of states for ``values``, the first of which has index ``start`` in the series."""
    first_level = _FIRST_PROFILE + 2 * len(profiles)
    for offset in range(len(values)):
        index, value = start + offset, values[offset]
        row, previous = states[padding + index], states[padding + index - 1]
        row[_VALUE], row[_CUMULATIVE_SUM] = value, previous[_CUMULATIVE_SUM] + value
        # A gain of at least 1 / count makes each filter a plain mean while it has few values.
        slope_gain = 1.0 / min(max(index + 1 - padding, 1), max(6 * padding, 200))
        slope = previous[_SLOPE] + slope_gain * ((value - states[index, _VALUE]) / padding - previous[_SLOPE])
        row[_SLOPE] = slope
        row[_FIRST_PROFILE] = 0.0
        row[_FIRST_PROFILE + 1] = 0.0
        current, seasonal, mean_gain = 0, 0.0, 1.0 / (index + 1)
        for member in range(len(members)):
            if members[member].profile != current:  # Members are in the order of their profiles.
                current = members[member].profile
                seasonal = _update_profile(profiles, current, states, padding, index)
                mean_gain = 1.0 / max(index + 1 - profiles[current].length, 1)
            level = previous[first_level + member] + members[member].has_trend * slope
            row[first_level + member] = level + max(members[member].gain, mean_gain) * (value - seasonal - level)


@inline
def _update_profile(profiles: np.ndarray, profile: int, states: FloatArray, padding: int, index: int) -> float:
    """Update one profile with the value at ``index``, and return the seasonal term that it had predicted."""
    length, parent, column = profiles[profile].length, profiles[profile].parent, _FIRST_PROFILE + 2 * profile
    row, earlier = states[padding + index], states[padding + index - length]
    gain, seasonal = profiles[profile].gain, earlier[column]
    if parent == 0:
        gain = max(gain, length / (index - index % length + length))
    elif index >= profiles[parent].length:
        seasonal += states[padding + index - profiles[parent].length, _FIRST_PROFILE + 2 * parent]
    else:
        gain, seasonal = 0.0, row[_FIRST_PROFILE + 2 * parent]
    update = row[_VALUE] - seasonal
    if profiles[profile].is_detrended:
        update -= (row[_CUMULATIVE_SUM] - earlier[_CUMULATIVE_SUM]) / length
    update_size = states[padding + index - 1, column + 1]
    if index >= length:
        update_size += (abs(update) - update_size) / min(index + 1 - length, 4 * length + 50)
    if gain < 0.45:
        update = min(max(update, -_CLIP * update_size), _CLIP * update_size)
    row[column], row[column + 1] = earlier[column] + gain * update, update_size
    return seasonal if index >= length else seasonal + gain * update


@jit
def predict_members(
    profiles: np.ndarray,
    members: np.ndarray,
    padding: int,
    states: FloatArray,
    lead_coefficients: FloatArray,
    max_trend_lead: int,
    origins: IntArray,
    leads: IntArray,
    forecasts: FloatArray,
) -> None:
    """Write each member's forecast for each origin and lead, and then that of an autoregression around zero."""
    first_level = _FIRST_PROFILE + 2 * len(profiles)
    for case in range(len(origins)):
        row, lead = padding + origins[case], leads[case]
        trend = states[row, _SLOPE] * min(lead, max_trend_lead)
        current, seasonal = 0, 0.0
        for member in range(len(members)):
            if members[member].profile != current:
                current = members[member].profile
                seasonal = _get_seasonal(profiles, current, states, row, lead)
                if profiles[current].parent > 0:
                    seasonal += _get_seasonal(profiles, profiles[current].parent, states, row, lead)
            forecasts[case, member] = states[row, first_level + member] + seasonal + members[member].has_trend * trend
        total = 0.0
        if lead <= len(lead_coefficients):
            for lag in range(lead_coefficients.shape[1]):
                total += lead_coefficients[lead - 1, lag] * states[max(row - lag, padding), _VALUE]
        forecasts[case, len(members)] = total
