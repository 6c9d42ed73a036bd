"""Speed ratios, each from one process in which the two sides are interleaved."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from . import baselines
from .common import make_problem, measure_best_seconds, measure_grid, measure_speedup, unit


class SingleThread:
    """One thread each, 10,000 rows. The times of fastkmcc include choosing its automatic settings."""

    params = (["float64", "float32"], [3, 8, 64, 512])
    param_names = ("dtype", "features")

    def setup_cache(self):
        from sklearn.linear_model import SGDRegressor  # noqa: F401 (loads every BLAS before the limit is set)
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):
            return measure_grid(self._measure, self.params)

    def _measure(self, dtype, feature_count):
        from fastkmcc import RFFKMCC, ExactKMCC

        (X, y, _), bandwidth = make_problem(10_000, feature_count, dtype), 0.6 * feature_count**0.5
        exact = ExactKMCC(dtype=dtype, n_jobs=1).fit(X, y)
        jobs = {
            "fit": (partial(exact.fit, X, y), partial(baselines.fit_blocked_numpy, X, y - 14, bandwidth, 8.0)),
            "predict": (
                partial(exact.predict, X[:2048]),
                partial(baselines.predict_with_sklearn, X[:2048], X, exact.coef_, bandwidth),
            ),
        }
        for count in (128, 512):
            rff = RFFKMCC(n_components=count, dtype=dtype, n_jobs=1)
            jobs[count] = partial(rff.fit, X, y), partial(baselines.fit_sklearn_rff, X, y, bandwidth, count)
        return {name: measure_speedup(*pair, budget=0.7) for name, pair in jobs.items()}

    @unit("times faster")
    def track_exact_fit_against_blocked_numpy(self, results, *case):
        return results[case]["fit"]

    @unit("times faster")
    def track_predict_against_sklearn(self, results, *case):
        return results[case]["predict"]

    @unit("times faster")
    def track_rff_fit_against_sklearn(self, results, *case):
        return results[case][512]

    @unit("times faster")
    def track_rff_fit_of_128_components_against_sklearn(self, results, *case):
        return results[case][128]


@unit("times faster")
def track_exact_fit_against_reference():
    """One thread, 10,000 rows of 8 features."""
    from threadpoolctl import threadpool_limits

    from fastkmcc import ExactKMCC, reference

    X, y, _ = make_problem(10_000)
    with threadpool_limits(1):
        baseline = partial(reference.exact, X, y, bandwidth=1.7, sigma=8, step=1)
        return measure_speedup(partial(ExactKMCC(n_jobs=1).fit, X, y), baseline)


class OneRow:
    """2,000 rows of 8 features, one call each, from a new model."""

    params = ([128, 512, 1024],)
    param_names = ("components",)

    def setup_cache(self):
        return {count: self._measure(count) for count in self.params[0]}

    def _measure(self, component_count):
        from sklearn.linear_model import SGDRegressor

        from fastkmcc import RFFKMCC

        X, y, _ = make_problem(2000)
        rows = [(dict(zip("abcdefgh", x, strict=True)), y) for x, y in zip(X.tolist(), y.tolist(), strict=True)]

        def learn_dicts(create_model):
            model = create_model()
            for features, target in rows:
                model.predict_one(features)
                model.learn_one(features, target)

        def learn_arrays(create_model):
            model = create_model()
            for row in range(len(y)):
                model.partial_fit(X[row : row + 1], y[row : row + 1])

        rff = partial(RFFKMCC, n_components=component_count)
        river = partial(baselines.create_river_model, component_count, 8)
        return {
            "river": measure_speedup(partial(learn_dicts, rff), partial(learn_dicts, river)),
            "sgd": measure_speedup(partial(learn_arrays, rff), partial(learn_arrays, SGDRegressor)),
        }

    @unit("times faster")
    def track_against_river(self, results, component_count):
        return results[component_count]["river"]

    @unit("times faster")
    def track_partial_fit_against_sgd(self, results, component_count):
        return results[component_count]["sgd"]


class TwoThreads:
    """Small is 200 rows and medium 10,000. Large is 30,000 for the exact model and 200,000 for RFF.

    The stream predicts and then learns each chunk of 4,096 rows.
    """

    params = (
        ["exact fit", "exact predict", "rff fit", "rff fit, 64 features", "rff predict", "rff stream"],
        ["small", "medium", "large"],
    )
    param_names = ("job", "size")

    def setup_cache(self):
        return measure_grid(self._measure, self.params)

    def _measure(self, job, size):
        from fastkmcc import RFFKMCC, ExactKMCC

        row_count = {"small": 200, "medium": 10_000, "large": 200_000 if "rff" in job else 30_000}[size]
        X, y, _ = make_problem(row_count, 64 if "64" in job else 8)
        two, one = ((RFFKMCC if "rff" in job else ExactKMCC)(n_jobs=n_jobs).fit(X, y) for n_jobs in (2, 1))

        def run_stream(model):
            for start in range(0, len(X), 4096):
                model.predict(X[start : start + 4096])
                model.partial_fit(X[start : start + 4096], y[start : start + 4096])

        def run_job(model):
            return model.fit(X, y) if "fit" in job else model.predict(X) if "predict" in job else run_stream(model)

        budget = {"small": 0.2, "medium": 1, "large": 2}[size]
        return measure_speedup(partial(run_job, two), partial(run_job, one), budget=budget)

    @unit("times faster")
    def track_against_one(self, results, *case):
        return results[case]


@unit("times faster")
def track_two_cores_on_separate_jobs():
    """The machine's limit for two threads: two independent RFF predictions, concurrent against sequential."""
    from fastkmcc import RFFKMCC

    X, y, _ = make_problem(200_000)
    models = [RFFKMCC(n_jobs=1).fit(X, y) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        return 2 * measure_speedup(
            lambda: list(pool.map(lambda model: model.predict(X), models)), partial(models[0].predict, X), budget=2
        )


OPTIONS = {
    **{name: {"kernel": name} for name in ("exponential", "matern32", "matern52", "linear")},
    "uniform average": {"average": "uniform"},
    "forgetting": {"forgetting": 0.01},
    "merge_radius": {"merge_radius": 0.05},
    "window": {"window": 1000},
    "budget": {"budget": 1000},
    "budget of 200": {"budget": 200},
}


class Options:
    """The time of ``fit`` for a row and a centre, over the plain Gaussian's."""

    params = (list(OPTIONS),)
    param_names = ("option",)

    def setup_cache(self):
        return {option: self._measure(option) for option in OPTIONS}

    @unit("times slower")
    def track_time_per_pair(self, results, option):
        return results[option]

    def _measure(self, option):
        from fastkmcc import ExactKMCC

        X, y, _ = make_problem(10_000)
        models = ExactKMCC(n_jobs=1, **OPTIONS[option]), ExactKMCC(n_jobs=1)
        seconds = measure_best_seconds(*(lambda model=model: model.fit(X, y) for model in models), budget=0.5)
        pairs = [np.minimum(np.arange(len(y)), model.n_centers_).sum() for model in models]
        return (seconds[0] / pairs[0]) / (seconds[1] / pairs[1])


class Peak:
    """The Gaussian evaluator's multiplications a second, over those of a loop of nothing but multiply-adds."""

    params = (["float64", "float32"], [8, 64, 512])
    param_names = ("dtype", "features")

    def setup_cache(self):
        return measure_grid(self._measure, self.params)

    @unit("share of peak")
    def track_evaluator(self, results, *case):
        return results[case]

    def _measure(self, dtype, n_features):
        import numba

        from fastkmcc import ExactKMCC
        from fastkmcc.backends.cpu import simd

        @numba.njit
        def multiply_adds(values, repeats):
            # Enough independent sums to keep every unit busy, and few enough to stay in registers.
            factor = simd.load_strip(values, (0,))
            a, b, c, d, e = factor + 1.0, factor + 2.0, factor + 3.0, factor + 4.0, factor + 5.0
            for _ in range(repeats):
                a, b, c = simd.fma(a, factor, 1.0), simd.fma(b, factor, 1.0), simd.fma(c, factor, 1.0)
                d, e = simd.fma(d, factor, 1.0), simd.fma(e, factor, 1.0)
            simd.store(values, (0,), a + b + c + d + e)
            return 5 * repeats * simd.strip_width(values)

        X, y, _ = make_problem(3072, n_features)
        model, half = ExactKMCC(dtype=dtype, n_jobs=1).fit(X, y), np.full(64, 0.5, dtype)
        # For a pair: the distance, then exp and the sum. Plain additions are not counted.
        long_exp = dtype == "float64" and not simd.FRACTION_BITS
        operations = n_features + (0 if n_features <= 8 else 2) + (14 if long_exp else 9)
        seconds, peak_seconds = measure_best_seconds(
            lambda: model.predict(X), lambda: multiply_adds(half.copy(), 10**6), budget=0.5
        )
        return (len(X) ** 2 * operations / seconds) / (multiply_adds(half, 10**6) / peak_seconds)
