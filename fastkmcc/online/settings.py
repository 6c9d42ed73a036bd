"""The validated parameters of a first-order filter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimators' parameters, with ``None`` for "auto" and for a disabled option."""

    kernel: Kernel
    dtype: np.dtype
    bandwidths: FloatArray | None
    sigma: float | None
    step: float | Callable[[FloatArray], FloatArray] | None  # A schedule takes an array of row numbers.
    step_factor: float  # 2 / σ² if the step was given as `eta`.
    fit_intercept: bool
    average: str | float
    forgetting: float
    shuffle: bool | None = None
    seed: int = 0
    # The exact filter.
    merge_radius: float | None = None
    window: int | None = None
    budget: int | None = None
    # The Fourier filter, which `n_components` selects.
    n_components: int | None = None
    features: tuple[FloatArray, FloatArray] | None = None
    optimizer: str = "sgd"

    @property
    def center_limit(self) -> int | None:
        return self.window or self.budget
