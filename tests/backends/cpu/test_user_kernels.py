import signal
import sys

import numpy as np
import pytest

from fastkmcc import ExactKMCC, kernels
from fastkmcc.backends.cpu.operator import CpuKernelOperator
from tests.problems import make_contaminated_data


class InterpretedKernel:
    """A Gaussian kernel that Numba cannot compile. It raises SIGINT when ``remaining_calls`` reaches zero."""

    remaining_calls = -1

    def __call__(self, x, u):
        self.remaining_calls -= 1
        if self.remaining_calls == 0:
            signal.raise_signal(signal.SIGINT)
        return np.exp(-0.5 * np.sum((x - u) ** 2))


@pytest.fixture
def default_sigint_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("method", ["fit", "partial_fit", "predict", "learn_one", "predict_one"])
def test_ctrl_c_in_an_interpreted_kernel_raises_and_keeps_the_model(method):
    X, y = make_contaminated_data(90)
    kernel = InterpretedKernel()
    model = ExactKMCC(kernel=kernel, bandwidth=1.0, n_jobs=2).fit(X, y)
    expected = model.predict(X[:5])
    arguments = {"predict": (X,), "learn_one": (X[0], y[0]), "predict_one": (X[0],)}.get(method, (X, -y))
    kernel.remaining_calls = 50
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(*arguments)
    assert sys.float_info.min / 2 > 0  # The thread no longer flushes subnormals.
    np.testing.assert_array_equal(model.predict(X[:5]), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_interpreted_kernel_matches_the_built_in_one(dtype):
    centers = np.random.default_rng(0).normal(size=(70, 3))
    actual, expected = (
        CpuKernelOperator.from_centers(kernels.resolve(kernel), centers, dtype).matrix(centers[:7])
        for kernel in (InterpretedKernel(), "gaussian")
    )
    np.testing.assert_allclose(actual, expected, atol=10 * np.finfo(dtype).eps)
