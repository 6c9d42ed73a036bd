"""Candidate spikes and bursts: the values that the cheapest path through a series skips."""

import math

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.backends.cpu.jit import jit

MAX_BURST_LENGTH = 32
MAX_TRAILING_SPIKES = 3  # A longer run at one level that has not ended is a level shift.
# The costs of a burst, in the units of a step's cost, log(1 + (step / step_scale)²).
_OPENING_COST, _EXTENSION_COST, _MAX_SKIPPED_STEP_COST = 0.8, 0.04, 1.5
_MAX_RAMP = 5.0  # A burst reaches no farther than this multiple of its first and last steps.


def propose_spikes(values: FloatArray, step_scale: float) -> BoolArray:
    count = len(values)
    is_candidate = np.ones(count, bool)
    max_length = min(MAX_BURST_LENGTH, count // 3)
    _segment(values / step_scale, max_length, np.empty(count), np.empty(count, np.intp), is_candidate)
    return is_candidate


@jit
def _compute_step_cost(step: float) -> float:
    return math.log1p(step * step)


@jit
def _segment(values: FloatArray, max_length: int, costs: FloatArray, previous: IntArray, is_skipped: BoolArray) -> None:
    """Clear ``is_skipped`` along the cheapest path (Viterbi) that pays for its steps and for the values it skips."""
    count = len(values)
    costs[:], previous[:] = math.inf, -1
    costs[0], skipping_cost = 0.0, _OPENING_COST
    for first in range(1, max_length + 1):  # The path may start after a burst.
        step = values[first] - values[first - 1]
        if abs(step) * _MAX_RAMP >= abs(values[first] - values[0]):
            costs[first] = skipping_cost + 0.5 * _compute_step_cost(step) * (first > MAX_TRAILING_SPIKES)
        skipping_cost += _EXTENSION_COST + min(_compute_step_cost(step), _MAX_SKIPPED_STEP_COST)
    last, best_cost = count - 1, math.inf
    for start in range(count - 1):
        step = values[start + 1] - values[start]
        step_cost = _compute_step_cost(step)
        if costs[start] + step_cost <= costs[start + 1]:
            costs[start + 1], previous[start + 1] = costs[start] + step_cost, start
        if abs(step) < 0.5:
            continue
        skipping_cost, deviation = costs[start] + _OPENING_COST, 0.0
        for end in range(start + 2, min(start + max_length + 1, count) + 1):
            deviation = max(deviation, abs(values[end - 1] - values[start]))
            if deviation > _MAX_RAMP * abs(step):
                break
            # A skipped value near the last accepted one separates two bursts.
            skipping_cost += _EXTENSION_COST + _OPENING_COST * (abs(values[end - 1] - values[start]) < 0.3 * abs(step))
            if end > start + 2:  # Skipping must not save the cost of ordinary noise.
                skipping_cost += min(_compute_step_cost(values[end - 1] - values[end - 2]), _MAX_SKIPPED_STEP_COST)
            if end == count:
                total = skipping_cost + step_cost * (end - start - 1 > MAX_TRAILING_SPIKES)
                if total < best_cost:
                    last, best_cost = start, total
            elif abs(values[end] - values[end - 1]) >= max(0.5, deviation / _MAX_RAMP) and skipping_cost < costs[end]:
                crossing = values[end] - values[start]
                total = skipping_cost + _compute_step_cost(crossing / math.sqrt(end - start - 1))
                if total < costs[end] and abs(crossing) < 0.7 * deviation:
                    costs[end], previous[end] = total, start
    index = last if best_cost < costs[count - 1] else count - 1
    while index >= 0:
        is_skipped[index] = False
        index = previous[index]
