import json
import os
import signal
from pathlib import Path

import dask
import dask.array as da
import dask.callbacks
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from sklearn.exceptions import NotFittedError

import fastkmcc
from fastkmcc import RFFKMCC, ExactKMCC, KMCCForecaster, KMCCRegressor, distributed
from fastkmcc.cli import main
from fastkmcc.distributed.partitions import draw_sample, pair_partitions

COMPONENT_COUNT = 64


@pytest.fixture(scope="module")
def client():
    with dask.config.set(scheduler="sync"):  # Compile here, not in both workers at once.
        distributed.fit(RFFKMCC(n_components=8), da.eye(4), da.arange(4))
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


def compute_truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (30_000, 2))  # More rows than the calibration sample holds.
    y = compute_truth(X) + rng.normal(0, 0.2, len(X))
    y[::10] += rng.uniform(5, 20, len(y[::10]))
    return X, y


def compute_rmse(model):
    grid = np.random.default_rng(1).uniform(-2, 2, (2000, 2))
    return np.sqrt(np.mean((model.predict(grid) - compute_truth(grid)) ** 2))


def make_dask_arrays(X, y, rows=7500):
    return da.from_array(X, chunks=(rows, -1)), da.from_array(y, chunks=(rows,))


@pytest.mark.parametrize("order", ["shuffled", "by feature", "by target"])
@pytest.mark.parametrize("rows", [7500, (0, 25_000, 3, 0, 4997, 0)], ids=["even", "uneven and empty"])
def test_fit_is_as_accurate_as_one_pass_on_one_machine(client, problem, order, rows):
    X, y = problem
    index = {"shuffled": np.arange(len(y)), "by feature": X[:, 0].argsort(), "by target": y.argsort()}[order]
    estimator = RFFKMCC(n_components=COMPONENT_COUNT)
    model = distributed.fit(estimator, *make_dask_arrays(X[index], y[index], rows))
    assert model.n_samples_seen_ == len(y)
    assert not hasattr(estimator, "n_features_in_")
    assert compute_rmse(model) <= 1.1 * compute_rmse(estimator.fit(X, y))


@pytest.mark.parametrize("rows", [500, (9000, *[50] * 20)], ids=["even", "one huge partition"])
def test_the_sample_is_spread_evenly_over_the_rows(rows):
    position = np.arange(10_000.0)
    with dask.config.set(scheduler="sync"):
        sample = draw_sample(pair_partitions(*make_dask_arrays(position[:, None], position, rows)), 1000, seed=0)
    assert (len(set(sample.y)), sample.row_count) == (1000, 10_000)
    np.testing.assert_allclose(np.histogram(sample.y, 10, (0, 10_000))[0], 100, atol=35)


def test_without_correntropy_outliers_bias_the_fit(client, problem):
    robust, plain = (
        distributed.fit(RFFKMCC(n_components=COMPONENT_COUNT, sigma=sigma), *make_dask_arrays(*problem))
        for sigma in (1.0, np.inf)
    )
    assert robust.sigma_ == 1.0
    assert compute_rmse(robust) < 0.05 < 1 < compute_rmse(plain)


def test_a_frame_gives_an_ordinary_estimator(client, problem, tmp_path):
    X, y = problem
    frame = pd.DataFrame({"flow": X[:, 0], "load": X[:, 1], "y": y, "unused": 0.0, "spare": 1.0})
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path / "table")
    table = dd.read_parquet(tmp_path / "table")
    model = distributed.fit(RFFKMCC(n_components=COMPONENT_COUNT), table[["flow", "load"]], table["y"])
    model.save(tmp_path / "model.npz")
    features = frame[["flow", "load"]]
    loaded = fastkmcc.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(features), model.predict(features))
    loaded.partial_fit(features[:100], y[:100])
    assert np.median(np.abs(loaded.predict(features) - compute_truth(X))) < 0.1


def test_extreme_and_constant_targets(client, problem):
    X, y = (part[:2000].copy() for part in problem)
    y[5] = 1e300
    assert compute_rmse(distributed.fit(RFFKMCC(n_components=COMPONENT_COUNT), *make_dask_arrays(X, y, 500))) < 0.1
    constant = distributed.fit(RFFKMCC(n_components=COMPONENT_COUNT), *make_dask_arrays(X, np.full(len(y), 7.0), 500))
    np.testing.assert_array_equal(constant.predict(X), 7.0)


@pytest.mark.parametrize("kind", [RFFKMCC, ExactKMCC, KMCCRegressor])
def test_predictions_equal_local_ones(client, problem, kind):
    X, y = problem[0][:1000], problem[1][:1000]
    model = kind().fit(X[:200], y[:200])
    lazy = distributed.predict(model, da.from_array(X, chunks=((0, 990, 10), 1)))
    np.testing.assert_allclose(lazy.compute(), model.predict(X), rtol=1e-12)

    frame = pd.DataFrame(X.copy(), columns=["flow", "load"], index=np.arange(1000) * 3)
    model.fit(frame[:200], y[:200])
    frame.loc[:1000, "flow"] = 0.0  # The filter below leaves the first partition empty.
    table = dd.from_pandas(frame, npartitions=4)
    expected = pd.Series(model.predict(frame), frame.index, name="prediction")[frame["flow"] > 1]
    pd.testing.assert_series_equal(distributed.predict(model, table[table["flow"] > 1]).compute(), expected, rtol=1e-12)


def test_predict_is_lazy_single_threaded_and_sends_the_model_once_a_worker(client, problem, tmp_path):
    class Spy(RFFKMCC):
        def predict(self, X):
            vars(self).setdefault("copy", os.urandom(8).hex())
            Path(tmp_path, f"{self.copy}-{self.n_jobs}").touch()
            return super().predict(X)

    X, y = problem
    lazy = distributed.predict(Spy(n_components=8).fit(X, y), da.from_array(X, chunks=(1000, -1)))
    assert not list(tmp_path.iterdir())
    lazy.compute()
    assert [path.name[-2:] for path in tmp_path.iterdir()] in (["-1"], ["-1", "-1"])


@pytest.mark.parametrize(
    ("estimator", "error_type", "message"),
    [
        (ExactKMCC(), TypeError, "Use RFFKMCC"),
        (KMCCForecaster(), TypeError, "Use RFFKMCC"),
        (RFFKMCC(forgetting=0.01), ValueError, "partial_fit"),
        (RFFKMCC(n_components=10**6), ValueError, "limit on partitions is 8,192"),
    ],
)
def test_what_cannot_be_trained_says_what_to_use(problem, estimator, error_type, message):
    with pytest.raises(error_type, match=message):
        distributed.fit(estimator, *make_dask_arrays(*problem))


def test_bad_data_is_named(problem):
    X, y = (part[:100].copy() for part in problem)
    with dask.config.set(scheduler="sync"):
        with pytest.raises(TypeError, match="X must be a Dask"):
            distributed.fit(RFFKMCC(), X, y)
        with pytest.raises(ValueError, match="100 rows, but y has 99"):
            distributed.fit(RFFKMCC(), *make_dask_arrays(X, y[:99], 50))
        with pytest.raises(ValueError, match="no rows"):
            distributed.fit(RFFKMCC(), *make_dask_arrays(X[:0], y[:0], 50))
        with pytest.raises(NotFittedError):
            distributed.predict(RFFKMCC(), da.from_array(X))
        X[57, 1] = np.nan
        with pytest.raises(ValueError, match="partition 1, row 7, column 1"):
            distributed.fit(RFFKMCC(), *make_dask_arrays(X, y, 50))


@pytest.fixture
def parquet_directory(problem, tmp_path):
    X, y = problem
    frame = pd.DataFrame({"flow": X[:, 0], "load": X[:, 1], "site": np.where(X[:, 0] > 0, "north", "south"), "y": y})
    frame = frame.sort_values("flow", ignore_index=True)
    frame.loc[[4, 20_004], "y"] = np.nan
    (tmp_path / "table").mkdir()
    for number, (start, stop) in enumerate([(0, 20_000), (0, 0), (20_000, 20_010), (20_010, None)]):
        frame[start:stop].to_parquet(tmp_path / "table" / f"part-{number}.parquet")
    return str(tmp_path / "table"), frame


def test_the_command_line_fits_and_predicts_a_directory(client, parquet_directory, tmp_path, capsys):
    path, frame = parquet_directory
    model, suspects, address = str(tmp_path / "m.npz"), tmp_path / "s.csv", client.scheduler.address
    fit = ["fit", path, "--target", "y", "--model", model, "--components", "64", "--json", "--suspects", str(suspects)]
    assert main([*fit, "--scheduler", address]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["rows"] == len(frame) - 2
    assert report["held_out"]["rmse"] < 0.22
    assert 'Skipped for having no value of "y": 2 rows: 5, 20005' in report["notes"]
    clean = compute_truth(frame[["flow", "load"]].to_numpy())
    assert set(pd.read_csv(suspects)["row"] - 1) == set(np.flatnonzero(frame["y"] - clean > 3))

    outputs = []
    for cluster_options in ([], ["--scheduler", address], ["--workers", "1"]):
        assert main(["predict", model, path, *cluster_options]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] == outputs[2]
    assert outputs[0].count("\n") == len(frame) + 1


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killing_a_worker_in_mid_fit_gives_the_same_model(client, problem, tmp_path):
    def die_in_the_second_round(block, block_id=None):
        if block_id[0] == 5:
            with open(tmp_path / "reads", "a") as log:
                log.write("x")
            if (tmp_path / "reads").stat().st_size == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    X, y = make_dask_arrays(*problem, rows=2500)
    expected = distributed.fit(RFFKMCC(n_components=COMPONENT_COUNT), X, y)
    before = set(client.run(os.getpid).values())
    model = distributed.fit(
        RFFKMCC(n_components=COMPONENT_COUNT), X.map_blocks(die_in_the_second_round, meta=X._meta), y
    )
    assert before - set(client.run(os.getpid).values())
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert model.sigma_ == expected.sigma_


@pytest.fixture
def synchronous_scheduler():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.usefixtures("synchronous_scheduler")
def test_inputs_are_validated_as_by_a_local_fit(problem):
    X, y = (part[:100] for part in problem)
    masked = np.ma.masked_array(X, np.arange(200).reshape(100, 2) == 115)
    with pytest.raises(ValueError, match="NaN at partition 1, row 7, column 1"):
        distributed.fit(RFFKMCC(), *make_dask_arrays(masked, y, 50))
    table = dd.from_pandas(pd.DataFrame({"day": pd.date_range("2024", periods=100), "y": y}), npartitions=2)
    with pytest.raises(ValueError, match=r'not a number, at partition \d, row 0, column "day"'):
        distributed.fit(RFFKMCC(), table[["day"]], table["y"])
    first, second = (
        distributed.fit(RFFKMCC(n_components=8, random_state=np.random.default_rng(1)), *make_dask_arrays(X, y, 50))
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.coef_, second.coef_)


@pytest.mark.usefixtures("synchronous_scheduler")
def test_only_the_selected_parquet_columns_are_read(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6)), columns=list("abcdey"))
    dd.from_pandas(frame, npartitions=2).to_parquet(tmp_path)
    table, column_sets = dd.read_parquet(tmp_path), set()

    def record_columns(key, result, *_):
        if isinstance(result, pd.DataFrame):
            column_sets.add(tuple(result.columns))

    with dask.callbacks.Callback(posttask=record_columns):
        distributed.fit(RFFKMCC(n_components=8), table[["a", "b"]], table["y"], rounds=1)
    assert set().union(*column_sets) == {"a", "b", "y"}


@pytest.mark.usefixtures("synchronous_scheduler")
def test_the_regressor_reads_dates_text_and_masks_as_its_local_fit_does(problem):
    X, y = (part[:120] for part in problem)
    frame = pd.DataFrame({"mass": [f"{value:.2f} kg" for value in X[:, 0]], "day": pd.date_range("2024", periods=120)})
    table = dd.from_pandas(frame.assign(y=y), npartitions=3)
    masked = np.ma.masked_greater(X, 1.8)
    for local, partitioned in [(frame, (table[list(frame)], table["y"])), (masked, make_dask_arrays(masked, y, 50))]:
        model = distributed.fit(KMCCRegressor(), *partitioned)
        np.testing.assert_array_equal(model.predict(local), KMCCRegressor().fit(local, y).predict(local))
