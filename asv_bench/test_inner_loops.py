"""pytest-benchmark cases for the compiled loops: ``make microbench``."""

import numpy as np
import pytest
from benchmarks.common import make_problem

from fastkmcc import RFFKMCC, ExactKMCC, kernels, reference
from fastkmcc.backends.cpu.operator import CpuKernelOperator

pytestmark = [pytest.mark.parametrize("dtype", ["float64", "float32"]), pytest.mark.parametrize("n_features", [8, 64])]


@pytest.mark.parametrize("kernel", ["gaussian", "matern32", "linear"])
def test_evaluator(benchmark, kernel, n_features, dtype):
    X = make_problem(1024, n_features)[0] / np.sqrt(n_features)
    sums = benchmark(CpuKernelOperator.from_centers(kernels.resolve(kernel), X, dtype).matvec, X, np.ones((1, len(X))))
    assert sums[0, 0] == pytest.approx(reference.KERNELS[kernel](X, X[0]).sum(), abs=0.01)


@pytest.mark.parametrize("model", [RFFKMCC(), ExactKMCC(budget=200)], ids=["fourier", "dictionary"])
def test_sequential_loop(benchmark, model, n_features, dtype):
    X, y, _ = make_problem(4096, n_features)
    benchmark(model.set_params(dtype=dtype, n_jobs=1).fit(X, y).partial_fit, X, y)
    assert model.n_samples_seen_ >= 2 * len(y)
