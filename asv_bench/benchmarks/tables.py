"""``KMCCRegressor`` on public tables, against CatBoost's recorded error and LightGBM's time in the same run.

The tables and the protocol are read from ``../shared``. Without it, those benchmarks are skipped.
"""

import importlib
import sys
from functools import partial
from pathlib import Path

import numpy as np

from .common import is_smoke_test, make_problem, measure_best_seconds, measure_seconds, unit

EVALUATION_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "evaluation"
TRAINING_ROW_LIMITS = {"small": 3000, "large": 25_000}


def import_evaluation_module(name):
    sys.dont_write_bytecode = True
    if str(EVALUATION_DIRECTORY) not in sys.path:
        sys.path.append(str(EVALUATION_DIRECTORY))
    return importlib.import_module(name)


def measure_tables(size):
    """Return the errors over CatBoost's, and the total seconds on one thread, on two, and of LightGBM."""
    import pandas as pd

    from fastkmcc import KMCCRegressor

    suite, tables, baselines = map(import_evaluation_module, ("suite", "tables", "baselines"))
    scores = pd.read_csv(suite.SCORES_DIRECTORY / "tables.csv").query("model == 'catboost'")
    limit, ratios, seconds = TRAINING_ROW_LIMITS[size], [], np.zeros(3)
    catboost = scores[scores["max_train_rows"] == limit].set_index("table")["rmse"]
    KMCCRegressor(max_centers=100).fit(*make_problem(300)[:2])  # Loads the compiled code.
    for name in catboost.index[: 1 if is_smoke_test() else None]:
        table = pd.read_csv(suite.SUITE_DIRECTORY / "tables" / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
        X, y, _, X_test, y_test = tables.split_table(table, "none", 100 if is_smoke_test() else limit)
        models = KMCCRegressor(n_jobs=1), KMCCRegressor(n_jobs=2), baselines.make_lightgbm()
        seconds += [measure_seconds(partial(model.fit, X, y)) for model in models]
        ratios.append(suite.compute_relative_rmse(models[1].predict(X_test), y_test) / catboost[name])
    return np.array(ratios), seconds


class PublicTables:
    """Uncontaminated targets: 18 tables of up to 3,000 training rows, and 7 of up to 25,000."""

    params = (list(TRAINING_ROW_LIMITS),)
    param_names = ("size",)

    def setup_cache(self):
        return {size: measure_tables(size) for size in TRAINING_ROW_LIMITS} if EVALUATION_DIRECTORY.is_dir() else {}

    def setup(self, results, size):
        if size not in results:
            raise NotImplementedError("the public tables are missing")

    @unit("ratio")
    def track_mean_error_over_catboost(self, results, size):
        return np.exp(np.log(results[size][0]).mean())

    @unit("ratio")
    def track_worst_error_over_catboost(self, results, size):
        return results[size][0].max()

    @unit("ratio")
    def track_fit_time_over_lightgbm(self, results, size):
        return results[size][1][0] / results[size][1][2]

    @unit("times faster")
    def track_two_threads(self, results, size):
        return results[size][1][0] / results[size][1][1]


class Scaling:
    """Friedman's first problem in 10 features, on all cores."""

    params = ([3000, 30_000, 100_000, 1_000_000], ["fit seconds", "error", "predict µs", "interval µs", "one row µs"])
    param_names = ("rows", "measure")

    def setup_cache(self):
        from fastkmcc import KMCCRegressor

        (X_test, _, truth), results = make_problem(10_000, 10, seed=1), {}
        KMCCRegressor(max_centers=100).fit(*make_problem(300)[:2])
        for row_count in self.params[0]:
            model = KMCCRegressor()
            fit_seconds = measure_seconds(partial(model.fit, *make_problem(row_count, 10)[:2]))
            jobs = partial(model.predict, X_test), partial(model.predict_interval, X_test)
            per_row = 1e6 * np.array(measure_best_seconds(*jobs, budget=0.5)) / len(X_test)
            one_row = 1e6 * measure_best_seconds(partial(model.predict, X_test[:1]), budget=0.2)[0]
            error = np.sqrt(np.mean((model.predict(X_test) - truth) ** 2)) / truth.std()
            results[row_count] = dict(zip(self.params[1], [fit_seconds, error, *per_row, one_row], strict=True))
        return results

    @unit("as named")
    def track_regressor(self, results, row_count, measure):
        return results[row_count][measure]
