"""``RecursiveKMCC`` against river's adaptive random forest and against its numpy reference, on one thread."""

from functools import partial

from .common import make_problem, measure_best_seconds, measure_speedup, unit


def learn_rows(create_model, rows):
    model = create_model()
    for features, target in rows:
        model.predict_one(features)
        model.learn_one(features, target)


class Recursive:
    """3,000 rows of 8 features, from a new model, so the times include the warm-up."""

    timeout = 180

    def setup_cache(self):
        from river.forest import ARFRegressor
        from threadpoolctl import threadpool_limits

        from fastkmcc import RecursiveKMCC, reference

        X, y, _ = make_problem(3000)
        rows = [(dict(zip("abcdefgh", x, strict=True)), y) for x, y in zip(X.tolist(), y.tolist(), strict=True)]
        options = {"sigma": 8.0, "ridge": 0.03, "forgetting": 0.0}
        with threadpool_limits(1):
            batch, by_row, forest = measure_best_seconds(
                lambda: RecursiveKMCC().run(X, y),
                partial(learn_rows, RecursiveKMCC, rows),
                partial(learn_rows, partial(ARFRegressor, seed=0), rows),
            )
            create_filter = partial(RecursiveKMCC, bandwidth=3.0, **options)
            features = create_filter().fit(X, y).compute_features(X)  # The reference is not charged for these.
            one_filter = measure_speedup(
                lambda: create_filter().run(X, y), partial(reference.recursive, features, y, **options)
            )
        return {"run": forest / batch, "one_row": forest / by_row, "one_filter": one_filter, "time": batch / len(y)}

    @unit("times faster")
    def track_run_against_river_forest(self, results):
        return results["run"]

    @unit("times faster")
    def track_one_row_against_river_forest(self, results):
        return results["one_row"]

    @unit("times faster")
    def track_one_filter_against_reference(self, results):
        return results["one_filter"]

    @unit("microseconds")
    def track_time_per_row(self, results):
        return 1e6 * results["time"]
