"""What KMCCRegressor promises: accuracy, flags, intervals, and the parameters that it keeps."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from fastkmcc import KMCCRegressor, kernels

FRESH = np.random.default_rng(1).uniform(-2, 2, (1000, 3))


def curve(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


def sample(n_rows=300, share=0.1, seed=0):
    """Return X, a target with that share of its readings raised, and which they are."""
    rng = np.random.default_rng(seed)
    X, spoiled = rng.uniform(-2, 2, (n_rows, 3)), rng.random(n_rows) < share
    return X, curve(X) + rng.normal(0, 0.1, n_rows) + spoiled * rng.uniform(5, 15, n_rows), spoiled


def error(model, truth=curve):
    return np.sqrt(np.mean((model.predict(FRESH) - truth(FRESH)) ** 2))


@pytest.fixture(scope="module")
def model():
    return KMCCRegressor().fit(*sample()[:2])


@pytest.mark.filterwarnings("ignore:KMCCRegressor does no better")
def test_estimator_checks():
    expected = {
        "check_sample_weight_equivalence_on_dense_data": "a weight is a precision, and repeated rows are merged"
    }
    check_estimator(KMCCRegressor(), expected_failed_checks=expected, on_skip=None)
    check_dataframe_column_names_consistency("KMCCRegressor", KMCCRegressor())


@pytest.mark.parametrize(
    ("table", "corruption"), [("cpu_act", "one_sided"), ("protein", "none"), ("concrete", "heavy_tail")]
)
def test_beats_every_peer(protocol, shared, table, corruption):
    """One has a true cluster far from the rest, one a second mode, and one noise without a variance."""
    X, y, X_test, y_test = protocol.split(protocol.TABLES / f"{table}.csv", corruption, 0)
    scores = pd.read_csv(shared / "peers" / "scores.csv")
    peers = scores.query("table == @table and corruption == @corruption and seed == 0 and model != 'prototype'")
    errors = KMCCRegressor().fit(X, y).predict(X_test) - y_test
    assert np.sqrt(np.mean(errors**2)) / y_test.std() < peers["error"].min()


def test_outliers_are_flagged_and_ignored(model):
    X, _, spoiled = sample()
    assert error(model) < 0.06
    np.testing.assert_array_equal(model.outlier_mask_, spoiled)
    assert 0 <= model.weights_[spoiled].min() <= model.weights_[spoiled].max() < 0.01
    assert 0.9 < np.median(model.weights_[~spoiled]) <= model.weights_.max() <= 1
    assert np.abs(model.fitted_ - curve(X)).mean() < 0.06
    assert 0.2 < model.sigma_ < 1


def test_a_third_of_the_readings_may_be_bad():
    assert error(KMCCRegressor().fit(*sample(share=0.33)[:2])) < 0.08


def test_a_rare_cluster_is_learned():
    X, y, _ = sample(800)
    inside = (X[:, 0] > 1.2) & (X[:, 2] > 1.2)
    model = KMCCRegressor().fit(X, y - 20 * inside)
    assert model.predict([[1.7, 0, 1.7]])[0] == pytest.approx(np.sin(3.4) - 20, abs=1.5)


def test_importances_are_shares_of_the_variance(model):
    np.testing.assert_allclose(model.feature_importances_, [0.25, 0.75, 0], atol=0.08)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.bandwidth_[0] < model.bandwidth_[2]


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_clean_readings(model, coverage):
    readings = curve(FRESH) + np.random.default_rng(2).normal(0, 0.1, len(FRESH))
    lower, upper = model.predict_interval(FRESH, coverage)
    assert np.mean((lower <= readings) & (readings <= upper)) == pytest.approx(coverage, abs=0.07)


def test_intervals_keep_growing_past_the_errors_seen(model):
    bounds = np.array([model.predict_interval(FRESH[:1], coverage) for coverage in (0.5, 0.9, 0.999, 0.99999)])[:, :, 0]
    assert (np.diff([*bounds[::-1, 0], model.predict(FRESH[:1])[0], *bounds[:, 1]]) > 0).all()


def test_intervals_follow_the_noise():
    X, _, _ = sample(600)
    y = curve(X) + np.random.default_rng(2).normal(0, 0.1 * np.exp(X[:, 2]))
    lower, upper = KMCCRegressor().fit(X, y).predict_interval([[0, 0, -1.5], [0, 0, 1.5]])
    quiet, loud = upper - lower
    assert loud > 4 * quiet


def test_pure_noise_warns_and_is_not_flattered():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 20)), rng.normal(size=200)
    with pytest.warns(UserWarning, match="no better than a constant"):
        model = KMCCRegressor().fit(X, y)
    assert np.mean((model.fitted_ - y) ** 2) > 0.95 * y.var()


def test_a_good_fit_is_silent_unless_verbose(capsys):
    X, y, _ = sample(60)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        KMCCRegressor().fit(X, y)
    assert capsys.readouterr() == ("", "")
    KMCCRegressor(verbose=True).fit(X, y)
    assert "100%" in capsys.readouterr().err


def test_fixed_settings_give_kernel_ridge_regression():
    X, y, _ = sample(80, share=0)
    bandwidth = np.array([0.7, 2.0, 5.0])
    model = KMCCRegressor("gaussian", bandwidth=bandwidth, sigma=np.inf, ridge=0.05).fit(X, y)
    assert (model.sigma_, model.ridge_, model.bandwidth_.tolist()) == (np.inf, 0.05, bandwidth.tolist())

    def kernel(A, B):
        return np.exp(-0.5 * (((A[:, None] - B) / bandwidth) ** 2).sum(axis=2))

    # Only the intercept is the model's own choice: given it, the rest is the textbook formula.
    inverse = np.linalg.inv(kernel(X, X) + 0.05 * np.eye(80))
    intercept = model.predict([[500.0, 0, 0]])[0]
    expected = intercept + kernel(FRESH, X) @ inverse @ (y - intercept)
    np.testing.assert_allclose(model.predict(FRESH), expected, atol=2e-3)  # Inputs are rounded to 2⁻¹⁴ spreads.


def test_a_given_sigma_gives_correntropy_weights():
    X, y, _ = sample()
    model = KMCCRegressor(sigma=0.8).fit(X, y)
    np.testing.assert_allclose(model.weights_, np.exp(-(((y - model.fitted_) / 0.8) ** 2)), atol=1e-3)
    assert model.sigma_ == 0.8
    assert error(model) < 0.06 < 0.5 < error(KMCCRegressor(sigma=np.inf).fit(X, y))


def own_kernel(x, u):
    return np.exp(-np.sum((x - u) ** 2))


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "matern32", kernels.Polynomial(2, 1.0), own_kernel])
def test_every_kernel_learns(kernel):
    def bowl(X):
        return X[:, 0] * X[:, 1]

    X, y, _ = sample(200)
    assert error(KMCCRegressor(kernel).fit(X, y - curve(X) + bowl(X)), bowl) < 0.2


def test_the_linear_kernel_gives_a_plane():
    X, y, _ = sample(100)
    steps = np.diff(KMCCRegressor("linear").fit(X, y).predict(np.outer(np.arange(5), [3.0, 10, 0])))
    np.testing.assert_allclose(steps, steps[0], rtol=1e-4)


def test_a_narrow_bandwidth_warns():
    with pytest.warns(UserWarning, match="bandwidth .* too narrow"):
        KMCCRegressor(bandwidth=1e-4).fit(*sample(100)[:2])


def test_a_fixed_set_of_centres_learns_from_every_row():
    X, y, spoiled = sample(8000)
    model = KMCCRegressor(max_centers=100, n_jobs=1).fit(X, y)
    assert model.n_centers_ == 100
    assert error(model) < 0.015
    np.testing.assert_array_equal(model.outlier_mask_, spoiled)
    assert np.std(model.fitted_ - curve(X)) < 0.02
    lower, upper = model.predict_interval(FRESH)
    assert np.mean(upper - lower) == pytest.approx(2 * 1.645 * 0.1, rel=0.1)
    threaded = KMCCRegressor(max_centers=100, n_jobs=2).fit(X, y)
    np.testing.assert_array_equal(threaded.predict(FRESH), model.predict(FRESH))


def test_ten_rows_are_enough_for_a_line():
    X = np.linspace(0, 1, 10)[:, None]
    y = 3 * X[:, 0] + np.random.default_rng(0).normal(0, 0.02, 10)
    np.testing.assert_allclose(KMCCRegressor().fit(X, y).predict([[0.25], [0.6]]), [0.75, 1.8], atol=0.1)


def test_the_seed_alone_decides(model):
    X, y, _ = sample()
    np.testing.assert_array_equal(KMCCRegressor(n_jobs=1).fit(X, y).predict(FRESH), model.predict(FRESH))
    assert (KMCCRegressor(random_state=1).fit(X, y).predict(FRESH) != model.predict(FRESH)).any()


@pytest.mark.parametrize("n_rows", [150, 1700])
def test_units_change_only_the_units_of_the_answer(n_rows):
    X, y = make_friedman1(n_rows, 5, noise=1, random_state=0)
    plain = KMCCRegressor().fit(X, y)
    moved_X = X * [1e3, 1e-3, 1, 7, 1] + [0, 0, 1e4, -3, 0]
    for factor, offset in ((1e-9, 0), (1e9, 0), (1, 1e6))[: 3 if n_rows < 1000 else 1]:
        moved = KMCCRegressor().fit(moved_X, y * factor + offset)
        np.testing.assert_allclose((moved.predict(moved_X) - offset) / factor, plain.predict(X), atol=1e-7)
        assert moved.sigma_ == pytest.approx(plain.sigma_ * factor)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "rbf"),
        ("bandwidth", [1, 2]),
        ("sigma", 0),
        ("ridge", -1),
        ("ridge", np.nan),
        ("max_centers", 0.5),
        ("n_jobs", 0),
        ("random_state", "seed"),
        ("verbose", "yes"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        KMCCRegressor(**{name: value}).fit(*sample(20)[:2])


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "most"])
def test_a_bad_coverage_is_named(model, coverage):
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(FRESH, coverage)


def test_size_limits_are_named():
    with pytest.raises(ValueError, match="max_centers is limited to 6,000"):
        KMCCRegressor(max_centers=10**6).fit(*sample(7000)[:2])
    with pytest.raises(ValueError, match="limit is 10,000"):
        KMCCRegressor().fit(np.eye(3, 10_001), np.arange(3))
