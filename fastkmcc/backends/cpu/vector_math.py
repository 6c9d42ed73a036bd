"""Vector ``exp``, ``cos``, ``sin`` and dot product. Numba's own ``exp`` and ``cos`` make a library call per lane."""

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import inline
from fastkmcc.backends.cpu.simd import (
    FAST_DIVISION,
    FRACTION_BITS,
    Vector,
    by_precision,
    fma,
    load,
    maximum,
    nearest_integer,
    polynomial,
    power_of_two,
    reduce_sum,
    width,
    zeros,
)

# Chebyshev fits, constant term first, each within an ulp of its precision.
# 2^r for r in [−½, ½]:
_EXP2_WIDE_64 = (
    1.0,
    0.6931471805599453,
    0.24022650695910097,
    0.0555041086648216,
    0.009618129107606888,
    0.0013333558146416936,
    0.0001540353044173605,
    1.525273382983612e-05,
    1.321544258792169e-06,
    1.0178062445845774e-07,
    7.072585949269223e-09,
    4.4549605981865186e-10,
)
_EXP2_32 = (1.0, 0.69314718803, 0.24022650761, 0.05550357114, 0.00961808256, 0.00133908634, 0.00015453163)
# 2^r for r in [−1/32, 1/32]:
_EXP2_NARROW_64 = (
    1.0,
    0.6931471805599468,
    0.24022650695910086,
    0.05550410865209357,
    0.009618129106525682,
    0.001333381881538924,
    0.0001540375624545771,
)
_EXP2_64 = _EXP2_NARROW_64 if FRACTION_BITS else _EXP2_WIDE_64
# √2 · sin(πr) / r and √2 · cos(πr), in powers of r², for r in [−½, ½]:
_SINE_64 = (
    4.442882938158366,
    -7.308249499995179,
    3.606476571448815,
    -0.8474880241137543,
    0.11617181591508294,
    -0.010423269190210157,
    0.0006590051576402603,
    -2.988746242341231e-05,
)
_SINE_32 = (4.44288291905, -7.30824567684, 3.60635402513, -0.84611041387, 0.10982204434)
_COSINE_64 = (
    1.4142135623730951,
    -6.978864199638876,
    5.739885734946354,
    -1.888346717030254,
    0.3328077687709919,
    -0.03649645205452199,
    0.002728804649905714,
    -0.00014787943797119497,
    5.868370187285554e-06,
)
_COSINE_32 = (1.41421349594, -6.97885090878, 5.73945958198, -1.88355282147, 0.31067786284)
# The same two times a common factor, so only their ratio is exact. That takes half the terms, and a division.
_SCALED_SINE = (247.90461390803407, -336.1702387851455, 95.13690434538607, -6.942062418769023, 0.0707851542282944)
_SCALED_COSINE = (78.91048943750289, -366.6114150609085, 211.50635583156924, -30.76410635192636, 1.0)


@inline
def exp2(power: Vector) -> Vector:
    """Return ``2^power`` for powers up to 0. Results below the smallest normal number are 0 or subnormal."""
    bias = by_precision(power, 1023.0, 127.0)
    # Adding this rounds the power, and leaves it, biased, in the lowest bits.
    rounding_constant = by_precision(power, 2.0 ** (52 - FRACTION_BITS), 2.0**23) + bias
    power = maximum(power, -bias)  # A biased exponent of 0 encodes 0.0.
    rounded = power + rounding_constant
    remainder = power - (rounded - rounding_constant)
    return polynomial(remainder, by_precision(power, _EXP2_64, _EXP2_32)) * power_of_two(rounded)


@inline
def _reduce_angle(turns: Vector) -> tuple[Vector, Vector]:
    """Return the angle reduced to [−½, ½] turns, which is exact at any size, and its square."""
    reduced = turns - nearest_integer(turns)
    return reduced, reduced * reduced


@inline
def cos(turns: Vector) -> Vector:
    """Return the cosine of ``2π · turns``, from that of half the angle."""
    half_cosine = polynomial(_reduce_angle(turns)[1], by_precision(turns, _COSINE_64, _COSINE_32))
    return fma(half_cosine, half_cosine, -1.0)


@inline
def cos_and_sin(turns: Vector) -> tuple[Vector, Vector]:
    """Return the cosine and sine of ``2π · turns``, from those of half the angle."""
    reduced, square = _reduce_angle(turns)
    if by_precision(turns, FAST_DIVISION, False):
        half_sine, half_cosine = reduced * polynomial(square, _SCALED_SINE), polynomial(square, _SCALED_COSINE)
        cosine_squared = half_cosine * half_cosine
        scale = 2.0 / fma(half_sine, half_sine, cosine_squared)
        return fma(scale, cosine_squared, -1.0), scale * (half_sine * half_cosine)
    half_sine = reduced * polynomial(square, by_precision(turns, _SINE_64, _SINE_32))
    half_cosine = polynomial(square, by_precision(turns, _COSINE_64, _COSINE_32))
    return fma(half_cosine, half_cosine, -1.0), half_sine * half_cosine


@inline
def dot(values: FloatArray, row: int, coef: FloatArray, output: int, first: int, last: int) -> float:
    """Return ``values[row, : last − first] @ coef[output, first:last]``; ``coef`` is 0 to the end of that vector."""
    partial = zeros(values)
    for column in range(0, last - first, width(values)):
        partial = fma(load(values, (row, column)), load(coef, (output, first + column)), partial)
    return reduce_sum(partial)
