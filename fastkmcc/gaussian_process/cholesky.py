"""Tiled Cholesky factors with adaptive jitter. The tiles are fixed, so the result does not depend on the threads.

BLAS and LAPACK are called through ctypes, because SciPy's wrappers hold the GIL and copy submatrices. They see the
transpose of a C-ordered array: their lower triangle is its upper one, and their block ``(i, j)`` starts at ``[j, i]``.
"""

import ctypes
from functools import cache, partial
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.execution import SERIAL, Execution

_MIN_JITTER = {4: 2e-6, 8: 1e-11}  # By item size: a fraction of the diagonal, for 256 rows.
_TILE = 384


@cache
def _load_routine(library: str, name: str, item_size: int, argument_count: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", ("s" if item_size == 4 else "d") + name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * argument_count)(address)


def _call_routine(library: str, item_size: int, name: str, *arguments: bytes | float | FloatArray) -> int:
    """Pass every argument by reference, and return LAPACK's ``info``."""
    info, real = ctypes.c_int(), ctypes.c_float if item_size == 4 else ctypes.c_double
    pointers: list[Any] = []
    for item in arguments:
        if isinstance(item, int | float):
            pointers.append(ctypes.byref(real(item) if isinstance(item, float) else ctypes.c_int(item)))
        else:
            pointers.append(item if isinstance(item, bytes) else item.ctypes)
    pointers += [ctypes.byref(info)] * (library == "lapack")
    _load_routine(library, name, item_size, len(pointers))(*pointers)
    return info.value


class Cholesky:
    """The factor of ``matrix + diag(noise)``, of which only the upper triangle is read.

    ``self.noise`` includes the jitter that rounding required.
    """

    def __init__(
        self, matrix: FloatArray, noise: FloatArray | float, jitter: float = 0.0, execution: Execution = SERIAL
    ) -> None:
        self._size, self._execution = len(matrix), execution
        self._blas, self._lapack = (partial(_call_routine, name, matrix.itemsize) for name in ("blas", "lapack"))
        diagonal = matrix.diagonal().astype(np.float64)
        jitter = jitter or _MIN_JITTER[matrix.itemsize] * max(1.0, self._size / 256) ** 0.5
        while jitter < 1:
            self.noise = noise + jitter * (np.abs(diagonal) + 1e-30)
            self._factor = np.array(matrix, order="C")
            np.fill_diagonal(self._factor, diagonal + self.noise)
            if (
                all(map(self._eliminate_tile, range(0, self._size, _TILE)))
                and np.isfinite(self._factor.diagonal()).all()
            ):
                return
            jitter *= 10
        raise ValueError("kernel is not positive definite, or overflows, on these rows. Pass another kernel.")

    def _eliminate_tile(self, start: int) -> bool:
        """Take one step of the right-looking algorithm, and return whether the pivots were positive."""
        a, size, width = self._factor, self._size, min(_TILE, self._size - start)
        if self._lapack("potrf", b"L", width, a[start:, start:], size):
            return False

        def solve_panel(row: int) -> None:
            self._blas(
                "trsm",
                b"R",
                b"L",
                b"T",
                b"N",
                min(_TILE, size - row),
                width,
                1.0,
                a[start:, start:],
                size,
                a[start:, row:],
                size,
            )

        def update_column(column: int) -> None:
            count, panel = min(_TILE, size - column), a[start:, column:]
            self._blas("syrk", b"L", b"N", count, width, -1.0, panel, size, 1.0, a[column:, column:], size)
            if rest := size - column - count:
                below = panel[:, count:], size, panel, size, 1.0, a[column:, column + count :], size
                self._blas("gemm", b"N", b"T", rest, count, width, -1.0, *below)

        for task in (solve_panel, update_column):
            list(self._execution.map(task, range(start + width, size, _TILE)))
        return True

    def solve(self, values: FloatArray) -> FloatArray:
        """Return the solution for a vector, or for each row of a matrix."""
        solution, size = np.array(values, self._factor.dtype, order="C"), self._size
        self._lapack("potrs", b"L", size, solution.size // size, self._factor, size, solution, size)
        return solution.astype(np.float64)

    def whiten(self, values: FloatArray, start: int = 0) -> FloatArray:
        """Return ``L[start:, start:]⁻¹ @ values``."""
        result = np.array(values, self._factor.dtype, order="F")
        self._blas(
            "trsm",
            b"L",
            b"L",
            b"N",
            b"N",
            *result.shape,
            1.0,
            self._factor[start:, start:],
            self._size,
            result,
            len(result),
        )
        return result

    def invert(self) -> FloatArray:
        """Return the inverse. This overwrites the factor."""
        self._lapack("potri", b"L", self._size, self._factor, self._size)
        return np.where(np.tri(self._size, dtype=bool), self._factor.T, self._factor)

    def compute_inverse_diagonal(self) -> FloatArray:
        width = _TILE // 3  # Narrow tiles spend few operations on the zeros above the diagonal.

        def compute_tile(start: int) -> FloatArray:
            count = self._size - start
            columns = self.whiten(np.eye(count, min(width, count), dtype=self._factor.dtype, order="F"), start).T
            return np.vecdot(columns, columns)

        return np.concatenate(list(self._execution.map(compute_tile, range(0, self._size, width))), dtype=np.float64)
