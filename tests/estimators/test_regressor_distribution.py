"""KMCCRegressor's predictive distribution, and its checks of new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc import KMCCRegressor


def make_table(row_count, seed):
    """The target is log-normal about a known median."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"dose": rng.uniform(0, 2, row_count), "site": rng.choice(["north", "south"], row_count)})
    median = 100 * np.exp(X["dose"] + (X["site"] == "north")).to_numpy()
    return X, median * np.exp(rng.normal(0, 0.25, row_count)), median


@pytest.fixture(scope="module")
def model():
    return KMCCRegressor().fit(*make_table(1500, 0)[:2])


def test_moments_and_quantiles_match_the_log_normal_distribution(model):
    X, _, median = make_table(300, 1)
    means, deviations = model.predict(X, return_std=True)
    np.testing.assert_array_equal(means, model.predict(X))
    assert np.mean(means / median) == pytest.approx(np.exp(0.25**2 / 2), rel=0.02)
    assert np.mean(deviations / means) == pytest.approx(np.sqrt(np.expm1(0.25**2)), rel=0.08)
    quantiles = model.predict_quantiles(X, [0.05, 0.5, 0.95])
    expected = np.exp(0.25 * np.array([-1.645, 0, 1.645]))
    np.testing.assert_allclose(np.mean(quantiles / median[:, None], axis=0), expected, rtol=0.04)
    np.testing.assert_allclose(model.predict_interval(X, 0.9), quantiles[:, [0, 2]].T)


def test_the_variance_grows_in_a_gap_between_the_training_rows():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 300) * rng.uniform(2, 6, 300)
    model = KMCCRegressor().fit(x[:, None], np.sin(2 * x) + rng.normal(0, 0.05, 300))
    inside, gap = model.predict([[4.0], [0.0]], return_std=True)[1]
    assert gap > 4 * inside


def test_check_rows_names_the_cause(model):
    X, _, median = make_table(6, 2)
    rows = model.check_rows(X.set_axis(list("abcdef")), np.append(median[:4] * [1, 10, 1000, 0], [-999, np.nan]))
    assert rows.index.tolist() == list("abcdef")
    assert rows["is_outlier"].tolist() == [False, True, True, True, True, False]
    assert rows["probable_cause"].fillna("").tolist() == ["", "x10", "x1000", "zero", "missing_code", ""]
    assert np.isnan(rows["outlier_probability"].iloc[-1])


def test_check_rows_finds_a_stuck_sensor(model):
    X, y, _ = make_table(200, 3)
    y[50:62] = y[49]
    is_stuck = model.check_rows(X, y)["probable_cause"] == "stuck"
    assert np.flatnonzero(is_stuck).tolist() == list(range(49, 62))


def test_no_rows_give_empty_results(model):
    X = make_table(5, 0)[0][:0]
    assert model.predict(X).shape == (0,)
    assert model.predict_quantiles(X, [0.1, 0.9]).shape == (0, 2)
    assert model.check_rows(X, []).shape == (0, 7)


@pytest.mark.parametrize("quantiles", [[0.5, 1.0], [np.nan], "median", [[0.5]], [50]])
def test_invalid_quantiles_are_named(model, quantiles):
    with pytest.raises(ValueError, match="quantiles must be"):
        model.predict_quantiles(make_table(5, 0)[0], quantiles)


def test_a_format_1_model_uses_its_stored_noise():
    model = fastkmcc.load(Path(__file__).parents[1] / "saved_models" / "format_1" / "KMCCRegressor.npz")
    X = pd.DataFrame(np.zeros((2, model.n_features_in_)), columns=getattr(model, "feature_names_in_", None))
    means = model.predict(X)
    np.testing.assert_allclose(model.predict_quantiles(X, [0.5])[:, 0], means)
    assert model.check_rows(X, means + np.array([0, 1e4]))["is_outlier"].tolist() == [False, True]
    with pytest.raises(AttributeError, match="Fit it again"):
        _ = model.validation_rmse_
