"""Time, memory and error of each model, on all cores."""

import numpy as np

from . import baselines
from .common import make_problem, measure_added_megabytes, measure_best_seconds, measure_grid, measure_seconds, unit

MAX_ROWS = {"svr": 10_000, "exact": 100_000, "regressor": 100_000, "boosting": 100_000}


def create_model(name):
    import fastkmcc

    if name.startswith("rff"):
        return fastkmcc.RFFKMCC(n_components=int(name[4:] or 1024))
    classes = {"exact": fastkmcc.ExactKMCC, "regressor": fastkmcc.KMCCRegressor}
    return classes[name]() if name in classes else baselines.create_sklearn_model(name)


def measure_fit(name, row_count):
    """Return the seconds to fit, and the RMSE against the true values in their standard deviations."""
    (X, y, _), (X_test, _, truth) = make_problem(row_count), make_problem(3000, seed=1)
    model = create_model(name).fit(X[:300], y[:300])
    seconds = measure_seconds(lambda: model.fit(X, y))
    if seconds < 2:  # Loading compiled code may be a large part of it.
        seconds = min(seconds, *measure_best_seconds(lambda: model.fit(X, y), budget=0.3))
    return {"seconds": seconds, "error": np.sqrt(np.mean((model.predict(X_test) - truth) ** 2)) / truth.std()}


class Fit:
    params = (["exact", "rff", "regressor", "svr", "boosting"], [1000, 10_000, 100_000, 1_000_000])
    param_names = ("model", "rows")

    def setup_cache(self):
        return measure_grid(
            lambda name, rows: rows <= MAX_ROWS.get(name, rows) and measure_fit(name, rows), self.params
        )

    def setup(self, results, *case):
        if not results[case]:
            raise NotImplementedError

    @unit("seconds")
    def track_seconds(self, results, *case):
        return results[case]["seconds"]

    @unit("error")
    def track_error(self, results, *case):
        return results[case]["error"]


class FourierSize:
    """``RFFKMCC`` on 10,000 rows."""

    params = ([64, 256, 1024, 4096],)
    param_names = ("components",)

    def setup_cache(self):
        return {count: measure_fit(f"rff {count}", 10_000) for count in self.params[0]}

    @unit("seconds")
    def track_seconds(self, results, component_count):
        return results[component_count]["seconds"]

    @unit("error")
    def track_error(self, results, component_count):
        return results[component_count]["error"]


class Memory:
    """A fit on 100,000 rows, in a process of its own."""

    params = (["exact", "regressor"],)
    param_names = ("model",)

    @unit("MB")
    def track_added_by_fit(self, name):
        X, y, _ = make_problem(100_000)
        model = create_model(name).fit(X[:1000], y[:1000])
        return measure_added_megabytes(lambda: model.fit(X, y))


class Predict:
    """A model fitted on 1,000 rows."""

    params = (["exact", "rff", "regressor"], [1, 100_000])
    param_names = ("model", "rows")

    def setup_cache(self):
        def measure(name, row_count):
            model, X = create_model(name).fit(*make_problem(1000)[:2]), make_problem(row_count)[0]
            return measure_best_seconds(lambda: model.predict(X), budget=0.3)[0]

        return measure_grid(measure, self.params)

    @unit("seconds")
    def track_seconds(self, results, *case):
        return results[case]
