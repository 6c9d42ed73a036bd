"""The interface that every back end implements."""

from abc import ABC, abstractmethod
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray


class SupportsKernelRecord(Protocol):
    """A kernel, such as those in ``fastkmcc.kernels``."""

    def create_record(self, dtype: np.dtype) -> FloatArray:
        """Return the kernel as an array of one ``formulas.KERNEL_RECORD``."""


class KernelOperator(ABC):
    """The linear operator of ``count`` basis functions: ``K(centre, ·)``, or ``cos(frequency · x + phase)``.

    ``scaling`` has shape ``(2, n_features)``: offsets, then inverse bandwidths. It is applied in float64, before rows
    are cast to ``dtype``. Results are NumPy arrays on every back end. ``n_threads`` limits the CPU threads.
    """

    count: int

    @classmethod
    @abstractmethod
    def from_centers(
        cls, kernel: SupportsKernelRecord, centers: FloatArray, dtype: DTypeLike, scaling: FloatArray | None = None
    ) -> Self:
        """Return the operator of ``K(centre, ·)``. Without ``scaling``, centres and rows are in bandwidths."""

    @classmethod
    @abstractmethod
    def from_fourier_features(
        cls, frequencies: FloatArray, phases: FloatArray, dtype: DTypeLike, scaling: FloatArray
    ) -> Self:
        """Return the operator of ``cos(frequencies @ scaled_row + phases)``."""

    @abstractmethod
    def matrix(self, X: FloatArray, n_threads: int = 1) -> FloatArray:
        """Return every basis function at every row, with shape ``(len(X), count)``. It need not be contiguous."""

    @abstractmethod
    def matvec(self, X: FloatArray, coef: FloatArray, n_threads: int = 1, count: int | None = None) -> FloatArray:
        """Return ``matrix(X) @ coef.T`` in float64, without storing the matrix.

        ``coef`` has one row per output, and is zero in any column past the operator's ``count``.
        The argument ``count`` restricts the sum to that many leading basis functions.
        """
