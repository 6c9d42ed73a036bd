"""Drift detection: a bounded CUSUM of large errors separates a burst of outliers from a lasting change."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.online.records import Count
from fastkmcc.serialization.schema import Array

HISTORY_LENGTH = 40
_WARNING_SCORE = 6
_MAX_BURST_LENGTH = 60


@dataclass
class DriftState:
    drift_score: Count  # Rises at each error above σ / 2, and falls at each other.
    drift_warning_count: Count  # Consecutive rows with `drift_score` at the warning level.
    recent_errors: Annotated[np.ndarray, Array(HISTORY_LENGTH)]  # Ring buffers, written during a warning.
    recent_targets: Annotated[np.ndarray, Array(HISTORY_LENGTH)]


@inline
def detect_drift(state: Record, target: float, error: float) -> bool:
    """Update the detector with a row, and return whether the warning has lasted longer than a burst can."""
    if state.drift_warning_count:
        slot = state.row_count % HISTORY_LENGTH
        state.recent_targets[slot] = target
        state.recent_errors[slot] = min(max(error, -1e300), 1e300)
    is_large = abs(error) > 0.5 * state.sigma
    state.drift_score = min(state.drift_score + 1, 2 * _WARNING_SCORE) if is_large else max(state.drift_score - 1, 0)
    state.drift_warning_count = state.drift_warning_count + 1 if state.drift_score >= _WARNING_SCORE else 0
    return state.drift_warning_count >= _MAX_BURST_LENGTH
