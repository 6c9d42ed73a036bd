"""Interval calibration: empirical quantiles of standardised out-of-fold errors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import stdtrit

from fastkmcc.arrays import FloatArray
from fastkmcc.serialization.schema import Array, Bounds

_MAX_QUANTILES = 1000
_TAIL_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class ErrorQuantiles:
    """A quantile function. Beyond the observed errors it grows like that of Student's t."""

    levels: Annotated[FloatArray, Array("quantile"), Bounds(1e-300, 1 - 1e-16)]
    errors: Annotated[FloatArray, Array("quantile")]

    def __post_init__(self) -> None:
        if len(self.levels) == 0 or (np.diff(self.levels) < 0).any() or (np.diff(self.errors) < 0).any():
            raise ValueError("levels and errors must be non-empty and non-decreasing")

    @classmethod
    def fit(cls, errors: FloatArray, weights: FloatArray, effective_count: float | None = None) -> ErrorQuantiles:
        """Use the conformal plotting position ``rank / (count + 1)``.

        ``effective_count``, the number of independent errors, replaces the count where errors are correlated.
        """
        order = np.argsort(errors)
        cumulative = np.cumsum(weights[order])
        fractions, count = (cumulative - weights[order] / 2) / cumulative[-1], effective_count or cumulative[-1]
        kept = np.unique(
            np.searchsorted(cumulative, (np.arange(_MAX_QUANTILES) + 0.5) / _MAX_QUANTILES * cumulative[-1])
        )
        return cls((fractions[kept] * count + 0.5) / (count + 1), errors[order[kept]])

    def evaluate(self, levels: FloatArray) -> FloatArray:
        inside = np.clip(levels, self.levels[0], self.levels[-1])
        quantiles = np.interp(inside, self.levels, self.errors)
        expected, observed = stdtrit(_TAIL_DEGREES_OF_FREEDOM, [levels, inside])
        slopes = np.abs(quantiles) / np.maximum(np.abs(observed), 1e-3)
        return quantiles + (expected - observed) * np.where(np.abs(observed) > 1e-3, slopes, 1.0)
