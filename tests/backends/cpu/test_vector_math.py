"""Vector math against NumPy."""

import numba
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fastkmcc.backends.cpu import simd, vector_math
from fastkmcc.backends.cpu.vector_math import cos, cos_and_sin, exp2

SEEDED = settings(max_examples=150, deadline=None, derandomize=True, database=None)
COS, SIN, UNPAIRED_COS, EXP = range(4)


@numba.njit
def apply_function(values, function):
    for start in range(0, len(values), simd.width(values)):
        vector = simd.load(values, (start,))
        cosines, sines = cos_and_sin(vector)
        simd.store(values, (start,), (cosines, sines, cos(vector), exp2(vector))[function])
    return values


def make_test_values(value, dtype):
    """The value, and 255 more between it and 0."""
    with np.errstate(over="ignore"):
        return (value * np.linspace(1, 0.001, 256)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@SEEDED
@given(st.floats(max_value=0) | st.floats(-1100, 0))
@example(-np.inf)
@example(-1022.6)
@example(-126.6)
def test_exp(dtype, power):
    powers, limits = make_test_values(power, dtype), np.finfo(dtype)
    expected = np.exp2(powers.astype(float))
    np.testing.assert_allclose(apply_function(powers, EXP), expected, rtol=2 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", [COS, SIN, UNPAIRED_COS])
@SEEDED
@given(st.floats(-1, 1) | st.floats(-10, 10))
@example(10.0)
def test_cos_and_sin(function, dtype, exponent):
    turns = make_test_values(np.sign(exponent) * float(np.finfo(dtype).max / 2) ** (abs(exponent) / 10) ** 3, dtype)
    expected = (np.sin if function == SIN else np.cos)(2 * np.pi * np.fmod(turns.astype(float), 1))
    np.testing.assert_allclose(apply_function(turns, function), expected, rtol=0, atol=6 * np.finfo(dtype).eps)


@pytest.mark.parametrize("divides", [False, True])
def test_cos_and_sin_with_and_without_division(divides, monkeypatch):
    monkeypatch.setattr(vector_math, "FAST_DIVISION", divides)
    uncached = numba.njit(cos_and_sin.py_func)

    @numba.njit
    def store_cos_and_sin(turns, out):
        for start in range(0, len(turns), simd.width(turns)):
            cosines, sines = uncached(simd.load(turns, (start,)))
            simd.store(out, (0, start), cosines)
            simd.store(out, (1, start), sines)

    turns, out = np.arange(-2048, 2048) / 4096, np.empty((2, 4096))
    store_cos_and_sin(turns + 3, out)
    expected = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    np.testing.assert_allclose(out, expected, rtol=0, atol=6 * np.finfo(float).eps)
