"""Correntropy weighting: the weight of an error, and the running scales that set the automatic σ."""

import math
from dataclasses import dataclass
from typing import Annotated

from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.online.records import Magnitude
from fastkmcc.serialization.schema import Bounds

SIGMA_PER_MEDIAN_ERROR = 4.3
_SIGMA_PER_MEDIAN_CHANGE = 0.7
_SIGMA_PER_SPREAD = 2.0
_MEDIAN_RATE = 0.02
_SPREAD_RATE = 0.001


@dataclass
class WeightingState:
    sigma: Annotated[float, Bounds(0.0, math.inf)]
    median_error: Magnitude
    median_change: Magnitude  # Of the non-zero differences between consecutive targets.
    last_target: float
    target_center: float
    target_spread: Magnitude  # The winsorised mean absolute deviation from `target_center`.


@inline
def compute_weight(error: float, sigma: float) -> float:
    """Return ``exp(−error² / sigma²)``."""
    ratio = error / sigma  # Divide first: sigma² can overflow or underflow.
    return math.exp(-ratio * ratio) if abs(ratio) < 27.0 else 0.0


def compute_auto_sigma(median_error: float, median_change: float) -> float:
    """Return σ. The second term lets a model that is exact on most rows learn the rest, such as rare non-zero ones."""
    return max(SIGMA_PER_MEDIAN_ERROR * median_error, _SIGMA_PER_MEDIAN_CHANGE * median_change)


_compute_auto_sigma = inline(compute_auto_sigma)


@inline
def update_median(median: float, value: float) -> float:
    """Move ``median`` toward that of the non-zero values. The update is continuous, so rounding errors stay small."""
    return median * (1.0 + _MEDIAN_RATE * (1.0 - 2.0 * median / (value + median))) if value > 0.0 else median


@inline
def update_target_spread(state: Record, target: float) -> None:
    """Update the long-run center and spread of the targets."""
    rate, limit = max(1.0 / (state.row_count + 50), _SPREAD_RATE), 4.0 * state.target_spread
    deviation = min(max(target - state.target_center, -limit), limit)
    state.target_center += rate * deviation
    state.target_spread += rate * (abs(deviation) - state.target_spread)


@inline
def update_sigma(state: Record, target: float, error: float, drift_weight: float) -> None:
    """Update the running medians and σ.

    Under drift, errors and consecutive changes are both far below the spread of the targets, while real changes are
    not. So σ has a lower bound in proportion to ``drift_weight``.
    """
    state.median_error = update_median(state.median_error, abs(error))
    state.median_change = update_median(state.median_change, abs(target - state.last_target))
    lower_bound = _SIGMA_PER_SPREAD * drift_weight * state.target_spread
    state.sigma = max(_compute_auto_sigma(state.median_error, state.median_change), lower_bound)
