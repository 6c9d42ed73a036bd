"""One test for each private Numba API, so that an upgrade names what it broke."""

import errno
import importlib.util
import platform
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

import fastkmcc
from fastkmcc.backends.cpu import numba_compat, simd
from fastkmcc.backends.cpu.jit import announce_compilation, call_by_address


def test_no_other_module_uses_private_numba_apis():
    pattern = re.compile(r"numba\.(core|np|cpython|config)\b|\bcgutils\b|\bcontext\.(call_conv|make_array)|\b_nrt\b")
    sources = Path(fastkmcc.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text("utf-8"))] == ["numba_compat.py"]


def test_configuration_values():
    assert numba.config.NUMBA_NUM_THREADS == numba_compat.MAX_THREAD_COUNT >= 1
    if platform.machine() == "x86_64" and numba.config.CPU_NAME is None:
        assert "+sse2" in numba_compat.CPU_FEATURES


def test_compilation_errors_cover_typing_and_bytecode():
    def import_module():
        import os  # noqa: F401

    for function in (lambda: object(), import_module):
        with pytest.raises(numba_compat.COMPILATION_ERRORS):
            numba.njit(function)()


def test_function_without_allocation_counts_no_references():
    dispatcher = numba_compat.create_dispatcher(lambda values: values[1:][0], allocates=False)
    assert dispatcher(np.arange(2.0)) == 1
    assert "NRT_incref" not in dispatcher.inspect_llvm(dispatcher.signatures[0])
    assert not dispatcher.overloads[dispatcher.signatures[0]].target_context.enable_nrt


def test_inline_function_has_no_wrappers():
    callee = numba_compat.create_dispatcher(lambda value: value + 1, inline=True)
    assert numba.njit(lambda value: callee(value))(1) == 2
    code = callee.inspect_llvm(callee.signatures[0])
    assert "alwaysinline" in code
    assert not re.search("define .*(cpython|cfunc)", code)


def test_entry_point_is_the_overload_for_the_argument_types():
    entry_point = numba_compat.get_entry_point(numba.njit(lambda value: value * 2), (1.0,))
    assert repr(entry_point(3)) == "6.0"


def test_native_call_runs_the_function_and_propagates_its_exception():
    store_one = numba.njit(boundscheck=True)(lambda values, index: values[index:].fill(values[index] + 1))
    call = numba.njit(lambda address, values, index: call_by_address(address, (values, index)))
    values = np.zeros(2)
    address = numba_compat.get_native_address(store_one, (values, 0))
    call(address, values, 1)
    with pytest.raises(IndexError):
        call(address, values, 2)
    assert values.tolist() == [0, 1]


def test_python_call_returns_a_float_and_propagates_its_exception():
    @intrinsic
    def call_python(_, object_id, integers):
        def generate(context, builder, signature, values):
            arguments = numba_compat.unpack_tuple(builder, values[1])
            return numba_compat.emit_python_call(context, builder, values[0], arguments)

        return types.float64(object_id, integers), generate

    def divide(numerator, denominator):
        return numerator / denominator

    call = numba.njit(nogil=True)(lambda object_id, integers: call_python(object_id, integers))
    assert call(id(divide), (1, 4)) == 0.25
    with pytest.raises(ZeroDivisionError):
        call(id(divide), (1, 0))


def test_casts_types_and_external_calls():
    @intrinsic
    def compute_root(_, integer):
        def generate(context, builder, signature, values):
            assert numba_compat.get_llvm_type(context, types.float64) == ir.DoubleType()
            value = numba_compat.cast_value(context, builder, values[0], integer, types.float64)
            return numba_compat.emit_external_call(builder, "llvm.sqrt.f64", value.type, [value])

        return types.float64(integer), generate

    assert numba.njit(lambda integer: compute_root(integer))(9) == 3.0


def test_unpack_array_gives_the_data_and_the_shape():
    @intrinsic
    def add_width_to_first_element(_, array):
        def generate(context, builder, signature, values):
            data, (_, width) = numba_compat.unpack_array(context, builder, array, values[0])
            return builder.add(builder.load(data), width)

        return types.intp(array), generate

    assert numba.njit(lambda array: add_width_to_first_element(array))(np.full((2, 3), 10, np.intp)) == 13


def test_element_pointer_checks_the_bounds_of_a_whole_vector(monkeypatch):
    monkeypatch.setattr(numba_compat, "CHECKS_BOUNDS", True)
    sum_vector = numba.njit(lambda values, start: simd.reduce_sum(simd.load(values, (start,))) / simd.width(values))
    values = np.repeat([1.0, 2.0], 32)
    assert sum_vector(values, 32) == 2
    with pytest.raises(IndexError):
        sum_vector(values, 63)


def test_wrapped_matrix_has_the_shape_and_strides():
    @numba.njit
    def describe_matrix(like):
        matrix = simd.stack_matrix(like, 2, 3)
        matrix[1, 2] = 7.0
        return matrix.shape, matrix.strides, matrix[1, 2]

    assert describe_matrix(np.empty(0, np.float32)) == ((2, 3), (12, 4), 7.0)


@pytest.fixture
def call_cached(tmp_path, monkeypatch):
    """A function that calls a fresh cached dispatcher, and returns whether that needed a compilation."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cached.py").write_text("def increment(value):\n    return value + 1\n")
    spec = importlib.util.spec_from_file_location(__name__, tmp_path / "cached.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def call():
        dispatcher, announcements = numba_compat.create_dispatcher(module.increment), []
        numba_compat.enable_cache(dispatcher)
        with announce_compilation(lambda: announcements.append(True)):
            assert dispatcher(1) == 2
        return announcements == [True]

    return call


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.5])
def test_damaged_cache_file_is_recompiled_and_replaced(suffix, kept_fraction, call_cached, tmp_path):
    assert [call_cached(), call_cached()] == [True, False]
    (path,) = tmp_path.rglob(f"*{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    assert [call_cached(), call_cached()] == [True, False]


def test_unreadable_cache_index_is_ignored(call_cached, tmp_path):
    call_cached()
    (path,) = tmp_path.rglob("*.nbi")
    path.unlink()
    path.mkdir()
    assert [call_cached(), call_cached()] == [True, True]


def test_failed_cache_write_is_ignored(call_cached, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.replace", raise_disk_full)
    assert [call_cached(), call_cached()] == [True, True]
    assert not list(tmp_path.rglob("*.nb*"))
