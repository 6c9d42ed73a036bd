"""The automatic settings, estimated from a sample of rows. Each is equivariant to the data's units and offsets."""

import math
import warnings
from functools import lru_cache

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.online.settings import Settings
from fastkmcc.online.weighting import compute_auto_sigma
from fastkmcc.preprocessing.scales import compute_median, compute_median_magnitude

NORMAL_RANGE = 3.29  # From the 5% to the 95% quantile of a normal distribution, in standard deviations.
_BANDWIDTH_FACTOR = 0.6  # In standard deviations, times √n_features.
_TAIL_FRACTION = 0.05
_MAX_RANGE_GROWTH = 8.0
_SORT_BLOCK_SIZE = 2**15
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 2**10, 2**13
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
_KERNEL_SUPPORT = 12.0  # In bandwidths; every stationary kernel is below 1e-5 at this distance.


def count_idle_rows(X: FloatArray, y: FloatArray) -> int:
    """Return the length of a leading run of identical rows, which carries no information on later scales."""
    if len(y) < 3 or y[1] != y[0] or (X[1] != X[0]).any():
        return 0
    idle_count = int(np.argmax((y != y[0]) | (X[0] != X).any(axis=1)))
    return idle_count if min(idle_count, len(y) - idle_count) >= 8 else 0


@lru_cache(maxsize=4)
def sample_row_indices(row_count: int, sample_size: int) -> IntArray:
    """Return one index from each of ``sample_size`` equal strata, or all indices if there are no more."""
    if row_count <= sample_size:
        return np.arange(row_count)
    strata = np.arange(sample_size)
    offsets = np.modf(strata * _GOLDEN_SECTION)[0]  # A low-discrepancy sequence aliases with no period in the data.
    return ((strata + offsets) * (row_count / sample_size)).astype(np.intp)


def compute_column_ranges(X: FloatArray, origins: FloatArray | None, min_count: int) -> tuple[FloatArray, FloatArray]:
    """Return each column's median and 5–95% range.

    Where that range is 0, return the median non-zero deviation from ``origins``, which default to the medians.
    """
    # Sorting every row of a large table would take as long as learning it.
    rows = sample_row_indices(len(X), min(max(len(X) // 16, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE))
    sample = X.take(rows, axis=0) if X.flags.c_contiguous else X[rows]
    row_count, n_features = sample.shape
    tail = math.ceil(_TAIL_FRACTION * (row_count - 1)) if row_count >= 5 else 0  # Rounded up to exclude one outlier.
    quantiles, step = np.empty((3, n_features)), max(1, _SORT_BLOCK_SIZE // row_count)
    for start in range(0, n_features, step):
        # Two copies, since a transpose is fast only within the cache.
        columns = np.ascontiguousarray(sample[:, start : start + step], np.result_type(X, np.float32)).T.copy()
        columns.sort()
        quantiles[:, start : start + step] = columns[:, [tail, (row_count - 1) // 2, -1 - tail]].T
    medians, ranges = quantiles[1], quantiles[2] - quantiles[0]
    for column in (ranges == 0).nonzero()[0]:
        origin = (medians if origins is None else origins)[column]
        ranges[column] = compute_median_magnitude(X[:, column] - origin, min_count)
    return medians, ranges


def calibrate_features(settings: Settings, X: FloatArray, previous: FloatArray | None, min_count: int) -> FloatArray:
    """Return the offsets and inverse bandwidths. The inverse bandwidth of a constant column is 0.

    ``previous`` is the scaling of a model that has already learned; only its constant columns change.
    """
    if previous is not None and settings.bandwidths is not None:
        return previous
    if settings.bandwidths is not None:
        # Here the offsets only preserve precision, so a few rows suffice.
        offsets = compute_column_ranges(X[:: -(-len(X) // 64)], None, 1)[0] * settings.kernel.stationary
        return np.array([offsets, 1 / settings.bandwidths])
    medians, ranges = compute_column_ranges(X, None if previous is None else previous[0], min_count)
    scaling = np.array([medians, np.zeros(len(medians))]) if previous is None else previous.copy()
    starts_varying = (scaling[1] == 0) & (ranges > 1e-300)
    varying_count = np.count_nonzero(starts_varying | (scaling[1] > 0))
    scaling[1, starts_varying] = NORMAL_RANGE / ranges[starts_varying] / (_BANDWIDTH_FACTOR * math.sqrt(varying_count))
    return scaling


def exceeds_scaling(X: FloatArray, scaling: FloatArray) -> bool:
    """Return whether a column's range is over ``_MAX_RANGE_GROWTH`` times the one that it was calibrated on."""
    if len(X) < 16:
        return False
    expected = NORMAL_RANGE / (_BANDWIDTH_FACTOR * math.sqrt(X.shape[1]))
    return bool((compute_column_ranges(X, None, len(X))[1] * scaling[1] > _MAX_RANGE_GROWTH * expected).any())


def _compute_median_difference(values: FloatArray, others: FloatArray | float, min_count: int = 1) -> float:
    """Return ``compute_median_magnitude(values − others)``, from a sample if it has enough non-zero differences."""
    if len(values) > 4 * _MIN_SAMPLE_SIZE:
        rows = sample_row_indices(len(values), _MIN_SAMPLE_SIZE)
        differences = values[rows] - (others if isinstance(others, float) else others[rows])
        if median := compute_median_magnitude(differences, _MIN_SAMPLE_SIZE // 2):
            return median
    return compute_median_magnitude(values - others, min_count)


def calibrate_target(settings: Settings, y: FloatArray, states: FloatArray) -> None:
    """Set the intercept and the initial scales of σ."""
    min_count = 1 if len(y) < 4 else 2  # A single deviating value among equal ones is an outlier, and gives no scale.
    state, center = states[0], compute_median(y)
    spread = _compute_median_difference(y, center, min_count)
    change = _compute_median_difference(y[1:], y[:-1]) if spread else 0.0
    error = spread if settings.fit_intercept else compute_median_magnitude(y, min_count)
    state["intercept"], state["intercept_offset"] = center * settings.fit_intercept, 0.0
    for name in ("last_target", "constant_target", "target_center", "min_target", "max_target"):
        state[name] = center
    state["is_target_constant"], state["target_spread"] = spread == 0, spread
    state["median_error"], state["median_change"], state["target_unit"] = error, change, error or 1.0
    state["sigma"] = compute_auto_sigma(error, change) if settings.sigma is None else settings.sigma


def warn_if_too_narrow(settings: Settings, X: FloatArray) -> None:
    """Warn if a given bandwidth makes all off-diagonal kernel values negligible."""
    if settings.bandwidths is None or not settings.kernel.stationary or len(X) < 10:
        return
    for others in (X[:128], X[:: -(-X.size // 2**22)]):  # The first sample nearly always suffices.
        for probe in X[:: -(-len(X) // 8)]:
            distances = np.linalg.norm(np.subtract(others, probe, dtype=np.float64) / settings.bandwidths, axis=1)
            if np.count_nonzero(distances < _KERNEL_SUPPORT) > 1:  # One may be the probe itself.
                return
    warnings.warn(
        f"bandwidth={settings.bandwidths.min():g} is too narrow: all off-diagonal kernel values are zero, so the model "
        'can only reproduce its training rows. Give it in the units of X, or pass "auto".',
        stacklevel=2,
    )
