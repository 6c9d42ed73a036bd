"""Sparsification: a row becomes a new center, merges into the nearest one, or replaces an evicted one."""

import math
from dataclasses import dataclass

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.backends.cpu.simd import load, width
from fastkmcc.backends.cpu.tiles import PANEL, fill_group
from fastkmcc.backends.formulas import NEGATIVE_DISTANCE
from fastkmcc.online.averaging import LAST, MEAN
from fastkmcc.online.records import Count, make_record_dtype

# The kernel, the scaling, the panels, the centers in the user's units, their coefficients and their usage.
type CenterArrays = tuple[Record, FloatArray, FloatArray, FloatArray, FloatArray, FloatArray]

KEEP_ALL, WINDOW, BUDGET = range(3)


@dataclass
class DictionarySettings:
    policy: int
    limit: int
    merge_distance: float  # Distances here are squared, in bandwidths. Negative: no merging.
    count: int


@dataclass
class EvictionState:
    eviction_index: Count  # The oldest slot of a window; the slot that a budget examines next.
    mean_log_distance: float  # From a row to its nearest center.
    distance_count: Count


DICTIONARY_DTYPE = make_record_dtype(DictionarySettings, EvictionState)
# Rows of `usage`, which only a budget stores.
LAST_USED, DIAGONAL = 0, 1

_NOVELTY_THRESHOLD = math.log(9.0)  # A row at three times the typical distance from every center is in a new region.
_STALE_FACTOR = 4  # A center is stale when it has been unused for this many times `limit` rows.


@inline
def _find_maximum(values: FloatArray, row: int, count: int) -> float:
    vector_end = count - count % width(values)
    maxima = simd.zeros(values) - math.inf
    for column in range(0, vector_end, width(values)):
        maxima = simd.maximum(maxima, load(values, (row, column)))
    best = simd.reduce_max(maxima)
    for column in range(vector_end, count):
        best = values[row, column] if values[row, column] > best else best
    return best


@inline
def _find_nearest_center(
    arrays: CenterArrays,
    count: int,
    point: FloatArray,
    rows: FloatArray,
    row: int,
    values: FloatArray,
    excluded_slot: int,
) -> tuple[int, float]:
    """Return the nearest center and its squared distance. ``rows[row]`` and ``values[row]`` belong to ``point``."""
    kernel, scaling, panels, centers = arrays[:4]
    best = _find_maximum(values, row, count) if excluded_slot < 0 and kernel.kind < NEGATIVE_DISTANCE else 0.0
    if best < 1e-30:  # The kernel's values do not rank the distances.
        scaled, row = rows[row : row + 1], len(values) - 1
        fill_group(np.intp(NEGATIVE_DISTANCE), kernel, scaled, panels, np.intp(0), count, values[row:], np.intp(0))
        if excluded_slot >= 0:
            values[row, excluded_slot] = -math.inf
        best = _find_maximum(values, row, count)
    # Near ties are common on a grid. They are resolved in float64, so that both precisions select the same center.
    nearest, min_distance = 0, math.inf
    for column in range(0, count, width(values)):
        candidates = simd.lanes_at_least(load(values, (row, column)), best - 1e-4 * abs(best))
        while candidates:
            slot = column + simd.find_first_lane(candidates)
            if slot >= count:
                break
            candidates &= candidates - 1
            distance = 0.0
            for feature in range(len(point)):
                difference = (point[feature] - centers[slot, feature]) * scaling[1, feature]
                distance += difference * difference
            if distance < min_distance:
                nearest, min_distance = slot, distance
    return nearest, min(min_distance, 1e300)


@inline
def _select_eviction_slot(dictionary: Record, usage: FloatArray, row_count: int, distance: float) -> int:
    """Return the slot that a is_full budget evicts for a row at squared ``distance`` from its nearest center, or −1."""
    if distance == 0.0:
        return -1
    dictionary.distance_count += 1
    excess = math.log(distance) - dictionary.mean_log_distance
    dictionary.mean_log_distance += excess / min(dictionary.distance_count, _STALE_FACTOR * dictionary.limit)
    if excess > _NOVELTY_THRESHOLD and dictionary.distance_count > 1:
        oldest = 0
        for slot in range(dictionary.count):
            if usage[LAST_USED, slot] < usage[LAST_USED, oldest]:
                oldest = slot
        return oldest
    if row_count - usage[LAST_USED, dictionary.eviction_index] <= _STALE_FACTOR * dictionary.limit:
        dictionary.eviction_index = (
            dictionary.eviction_index + 1 if dictionary.eviction_index + 1 < dictionary.limit else 0
        )
        return -1
    return dictionary.eviction_index if excess > 0.0 else -1


@inline
def _compute_projection(value: float, diagonal: float) -> float:
    """Return the coefficient of ``K(point, ·)`` projected onto ``K(center, ·)``, given their kernel ``value``."""
    return value / diagonal if diagonal > 0.0 else 0.0


@inline
def _merge_evicted_center(arrays: CenterArrays, count: int, slot: int, rows: FloatArray, values: FloatArray) -> None:
    """Project an evicted center's term onto its nearest neighbour."""
    kernel, _scaling, panels, centers, coef, usage = arrays
    scratch_row = len(values) - 1
    for feature in range(rows.shape[1]):
        rows[scratch_row, feature] = panels[slot // PANEL, feature, slot % PANEL]
    nearest_index, _ = _find_nearest_center(arrays, count, centers[slot], rows, scratch_row, values, slot)
    first = nearest_index - nearest_index % PANEL
    fill_group(
        kernel.kind,
        kernel,
        rows[scratch_row : scratch_row + 1],
        panels,
        first,
        nearest_index + 1,
        values[scratch_row:],
        np.intp(0),
    )
    share = _compute_projection(values[scratch_row, nearest_index - first], usage[DIAGONAL, nearest_index])
    coef[LAST, nearest_index] += share * coef[LAST, slot]
    coef[MEAN, nearest_index] += share * coef[MEAN, slot]


@inline
def choose_slot(
    dictionary: Record,
    arrays: CenterArrays,
    point: FloatArray,
    rows: FloatArray,
    row: int,
    values: FloatArray,
    row_count: int,
) -> tuple[int, float, bool]:
    """Return the slot for a row's term, the share of the term that goes there, and whether the row is its center."""
    coef, usage = arrays[4:]
    is_full = dictionary.policy != KEEP_ALL and dictionary.count == dictionary.limit
    slot = dictionary.eviction_index if is_full else dictionary.count
    if dictionary.count and (dictionary.merge_distance >= 0.0 or (is_full and dictionary.policy == BUDGET)):
        nearest, distance = _find_nearest_center(arrays, dictionary.count, point, rows, row, values, np.intp(-1))
        if distance <= dictionary.merge_distance:
            return nearest, 1.0, False
        if is_full and dictionary.policy == BUDGET:
            slot = _select_eviction_slot(dictionary, usage, row_count, distance)
            if slot < 0:
                return nearest, _compute_projection(values[row, nearest], usage[DIAGONAL, nearest]), False
            if dictionary.count > 1:
                _merge_evicted_center(arrays, dictionary.count, slot, rows, values)
    if not is_full:
        dictionary.count += 1
    elif dictionary.policy == WINDOW:
        dictionary.eviction_index = slot + 1 if slot + 1 < dictionary.limit else 0
    coef[LAST, slot] = coef[MEAN, slot] = 0.0
    return slot, 1.0, True
