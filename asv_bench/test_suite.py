"""Every asv benchmark runs once at a tiny size, and gives a result."""

import importlib
import inspect
import itertools
import pkgutil

import benchmarks
import numpy as np
import pytest
from benchmarks import baselines
from benchmarks.common import make_problem

from fastkmcc import ExactKMCC, reference


def list_benchmarks(owner):
    return [name for name in dir(owner) if name.startswith(("time_", "track_"))]


MODULES = [importlib.import_module(f"benchmarks.{module.name}") for module in pkgutil.iter_modules(benchmarks.__path__)]
CLASSES = [cls for module in MODULES for _, cls in inspect.getmembers(module, inspect.isclass) if list_benchmarks(cls)]
FUNCTIONS = [getattr(module, name) for module in MODULES for name in list_benchmarks(module)]


@pytest.fixture(autouse=True)
def enable_smoke_test(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTKMCC_BENCH_TINY", "1")
    monkeypatch.chdir(tmp_path)


def assert_finite(name, result):
    """asv ignores what a ``time_`` method returns, so each returns the result of its work for this check."""
    assert result is not None, name
    assert np.size(result) > 0, name
    assert np.isfinite(result).all(), name


@pytest.mark.parametrize("benchmark_class", CLASSES)
def test_benchmark_methods_give_finite_results(benchmark_class):
    instance, completed = benchmark_class(), set()
    cache = [instance.setup_cache()] if hasattr(instance, "setup_cache") else []
    for parameters in itertools.product(*getattr(instance, "params", ())):
        try:
            getattr(instance, "setup", lambda *_: None)(*cache, *parameters)
        except NotImplementedError:  # asv's way to skip a case.
            continue
        for name in list_benchmarks(instance):
            assert_finite(f"{name}{parameters}", getattr(instance, name)(*cache, *parameters))
            completed.add(name)
        getattr(instance, "teardown", lambda *_: None)(*cache, *parameters)
    assert completed == set(list_benchmarks(instance))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_benchmark_functions_give_finite_results(function):
    assert_finite(function.__name__, function())


def test_baselines_compute_the_same_result():
    X, y, _ = make_problem(300)
    options = {"bandwidth": 2.0, "sigma": 8.0, "step": 1.0}
    expected = reference.exact(X, y, **options).coef
    np.testing.assert_allclose(baselines.fit_blocked_numpy(X, y, **options), expected, atol=1e-9)
    model = ExactKMCC(**options, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(baselines.predict_with_sklearn(X, X, model.coef_, 2.0), model.predict(X))
