"""The kernel formulas, applied to a tile of squared distances or of dot products."""

import numba
import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.backends.cpu.simd import by_precision, load, polynomial, sqrt, store, where_below, width
from fastkmcc.backends.cpu.vector_math import exp2
from fastkmcc.backends.formulas import (
    EXPONENTIAL_SLOPE,
    GAUSSIAN,
    GAUSSIAN_SCALE,
    MATERN,
    MAX_POWER_32,
    MAX_POWER_64,
    NEGATIVE_DISTANCE,
    POLYNOMIAL,
    compile_formulas,
)

# A float64 constant takes the precision of the vector that it meets.
_evaluate_gaussian, _evaluate_matern, _evaluate_exponential_slope, _evaluate_polynomial = compile_formulas(
    numba.njit(inline="always"), np.float64, exp2, sqrt, polynomial, where_below
)


@inline
def apply_profile(kind: int, kernel: Record, tile: FloatArray, row: int, first: int, last: int) -> None:
    """Convert ``tile[row, first:last]`` to kernel values, in place. The tile loop has already taken any cosines."""
    columns = range(first, last, width(tile))
    if kind == GAUSSIAN:
        for column in columns:
            store(tile, (row, column), _evaluate_gaussian(load(tile, (row, column)) * GAUSSIAN_SCALE))
    elif kind == MATERN:
        rate, coefficients = kernel.rate, (kernel.constant, kernel.linear, kernel.quadratic)
        for column in columns:
            store(tile, (row, column), _evaluate_matern(load(tile, (row, column)), rate, coefficients))
    elif kind == EXPONENTIAL_SLOPE:
        for column in columns:
            store(tile, (row, column), _evaluate_exponential_slope(load(tile, (row, column))))
    elif kind == NEGATIVE_DISTANCE:
        for column in columns:
            store(tile, (row, column), 0.0 - load(tile, (row, column)))
    elif kind == POLYNOMIAL:
        offset, degree, limit = kernel.constant, kernel.degree, by_precision(tile, MAX_POWER_64, MAX_POWER_32)
        for column in columns:
            store(tile, (row, column), _evaluate_polynomial(load(tile, (row, column)), offset, degree, limit))
