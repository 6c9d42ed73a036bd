"""A user's kernel function reaches the tile loop by address, so the cached loops serve it unchanged."""

import ctypes
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import is_jitted

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import Record, inline, intrinsic
from fastkmcc.backends.cpu.numba_compat import COMPILATION_ERRORS, emit_python_call, unpack_array
from fastkmcc.backends.formulas import KernelFunction


class KernelCallback(NamedTuple):
    """A user's kernel in the form that ``call_user_kernel`` calls."""

    owner: Any  # `address` is valid while this object is alive.
    address: int
    interpreted: bool


def _emit_arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return an adapter's arguments: ``row_pointer, panel_pointer, n_features, panel_width, lane``."""
    row_pointer, _ = unpack_array(context, builder, signature.args[1], values[1])
    panel_pointer, (height, panel_width) = unpack_array(context, builder, signature.args[2], values[2])
    return [row_pointer, panel_pointer, builder.sub(height, height.type(1)), panel_width, values[3]]


@intrinsic
def _call_compiled(_: Any, address: Any, row: Any, panel: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = _emit_arguments(context, builder, signature, values)
        function_type = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), arguments)

    return types.float64(types.int64, row, panel, types.intp), generate


@intrinsic
def _call_interpreted(_: Any, address: Any, row: Any, panel: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = _emit_arguments(context, builder, signature, values)
        arguments[:2] = (builder.ptrtoint(pointer, values[3].type) for pointer in arguments[:2])
        return emit_python_call(context, builder, values[0], arguments)

    return types.float64(types.int64, row, panel, types.intp), generate


@inline
def call_user_kernel(kernel: Record, row: FloatArray, panel: FloatArray, lane: int) -> float:
    """Return the user's kernel between ``row`` and the centre in ``panel[:, lane]``."""
    if not kernel.interpreted:
        return _call_compiled(kernel.address, row, panel, lane)
    # A KeyboardInterrupt unwinds the callers past their `restore_subnormals`, so the default mode must be in force.
    mode = simd.keep_subnormals()
    value = _call_interpreted(kernel.address, row, panel, lane)
    simd.restore_subnormals(mode)
    return value


def _create_adapter(function: KernelFunction) -> Callable[..., float]:
    """Wrap ``function`` so that it takes pointers. The wrapper runs compiled or interpreted."""

    def call_with_pointers(row: Any, panel: Any, n_features: int, panel_width: int, lane: int) -> float:
        x = numba.carray(row, n_features).astype(np.float64)
        u = numba.carray(panel, (n_features, panel_width))[:, lane].astype(np.float64)
        try:
            return float(function(x, u))
        except Exception:  # It cannot leave a C callback. The estimators report the NaN.
            return math.nan

    return call_with_pointers


def create_callback(function: KernelFunction, dtype: np.dtype) -> KernelCallback:
    """Return ``function`` for rows of ``dtype``: compiled if Numba supports it, and otherwise interpreted."""
    if is_jitted(function) or inspect.isfunction(function):
        pointer = types.CPointer(numba.from_dtype(dtype))
        compile_callback = numba.cfunc(types.float64(pointer, pointer, types.intp, types.intp, types.intp))
        try:
            compiled = compile_callback(_create_adapter(function if is_jitted(function) else numba.njit(function)))
            return KernelCallback(compiled, compiled.address, interpreted=False)
        except COMPILATION_ERRORS:
            pass
    adapter, pointer_type = _create_adapter(function), ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype))

    def call_with_addresses(row: int, panel: int, *sizes: int) -> float:
        return adapter(ctypes.cast(row, pointer_type), ctypes.cast(panel, pointer_type), *sizes)

    return KernelCallback(call_with_addresses, id(call_with_addresses), interpreted=True)
