"""The package's compilation decorators, and the array conventions of compiled code."""

import ctypes
import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import extending, types
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import numba_compat
from fastkmcc.backends.cpu.source_digest import compute_source_digest

type Record = Any  # One element of a structured array; compiled code reads its fields as attributes.
type Compiled = Callable[..., Any]

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_CACHE_LINE_BYTES = 64
_ADDRESSES: dict[tuple[Compiled, Hashable], int] = {}


def _compile_cached(function: Compiled, **options: Any) -> Compiled:
    # Numba names cache files after __qualname__, and its key omits both imported sources and bounds checking.
    digest = compute_source_digest(Path(function.__code__.co_filename), _PACKAGE_DIRECTORY)
    function.__qualname__ += f"_{digest}_checked" if numba_compat.CHECKS_BOUNDS else f"_{digest}"
    # No fast-math: vectors are explicit, so nothing needs reordering, and results do not depend on the optimiser.
    dispatcher = numba_compat.create_dispatcher(function, nogil=True, fastmath=False, error_model="numpy", **options)
    numba_compat.enable_cache(dispatcher)
    return dispatcher


def jit(function: Compiled) -> Compiled:
    """Compile a function that allocates nothing, so that its arrays need no reference counts."""
    return _compile_cached(function, allocates=False)


def inline(function: Compiled) -> Compiled:
    """Compile a small function that only other compiled code calls."""
    return _compile_cached(function, allocates=False, inline=True)


def jit_allocating(function: Compiled) -> Compiled:
    """Compile a function that allocates arrays."""
    return _compile_cached(function)


def jit_parallel(function: Compiled) -> Compiled:
    """Compile a ``prange`` loop. Call it only through ``threads.try_parallel``."""
    return _compile_cached(function, parallel=True)


def bind_entry_point(function: Compiled) -> Callable[[Hashable, tuple[Any, ...]], Any]:
    """Return ``call(variant, arguments)``, which skips the type checks that take longer than learning a row.

    Calls with the same ``variant`` must pass the same types and layouts.
    """
    entry_points: dict[Hashable, Compiled] = {}

    def call(variant: Hashable, arguments: tuple[Any, ...]) -> Any:
        if variant not in entry_points:
            entry_points[variant] = numba_compat.get_entry_point(function, arguments)
        return entry_points[variant](*arguments)

    return call


def intrinsic(function: Compiled) -> Compiled:
    """Define an operation by the LLVM code that it emits. Callers omit its first argument, the typing context."""
    return extending.intrinsic(function)


def get_function_address(function: Compiled, variant: Hashable, arguments: tuple[Any, ...]) -> int:
    """Return the address of ``function`` compiled for ``arguments``. ``variant`` is as in ``bind_entry_point``."""
    if (function, variant) not in _ADDRESSES:
        _ADDRESSES[function, variant] = numba_compat.get_native_address(function, arguments)
    return _ADDRESSES[function, variant]


@intrinsic
def call_by_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call a compiled function by address, ignoring any number it returns. The types must be those it was compiled for.

    A caller that named the function would compile it again, and a ``prange`` loop three times over.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = numba_compat.unpack_tuple(builder, values[1])
        numba_compat.emit_native_call(context, builder, values[0], arguments.types, unpacked)

    return types.none(address, arguments), generate


def as_read_only(values: FloatArray) -> FloatArray:
    """Return ``values`` as C-ordered, read-only float64: the only input type of compiled code."""
    view = np.ascontiguousarray(values, np.float64)
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def aligned_zeros(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., FloatArray] = np.zeros
) -> FloatArray:
    """Return zeros that start on a cache line; a vector load that spans two lines costs twice as much."""
    buffer = allocate(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % _CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> FloatArray:
    return aligned_zeros(shape, dtype, np.empty)


def aligned_copy(values: FloatArray) -> FloatArray:
    copy = aligned_empty(values.shape, values.dtype)
    copy[...] = values
    return copy


def announce_compilation(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Call ``callback`` the first time that a function is compiled, as opposed to loaded from the cache."""
    return numba_compat.observe_compilations(cache(callback))
