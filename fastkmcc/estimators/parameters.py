"""Checks on the estimators' parameters. Each error names the argument and the value."""

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastkmcc import kernels
from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.threads import get_thread_count
from fastkmcc.schedules import Schedule


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def require(condition: bool, name: str, value: Any, expected: str) -> None:
    if not condition:
        raise ValueError(f"{name} must be {expected}, got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    is_integer = is_number(value) and isinstance(value, numbers.Integral)
    require(is_integer and minimum <= value < 2**62, name, value, f"an integer of at least {minimum}")
    return int(value)


def check_threads(n_jobs: Any) -> int:
    valid = n_jobs is None or (isinstance(n_jobs, numbers.Integral) and n_jobs != 0)
    require(valid, "n_jobs", n_jobs, "a number of threads, or None or -1 for all cores")
    return get_thread_count(n_jobs)


def check_seed(random_state: Any) -> int:
    """Return the seed; ``None`` or a generator gives a fresh one each time."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return check_count("random_state", random_state, minimum=0)


def check_bandwidths(bandwidth: Any, n_features: int) -> FloatArray | None:
    if is_auto(bandwidth):
        return None
    values = np.asarray(bandwidth)
    valid = values.dtype.kind in "fiu" and values.shape in ((), (n_features,))
    expected = f'"auto", a positive number, or one for each of the {n_features} features'
    require(valid and bool(np.all((values > 1e-300) & (values < math.inf))), "bandwidth", bandwidth, expected)
    return np.full(n_features, values, np.float64)


def check_sigma(sigma: Any) -> float | None:
    if is_auto(sigma):
        return None
    require(is_number(sigma) and sigma > 0, "sigma", sigma, 'a positive error size in the units of y, inf, or "auto"')
    return float(sigma)


def _call_schedule(name: str, schedule: Callable[[int], float], t: FloatArray) -> FloatArray:
    steps = np.array([schedule(int(row)) for row in t], np.float64)
    invalid = np.flatnonzero(~((steps >= 0) & (steps < math.inf)))
    if len(invalid):
        raise ValueError(f"{name} must be finite and not negative, got {steps[invalid[0]]} at t = {t[invalid[0]]:.0f}.")
    return steps


def _check_step(step: Any, eta: Any, sigma: float | None) -> tuple[Any, float]:
    """Return the step, as a number or a function of an array of row numbers, and the factor to apply to it."""
    name, factor = "step", 1.0
    if eta is not None:
        require(step is None, "step", step, "None when eta is given")
        valid = sigma is not None and 1e-150 < sigma < 1e150
        require(valid, "sigma", "auto" if sigma is None else sigma, "a finite number when eta is given")
        name, step, factor = "eta", eta, 2 / (sigma or 1) ** 2
    if step is None or isinstance(step, Schedule):
        return step, factor
    if callable(step):
        return partial(_call_schedule, name, step), factor
    require(is_number(step) and 0 < step < math.inf, name, step, "a positive number or a schedule")
    return float(step), factor


def shared_settings(estimator: Any, n_features: int) -> dict[str, Any]:
    """Check the parameters shared by ``ExactKMCC`` and ``RFFKMCC``, and return them as fields of ``Settings``."""
    average, forgetting, dtype = estimator.average, estimator.forgetting, estimator.dtype
    named = isinstance(average, str) and average in ("auto", "last", "uniform", "suffix")
    expected = '"auto", "last", "uniform", "suffix" or a horizon of at least 1 row'
    require(named or (is_number(average) and average >= 1), "average", average, expected)
    require(is_number(forgetting) and 0 <= forgetting < 1, "forgetting", forgetting, "at least 0 and below 1")
    known = isinstance(dtype, str | type | np.dtype) and dtype in ("float64", "float32", float, np.float64, np.float32)
    require(known, "dtype", dtype, '"float64" or "float32"')
    require(
        isinstance(estimator.fit_intercept, bool | np.bool_), "fit_intercept", estimator.fit_intercept, "True or False"
    )
    sigma = check_sigma(estimator.sigma)
    step, step_factor = _check_step(estimator.step, estimator.eta, sigma)
    return {
        "kernel": kernels.resolve(estimator.kernel),
        "dtype": np.dtype(dtype),
        "bandwidths": check_bandwidths(estimator.bandwidth, n_features),
        "sigma": sigma,
        "step": step,
        "step_factor": step_factor,
        "fit_intercept": bool(estimator.fit_intercept),
        "average": average if named else float(average),
        "forgetting": float(forgetting),
        "seed": check_seed(estimator.random_state),
    }
