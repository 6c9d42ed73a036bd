"""The Box–Cox transform that makes a series' seasons and errors additive."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import jit
from fastkmcc.forecasting.statistics import compute_quantiles

MAX_MAGNITUDE = 1e300  # Of a value, so that the difference of two is finite.
_MAX_STANDARDIZED = 1e50
_PENALTY = 0.01  # Per value, of the log-likelihood of the logarithm: a near tie goes to the identity.


class PowerTransform(NamedTuple):
    """``(g(max(value, floor)) − center) / scale``, where ``g`` is the identity, the square root or the logarithm."""

    power: float
    floor: float
    center: float
    scale: float

    def apply(self, values: FloatArray) -> FloatArray:
        result = np.array(values)
        transform_values(*self, result)
        return result

    def invert(self, values: FloatArray) -> FloatArray:
        result = np.array(values)
        invert_values(self.power, self.center, self.scale, result)
        return result


@jit
def transform_values(power: float, floor: float, center: float, scale: float, values: FloatArray) -> None:
    for index in range(len(values)):
        value = max(values[index], floor)
        if power != 1.0:
            value = math.sqrt(value) if power > 0.0 else math.log(value)
        values[index] = min(max((value - center) / scale, -_MAX_STANDARDIZED), _MAX_STANDARDIZED)


@jit
def invert_values(power: float, center: float, scale: float, values: FloatArray) -> None:
    for index in range(len(values)):
        value = center + scale * values[index]
        if power != 1.0:
            value = max(value, 0.0) ** 2 if power > 0.0 else math.exp(value)
        values[index] = min(max(value, -MAX_MAGNITUDE), MAX_MAGNITUDE)


def fit_power_transform(values: FloatArray, season_lengths: Sequence[int], allow_power: bool) -> PowerTransform:
    """Return the transform under which the seasonal differences of ``values`` are most likely, as Laplace errors."""
    lowest, highest = float(values.min()), float(values.max())
    if lowest == highest:
        return PowerTransform(1.0, -MAX_MAGNITUDE, lowest, max(1e-9 * abs(lowest), 1e-200))
    power = 1.0
    if allow_power and lowest >= 0 and len(values) >= 12 and (values == 0).mean() < 0.2 and highest > 1.2 * lowest:
        power = _select_power(values / highest, season_lengths)
    floor = {1.0: -MAX_MAGNITUDE, 0.5: 0.0, 0.0: max(lowest / 4, 1e-300)}[power]
    unit = max(-lowest, highest) ** power  # So that no square overflows.
    transformed = PowerTransform(power, floor, 0.0, unit).apply(values)
    return PowerTransform(power, floor, float(transformed.mean()) * unit, max(float(transformed.std()) * unit, 1e-300))


def _select_power(values: FloatArray, season_lengths: Sequence[int]) -> float:
    lag = max((length for length in season_lengths if 2 * length <= len(values)), default=1)
    # A few values near zero must not decide the Jacobian.
    floor = min(0.01 * values.mean(), compute_quantiles(values[values > 0], [0.1])[0])
    mean_log = np.log(np.maximum(values[lag:], floor)).mean()

    def compute_loss(power: float) -> float:
        transformed = values**power / power if power else np.log(values)
        differences = transformed[lag:] - transformed[:-lag]
        if lag > 1 and len(values) > 500:
            differences = np.diff(differences)
        error = np.abs(differences - differences.mean()).mean()
        return math.log(error + 1e-12) + (1 - power) * (mean_log + _PENALTY)

    return min((1.0, 0.5, 0.0) if values.min() > 0 else (1.0, 0.5), key=compute_loss)
