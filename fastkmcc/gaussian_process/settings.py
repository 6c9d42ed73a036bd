"""The hyperparameters that the user has fixed. ``None`` means that the fit learns the value."""

from dataclasses import dataclass

from fastkmcc.arrays import FloatArray
from fastkmcc.kernels import Kernel, resolve


@dataclass(frozen=True)
class Settings:
    kernel: Kernel | None = None
    bandwidths: FloatArray | None = None  # One per column, in its units.
    sigma: float | None = None  # In the units of the target that it is passed with.
    ridge: float | None = None
    max_centers: int | None = None
    target_transform: str = "auto"  # Or "none" or "log".

    @property
    def learns_metric(self) -> bool:
        return self.bandwidths is None and (self.kernel is None or self.kernel.stationary)

    @property
    def is_automatic(self) -> bool:
        """Whether the form of the function is free, so that additive, linear and tree terms are included."""
        return self.kernel is None and self.bandwidths is None and self.ridge is None

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """A smooth kernel for the trend and a rough one for the detail, unless the user chose."""
        chosen = (resolve("matern52"), resolve("exponential")) if self.kernel is None else (self.kernel,) * 2
        return chosen if self.learns_metric else chosen[:1]
