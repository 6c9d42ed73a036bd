"""Step sizes that change with the row number ``t = 1, 2, …``. Pass one as ``step`` or as ``eta``.

The paper's three are ``Constant(1)``, ``Power(1, 1 − ε)`` and ``PowerLog(1, 0.5)``.

>>> Power(1.0, 0.5)(np.array([1, 4, 16]))
array([1.  , 0.5 , 0.25])
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["Constant", "Power", "PowerLog"]


@dataclass(frozen=True)
class Schedule:
    step: float

    def __post_init__(self) -> None:
        if not isinstance(self.step, numbers.Real) or not 0 < self.step < math.inf:
            raise ValueError(f"step must be a positive, finite number, got {self.step!r}.")

    def __call__(self, t: ArrayLike) -> NDArray[np.float64]:
        return np.full(np.shape(t), float(self.step))


@dataclass(frozen=True)
class Constant(Schedule):
    """``step`` at every row."""


@dataclass(frozen=True)
class Power(Schedule):
    """``step · t^(−power)``."""

    power: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.power, numbers.Real) or not 0 <= self.power < math.inf:
            raise ValueError(f"power must be a finite number of at least 0, got {self.power!r}.")

    def __call__(self, t: ArrayLike) -> NDArray[np.float64]:
        return self.step * np.asarray(t, np.float64) ** -self.power


@dataclass(frozen=True)
class PowerLog(Power):
    """``step · t^(−power) · log t``. The first row's step is 0."""

    def __call__(self, t: ArrayLike) -> NDArray[np.float64]:
        return super().__call__(t) * np.log(t)
