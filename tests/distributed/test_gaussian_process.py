"""KMCCRegressor on partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

from fastkmcc import KMCCRegressor
from fastkmcc.distributed import gaussian_process
from fastkmcc.distributed.partitions import pair_partitions
from tests.problems import compute_rmse


def make_table(row_count, seed, frequency=1):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (row_count, 3)), columns=["a", "b", "c"])
    X["site"] = rng.choice(["north", "south"], row_count)
    truth = np.sin(frequency * X["a"] * X["b"]) + X["c"] + (X["site"] == "north")
    spikes = (rng.random(row_count) < 0.1) * rng.uniform(5, 15, row_count)
    return X, truth + rng.normal(0, 0.3, row_count) + spikes, truth.to_numpy()


def fit_partitions(estimator, X, y):
    table = dd.from_pandas(X.assign(y=y).reset_index(drop=True), npartitions=5)
    return gaussian_process.fit_regressor(estimator, pair_partitions(table[list(X)], table["y"]), X.shape[1])


@pytest.mark.parametrize(("max_centers", "row_count"), [(100, 30_000), ("auto", 15_000)])
def test_sorted_partitions_are_as_accurate_as_a_local_fit(monkeypatch, max_centers, row_count):
    monkeypatch.setattr(gaussian_process, "_MAX_SAMPLE_ROWS", 12_000)  # The smallest that a wide table gets.
    (X, y, _), (X_test, _, truth) = make_table(row_count, 0), make_table(2000, 1)
    estimator, order = KMCCRegressor(max_centers=max_centers), np.argsort(X["a"])
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster, Client(cluster):
        model = fit_partitions(estimator, X.iloc[order], y.iloc[order])
    assert len(model.fitted_) == 12_000
    assert compute_rmse(model.predict(X_test), truth) < 1.1 * compute_rmse(estimator.fit(X, y).predict(X_test), truth)


def test_a_table_within_the_sample_size_gives_the_local_fit():
    X, y, _ = make_table(200, 0)
    np.testing.assert_array_equal(
        fit_partitions(KMCCRegressor(), X, y).predict(X), KMCCRegressor().fit(X, y).predict(X)
    )


def test_an_invalid_target_is_named():
    X, y, _ = make_table(200, 0)
    with pytest.raises(ValueError, match="partition 2: y has NaN at row 5"):
        fit_partitions(KMCCRegressor(), X, y.mask(y.index == 85))
