"""Kernels. Each is evaluated on ``x / bandwidth``; ``r`` is the distance between two such points."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends import formulas
from fastkmcc.backends.formulas import KernelFunction, create_kernel_record
lazy from fastkmcc.backends.cpu.user_kernels import create_callback

__all__ = ["Polynomial"]


@dataclass(frozen=True)
class Radial:
    """A function of ``r`` alone, given as one of the formulas in ``backends.formulas``."""

    name: str
    kind: int
    rate: float = 0.0
    terms: tuple[float, float, float] = (1.0, 0.0, 0.0)
    smoothness: float = math.inf  # Matérn's ν. The spectrum is a Student t with 2ν degrees of freedom.
    stationary: ClassVar[bool] = True

    def create_record(self, dtype: np.dtype) -> FloatArray:
        constant, linear, quadratic = self.terms
        return create_kernel_record(self.kind, rate=self.rate, constant=constant, linear=linear, quadratic=quadratic)

    @property
    def slope(self) -> Radial:
        """``−K′(r) / r``, so that the gradient of ``K(x, u)`` in ``x`` is ``slope · (u − x)``."""
        if self.kind == formulas.GAUSSIAN:
            return self
        if self.smoothness < 1:
            return Radial(f"{self.name} slope", formulas.EXPONENTIAL_SLOPE)
        _, linear, quadratic = self.terms
        terms = (self.rate * linear - 2 * quadratic, self.rate * quadratic, 0.0)
        return Radial(f"{self.name} slope", formulas.MATERN, self.rate, terms)


@dataclass(frozen=True)
class Polynomial:
    """The kernel ``(x·u + offset)^degree``, for ``ExactKMCC``.

    Examples
    --------
    >>> from fastkmcc import ExactKMCC, kernels
    >>> model = ExactKMCC(kernel=kernels.Polynomial(degree=2, offset=1.0))
    """

    degree: int = 2
    offset: float = 1.0
    name: ClassVar[str] = "polynomial"
    stationary: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.degree, numbers.Integral) or not 1 <= self.degree <= 100:
            raise ValueError(f"degree must be an integer from 1 to 100, got {self.degree!r}.")
        if not isinstance(self.offset, numbers.Real) or not 0 <= self.offset < math.inf:
            raise ValueError(f"offset must be a finite number of at least 0, got {self.offset!r}.")

    def create_record(self, dtype: np.dtype) -> FloatArray:
        return create_kernel_record(formulas.POLYNOMIAL, degree=self.degree, constant=self.offset)


@dataclass(frozen=True)
class UserKernel:
    """A user's ``function(x, u)`` of two float64 vectors."""

    function: KernelFunction
    _callbacks: dict[np.dtype, Any] = field(default_factory=dict, compare=False, repr=False)
    name: ClassVar[str] = "user"
    stationary: ClassVar[bool] = False

    def create_record(self, dtype: np.dtype) -> FloatArray:
        if dtype not in self._callbacks:
            self._callbacks.setdefault(dtype, create_callback(self.function, dtype))
        callback = self._callbacks[dtype]
        return create_kernel_record(formulas.USER, address=callback.address, interpreted=callback.interpreted)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserKernel, (self.function,)  # An address is invalid in another process.


Kernel = Radial | Polynomial | UserKernel  # Not a `type` alias, which `isinstance` rejects.

_BY_NAME: dict[str, Kernel] = {
    "gaussian": Radial("gaussian", formulas.GAUSSIAN),
    "exponential": Radial("exponential", formulas.MATERN, 1.0, smoothness=0.5),
    "matern32": Radial("matern32", formulas.MATERN, math.sqrt(3), (1.0, math.sqrt(3), 0.0), 1.5),
    "matern52": Radial("matern52", formulas.MATERN, math.sqrt(5), (1.0, math.sqrt(5), 5 / 3), 2.5),
    "linear": Polynomial(1, 0.0),
}


def resolve(kernel: Any) -> Kernel:
    """Return the kernel that an estimator's ``kernel`` parameter specifies."""
    if isinstance(kernel, str) and kernel in _BY_NAME:
        return _BY_NAME[kernel]
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel) and not isinstance(kernel, type):
        return UserKernel(kernel)
    names = ", ".join(map(repr, _BY_NAME))
    raise ValueError(f"kernel must be one of {names}, a kernels.Polynomial or a function of two rows, got {kernel!r}.")
