"""Robust estimates of location and scale."""

import numpy as np

from fastkmcc.arrays import FloatArray

MAD_TO_STD = 1.4826  # The standard deviation of a normal distribution over its median absolute deviation.
_MAX_SCALE = 1e300
_QUANTIZATION_STEPS = 2.0**14


def compute_median(values: FloatArray) -> float:
    """Return the median of finite ``values``, without overflow."""
    half = len(values) // 2
    partitioned = np.partition(values, half)  # Vectorised for one index; np.median passes two or three.
    return float(partitioned[: len(values) - half].max() / 2 + partitioned[half] / 2)


def compute_median_magnitude(values: FloatArray, min_count: int = 1) -> float:
    """Return the lower median of the non-zero absolute values, or 0 if there are fewer than ``min_count``."""
    magnitudes = np.abs(values)
    magnitudes.sort()
    zero_count = int(magnitudes.searchsorted(0.0, side="right"))
    count = len(magnitudes) - zero_count
    return min(float(magnitudes[zero_count + (count - 1) // 2]), _MAX_SCALE) if count >= min_count else 0.0


def compute_center_and_scale(values: FloatArray, center: float | None = None) -> tuple[float, float]:
    """Return ``center`` or the median, and the scaled median of the non-zero absolute deviations from it.

    The scale estimates the standard deviation of normal values, and is 0 only if all values are equal.
    """
    if len(values) == 0:
        return 0.0, 0.0
    center = compute_median(values) if center is None else center
    half_deviation = compute_median_magnitude(values / 2 - center / 2)  # Halved, so that no difference overflows.
    return center, min(2 * MAD_TO_STD * half_deviation, _MAX_SCALE)


def standardize_values(
    values: FloatArray, center: FloatArray | float, scale: FloatArray | float, limit: float
) -> FloatArray:
    """Return ``(values − center) / scale``, clipped to ``±limit``."""
    with np.errstate(over="ignore"):
        return np.clip((values - center) / scale, -limit, limit)


def quantize_values(standardized: FloatArray) -> FloatArray:
    """Round to multiples of 2⁻¹⁴. A change of units alters the last digits, which a stochastic search would amplify."""
    return np.rint(standardized * _QUANTIZATION_STEPS) / _QUANTIZATION_STEPS
