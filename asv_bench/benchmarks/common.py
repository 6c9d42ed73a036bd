"""Data and timers. Benchmarks import the package inside functions, so that asv can list the suite without it.

asv starts a process for each combination of parameters. To pay for imports once, a class can measure all of them in
``setup_cache`` with ``measure_grid``, and look its results up in the ``track_`` methods.
"""

import itertools
import os
import time
from pathlib import Path

import numpy as np

_LONG_RUN_SECONDS = 4.0


def is_smoke_test():
    """Whether to run every benchmark once on a few rows, only to check that it works."""
    return bool(os.environ.get("FASTKMCC_BENCH_TINY"))


def limit_rows(row_count):
    return min(row_count, 300) if is_smoke_test() else row_count


def make_problem(row_count, feature_count=8, dtype="float64", seed=0):
    """Return X, y with 10% gross outliers, and the true values. From 5 features on it is Friedman's first problem."""
    rng = np.random.default_rng(seed)
    X = rng.random((limit_rows(row_count), feature_count))
    a, b, c, d, e = (X[:, column % feature_count] for column in range(5))
    truth = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    spikes = (rng.random(len(X)) < 0.1) * rng.choice([-1, 1], len(X)) * rng.uniform(15, 50, len(X))
    return ((X - 0.5) * np.sqrt(12)).astype(dtype), (truth + rng.normal(size=len(X)) + spikes).astype(dtype), truth


def measure_seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure_best_seconds(*jobs, budget=1.0):
    """Return each job's minimum time. The jobs are interleaved, so that background load affects them alike.

    After a warm-up round, rounds repeat for ``budget`` seconds: at least twice, or once if a round is long.
    """
    rounds = [[measure_seconds(job) for job in jobs]]
    start = time.perf_counter()
    while not is_smoke_test():
        rounds.append([measure_seconds(job) for job in jobs])
        elapsed = time.perf_counter() - start
        if elapsed > budget and (len(rounds) > 2 or elapsed > _LONG_RUN_SECONDS):
            break
    return np.min(rounds, axis=0).tolist()


def measure_speedup(job, baseline, budget=1.0):
    """Return how many times faster ``job`` is than ``baseline``."""
    job_seconds, baseline_seconds = measure_best_seconds(job, baseline, budget=budget)
    return baseline_seconds / job_seconds


def measure_grid(measure, params):
    """Return ``measure(*combination)`` for every combination of asv ``params``."""
    return {combination: measure(*combination) for combination in itertools.product(*params)}


def get_resident_megabytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def measure_added_megabytes(job):
    """Return the job's peak resident memory above that at its start. NaN outside Linux."""
    if not Path("/proc/self/clear_refs").exists():
        return float("nan")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = get_resident_megabytes()
    job()
    return get_resident_megabytes("VmHWM") - before


def unit(name):
    """Set the unit of a ``track_`` benchmark."""

    def set_unit(function):
        function.unit = name
        return function

    return set_unit
