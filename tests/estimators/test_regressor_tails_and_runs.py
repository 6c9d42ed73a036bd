"""KMCCRegressor keeps natural tails and real regimes, and removes runs of bad targets."""

import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc import KMCCRegressor
from fastkmcc.gaussian_process.outliers import find_outliers_between_modes

RUN = slice(200, 230)


@pytest.mark.filterwarnings("ignore:KMCCRegressor does no better")
@pytest.mark.parametrize("seed", range(4))
def test_overdispersed_counts_keep_their_total(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 4))
    y = rng.poisson(4 * np.exp(0.5 * X[:, 0]) * rng.gamma(0.5, 2, 400))
    model = KMCCRegressor().fit(X, y)
    assert model.fitted_.sum() == pytest.approx(y.sum(), rel=0.1)
    assert not model.outlier_mask_[y == 0].any()


def test_a_long_lower_tail_is_natural(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    losses = np.exp(0.5 * X[:, 0] + rng.normal(size=3000))
    model = KMCCRegressor().fit(X[:1000], 100 - losses[:1000])
    assert model.target_transform_ == "reflected_log"
    assert model.outlier_mask_.mean() < 0.01
    assert np.mean(100 - model.predict(X)) == pytest.approx(np.exp(0.625), rel=0.12)
    lower, upper = model.predict_interval(X[1000:])
    assert np.mean((lower <= 100 - losses[1000:]) & (100 - losses[1000:] <= upper)) == pytest.approx(0.9, abs=0.03)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(fastkmcc.load(tmp_path / "model.npz").predict(X), model.predict(X))


def test_targets_shifted_down_are_contamination():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (800, 2))
    truth, is_shifted = np.sin(2 * X[:, 0]) + X[:, 1], rng.random(800) < 0.2
    model = KMCCRegressor().fit(X, truth + rng.normal(0, 0.2, 800) - is_shifted * rng.uniform(3, 8, 800))
    assert np.mean(model.outlier_mask_ == is_shifted) > 0.99
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < 0.08


def make_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 1, (600, 2)), columns=["load", "speed"])
    truth = (5 + 20 * X["load"] + 5 * np.sin(5 * X["speed"]) + 5).to_numpy()
    return X, truth + rng.normal(0, 0.5, 600), truth


@pytest.mark.parametrize(("factor", "shift"), [(1e-3, 0), (1e3, 0), (1, 50), (0, 20.5)])
def test_a_run_of_bad_targets_is_not_learned(factor, shift):
    X, y, truth = make_table()
    y[RUN] = factor * y[RUN] + shift
    model = KMCCRegressor().fit(X, y)
    assert model.validation_scheme_ == "random"
    assert np.flatnonzero(model.validation_folds_ < 0).tolist() == list(range(600))[RUN]
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < 0.2


@pytest.mark.parametrize("column", ["site", "load"])
def test_a_run_that_a_column_explains_is_learned(column):
    X, y, truth = make_table()
    X["site"] = np.repeat([f"site {index}" for index in range(15)], [40] * 5 + [30, 50] + [40] * 8)
    if column == "load":
        X = X.drop(columns="site")
        X.loc[X.index[RUN], "load"] += 3
    y[RUN] += 200
    model = KMCCRegressor().fit(X, y)
    assert model.predict(X[RUN]).mean() == pytest.approx(truth[RUN].mean() + 200, rel=0.05)


def test_a_logarithm_does_not_hide_one_sided_contamination(protocol):
    X, y, *_ = protocol.split(protocol.TABLES / "protein.csv", "one_sided", 1)
    is_shifted = y != protocol.split(protocol.TABLES / "protein.csv", "none", 1)[1]
    assert KMCCRegressor().fit(X, y).outlier_mask_[is_shifted].mean() > 0.85


def test_only_a_gross_error_in_a_gap_is_an_outlier_between_modes():
    target = np.concatenate([np.linspace(-1, 1, 200), np.linspace(-14, -13, 30), [-8, -5, 6]])
    errors = np.append(np.full(230, 3.0), [5, 0.5, 5])  # Rows in a mode; in the gap; predicted in the gap; in a tail.
    assert np.flatnonzero(find_outliers_between_modes(target, errors, np.ones(233, bool))).tolist() == [230]
