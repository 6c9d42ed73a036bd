"""The compiled expectation step of the noise mixture."""

import math

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import jit

SCALE_COUNT = 6  # The components before the gross ones.
_PRECISION, _DISTURBED, _GROSS, _VARIANCE_SCORE, _LOG_DENSITY = range(5)


@jit
def compute_posteriors(
    rows: FloatArray,
    components: FloatArray,
    separation: float,
    scratch: FloatArray,
    counts: FloatArray,
    out: FloatArray,
) -> None:
    """Write the five statistics of each row to ``out``, and add its responsibilities to ``counts``.

    ``rows`` holds the fields of ``Residuals``, then the inlier variances. ``components`` holds shares, means and added
    variances. A gross component is thinned for errors within about ``separation`` inlier standard deviations.
    """
    squares, totals, densities = scratch[0], scratch[1], scratch[2]
    for row in range(rows.shape[1]):
        error, raw_error, observed_slope, variance = rows[0, row], rows[1, row], rows[2, row], rows[4, row]
        least = math.inf
        for index in range(len(counts)):
            is_gross = index >= SCALE_COUNT
            totals[index] = (variance * rows[3, row] * rows[3, row] if is_gross else variance) + components[2, index]
            deviation = raw_error - components[1, index] if is_gross else error
            squares[index] = deviation * deviation / totals[index]
            least = squares[index] if squares[index] < least else least
        overlap = separation * separation / (squares[0] + 1e-6)
        thinning, total = 1 / (1 + overlap * overlap), 0.0
        for index in range(len(counts)):
            factor = components[0, index] * (thinning if index >= SCALE_COUNT else 1 / observed_slope)
            exponent = 0.5 * (least - squares[index])
            densities[index] = factor * math.exp(exponent) / math.sqrt(totals[index]) if exponent > -100 else 0.0
            total += densities[index]
        precision = disturbed = gross = score = 0.0
        for index in range(len(counts)):
            responsibility = densities[index] / total
            counts[index] += responsibility
            if index >= SCALE_COUNT:
                gross += responsibility
            else:
                disturbed += responsibility if index else 0.0
                precision += responsibility * variance / totals[index]
                score += 0.5 * responsibility * variance / totals[index] * (squares[index] - 1)
        out[_PRECISION, row], out[_DISTURBED, row], out[_GROSS, row], out[_VARIANCE_SCORE, row] = (
            precision,
            disturbed,
            gross,
            score,
        )
        out[_LOG_DENSITY, row] = math.log(total / math.sqrt(2 * math.pi)) - 0.5 * least
