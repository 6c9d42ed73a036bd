"""One Kalman filter: a level with a damped slope, plus coefficients that follow an Ornstein–Uhlenbeck process.

The stationary distribution of that process is the prior, so the covariance is bounded even in directions that no row
excites. Only the lower triangle is stored, which keeps it symmetric; the upper triangle holds zeros.
"""

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import Record, inline
from fastkmcc.backends.cpu.simd import fma, load_strip, reduce_sum, store, strip_width, strip_zeros
from fastkmcc.online.recursive.state import FIRST_SLOT, LEVEL, SLOPE

SLOPE_DAMPING = 0.9
MAX_LEVEL_VARIANCE = 1e4


@inline
def compute_dot(left: FloatArray, left_row: int, right: FloatArray, right_row: int, size: int) -> float:
    """Return the dot product of two rows, one of which is zero from ``size`` on."""
    sums = strip_zeros(left)
    for start in range(0, size, strip_width(left)):
        sums = fma(load_strip(left, (left_row, start)), load_strip(right, (right_row, start)), sums)
    return reduce_sum(sums)


@inline
def project_covariance(member: Record, covariance: FloatArray, features: FloatArray, out: FloatArray, at: int) -> float:
    """Write ``P z`` to ``out[at]``, and return ``zᵀ P z``."""
    for start in range(0, member.size, strip_width(out)):
        store(out, (at, start), strip_zeros(out))
    for index in range(member.size):
        row, feature, sums = member.first_row + index, features[0, index], strip_zeros(out)
        for start in range(0, index + 1, strip_width(out)):
            values = load_strip(covariance, (row, start))
            sums = fma(values, load_strip(features, (0, start)), sums)
            store(out, (at, start), fma(values, feature, load_strip(out, (at, start))))
        out[len(out) - 1, index] = reduce_sum(sums) - covariance[row, index] * feature
    for index in range(member.size):
        out[at, index] += out[len(out) - 1, index]
    return max(compute_dot(out, at, features, 0, member.size), 0.0)


@inline
def update_member(
    member: Record,
    coef: FloatArray,
    covariance: FloatArray,
    projections: FloatArray,
    at: int,
    error: float,
    precision: float,
    forgetting: float,
) -> None:
    """Apply the measurement update with gain ``precision · P z``, then the coefficients' time update.

    ``projections[at]`` is ``P z``, and the last row of ``projections`` is scratch.
    """
    retention, scratch = 1.0 - forgetting, len(projections) - 1
    for start in range(0, member.size, strip_width(projections)):
        store(projections, (scratch, start), strip_zeros(projections))
    for index in range(member.size):
        row, projection = member.first_row + index, projections[at, index]
        decay = retention if index >= FIRST_SLOT else 1.0
        coef[at, index] = decay * (coef[at, index] + precision * projection * error)
        projections[scratch, index] = projection  # Filled up to the diagonal only, so the upper triangle stays zero.
        gain, factor = -precision * projection, decay * decay
        for start in range(0, index + 1, strip_width(projections)):
            values = fma(load_strip(projections, (scratch, start)), gain, load_strip(covariance, (row, start)))
            store(covariance, (row, start), values * factor)
    if forgetting > 0.0:
        for index in range(FIRST_SLOT, member.size):
            row = member.first_row + index
            covariance[row, LEVEL] *= 1.0 / retention  # These two states do not decay.
            covariance[row, SLOPE] *= 1.0 / retention
            covariance[row, index] += 1.0 - retention * retention


@inline
def add_level_variance(member: Record, covariance: FloatArray, variance: float) -> None:
    current = covariance[member.first_row, LEVEL]
    covariance[member.first_row, LEVEL] += max(min(variance, MAX_LEVEL_VARIANCE - current), 0.0)


@inline
def advance_level(member: Record, coef: FloatArray, covariance: FloatArray, at: int) -> None:
    """Apply the time update of the level and its slope."""
    if member.slope_noise > 0.0:
        level, slope = member.first_row + LEVEL, member.first_row + SLOPE
        coef[at, LEVEL] += coef[at, SLOPE]
        coef[at, SLOPE] *= SLOPE_DAMPING
        covariance[level, LEVEL] += 2.0 * covariance[slope, LEVEL] + covariance[slope, SLOPE]
        covariance[slope, LEVEL] = SLOPE_DAMPING * (covariance[slope, LEVEL] + covariance[slope, SLOPE])
        covariance[slope, SLOPE] = SLOPE_DAMPING**2 * covariance[slope, SLOPE] + member.slope_noise
        for row in range(member.first_row + FIRST_SLOT, member.first_row + member.size):
            covariance[row, LEVEL] += covariance[row, SLOPE]
            covariance[row, SLOPE] *= SLOPE_DAMPING
    add_level_variance(member, covariance, member.level_noise)


@inline
def initialize_diffuse(
    member: Record, coef: FloatArray, covariance: FloatArray, features: FloatArray, at: int, target: float, noise: float
) -> None:
    """Learn the first row exactly under a flat prior on the level, which leaves the intercept unpenalised."""
    coef[at, LEVEL], covariance[member.first_row, LEVEL] = target, noise
    for index in range(FIRST_SLOT, member.size):
        covariance[member.first_row + index, LEVEL] = -features[0, index]
        covariance[member.first_row, LEVEL] += features[0, index] ** 2
