"""Type aliases for arrays. This module imports only NumPy."""

from typing import Any

from numpy.typing import NDArray

type FloatArray = NDArray[Any]  # float64 or float32.
type IntArray = NDArray[Any]  # Any integer dtype.
type BoolArray = NDArray[Any]
