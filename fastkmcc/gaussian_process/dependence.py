"""Which rows belong together: groups, time order and duplicates."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray, IntArray

type ValidationScheme = Literal["random", "groups", "time"]

_MIN_AUTOCORRELATION, _MIN_Z_SCORE = 0.2, 4.0
_BATCH_COUNT = 8


class Dependence(NamedTuple):
    groups: IntArray | None = None
    times: FloatArray | None = None  # From 0 to 1.

    @property
    def scheme(self) -> ValidationScheme:
        return "groups" if self.groups is not None else "random" if self.times is None else "time"

    @property
    def is_present(self) -> bool:
        return self.scheme != "random"

    def take(self, rows: Any) -> Dependence:
        return Dependence(*(None if field is None else field[rows] for field in self))

    def sort_rows(self) -> IntArray:
        """Return an order in which correlated rows are adjacent."""
        return np.lexsort([field for field in (self.times, self.groups) if field is not None])

    def compute_lags(self, dtype: DTypeLike) -> FloatArray:
        assert self.times is not None
        return np.abs(self.times[:, None] - self.times).astype(dtype)

    def compute_correlations(self, correlation_time: float, dtype: DTypeLike) -> FloatArray:
        """Return ``[same group] · exp(−lag / correlation_time)``: a group effect and an Ornstein–Uhlenbeck process."""
        same_group = True if self.groups is None else self.groups[:, None] == self.groups
        if self.times is None:
            return np.asarray(same_group, dtype)
        return np.exp(-np.minimum(self.compute_lags(dtype) / correlation_time, 30)) * same_group


def compute_autocorrelation(errors: FloatArray) -> float:
    """Return the rank correlation of consecutive values."""
    ordered = np.sort(errors)
    ranks = (ordered.searchsorted(errors, "left") + ordered.searchsorted(errors, "right")).astype(np.float64)
    ranks -= ranks.mean()
    return float(ranks[1:] @ ranks[:-1] / (ranks @ ranks)) if ranks.any() else 0.0


def estimate_effective_fraction(errors: FloatArray) -> float:
    """Return the effective sample size of errors in sequence over their count, by the method of batch means."""
    means = np.array([batch.mean() for batch in np.array_split(errors, min(_BATCH_COUNT, len(errors)))])
    return min(1.0, len(means) * (errors.var() + 1e-30) / (len(errors) * means.var() + 1e-30))


def is_autocorrelated(errors: FloatArray) -> bool:
    return compute_autocorrelation(errors) > max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / np.sqrt(max(len(errors), 1)))


def is_sorted(values: FloatArray, is_categorical: bool = False) -> bool:
    """Return whether a column that is not constant is monotonic or, if categorical, has each code in one run."""
    steps = np.diff(values[~np.isnan(values)])
    steps = steps[steps != 0]
    if is_categorical and 0 < len(steps) < len(values) / 2:
        return len(steps) < len(np.unique(values))
    return not is_categorical and len(steps) > 0 and bool(abs(np.sign(steps).mean()) > 0.96)


def _label_rows(table: FloatArray) -> IntArray:
    """Return equal labels for equal rows, from a 64-bit hash."""
    hashes = np.zeros(len(table), np.uint64)
    for column in table.T:
        hashes = (hashes ^ np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return np.unique(hashes, return_inverse=True)[1]


def _count_pairs(labels: IntArray) -> float:
    counts = np.bincount(labels).astype(np.float64)
    return float(counts @ (counts - 1)) / 2


def collapse_duplicates(table: FloatArray, target: FloatArray, weights: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the row that represents each row, and the weights of the representatives.

    Identical rows are merged unless chance explains them: that is, unless rows with equal features have equal targets
    about as often as any two rows do. Targets at equal features keep their relative frequencies.
    """
    rows, inputs = np.arange(len(target)), _label_rows(table)
    if (input_pairs := _count_pairs(inputs)) == 0:
        return rows, weights
    _, first, labels = np.unique(_label_rows(np.column_stack([inputs, target])), return_index=True, return_inverse=True)
    if len(first) < 2:
        return rows, weights
    chance = _count_pairs(np.unique(target[first], return_inverse=True)[1]) / (len(first) * (len(first) - 1) / 2)
    if _count_pairs(labels) / input_pairs <= min(10 * chance, (1 + chance) / 2):
        return rows, weights
    copies = np.bincount(inputs) / np.bincount(inputs[first])
    return first[labels], np.bincount(labels, weights)[labels] / copies[inputs]
