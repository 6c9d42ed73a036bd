"""Every private or unstable Numba API that the package uses. Review this module first when Numba is upgraded.

``context`` and ``builder`` are the target context and the LLVM IR builder that Numba passes to a code generator.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numba
from llvmlite import ir
from numba.core import caching, cgutils, codegen, config, errors, event

COMPILATION_ERRORS = (errors.NumbaError, errors.UnsupportedBytecodeError)
CPU_FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CHECKS_BOUNDS = bool(config.BOUNDSCHECK)
MAX_THREAD_COUNT: int = config.NUMBA_NUM_THREADS


def create_dispatcher(
    function: Callable[..., Any], *, allocates: bool = True, inline: bool = False, **options: Any
) -> Any:
    """Return ``numba.njit(**options)(function)``.

    Without ``allocates``, it cannot create arrays and counts no references. With ``inline``, Python cannot call it.
    """
    if not allocates:
        options["_nrt"] = False
    if inline:
        options |= {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(no_cfunc_wrapper=True, **options)(function)


class _FaultTolerantCache(caching.FunctionCache):
    """A compile cache for which an unreadable entry is a miss, and a failed write is skipped."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise any exception.
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so a damaged one must be replaced.
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that could not be replaced.
            super().save_overload(signature, compile_result)


def enable_cache(dispatcher: Any) -> None:
    """Cache the dispatcher's machine code on disk, if any cache directory is writable."""
    with suppress(RuntimeError):
        dispatcher._cache = _FaultTolerantCache(dispatcher.py_func)


def _compile_for_arguments(dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
    argument_types = tuple(map(numba.typeof, arguments))
    dispatcher.compile(argument_types)
    return dispatcher.overloads[argument_types]


def get_entry_point(dispatcher: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the dispatcher's overload for the types of ``arguments``. Calling it skips all type checks."""
    return _compile_for_arguments(dispatcher, arguments).entry_point


def get_native_address(dispatcher: Any, arguments: tuple[Any, ...]) -> int:
    """Return the address of the dispatcher's overload for the types of ``arguments``, for ``emit_native_call``."""
    compile_result = _compile_for_arguments(dispatcher, arguments)
    return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)


@contextmanager
def observe_compilations(callback: Callable[[], None]) -> Iterator[None]:
    """Call ``callback`` whenever a function is compiled, as opposed to loaded from the cache."""

    class CompilationListener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            callback()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield


def get_llvm_type(context: Any, numba_type: Any) -> Any:
    """Return the LLVM type that represents values of ``numba_type``."""
    return context.get_value_type(numba_type)


def cast_value(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    """Emit the conversion of ``value`` between two Numba types."""
    return context.cast(builder, value, source_type, target_type)


def unpack_tuple(builder: Any, value: Any) -> list[Any]:
    """Return the elements of a tuple value."""
    return cgutils.unpack_tuple(builder, value)


def unpack_array(context: Any, builder: Any, array_type: Any, value: Any) -> tuple[Any, list[Any]]:
    """Return the data pointer and the shape of an array value."""
    array = context.make_array(array_type)(context, builder, value)
    return array.data, unpack_tuple(builder, array.shape)


def get_element_pointer(
    context: Any, builder: Any, array_type: Any, value: Any, indices: Sequence[Any], element_count: int
) -> Any:
    """Return the pointer to ``array[indices]``. With ``CHECKS_BOUNDS``, ``element_count`` elements must fit there."""
    array = context.make_array(array_type)(context, builder, value)
    if CHECKS_BOUNDS:
        last_index = builder.add(indices[-1], indices[-1].type(element_count - 1))
        cgutils.do_boundscheck(context, builder, last_index, unpack_tuple(builder, array.shape)[-1])
    return cgutils.get_item_pointer(context, builder, array_type, array, indices, boundscheck=CHECKS_BOUNDS)


def wrap_as_matrix(context: Any, builder: Any, array_type: Any, data: Any, shape: tuple[int, int]) -> Any:
    """Return a C-ordered array value of constant ``shape`` that views the memory at ``data`` without owning it."""
    item_size = array_type.dtype.bitwidth // 8
    constants = [cgutils.intp_t(value) for value in (*shape, shape[1] * item_size, item_size)]
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array, data=data, shape=constants[:2], strides=constants[2:], itemsize=constants[-1], meminfo=None
    )
    return array._getvalue()


def emit_external_call(builder: Any, name: str, return_type: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call to the LLVM intrinsic or C function ``name``, declaring it on first use."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def emit_native_call(
    context: Any, builder: Any, address: Any, argument_types: Sequence[Any], arguments: Sequence[Any]
) -> None:
    """Emit a call to a ``get_native_address`` function that discards its result and propagates its exception."""
    function_type = context.call_conv.get_function_type(numba.none, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, _ = context.call_conv.call_function(builder, function, numba.none, argument_types, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def emit_python_call(context: Any, builder: Any, object_id: Any, integers: Sequence[Any]) -> Any:
    """Emit a call, under the GIL, to the Python callable whose ``id`` is ``object_id``. It must return a float.

    Its exception propagates to the Python caller of the compiled code, unless it is raised in a parallel loop.
    """
    api = context.get_python_api(builder)
    gil_state = api.gil_ensure()
    arguments = [api.long_from_ssize_t(integer) for integer in integers]
    result = api.call_function_objargs(builder.inttoptr(object_id, api.pyobj), arguments)
    for argument in arguments:
        api.decref(argument)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        api.gil_release(gil_state)
        context.call_conv.return_exc(builder)
    value = api.float_as_double(result)
    api.decref(result)
    api.gil_release(gil_state)
    return value
