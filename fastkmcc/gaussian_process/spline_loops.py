"""Compiled loops of the linear spline basis. ``starts[f]:starts[f + 1]`` are the basis functions of feature ``f``."""

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import inline, jit


@jit
def locate_values(
    values: FloatArray, starts: IntArray, left_knots: FloatArray, widths: FloatArray, extension: float
) -> None:
    """Replace each value by the index of its knot interval plus the fraction of that interval."""
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value, start, interval = values[row, feature], starts[feature], 0
            for spline in range(start + 1, starts[feature + 1]):
                interval += value >= left_knots[spline]
            fraction = (value - left_knots[start + interval]) / widths[start + interval]
            fraction = fraction if fraction > -extension else -extension
            values[row, feature] = interval + (fraction if fraction < 1 + extension else 1 + extension)


@inline
def _find_interval(position: float, spline_count: int) -> int:
    interval = int(position) if position > 0.0 else 0
    return interval if interval < spline_count else spline_count - 1


@jit
def expand_splines(
    positions: FloatArray,
    starts: IntArray,
    means: FloatArray,
    row_scale: FloatArray,
    scale: FloatArray,
    out: FloatArray,
) -> None:
    """Write each basis function, times ``row_scale`` and ``scale``, to the leading columns of ``out``."""
    for row in range(positions.shape[0]):
        values = out[row]
        for spline in range(len(means)):
            values[spline] = 0
        for feature in range(positions.shape[1]):
            own = values[starts[feature] : starts[feature + 1]]
            interval = _find_interval(positions[row, feature], len(own))
            for spline in range(interval):
                own[spline] = 1
            own[interval] = positions[row, feature] - interval
        for spline in range(len(means)):
            values[spline] = (values[spline] - means[spline]) * scale[spline] * row_scale[row]


@jit
def evaluate_splines(
    positions: FloatArray, starts: IntArray, table: FloatArray, curves: FloatArray, sums: FloatArray
) -> None:
    """Evaluate piecewise-linear curves. ``table[spline, curve]`` holds the value at the left knot, then the rise.

    The first curves go to ``curves``, as (curve, row, feature). The others are summed over the features into ``sums``.
    """
    for row in range(positions.shape[0]):
        for feature in range(positions.shape[1]):
            interval = _find_interval(positions[row, feature], starts[feature + 1] - starts[feature])
            entries, fraction = table[starts[feature] + interval], positions[row, feature] - interval
            for curve in range(len(curves)):
                curves[curve, row, feature] = entries[curve, 0] + fraction * entries[curve, 1]
            for index in range(len(sums)):
                sums[index, row] += entries[len(curves) + index, 0] + fraction * entries[len(curves) + index, 1]


@jit
def differentiate_splines(
    positions: FloatArray, starts: IntArray, curves: FloatArray, sums: FloatArray, table: FloatArray
) -> None:
    """The adjoint of ``evaluate_splines``: add to ``table`` the derivatives, given those in ``curves`` and ``sums``."""
    for row in range(positions.shape[0]):
        for feature in range(positions.shape[1]):
            interval = _find_interval(positions[row, feature], starts[feature + 1] - starts[feature])
            entries, fraction = table[starts[feature] + interval], positions[row, feature] - interval
            for curve in range(len(entries)):
                value = curves[curve, row, feature] if curve < len(curves) else sums[curve - len(curves), row]
                entries[curve, 0] += value
                entries[curve, 1] += fraction * value
