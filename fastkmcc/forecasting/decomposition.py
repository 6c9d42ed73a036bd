"""The offline analysis of a history: seasons, exogenous effect, spikes, level shifts and the lower bound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.forecasting.cleaning import detect_spikes
from fastkmcc.forecasting.exogenous import ExogenousEffect, fit_exogenous_effect
from fastkmcc.forecasting.power_transform import MAX_MAGNITUDE
from fastkmcc.forecasting.seasons import find_season_lengths
from fastkmcc.preprocessing.missing_codes import find_missing_codes
from fastkmcc.preprocessing.scales import compute_center_and_scale

_MAX_STANDARDIZED = 1e12
_MAX_SEASON_SEARCH = 16_384  # The most recent values in which seasons are searched.
_MAX_LEVEL_SHIFTS, _SETTLING_STEPS = 4, 4


class SeasonSettings(NamedTuple):
    given: Sequence[int] | None  # ``None`` for automatic.
    calendar: Sequence[int] = ()

    def select_lengths(self, values: FloatArray) -> list[int]:
        if self.given is not None:
            return [length for length in self.given if 3 * length <= 2 * len(values)]
        observed = np.flatnonzero(~np.isnan(values))
        return find_season_lengths(values[observed[0] : observed[-1] + 1][-_MAX_SEASON_SEARCH:], self.calendar)


class Decomposition(NamedTuple):
    expected: FloatArray
    cleaned: FloatArray
    adjusted: FloatArray  # The cleaned values less the exogenous effect.
    is_spike: BoolArray
    season_lengths: list[int]
    exogenous: ExogenousEffect | None
    missing_codes: list[float]  # Values such as −999. They count as spikes, however often they recur.


def decompose_series(observed: FloatArray, features: FloatArray, seasons: SeasonSettings) -> Decomposition:
    """Analyse ``observed``, in which NaN is a gap. ``features`` are the exogenous features, and may have no columns."""
    missing_codes = find_missing_codes(observed)
    is_code = np.isin(observed, missing_codes)
    observed = np.where(is_code, np.nan, observed)
    is_gap = np.isnan(observed)
    center, scale = compute_center_and_scale(observed[~is_gap])
    if scale == 0:
        constant = np.full(len(observed), center)
        return Decomposition(constant, constant, constant, is_code, [], None, missing_codes)
    with np.errstate(over="ignore"):
        values = ((observed - center) / scale).clip(-_MAX_STANDARDIZED, _MAX_STANDARDIZED)
    exogenous, effects, season_lengths = None, np.zeros(len(values)), list[int]()
    for _ in range(2 if features.shape[1] else 1):  # The inputs explain first; a season that remains corrects them.
        if features.shape[1]:
            exogenous = fit_exogenous_effect(values, features, season_lengths)
            effects = exogenous.predict(features)
        season_lengths = seasons.select_lengths(values - effects)
    expected, is_spike = detect_spikes(values - effects, season_lengths)
    if is_spike.mean() > 0.005 and seasons.given is None:
        first_lengths = season_lengths
        season_lengths = seasons.select_lengths(np.where(is_spike, expected, values - effects))
        if season_lengths and not first_lengths:
            expected, is_spike = detect_spikes(values - effects, season_lengths)
    if exogenous is not None:
        exogenous = fit_exogenous_effect(np.where(is_spike, np.nan, values), features, season_lengths)
        refitted_effects = exogenous.predict(features)
        offset = np.mean((refitted_effects - effects)[~is_gap])
        expected, effects = expected - offset, refitted_effects
        exogenous = exogenous._replace(coefficients=scale * exogenous.coefficients)

    is_replaced = is_gap | is_spike
    accepted = observed[~is_replaced]
    with np.errstate(over="ignore"):
        expected = (center + scale * (expected + effects)).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if accepted.min() >= 0:  # Zero itself would make a positive series lose its logarithm.
        expected = np.maximum(expected, accepted.min() / 2)
    if accepted.min() == accepted.max():
        expected[:] = accepted[0]
    cleaned = np.where(is_replaced, expected, observed)
    adjusted = cleaned - scale * effects
    return Decomposition(expected, cleaned, adjusted, is_spike | is_code, season_lengths, exogenous, missing_codes)


def remove_level_shifts(values: FloatArray, is_observed: BoolArray, season_lengths: Sequence[int]) -> FloatArray:
    """Return ``values`` with the part before each lasting jump to a new range moved to the level after it."""
    rows, lag = np.flatnonzero(is_observed), min(season_lengths, default=0)
    for _ in range(_MAX_LEVEL_SHIFTS if len(rows) >= 16 else 0):
        levels, span = values[rows], 1
        index = _find_jump(levels, rows, span)
        if index is None and len(rows) >= 64:  # A jump can take a few steps.
            levels, span = ndimage.median_filter(levels, _SETTLING_STEPS + 1, mode="nearest"), _SETTLING_STEPS
            index = _find_jump(levels, rows, span)
        if index is None:
            break
        last, first = rows[[index, index + span]]  # The observations on either side of the jump.
        before, after = values[: last + 1], values[first:]
        is_in_range = any(before.min() <= level <= before.max() for level in (np.median(after), after[-1]))
        if is_in_range or (span > 1 and len(after) < 2 * span):
            break
        expected_change = np.median(np.diff(levels[max(index - 3 * span, 0) : index + 4 * span + 1])) * span
        if first - last <= lag <= last:
            expected_change = values[first - lag] - values[last - lag]
        jump = levels[index + span] - levels[index] - expected_change
        values = values + np.interp(np.arange(len(values)), [last, first], [jump, 0])
        if span > 1:
            values[last : first + 1] = levels[index + span] - np.linspace(expected_change, 0, first + 1 - last)
        values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return values


def _find_jump(levels: FloatArray, rows: IntArray, span: int) -> int | None:
    """Return the index of the largest change over ``span`` observations, if it far exceeds the others."""
    sizes = np.abs(levels[span:] - levels[:-span]) / np.sqrt(rows[span:] - rows[:-span])
    index = int(sizes.argmax())
    # The change just before it tells a jump from exponential growth.
    usual_size = max(np.sort(sizes)[-1 - _MAX_LEVEL_SHIFTS * (2 * span - 1)], 2 * sizes[index - span - 1])
    return index if sizes[index] / 3 > usual_size else None


def find_lower_bound(values: FloatArray) -> float:
    """Return 0 for a series that rests at or above zero. A steady linear decline is expected to cross it."""
    if values.min() < 0:
        return -MAX_MAGNITUDE
    if len(values) >= 6 and (values == 0).sum() <= 1:
        for part in (values, values[len(values) // 2 :]):
            scaled, time = part / (values.max() or 1), np.linspace(-1, 1, len(part))
            centered, bend = scaled - scaled.mean(), time**2 - (time**2).mean()
            slope, curvature = time @ centered / (time @ time), bend @ centered / (bend @ bend)
            if slope < 0 and slope**2 * (time @ time) > 0.8 * (centered @ centered) and curvature < -0.15 * slope:
                return -MAX_MAGNITUDE
    return 0.0
