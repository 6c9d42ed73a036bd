"""The shifted logarithm that makes a skewed target's errors symmetric."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.scales import compute_center_and_scale
from fastkmcc.serialization.schema import Bounds


@dataclass(frozen=True)
class TargetTransform:
    """``(log(1 + (y − anchor) / offset) − center) / scale``, or the identity if ``offset`` is 0.

    Below ``anchor`` and above ``limit`` the curve continues along its tangent, so every value has an image and no
    prediction grows exponentially outside the range of the training targets. With a ``direction`` of −1, for a long
    lower tail, the curve is applied to ``−y`` and its result is negated.
    """

    offset: Annotated[float, Bounds(0)] = 0.0
    anchor: float = 0.0
    limit: float = 0.0
    center: float = 0.0
    scale: Annotated[float, Bounds(1e-300)] = 1.0
    direction: Literal[-1, 1] = 1

    def __post_init__(self) -> None:
        if self.limit < self.anchor:
            raise ValueError(f"limit must be at least anchor={self.anchor}, got {self.limit}")

    @classmethod
    def fit(cls, inliers: FloatArray, offset: float, direction: Literal[-1, 1] = 1) -> TargetTransform:
        """Return the transform that is anchored at the short tail of ``inliers`` and standardises them."""
        if offset == 0:
            return cls()
        inliers = direction * inliers
        unscaled = cls(offset, float(inliers.min()), float(inliers.max()))
        center, scale = compute_center_and_scale(unscaled.apply(inliers))
        return replace(unscaled, center=center, scale=scale or 1.0, direction=direction)

    @property
    def is_identity(self) -> bool:
        return self.offset == 0

    @property
    def name(self) -> str:
        return "none" if self.is_identity else "log" if self.direction > 0 else "reflected_log"

    def _compute_ratios(self, values: FloatArray) -> FloatArray:
        """Return the argument of the logarithm, limited to the curved part."""
        return 1 + (np.clip(values, self.anchor, self.limit) - self.anchor) / self.offset

    def apply(self, values: FloatArray) -> FloatArray:
        if self.is_identity:
            return values
        values = self.direction * values
        ratios, excess = self._compute_ratios(values), values - np.clip(values, self.anchor, self.limit)
        return (np.log(ratios) + excess / (ratios * self.offset) - self.center) / (self.direction * self.scale)

    def invert(self, transformed: FloatArray) -> FloatArray:
        if self.is_identity:
            return transformed
        logs = self.center + self.direction * self.scale * transformed
        curved = np.clip(logs, 0, np.log1p((self.limit - self.anchor) / self.offset))
        return self.direction * (self.anchor + self.offset * (np.exp(curved) * (1 + logs - curved) - 1))

    def compute_slopes(self, values: FloatArray) -> FloatArray:
        """Return the derivative of ``invert`` where it equals ``values``."""
        if self.is_identity:
            return np.ones(np.shape(values))
        return self.scale * self.offset * self._compute_ratios(self.direction * values)
