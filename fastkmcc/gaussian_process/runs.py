"""Runs of consecutive bad targets, as after a change of unit or from a stuck sensor."""

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process.dependence import is_sorted

_MIN_RUN_LENGTH, _MAX_STUCK_FRACTION, _MAX_EXPECTED_RUNS = 4, 0.25, 1e-3
_MIN_EXTREME_LENGTH, _MAX_EXTREME_FRACTION, _MIN_JUMP_RATIO = 8, 0.15, 3.0
# The mean squared score from which a run is stuck. A plateau at an extreme value is plausible: it is saturation.
_MIN_INTERIOR_SQUARED_SCORE, _MIN_EXTREME_SQUARED_SCORE, _MAX_SQUARED_SCORE = 0.5, 3.0, 16.0


def find_runs(values: FloatArray | BoolArray) -> tuple[IntArray, IntArray, BoolArray]:
    """Return the start and the length of each run of equal values, and whether it is long enough to be one event."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    lengths = np.diff(starts, append=len(values))
    return starts, lengths, lengths >= _MIN_RUN_LENGTH


def select_long_runs(mask: BoolArray) -> BoolArray:
    """Return ``mask`` without its isolated entries and short runs."""
    _, lengths, is_long = find_runs(mask)
    return mask & np.repeat(is_long, lengths)


def _find_distant_runs(target: FloatArray) -> BoolArray:
    """Return the runs of standardised targets that a wide gap separates from all others."""
    sizes = np.abs(target)
    is_far = sizes > 3 * np.quantile(sizes, 0.85)
    starts, lengths, is_displaced = find_runs(is_far)
    is_displaced &= is_far[starts]
    others = sizes[~np.repeat(is_displaced, lengths)]
    limit = 3 * max(np.quantile(others, 0.98), 1)
    is_displaced &= np.add.reduceat(sizes > limit, starts, dtype=np.intp) > 0.75 * lengths
    return np.repeat(is_displaced, lengths)


def _find_highest_run(target: FloatArray) -> slice:
    """Return the longest run that holds the highest targets and starts and ends with a jump; it may be empty."""
    order = np.argsort(-target, kind="stable")[: int(_MAX_EXTREME_FRACTION * len(target))]
    first, last, lengths = np.minimum.accumulate(order), np.maximum.accumulate(order), np.arange(1, len(order) + 1)
    is_run = (last - first + 1 == lengths) & (lengths >= _MIN_EXTREME_LENGTH) & (first > 0) & (last < len(target) - 1)
    first, last, steps = first[is_run], last[is_run], np.abs(np.diff(target))
    totals = np.append(0, np.cumsum(steps))
    mean_steps = (totals[last] - totals[first]) / (last - first)
    is_abrupt = (np.minimum(steps[first - 1], steps[last]) > _MIN_JUMP_RATIO * mean_steps) & (mean_steps > 0)
    return slice(first[is_abrupt][-1], last[is_abrupt][-1] + 1) if is_abrupt.any() else slice(0)


def label_displaced_runs(target: FloatArray) -> IntArray:
    """Number the runs of standardised targets that lie outside the range of the others; other rows get −1."""
    is_displaced = _find_distant_runs(target)
    for sign in (1, -1):
        is_displaced[_find_highest_run(sign * target)] = True
    return np.where(is_displaced, np.cumsum(np.diff(is_displaced, prepend=False) & is_displaced) - 1, -1)


def drop_explained_runs(runs: IntArray, table: FloatArray, rows: IntArray) -> IntArray:
    """Return ``runs``, the labels of ``table[rows]``, with −1 for each run that a column separates from the other rows.

    Such a run is a regime of its own: it has a label that no other row has, or values beyond all of theirs.
    """
    is_member = runs >= 0
    if not is_member.any() or is_member.all():
        return runs
    _, starts, inverse = np.unique(runs[is_member], return_index=True, return_inverse=True)
    is_explained = np.zeros(len(starts), bool)
    for column in table.T:
        cells = column[rows]
        others = np.unique(cells[~is_member & ~np.isnan(cells)])
        lower, upper = (function.reduceat(cells[is_member], starts) for function in (np.minimum, np.maximum))
        if _MIN_RUN_LENGTH * len(others) <= len(cells):
            is_explained |= (lower == upper) & ~np.isin(lower, others)
        if len(others) and not is_sorted(cells):
            is_explained |= (lower > others[-1]) | (upper < others[0])
    runs = runs.copy()
    runs[np.flatnonzero(is_member)[is_explained[inverse]]] = -1
    return runs


def label_stuck_runs(target: FloatArray) -> IntArray:
    """Number the runs of one value that are too long for that value's frequency elsewhere; other rows get −1."""
    starts, lengths, is_stuck = find_runs(target)
    if is_stuck.any():
        ordered, values = np.sort(target), target[starts]
        elsewhere = ordered.searchsorted(values, "right") - ordered.searchsorted(values, "left") - lengths
        # A slowly varying, rounded signal repeats itself far more often than its marginal frequencies imply.
        repeat_rate = 1 - 1 / np.mean(np.minimum(lengths, _MIN_RUN_LENGTH))
        probability = np.maximum((elsewhere + 1) / len(target), repeat_rate)
        is_stuck &= (elsewhere < lengths) & (len(target) * probability ** (lengths - 1) < _MAX_EXPECTED_RUNS)
    if lengths[is_stuck].sum() > _MAX_STUCK_FRACTION * len(target):  # The table is sorted by a discrete target.
        is_stuck[:] = False
    return np.repeat(np.where(is_stuck, np.cumsum(is_stuck) - 1, -1), lengths)


def select_stuck_rows(runs: IntArray, squared_scores: FloatArray, is_extreme: BoolArray) -> BoolArray:
    """Return the rows of those runs that the other rows do not predict. The rest are real plateaus.

    ``squared_scores`` are the squared errors over their inlier variances, and ``is_extreme`` marks the targets at
    an end of the range.
    """
    means = np.bincount(runs + 1, np.minimum(squared_scores, _MAX_SQUARED_SCORE)) / np.maximum(np.bincount(runs + 1), 1)
    thresholds = np.where(is_extreme, _MIN_EXTREME_SQUARED_SCORE, _MIN_INTERIOR_SQUARED_SCORE)
    return (runs >= 0) & (means[runs + 1] >= thresholds)
