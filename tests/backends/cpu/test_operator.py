"""The CPU operator against closed forms."""

import platform
import re

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fastkmcc import kernels, reference
from fastkmcc.backends.cpu import tiles
from fastkmcc.backends.cpu.operator import CpuKernelOperator, make_unit_scaling

STATIONARY = ["gaussian", "exponential", "matern32", "matern52"]


@pytest.mark.parametrize("count", [0, 5, 64, 100, 128])
def test_matvec_uses_only_the_leading_count_centers(count):
    rng = np.random.default_rng(0)
    centers, X, coef = rng.normal(size=(128, 3)), rng.normal(size=(7, 3)), rng.normal(size=(2, 128))
    operator = CpuKernelOperator.from_centers(kernels.resolve("gaussian"), centers, "float64")
    expected = np.exp(-0.5 * cdist(X, centers[:count], "sqeuclidean")) @ coef[:, :count].T
    np.testing.assert_allclose(operator.matvec(X, coef, count=count), expected, atol=1e-13)


@pytest.mark.parametrize("n_rows", [1, 13])
@pytest.mark.parametrize(
    ("offset", "phase_error", "paired"), [(0.0, 0.0, 4), (100.0, 0.0, 4), (0.0, 1e-9, 2), (100.0, 1.0, 2)]
)
def test_a_panel_shares_its_angles_only_with_their_sines(offset, phase_error, paired, n_rows):
    rng = np.random.default_rng(0)
    frequencies, X = rng.normal(size=(150, 3)), rng.normal(size=(n_rows, 3))
    blocks = [np.arange(150)[start : start + tiles.PANEL] for start in range(0, 150, tiles.PANEL)]
    order = np.concatenate([np.tile(block, 2) for block in blocks])
    phases = np.concatenate([np.repeat([0.0, -np.pi / 2], len(block)) for block in blocks])
    phases += offset * rng.normal(size=150)[order]
    phases[200] += phase_error
    operator = CpuKernelOperator.from_fourier_features(frequencies[order], phases, "float64", make_unit_scaling(3))
    assert operator.kernel["paired"] == paired
    np.testing.assert_allclose(operator.matrix(X), np.cos(X @ frequencies[order].T + phases), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", STATIONARY)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-4)])
def test_wide_rows_close_together_and_far_from_the_origin(name, dtype, tolerance):
    rng = np.random.default_rng(0)
    centers = (30 + 0.1 * rng.normal(size=(70, 64))).astype(dtype).astype(float)
    expected = [reference.KERNELS[name](centers, x) for x in centers]
    np.testing.assert_allclose(
        CpuKernelOperator.from_centers(kernels.resolve(name), centers, dtype).matrix(centers), expected, atol=tolerance
    )


@pytest.mark.parametrize("name", STATIONARY)
def test_slope_is_the_derivative(name):
    kernel, origin, r = kernels.resolve(name), np.zeros((1, 1)), np.linspace(0.1, 4, 20)[:, None]
    value, slope = (CpuKernelOperator.from_centers(part, origin, "float64").matrix for part in (kernel, kernel.slope))
    np.testing.assert_allclose(slope(r), (value(r - 1e-6) - value(r + 1e-6)) / 2e-6 / cdist(r, origin), rtol=1e-7)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(("dtype", "suffix"), [("float64", "pd"), ("float32", "ps")])
def test_tile_loop_uses_packed_arithmetic(dtype, suffix):
    uncached = numba.njit(error_model="numpy")(tiles._fill_group.py_func)  # Cached code cannot be inspected.
    operator = CpuKernelOperator.from_centers(kernels.resolve("gaussian"), np.zeros((1, 1)), dtype)
    uncached(0, operator.kernel[0], np.zeros((1, 2), dtype), operator.panels, 0, 1, np.zeros((1, 64), dtype), 0)
    assembly = uncached.inspect_asm(uncached.signatures[0])
    assert len(re.findall(rf"(fmadd\d+|mul){suffix}", assembly)) > 100
    assert "gather" not in assembly
