"""Streams: invariance to batching, recovery from drift, and bounded memory."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastkmcc import RFFKMCC, ExactKMCC, kernels, load
from fastkmcc.online.ordering import is_order_random
from fastkmcc.schedules import Power
from tests.online.logs import load_log, load_peer_scores
from tests.problems import add_spikes, compute_rmse, make_contaminated_data, make_smooth_data

first_order_estimators = pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC])
OPTIONS = [
    (ExactKMCC, {}),
    (ExactKMCC, {"kernel": "exponential", "forgetting": 0.002, "average": "uniform"}),
    (ExactKMCC, {"budget": 50}),
    (ExactKMCC, {"budget": 40, "kernel": kernels.Polynomial(2, 1.0), "merge_radius": 0.1}),
    (ExactKMCC, {"window": 70, "merge_radius": 0.2, "average": 9}),
    (ExactKMCC, {"kernel": "linear", "fit_intercept": False}),
    (ExactKMCC, {"eta": Power(1.5, 0.2), "sigma": 2.0, "bandwidth": 1.0}),
    (RFFKMCC, {}),
    (RFFKMCC, {"n_components": 77, "kernel": "matern32", "forgetting": 0.002, "bandwidth": 2.0}),
    (RFFKMCC, {"n_components": 64, "optimizer": "adagrad"}),
    (RFFKMCC, {"n_components": 64, "optimizer": "amsgrad", "sigma": np.inf}),
]


def make_nonstationary_stream():
    """An idle start, a column that starts varying late, spikes and a level shift."""
    X, y = make_contaminated_data(1100)
    X[:20], y[:20] = X[0], y[0]
    X[:600, 2] = 0
    y[900:] += 10
    return X, y


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
@pytest.mark.parametrize(("estimator_class", "options"), OPTIONS)
def test_batching_does_not_change_the_model(estimator_class, options, dtype, tolerance, tmp_path):
    X, y = make_nonstationary_stream()
    single_batch, by_row, batched, without_predictions = (estimator_class(**options, dtype=dtype) for _ in range(4))
    expected = single_batch.run(X, y)
    priors = []
    for x, target in zip(X, y, strict=True):
        priors.append(by_row.predict_one(x))
        by_row.learn_one(x, target)
    parts = []
    for start, stop in pairwise([0, 1, 4, 5, 37, 256, 257, 600, 603, 931, 1100]):
        parts.append(batched.run(X[start:stop], y[start:stop]))
        batched.save(tmp_path / "model.npz")
        batched = pickle.loads(pickle.dumps(load(tmp_path / "model.npz")))
    without_predictions.partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])

    for actual in (priors, np.concatenate(parts)):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
    for model in (by_row, batched, without_predictions):
        np.testing.assert_allclose(model.predict(X), single_batch.predict(X), rtol=0, atol=tolerance)
        assert model.n_samples_seen_ == len(y)


@first_order_estimators
def test_named_values_in_any_order(estimator_class):
    X, y = make_contaminated_data(40)
    named, positional = estimator_class(), estimator_class().partial_fit(X, y)
    assert named.predict_one({"a": 1.0, "b": 2.0, "c": 3.0}) == 0
    for t, (a, b, c) in enumerate(X.tolist()):
        named.learn_one({"c": c, "a": a, "b": b} if t else {"a": a, "b": b, "c": c}, y[t])
    expected = pytest.approx(positional.predict([[1, 0, -1]])[0])
    assert named.predict_one({"b": 0, "c": -1, "a": 1}) == expected
    assert named.predict_one(pd.Series({"b": 0, "c": -1, "a": 1})) == expected
    assert named.predict(pd.DataFrame({"a": [1], "b": [0], "c": [-1]}))[0] == expected


@first_order_estimators
@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": 1.0, "z": 2.0}, r"lacks \['b'\] and adds \['z'\]"),
        ({"a": 1.0, "b": np.nan}, 'NaN at row 0, column "b"'),
        ([1.0], "one row of 2 features"),
        ([1.0, np.inf], "infinity at row 0, column 1"),
        ([1.0, "high"], "'high', which is not a number"),
        ("12", "one row of 2 features"),
    ],
)
def test_invalid_row_is_named_and_changes_no_state(estimator_class, x, message):
    X, y = make_contaminated_data(300, 2)
    model = estimator_class().partial_fit(pd.DataFrame(X, columns=["a", "b"]), y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one(x, 1.0)
    with pytest.raises(ValueError, match=message):
        model.predict_one(x)
    with pytest.raises(ValueError, match="y has NaN"):
        model.learn_one([1.0, 2.0], np.nan)
    assert pickle.dumps(model) == before


@first_order_estimators
@pytest.mark.parametrize("n_features", [1, 2, 6])
@pytest.mark.parametrize("spike_fraction", [0, 0.1])
@pytest.mark.parametrize(
    "change", [lambda f: f + 10 * f.std(), np.negative, lambda f: 1 - f], ids=["jump", "flip", "both"]
)
def test_recovers_from_a_lasting_change(estimator_class, n_features, spike_fraction, change):
    X, y, truth = make_smooth_data(5500, n_features)
    noise = add_spikes(y, spike_fraction)[0] - truth
    truth[4000:] = change(truth)[4000:]
    errors = estimator_class().run(X, truth + noise) - truth
    assert compute_rmse(errors[4900:5100], 0) < 2 * compute_rmse(errors[3000:4000], 0)


@first_order_estimators
def test_sigma_widens_for_an_unrelated_function_a_million_times_larger(estimator_class):
    X, y, _ = make_smooth_data(4000, 2)
    y[2000:] = 1e6 * X[2000:, 0] * X[2000:, 1]
    assert compute_rmse(estimator_class().run(X, y)[3000:], y[3000:]) < 0.15 * y[2000:].std()


@first_order_estimators
def test_a_burst_of_outliers_is_not_a_change(estimator_class):
    X, y, truth = make_smooth_data(2100, 2)
    y[2000:2040] += 8
    assert compute_rmse(estimator_class().run(X, y)[2000:], truth[2000:]) < 0.08


@first_order_estimators
@pytest.mark.parametrize("start", ["extreme target", "extreme row", 100, 256, 1000, "constant target", "small scale"])
def test_error_recovers_after_an_unrepresentative_start(estimator_class, start):
    X, y, truth = make_smooth_data(3000)
    X, y, truth = X + 1000, y + 50, truth + 50
    first_X, first_y = {
        "extreme target": (X[:1], [1e12]),
        "extreme row": (X[:1] * 1e12, [-1e12]),
        "small scale": ((X[::-1][:700] - 1000) * 1e-4, (y[:700] - 50) * 1e-4),
        "constant target": (X[::-1][:700], np.zeros(700)),
    }.get(start) or (np.zeros((start, 3)), np.zeros(start))
    baseline, actual = estimator_class().run(X, y), estimator_class().partial_fit(first_X, first_y).run(X, y)
    assert compute_rmse(actual[2000:], truth[2000:]) < 1.3 * compute_rmse(baseline[2000:], truth[2000:])


def test_budget_beats_window_on_stationary_tables(protocol):
    for path in sorted(protocol.TABLES.glob("*.csv")):
        X, y, X_test, y_test = protocol.split(path, "none", 0)
        budget, window = (ExactKMCC(**{name: 200}).fit(X, y) for name in ("budget", "window"))
        assert budget.n_centers_ == 200
        assert compute_rmse(budget.predict(X_test), y_test) < compute_rmse(window.predict(X_test), y_test), path.name


@pytest.mark.parametrize("offset", [2, 30])
def test_budget_follows_inputs_into_a_new_region(offset):
    X, y, truth = make_smooth_data(6000, 2)
    X[3000:, 0] += offset
    truth = np.sin(X[:, 0]) + 0.5 * X[:, 1]
    y = truth + 0.05 * np.random.default_rng(1).normal(size=len(y))
    model = ExactKMCC(budget=100)
    errors = model.run(X, y) - truth
    assert compute_rmse(errors[5000:], 0) < 2 * compute_rmse(errors[2000:3000], 0)
    assert np.mean(model.centers_[:, 0] > offset - 2) > 0.8


def test_budget_above_the_rows_is_exact():
    X, y = make_contaminated_data(300)
    np.testing.assert_allclose(ExactKMCC(budget=10**12).fit(X, y).coef_, ExactKMCC().fit(X, y).coef_, atol=1e-12)


@pytest.mark.parametrize("model", [RFFKMCC(n_components=128, dtype="float32"), ExactKMCC(budget=100)])
def test_size_and_error_do_not_grow(model):
    sizes, errors = [], []
    for seed in range(6):
        X, y, truth = make_smooth_data(50_000, seed=seed)
        errors.append(compute_rmse(model.run(X, add_spikes(y, seed=seed)[0])[10_000:], truth[10_000:]))
        sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.01 * sizes[0]
    assert errors[-1] < 1.1 * errors[0]


@first_order_estimators
def test_parameters_set_between_calls_are_applied_or_rejected(estimator_class):
    X, y = make_contaminated_data(400)
    model = estimator_class().partial_fit(X, y)
    before = model.set_params(step=1e-12).predict(X)
    model.learn_one(X[0], y[0] + 0.5)
    np.testing.assert_allclose(model.predict(X), before, atol=0.01)
    with pytest.raises(ValueError, match="bandwidth has changed"):
        model.set_params(bandwidth=3.0).learn_one(X[0], y[0])


@first_order_estimators
def test_fit_shuffles_ordered_rows(estimator_class):
    X = np.linspace(0, 12, 600)[:, None]
    assert estimator_class().fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.95
    assert estimator_class(shuffle=False).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) < 0.8
    X, y, _ = make_smooth_data(1000, 6)
    order = np.argsort(y)
    expected = estimator_class().fit(X, y).score(X, y)
    assert estimator_class().fit(X[order], y[order]).score(X, y) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("options", [{"average": "uniform"}, {"forgetting": 0.01}, {"window": 500}])
def test_order_dependent_options_disable_automatic_shuffle(options):
    X = np.linspace(0, 12, 200)[:, None]
    np.testing.assert_array_equal(ExactKMCC(**options).fit(X, X[:, 0]).centers_, X)
    assert (ExactKMCC(**options, shuffle=True).fit(X, X[:, 0]).centers_ != X).any()


def test_order_test_rarely_rejects_independent_rows():
    samples = (make_contaminated_data(row_count, seed=seed) for seed in range(50) for row_count in (30, 300, 3000))
    assert np.mean([is_order_random(X, y) for X, y in samples]) > 0.97


@pytest.mark.parametrize("model", [RFFKMCC(), ExactKMCC(budget=300)], ids=["rff", "exact"])
@pytest.mark.parametrize("name", ["air_no2", "debutanizer", "gas_turbine_nox", "wind_scada"])
def test_sensor_logs_stay_in_range_and_match_linear_rls(model, name, shared):
    X, y = load_log(shared, name)
    model, margin = clone(model), 0.11 * np.ptp(y)
    predictions = model.run(X, y)
    assert y.min() - margin < predictions[1:].min() < predictions.max() < y.max() + margin
    assert y.min() <= model.intercept_ <= y.max()
    peer_mae = load_peer_scores(shared).loc[name, 0, "huber_rls"]
    assert np.abs(predictions - y)[300:6000].mean() / y[:6000].std() < peer_mae
