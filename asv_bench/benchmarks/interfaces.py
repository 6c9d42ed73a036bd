"""Chunk sizes, memory layouts, model files, long streams, large inputs and start-up."""

import copy
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .common import (
    get_resident_megabytes,
    is_smoke_test,
    limit_rows,
    make_problem,
    measure_added_megabytes,
    measure_best_seconds,
    measure_grid,
    measure_speedup,
    unit,
)


def create_bounded_model(name):
    import fastkmcc

    return {
        "rff": fastkmcc.RFFKMCC(),
        "budget": fastkmcc.ExactKMCC(budget=200),
        "forecaster": fastkmcc.KMCCForecaster(),
    }[name]


class Chunks:
    params = (["rff", "budget"], ["learn_one", 1, 32, 4096])
    param_names = ("model", "chunk")

    def setup_cache(self):
        return measure_grid(self._measure, self.params)

    @unit("µs per row")
    def track_learning(self, results, *case):
        return results[case]

    def _measure(self, name, chunk):
        X, y, _ = make_problem(8192)
        model = create_bounded_model(name).partial_fit(X, y)
        if chunk == "learn_one":
            method, calls = model.learn_one, list(zip(X.tolist(), y.tolist(), strict=True))
        else:
            method, calls = (
                model.partial_fit,
                [(X[start : start + chunk], y[start : start + chunk]) for start in range(0, len(y), chunk)],
            )
        return 1e6 * measure_best_seconds(lambda: [method(*call) for call in calls], budget=0.3)[0] / len(y)


class Layouts:
    params = (["C", "Fortran", "data frame"],)
    param_names = ("layout",)
    rounds, repeat = 1, (3, 10, 0.5)

    def setup(self, layout):
        import pandas as pd

        X, self.y, _ = make_problem(100_000)
        self.X = {"C": X, "Fortran": np.asfortranarray(X), "data frame": pd.DataFrame(X, columns=list("abcdefgh"))}[
            layout
        ]
        self.model = create_bounded_model("rff").fit(self.X, self.y)

    def time_fit_and_predict(self, _):
        return self.model.fit(self.X, self.y).predict(self.X)


class Files:
    rounds, repeat = 1, (3, 10, 0.5)

    def setup(self):
        from fastkmcc import ExactKMCC

        self.directory = tempfile.TemporaryDirectory()
        self.model, self.path = ExactKMCC().fit(*make_problem(10_000)[:2]), Path(self.directory.name) / "model.npz"
        self.model.save(self.path)

    def teardown(self):
        self.directory.cleanup()

    def time_save(self):
        self.path.unlink()
        self.model.save(self.path)
        return self.path.stat().st_size

    def time_load(self):
        from fastkmcc import load

        return load(self.path).coef_


class Large:
    @unit("seconds")
    def track_exact_fit_of_a_million_rows_of_one_feature(self):
        from fastkmcc import ExactKMCC

        X, y, _ = make_problem(1_000_000, 1)
        return measure_best_seconds(lambda: ExactKMCC().fit(X, y))[0]

    @unit("MB")
    def track_memory_of_predicting_200000_rows_from_20000_centres(self):
        from fastkmcc import ExactKMCC

        model, X = ExactKMCC().fit(*make_problem(20_000)[:2]), make_problem(200_000)[0]
        return measure_added_megabytes(lambda: model.predict(X))

    @unit("MB")
    def track_memory_of_rff_fit_on_a_million_rows_with_2048_components(self):
        from fastkmcc import RFFKMCC

        X, y, _ = make_problem(1_000_000)
        model = RFFKMCC(n_components=2048).fit(X[:1000], y[:1000])
        return measure_added_megabytes(lambda: model.fit(X, y))


class LongStream:
    """Ten segments of 200,000 rows; the last segment over the second."""

    params = (["rff", "budget", "forecaster"], ["time", "memory", "error"])
    param_names = ("model", "measure")

    def setup_cache(self):
        return {name: self._measure(name) for name in self.params[0]}

    def _measure(self, name):
        model, records = create_bounded_model(name), []
        for segment in range(10):
            X, y, truth = make_problem(200_000, seed=segment)
            if name == "forecaster":
                t = len(y) * segment + np.arange(len(y))
                wave = 5 * np.sin(t / 4) + 3 * np.sin(t / 17)
                y, truth = wave + (y - truth), wave
            rows = (y,) if name == "forecaster" else (X, y)
            error = np.sqrt(np.mean((model.run(*rows) - truth) ** 2))
            records.append((get_resident_megabytes() if sys.platform == "linux" else np.nan, error))
            if segment == 1:
                early_model = copy.deepcopy(model)
        # The two states are interleaved, as the machine's own speed drifts over the stream.
        rows = [values[:20_000] for values in rows]
        slowdown = measure_speedup(lambda: early_model.run(*rows), lambda: model.run(*rows))
        return dict(zip(self.params[1], [slowdown, *np.divide(records[-1], records[1])], strict=True))

    @unit("ratio")
    def track_growth(self, results, name, measure):
        return results[name][measure]


class ColdStart:
    """Seconds for a whole process that imports, fits 5,000 rows (the regressor 500) and predicts."""

    params = (["ExactKMCC", "RFFKMCC", "KMCCRegressor"], ["first ever", "cached"])
    param_names = ("model", "run")

    def setup_cache(self):
        seconds = {}
        for name in self.params[0]:
            n_rows = limit_rows(500 if name == "KMCCRegressor" else 5000)
            script = f"""
import fastkmcc, numpy
X = numpy.random.default_rng(0).random(({n_rows}, 8))
fastkmcc.{name}().fit(X, X.sum(axis=1)).predict(X)"""
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | ({} if is_smoke_test() else {"NUMBA_CACHE_DIR": cache})
                for run in self.params[1]:
                    start = time.perf_counter()
                    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
                    seconds[name, run] = time.perf_counter() - start
        return seconds

    @unit("seconds")
    def track_fit_and_predict(self, seconds, name, run):
        return seconds[name, run]
