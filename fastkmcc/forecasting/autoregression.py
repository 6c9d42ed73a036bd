"""Stationary autoregressions: estimation, multi-step prediction and interpolation."""

import math

import numpy as np
from scipy.linalg import solveh_banded

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu.jit import jit


def fit_autoregression(values: FloatArray, max_order: int) -> FloatArray:
    """Return the coefficients of lags 1, 2, … by Burg's method, which is always stable. BIC selects the order.

    ``values`` must be centred.
    """
    max_order = min(max_order, len(values) // 5)
    coefficients = np.zeros((max_order + 1, max_order))
    order = _run_burg(values.copy(), values.copy(), coefficients)
    return coefficients[order, :order]


@jit
def _run_burg(forward: FloatArray, backward: FloatArray, coefficients: FloatArray) -> int:
    """Write the coefficients of each order in its row, and return the best order. The errors are overwritten."""
    count, best_order, criterion, best_criterion = len(forward), 0, 0.0, 0.0
    for order in range(1, len(coefficients)):
        later, earlier, energy, product = forward[order:], backward[: count - order], 0.0, 0.0
        for index in range(len(later)):
            energy += later[index] ** 2 + earlier[index] ** 2
            product += later[index] * earlier[index]
        if energy <= 1e-20 * count:
            break
        reflection = 2 * product / energy * (1 - 1e-9)
        for index in range(len(later)):
            error = later[index]
            later[index] = error - reflection * earlier[index]
            earlier[index] -= reflection * error
        for lag in range(order - 1):
            coefficients[order, lag] = (
                coefficients[order - 1, lag] - reflection * coefficients[order - 1, order - 2 - lag]
            )
        coefficients[order, order - 1] = reflection
        criterion += count * math.log1p(-(reflection**2)) + math.log(count)
        if criterion < best_criterion:
            best_order, best_criterion = order, criterion
    return best_order


def compute_lead_coefficients(coefficients: FloatArray, max_lead: int) -> FloatArray:
    """Return a matrix whose row ``h − 1`` predicts ``h`` steps ahead from the last values, newest first."""
    order = len(coefficients)
    if order == 0:
        return np.zeros((max_lead, 0))
    transition = np.eye(order, k=-1)
    transition[0] = coefficients
    rows = coefficients[None]
    while len(rows) < max_lead:
        rows, transition = np.vstack([rows, rows @ transition]), transition @ transition
    return rows[:max_lead]


def interpolate_missing(values: FloatArray, is_missing: BoolArray, coefficients: FloatArray) -> FloatArray:
    """Return each value's conditional mean given all the other values that are not missing.

    The missing values minimize the squared forward and backward innovations (Janssen's least-squares interpolation).
    """
    order, count = len(coefficients), len(values)
    precision = _compute_precision_bands(np.append(1.0, -coefficients), count)
    filled = np.where(is_missing, 0.0, values)
    missing = np.flatnonzero(is_missing)
    if len(missing):
        bands = np.zeros((min(order + 1, len(missing)), len(missing)))
        for offset, band in enumerate(bands):
            earlier = missing[: len(missing) - offset]
            distance = missing[offset:] - earlier
            band[: len(earlier)] = precision[np.minimum(distance, order), earlier] * (distance <= order)
        bands[0] *= 1 + 1e-10
        filled[missing] = solveh_banded(bands, -_multiply(precision, filled)[missing], lower=True, check_finite=False)
    return filled - _multiply(precision, filled) / precision[0]


def _compute_precision_bands(polynomial: FloatArray, count: int) -> FloatArray:
    """Return the bands of the normal matrix: entry ``[k, t]`` couples the values at ``t`` and ``t + k``."""
    order = len(polynomial) - 1
    bands = np.zeros((order + 1, count))
    for offset, band in enumerate(bands):
        products = polynomial[: order + 1 - offset] * polynomial[offset:]
        products = products + products[::-1]
        partial_sums = products.cumsum()
        band[: count - offset] = partial_sums[-1]
        band[: len(products)] = partial_sums
        band[count - order - 1 : count - offset] = partial_sums[::-1]
    return bands


def _multiply(bands: FloatArray, vector: FloatArray) -> FloatArray:
    product = bands[0] * vector
    for offset in range(1, len(bands)):
        product[:-offset] += bands[offset, :-offset] * vector[offset:]
        product[offset:] += bands[offset, :-offset] * vector[:-offset]
    return product
