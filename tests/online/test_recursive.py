"""``RecursiveKMCC``: independent answers, invariance to batching, drift, outliers and incomplete rows."""

import pickle
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from fastkmcc import RecursiveKMCC, load, reference
from fastkmcc.online.recursive import loop
from fastkmcc.online.recursive.stream import stack_rows
from tests.online.logs import load_log, load_peer_scores
from tests.problems import add_spikes, compute_rmse, make_contaminated_data, make_smooth_data

LOG_NAMES = ["air_no2", "debutanizer", "gas_turbine_nox", "wind_scada"]


def make_mixed_frame(row_count):
    """Return a frame with missing values, a late column, a growing range and labels that appear over time."""
    X, y, _ = make_smooth_data(row_count)
    rng = np.random.default_rng(1)
    labels = rng.integers(1 + np.arange(row_count) // 150)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).mask(rng.random(X.shape) < 0.05)
    frame.loc[:400, "c"] = np.nan
    frame.loc[700:, "a"] *= 20
    frame["mode"] = pd.Series([f"mode {label}" for label in labels]).mask(rng.random(row_count) < 0.05)
    return frame, np.where(rng.random(row_count) < 0.03, np.nan, add_spikes(y + labels % 2, 0.05)[0])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n_components", [7, 128])
def test_infinite_sigma_equals_ridge_regression(method, n_components):
    X, y = make_contaminated_data(900)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    model = RecursiveKMCC(n_components=n_components, bandwidth=1.5, sigma=np.inf, forgetting=0, ridge=0.1)
    getattr(model, method)(X, y + 100, weights)
    expected = Ridge(alpha=0.1).fit(model.compute_features(X), y + 100, weights)
    np.testing.assert_allclose(
        model.predict(X + 0.1), expected.predict(model.compute_features(X + 0.1)), rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("forgetting", [0.0, 0.01])
@pytest.mark.parametrize("n_features", [1, 37])
def test_one_filter_matches_reference(forgetting, n_features):
    X, y = make_contaminated_data(500, n_features)
    weights, options = np.linspace(0.5, 2, len(y)), {"sigma": 2.0, "ridge": 0.05, "forgetting": forgetting}
    model = RecursiveKMCC(n_components=45, shuffle=False, **options).fit(X, y, weights)
    features = model.compute_features(X)
    expected = reference.recursive(features, y, intercept=np.median(y), sample_weight=weights, **options)
    np.testing.assert_allclose(model.predict(X), expected.predict(features), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "matern32", "matern52"])
def test_features_approximate_the_kernel(kernel):
    X = np.random.default_rng(0).normal(size=(30, 3))
    model = RecursiveKMCC(kernel, n_components=2048, bandwidth=2.0, forgetting=0).fit(X[:2], X[:2, 0])
    features = model.compute_features(X)[:, 3:]
    np.testing.assert_allclose(features @ features[0], reference.KERNELS[kernel](X / 2, X[0] / 2), atol=0.07)


def test_batching_and_saving_do_not_change_the_model(tmp_path):
    X, y = make_mixed_frame(1300)
    single_batch, by_row, batched = RecursiveKMCC(), RecursiveKMCC(), RecursiveKMCC()
    expected, priors, parts = single_batch.run(X, y), [], []
    for row, target in zip(X.to_dict("records"), y, strict=True):
        priors.append(by_row.predict_one(row))
        by_row.score_one(row, 1e6)
        by_row.learn_one(row, target)
    for start, stop in pairwise([0, 1, 4, 37, 256, 257, 403, 931, 1300]):
        parts.append(batched.run(X[start:stop], y[start:stop]))
        batched.save(tmp_path / "model.npz")
        batched = pickle.loads(pickle.dumps(load(tmp_path / "model.npz")))
    for actual, model in ((priors, by_row), (np.concatenate(parts), batched)):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8)
        np.testing.assert_allclose(model.predict_interval(X), single_batch.predict_interval(X), rtol=0, atol=1e-7)
        assert model.n_samples_seen_ == np.isfinite(y).sum()


def test_sensor_logs_beat_the_best_peer_with_calibrated_outputs(shared):
    best_peer = load_peer_scores(shared).groupby(level=[0, 1]).min()
    for spike_fraction in (0, 0.05):
        ratios, detection_scores = [], []
        for name in LOG_NAMES:
            X, y = (array[:6000] for array in load_log(shared, name))
            observed, is_spike = add_spikes(y, spike_fraction)
            stream = RecursiveKMCC().partial_fit(X[:300], observed[:300])._stream
            out = stream.learn_and_score(stack_rows(X[300:], observed[300:]), 0.9)
            errors, is_flagged = np.abs(out[:, loop.PREDICTION] - y[300:]), out[:, loop.OUTLIER_PROBABILITY] > 0.5
            assert 0.87 <= np.mean(errors <= out[:, loop.HALF_WIDTH]) <= 0.93
            ratios.append(errors.mean() / y.std() / best_peer[name, spike_fraction])
            if spike_fraction:
                detection_scores.append([is_spike[300:][is_flagged].mean(), is_flagged[is_spike[300:]].mean()])
        assert max(ratios) < 0.8
        assert np.exp(np.log(ratios).mean()) < 0.56
    assert np.mean(detection_scores, axis=0).min() > 0.9


def test_predictions_stay_near_the_range_of_a_log_with_outages(shared):
    X, y = load_log(shared, "wind_scada")
    predictions = RecursiveKMCC(n_components=32).run(X, y)
    assert -0.15 * y.max() < predictions.min() < predictions.max() < 1.15 * y.max()


@pytest.mark.parametrize("shift", [3, 1000])
def test_spike_is_rejected_and_level_shift_is_accepted(shift):
    X, y, truth = make_smooth_data(1300)
    y[1000] += shift
    y[1100:] += shift
    truth[1100:] += shift
    model = RecursiveKMCC().partial_fit(X[:1000], y[:1000])
    assert model.score_one(X[1000], y[1000]) > 0.7 > 0.1 > model.score_one(X[1000], truth[1000])
    errors = model.run(X[1000:], y[1000:]) - truth[1000:]
    assert compute_rmse(errors[:100], 0) < 0.04
    assert compute_rmse(errors[105:], 0) < 0.06


@pytest.mark.parametrize(
    "start", ["extreme target", "extreme row", "idle", "constant target", "small scale", "large scale"]
)
def test_error_recovers_after_an_unrepresentative_start(start):
    X, y, truth = make_smooth_data(3000)
    X, y, truth = X + 1000, y + 50, truth + 50
    first_X, first_y = {
        "extreme target": (X[:1], [1e12]),
        "extreme row": (X[:1] * 1e12, [-1e12]),
        "idle": (np.zeros((1000, 3)), np.zeros(1000)),
        "constant target": (X[::-1][:700], np.zeros(700)),
        "small scale": ((X[::-1][:700] - 1000) * 1e-4, (y[:700] - 50) * 1e-4),
        "large scale": (X[::-1][:700], y[:700] * 1e4),
    }[start]
    predictions = RecursiveKMCC().partial_fit(first_X, first_y).run(X, y)
    assert compute_rmse(predictions[2000:], truth[2000:]) < 0.05


def test_covariance_and_error_are_stable_across_constant_stretches():
    model, errors, sizes = RecursiveKMCC(n_components=32), [], []
    for seed in range(3):
        X, y, truth = make_smooth_data(3000, 2, seed)
        errors.append(compute_rmse(model.run(X, y)[500:], truth[500:]))
        model.partial_fit(np.tile(X[-1], (60_000, 1)), np.full(60_000, y[-1]))
        sizes.append(model._stream.bank.covariance.size)
    assert max(errors) < 1.5 * errors[0]
    assert len(set(sizes)) == 1
    bank = model._stream.bank
    for member in bank.members:
        block = bank.covariance[member["first_row"] :][: member["size"], : member["size"]]
        is_active = block.diagonal() > 0  # A member without a slope keeps that state at 0.
        eigenvalues = np.linalg.eigvalsh(block[is_active][:, is_active])
        assert 0 < eigenvalues[0] <= eigenvalues[-1] < 1e4 + member["size"]


def test_fit_is_accurate_on_ordered_and_contaminated_tables(protocol):
    X = np.linspace(0, 12, 600)[:, None]
    assert RecursiveKMCC().fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.99
    X, y, X_test, y_test = protocol.split(protocol.TABLES / "cpu_act.csv", "one_sided", 0)
    order = np.argsort(y)
    assert compute_rmse(RecursiveKMCC().fit(X[order], y[order]).predict(X_test), y_test) < 0.3 * y_test.std()


def test_missing_and_new_keys_and_labels():
    model, (X, y, _) = RecursiveKMCC(), make_smooth_data(1500)
    for index, ((a, b, c), target) in enumerate(zip(X.tolist(), y, strict=True)):
        row = {"a": a, "valve": "open" if c > 0 else "shut", "b": None if index % 10 == 0 else b}
        model.learn_one(
            row | ({"late": index % 3} if index >= 500 else {}), target + (c > 0) + index % 3 * (index >= 500)
        )
    row = {"b": 1.0, "a": 0.0, "late": 2, "valve": "open"}
    assert model.feature_names_in_.tolist() == ["a", "valve", "b", "late"]
    assert model.predict_one(row) == pytest.approx(3.5, abs=0.1)
    assert model.predict_one(row | {"valve": "shut"}) == pytest.approx(2.5, abs=0.1)
    assert model.predict_one(row | {"valve": "OPEN", "b": "1.0", "unknown": 7}) == model.predict_one(row)
    missing = [model.predict_one(row | {"b": value}) for value in (None, np.nan, pd.NA, "")]
    assert missing == [model.predict_one({"a": 0.0, "late": 2, "valve": "open"})] * 4
    assert missing[0] == pytest.approx(3.0, abs=0.2)
    with pytest.warns(UserWarning, match=r"Not a number in \"b\".*'<0.5'"):
        assert model.predict_one(row | {"b": "<0.5"}) == missing[0]
    frame = pd.DataFrame([row, row | {"b": np.nan}])[model.feature_names_in_]
    for table in (frame, pl.DataFrame(frame.to_dict("list")), frame.astype({"valve": "category"})):
        np.testing.assert_allclose(model.predict(table), [model.predict_one(row), missing[0]])
    lower, upper = model.predict_interval(frame)
    assert upper[1] - lower[1] > 2 * (upper[0] - lower[0])


def test_label_count_is_bounded():
    X = pd.DataFrame({"id": [f"row {index}" for index in range(400)], "x": np.arange(400) % 7})
    with pytest.warns(UserWarning, match='over 224 labels, first exceeded in "id"'):
        model = RecursiveKMCC(n_components=16).partial_fit(X, X["x"])
    assert model.compute_features(X).shape[1] == 1 + 224 + 32 + 16


def test_labels_that_start_with_a_number_warn():
    X = pd.DataFrame({"line": ["01", "1", "02", "001"] * 10})
    with pytest.warns(UserWarning, match='"line" is read as numbers.*categorical_features'):
        RecursiveKMCC().partial_fit(X, np.arange(40) % 4)


def test_text_in_the_first_cell_of_a_numeric_column():
    values = [str(index / 4) for index in range(60)]
    with pytest.warns(UserWarning, match='"flow" is read as labels because its first cell is "<0.5"'):
        RecursiveKMCC().partial_fit(pd.DataFrame({"flow": ["<0.5", *values]}), np.arange(61))
    with pytest.warns(UserWarning, match="Not a number.*#DIV/0!"):
        model = RecursiveKMCC().partial_fit(pd.DataFrame({"flow": ["#DIV/0!", *values]}), np.arange(61))
    assert model._encoder.columns[0].kind == "number"


def test_categorical_features_are_labels():
    codes = np.random.default_rng(0).integers(40, size=(1500, 1))
    y = np.random.default_rng(1).normal(size=40)[codes[:, 0]]
    assert RecursiveKMCC(categorical_features=[0]).partial_fit(codes, y).score(codes, y) > 0.99


def test_invalid_or_unlearned_rows_change_no_state():
    X, y = make_contaminated_data(300)
    model = RecursiveKMCC().partial_fit(X, y)
    expected = pickle.dumps(model._stream)
    for target in (None, np.nan, pd.NA):
        model.learn_one({0: 1.0, "new": "label"}, target)
        assert np.isnan(model.score_one(X[0], target))
    np.testing.assert_allclose(model.run(X, np.full(300, np.nan)), model.predict(X))
    model.partial_fit(X, y, np.zeros(300))
    for x, target, message in [
        ([1.0], 0.0, "one row of 3 features"),
        ([1.0, np.inf, 0.0], 0.0, "infinity at row 0, column 1"),
        (X[0], np.inf, "y must be a finite number"),
        (X[0], "high", "'high', which is not a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn_one(x, target)
    with pytest.raises(ValueError, match="n_components has changed"):
        model.set_params(n_components=64).learn_one(X[0], y[0])
    assert pickle.dumps(model._stream) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "linear"),
        ("n_components", 10**10),
        ("bandwidth", [1, 2]),
        ("sigma", 0),
        ("forgetting", 1),
        ("ridge", 0),
        ("categorical_features", "a"),
        ("categorical_features", ["no such column"]),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        RecursiveKMCC(**{name: value}).fit(*make_contaminated_data(20))


def test_model_from_a_read_only_memory_map_can_learn(tmp_path):
    X, y = make_contaminated_data(300)
    model = RecursiveKMCC().partial_fit(X, y)
    joblib.dump(model, tmp_path / "model.joblib")
    mapped = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    for estimator in (model, mapped):
        estimator.learn_one(X[0], y[0])
    np.testing.assert_array_equal(mapped.run(X, y), model.run(X, y))
