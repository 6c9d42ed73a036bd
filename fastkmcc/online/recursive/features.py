"""The feature vector of a row, with imputation of missing values."""

import math

import numpy as np
from scipy import special

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.backends.cpu.simd import fma, load, store, width, zeros
from fastkmcc.backends.cpu.vector_math import cos_and_sin
from fastkmcc.online.recursive.state import FIRST_SLOT, LEVEL, MAX_LINEAR_COUNT, pad_length
from fastkmcc.online.spectra import compute_matern_radii

_STATISTICS_RATE = 0.005
_PRESENCE_RATE = 0.02


def draw_frequencies(smoothness: float, n_components: int, seed: int, slot_keys: list[list[int]]) -> FloatArray:
    """Return one row of frequencies per slot, in turns. A row depends on its key alone, so slots can be added later.

    Each row is a Latin hypercube sample of the normal distribution, times radii that all rows share.
    """
    pair_count = -(-n_components // 2)
    quantiles = (np.arange(pair_count) + 0.5) / pair_count
    radii = compute_matern_radii(smoothness, quantiles) / (2 * math.pi)
    frequencies = np.zeros((len(slot_keys), pad_length(pair_count)))
    for row, key in zip(frequencies, slot_keys, strict=True):
        rng = np.random.default_rng([seed, *key])
        strata = rng.permutation(pair_count) + rng.uniform(0.01, 0.99, pair_count)
        row[:pair_count] = radii * special.ndtri(strata / pair_count)
    return frequencies


@inline
def _scale_value(column: Record, value: float) -> float:
    return min(max((value - column.center) * column.inverse_bandwidth, -column.limit), column.limit)


@inline
def _impute_value(column: Record) -> float:
    """Return the column's AR(1) forecast: near its last value if it is smooth, and its mean if it is not."""
    autocorrelation = max(1.0 - 0.5 * column.change_variance / (column.variance + 1e-300), 0.0)
    return column.mean + autocorrelation * (column.last_value - column.mean)


@inline
def compute_features(
    state: Record,
    columns: FloatArray,
    is_slot_seen: BoolArray,
    frequencies: FloatArray,
    x: FloatArray,
    features: FloatArray,
    angles: FloatArray,
) -> float:
    """Write the feature vector to ``features[0]``, and return the variance that imputation adds to the target."""
    slot_count, imputation_variance = len(frequencies), 0.0
    features[0, LEVEL], linear_count = 1.0, min(slot_count, MAX_LINEAR_COUNT)
    for slot in range(linear_count):
        features[0, FIRST_SLOT + slot] = 0.0
    for start in range(0, angles.shape[1], width(angles)):
        store(angles, (0, start), zeros(angles))
    for index in range(len(columns)):
        column, value = columns[index], x[index]
        if column.slot < 0:
            if not (0 <= value < slot_count and is_slot_seen[int(value)]):
                continue
            slot, value, coordinate = int(value), 1.0, state.distance_scale
        elif column.inverse_bandwidth == 0.0:
            continue
        elif math.isnan(value):
            slot, value = int(column.slot), _impute_value(column)
            coordinate = value
            # A column that stays absent is no longer noise: the other coefficients have adapted to its absence.
            imputation_variance += column.presence * min(column.change_variance, column.variance)
        else:
            slot, value = int(column.slot), _scale_value(column, value)
            coordinate = value
        features[0, FIRST_SLOT + slot % MAX_LINEAR_COUNT] += value
        for start in range(0, angles.shape[1], width(angles)):
            store(angles, (0, start), fma(load(frequencies, (slot, start)), coordinate, load(angles, (0, start))))
    amplitude = math.sqrt(1.0 / ((state.component_count + 1) // 2))
    for start in range(0, angles.shape[1], width(angles)):
        cosines, sines = cos_and_sin(load(angles, (0, start)))
        store(angles, (0, start), cosines * amplitude)
        store(angles, (1, start), sines * amplitude)
    for component in range(state.component_count):
        features[0, FIRST_SLOT + linear_count + component] = angles[component & 1, component >> 1]
    return imputation_variance


@inline
def update_columns(state: Record, columns: FloatArray, is_slot_seen: BoolArray, x: FloatArray) -> None:
    """Update the imputation statistics, mark new labels, and request a calibration if an unscaled column varies."""
    rate = max(1.0 / (state.age + 1), _STATISTICS_RATE)
    for index in range(len(columns)):
        column, value = columns[index], x[index]
        if column.slot < 0:
            if 0 <= value < len(is_slot_seen):
                is_slot_seen[int(value)] = True
        elif column.inverse_bandwidth == 0.0:
            state.needs_calibration |= not math.isnan(value) and value != column.center
        elif math.isnan(value):
            column.last_value = _impute_value(column)
            column.presence = max(column.presence * (1.0 - _PRESENCE_RATE), 1e-12)
        else:
            value = _scale_value(column, value)
            column.change_variance += rate * ((value - column.last_value) ** 2 - column.change_variance)
            column.mean += rate * (value - column.mean)
            column.variance += rate * ((value - column.mean) ** 2 - column.variance)
            column.last_value = value
            column.presence += _PRESENCE_RATE * (1.0 - column.presence)
