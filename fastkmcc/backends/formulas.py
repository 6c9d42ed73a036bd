"""Each kernel's formula, written once for all back ends, and the record that selects one. Imports no compiler."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray

type KernelFunction = Callable[[FloatArray, FloatArray], float]
type Function = Callable[..., Any]

# Kinds up to NEGATIVE_DISTANCE are functions of the distance r; the next two, of the dot product.
GAUSSIAN, MATERN, EXPONENTIAL_SLOPE, NEGATIVE_DISTANCE, POLYNOMIAL, COSINE, USER = range(7)

KERNEL_RECORD = np.dtype(
    [
        ("kind", "i8"),
        ("rate", "f8"),  # MATERN is (constant + linear·r + quadratic·r²) · exp(−rate·r).
        ("constant", "f8"),  # POLYNOMIAL is (x·u + constant)^degree.
        ("linear", "f8"),
        ("quadratic", "f8"),
        ("degree", "i8"),
        ("paired", "i8"),  # COSINE: in this many leading panels, each odd one holds the sines of the one before.
        ("address", "i8"),  # USER: the function's address in this process.
        ("interpreted", "i8"),  # USER: whether `address` is that of a Python object.
        ("tile_loop", "i8"),  # The address of the CPU's tile loop, for the operator's precision.
    ],
    align=True,
)

_LOG2_E = math.log2(math.e)
# The Gaussian is 2^(GAUSSIAN_SCALE · r²). A back end may fold this factor into its coordinates.
GAUSSIAN_SCALE = -0.5 * _LOG2_E
# Scaled features are clipped to this magnitude: an extreme value stays distant, but its square stays finite.
MAX_COORDINATE_64, MAX_COORDINATE_32 = 1e140, 1e15
# Polynomial kernel values are clipped to this magnitude, so that their product with a coefficient of 0 is 0.
MAX_POWER_64, MAX_POWER_32 = 1e290, 1e28


def create_kernel_record(kind: int, **fields: float) -> FloatArray:
    """Return the array of one ``KERNEL_RECORD`` that tells compiled code which formula to apply."""
    record = np.zeros(1, KERNEL_RECORD)
    for name, value in {"kind": kind, **fields}.items():
        record[name] = value
    return record


def convert_to_turns(frequencies: FloatArray, phases: FloatArray) -> FloatArray:
    """Return each Fourier feature's frequencies and then its phase, in turns. Phases are reduced to [−½, ½]."""
    turns = np.column_stack([frequencies, phases]) / (2 * math.pi)
    turns[:, -1] -= np.rint(turns[:, -1])
    return turns


class Formulas(NamedTuple):
    """The kernel formulas, compiled for one back end."""

    gaussian: Function
    matern: Function
    exponential_slope: Function
    polynomial: Function


def compile_formulas(
    compile_inline: Callable[[Function], Function],
    cast: Function,
    exp2: Function,
    sqrt: Function,
    evaluate_polynomial: Function,
    where_below: Function,
) -> Formulas:
    """Return the formulas in terms of a back end's primitives, which act on its scalars or its vectors.

    ``cast`` converts a constant to the working precision. ``evaluate_polynomial(x, coefficients)`` takes the constant
    term first. ``where_below(a, b, c, d)`` is ``c if a < b else d``.
    """

    def evaluate_gaussian(scaled_squared_distance: Any) -> Any:
        return exp2(scaled_squared_distance)

    def evaluate_matern(squared_distance: Any, rate: float, coefficients: tuple[float, float, float]) -> Any:
        distance = sqrt(squared_distance)
        return evaluate_polynomial(distance, coefficients) * exp2(distance * (rate * cast(-_LOG2_E)))

    def evaluate_exponential_slope(squared_distance: Any) -> Any:
        distance = sqrt(squared_distance)
        return where_below(cast(0.0), distance, exp2(distance * cast(-_LOG2_E)) / distance, cast(0.0))

    def evaluate_polynomial_kernel(product: Any, offset: float, degree: int, limit: float) -> Any:
        base = product + offset
        power = base
        for _ in range(degree - 1):
            power = power * base
        power = where_below(power, limit, power, limit)
        return where_below(power, -limit, -limit, power)

    return Formulas(
        compile_inline(evaluate_gaussian),
        compile_inline(evaluate_matern),
        compile_inline(evaluate_exponential_slope),
        compile_inline(evaluate_polynomial_kernel),
    )
