"""KMCCRegressor on awkward tables, in files, and among other threads and processes."""

import copy
import multiprocessing
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_info

import fastkmcc
from fastkmcc import KMCCRegressor
from fastkmcc.gaussian_process import fitting

pytestmark = pytest.mark.filterwarnings("ignore:KMCCRegressor does no better", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.integers(0, 50, (120, 3)).astype(float)
Y = np.sin(X[:, 0] / 8) + X[:, 1] / 25 + RNG.normal(0, 0.05, 120)


def fit_and_predict(features=X, target=Y):
    return KMCCRegressor().fit(features, target).predict(features)


@pytest.fixture(scope="module")
def expected():
    return fit_and_predict()


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "flow": np.where(rng.random(240) < 0.1, np.nan, rng.uniform(0, 1e4, 240)),
            "site": rng.choice(np.array(["north", "south", "east", None]), 240),
            "pump": pd.Categorical(rng.choice([10, 20, 30], 240)),
            "when": pd.date_range("2024-01-01", periods=240, freq="h", tz="Europe/Oslo"),
            "tag": [f"row {row}" for row in range(240)],
            "blank": np.nan,
        }
    )
    effects = (table["flow"] / 5e3).fillna(4) + 2 * (table["site"] == "south") - table["site"].isna()
    return table, (effects + (table["pump"] == 20) + np.arange(240) / 100).to_numpy(float)


@pytest.fixture(scope="module")
def frame_model(frame):
    table, truth = frame
    return KMCCRegressor().fit(table, truth + np.random.default_rng(1).normal(0, 0.05, len(truth)))


def test_a_frame_is_taken_as_it_is(frame, frame_model):
    assert np.std(frame_model.fitted_ - frame[1]) < 0.05
    assert (frame_model.feature_importances_[:4] > 0.02).all()
    assert (frame_model.feature_importances_[4:] == 0).all()


def test_categories_are_matched_by_label(frame, frame_model):
    rows = frame[0][:20]
    respelled = rows.assign(pump=rows["pump"].astype(float), site=rows["site"].astype("category"))
    np.testing.assert_array_equal(frame_model.predict(respelled), frame_model.predict(rows))
    unseen = frame_model.predict(rows.assign(site="west"))
    assert frame[1].min() < unseen.min() < unseen.max() < frame[1].max()


def test_columns_in_another_order_are_refused(frame, frame_model):
    with pytest.raises(ValueError, match="feature names"):
        frame_model.predict(frame[0].iloc[:, ::-1])


def test_a_bad_cell_is_named_and_changes_nothing(frame, frame_model):
    table, truth = frame
    model, row = copy.deepcopy(frame_model), np.arange(len(table)) == 7
    with pytest.raises(ValueError, match='infinity at row 7, column "flow"'):
        model.fit(table[["flow"]].assign(flow=np.where(row, np.inf, 1)), truth)
    with pytest.raises(ValueError, match="y has NaN at row 7"):
        model.fit(table[["flow"]], np.where(row, np.nan, truth))
    with pytest.warns(UserWarning, match='"flow".*high'):
        model.predict(table.assign(flow=table["flow"].astype(object).mask(row, "high")))
    np.testing.assert_array_equal(model.predict(table), frame_model.predict(table))


def test_an_interrupted_fit_changes_nothing(frame, frame_model, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model, libraries = copy.deepcopy(frame_model), threadpool_info()
    monkeypatch.setattr(fitting, "calibrate_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    np.testing.assert_array_equal(model.predict(frame[0]), frame_model.predict(frame[0]))
    assert threadpool_info() == libraries


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: np.asfortranarray(X.astype(">i4")),
        lambda X: X.astype(str).tolist(),
        lambda X: pd.DataFrame(X).astype("Int64"),
        pl.DataFrame,
        lambda X: np.column_stack([X, np.full(len(X), 7.0), X[:, 0]]),
    ],
    ids=["big-endian", "text", "nullable", "polars", "constant and repeated columns"],
)
def test_other_forms_give_the_same_model(convert, expected):
    np.testing.assert_array_equal(fit_and_predict(convert(X)), expected)


def test_the_callers_arrays_are_neither_changed_nor_kept(expected):
    features, target = X.copy(), Y.copy()
    model = KMCCRegressor().fit(features, target)
    np.testing.assert_array_equal(np.column_stack([features, target]), np.column_stack([X, Y]))
    features[:], target[:] = 0, 0
    np.testing.assert_array_equal(model.predict(X), expected)


def test_wild_values_barely_move_other_rows(expected):
    features, target = X.copy(), Y.copy()
    features[0, 0], target[1] = 1e30, 1e300
    assert np.abs(fit_and_predict(features, target) - expected)[2:].mean() < 0.015


def test_degenerate_targets():
    np.testing.assert_array_equal(fit_and_predict(target=np.full(120, 0.1)), 0.1)
    np.testing.assert_allclose(fit_and_predict(target=np.where(np.arange(120) == 5, 1e4, 2.0)), 2, atol=1e-3)
    for target in (np.maximum(X[:, 0] - 35, 0) / 15, (X[:, 0] > 35) * 1.0):
        assert np.abs(fit_and_predict(target=target) - target).mean() < 0.02


def test_degenerate_shapes():
    np.testing.assert_array_equal(KMCCRegressor().fit(X[:1], Y[:1]).predict(X), Y[0])
    np.testing.assert_allclose(fit_and_predict(np.ones((120, 2))), Y.mean(), atol=0.1)
    wide = np.random.default_rng(0).normal(size=(20, 5000))
    assert np.corrcoef(fit_and_predict(wide, wide[:, 0]), wide[:, 0])[0, 1] > 0.5


def test_saved_models_are_the_same(frame, frame_model, tmp_path):
    frame_model.save(tmp_path / "model.npz")
    joblib.dump(frame_model, tmp_path / "model.joblib")
    for twin in (
        fastkmcc.load(tmp_path / "model.npz"),
        joblib.load(tmp_path / "model.joblib", mmap_mode="r"),
        pickle.loads(pickle.dumps(frame_model)),
    ):
        np.testing.assert_array_equal(twin.predict_interval(frame[0]), frame_model.predict_interval(frame[0]))
        for name in (name for name in vars(frame_model) if name.endswith("_")):
            np.testing.assert_array_equal(getattr(twin, name), getattr(frame_model, name))


def test_every_damaged_array_is_refused(frame_model, tmp_path):
    frame_model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        members = dict(file)
    # A sample of reference rows and a table of category bins are valid at any length.
    lists = re.findall(r'"(?:references": \{|category_bins": \[[^]]*)[^}]*', members["model"].item())
    unconstrained = set(re.findall(r"array_\d+", "".join(lists))) | {
        name for name in members if members[name].size == 0
    }
    for name in members.keys() - {"model"} - unconstrained:
        np.savez(tmp_path / "damaged.npz", **{**members, name: members[name][:-1]})
        with pytest.raises(ValueError, match="damaged"):
            fastkmcc.load(tmp_path / "damaged.npz")


def test_threads_get_the_serial_result(expected):
    libraries = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(fit_and_predict, [X] * 3)), [expected] * 3)
    assert threadpool_info() == libraries


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_gets_the_serial_result(expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_and_predict).get(120), expected)
