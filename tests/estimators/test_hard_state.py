"""A model's state survives bad input, callers' buffers, pickling and interruption."""

import pickle
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fastkmcc import RFFKMCC, ExactKMCC, KMCCForecaster, KMCCRegressor, load, reference
from fastkmcc.online import training_loop
from fastkmcc.schedules import Power
from tests.problems import make_contaminated_data

first_order_estimators = pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC])
all_regressors = pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC, KMCCRegressor])


def replace_value(array, index, value):
    array = np.array(array, dtype=type(value) if isinstance(value, float) else object)
    array[index] = value
    return array


@first_order_estimators
@pytest.mark.parametrize("method", ["fit", "partial_fit", "run"])
def test_invalid_data_is_named_and_changes_no_state(estimator_class, method):
    X, y = make_contaminated_data(100)
    model = estimator_class().partial_fit(X, y)
    before = pickle.dumps(model)
    for arguments, message in [
        ((replace_value(X, (41, 2), np.nan), y), "X has NaN at row 41, column 2"),
        ((np.ma.masked_equal(X, X[41, 2]), y), "X has NaN at row 41, column 2"),
        ((replace_value(X, (41, 2), "n/a"), y), "'n/a', which is not a number, at row 41, column 2"),
        ((X, replace_value(y, 7, -np.inf)), "y has infinity at row 7"),
        ((X, y[:-1]), "inconsistent numbers of samples: 100 and 99"),
        ((X, X), "y should be a 1d array"),
        ((X[:, 0], y), "2D array"),
        ((X, y, replace_value(np.ones(100), 3, -1.0)), "sample_weight must not be negative, got -1.0 at row 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(model, method)(*arguments)
    assert pickle.dumps(model) == before


@first_order_estimators
def test_dates_and_missing_cells_in_a_frame_are_named(estimator_class):
    frame = pd.DataFrame({"flow": pd.array([1, None, 3], "Int64"), "day": pd.date_range("2020", periods=3)})
    with pytest.raises(ValueError, match='NaN at row 1, column "flow"'):
        estimator_class().fit(frame[["flow"]], [1, 2, 3])
    for dated in (frame.fillna(0), frame[["day"]]):
        with pytest.raises(ValueError, match='not a number, at row 0, column "day"'):
            estimator_class().fit(dated, [1, 2, 3])


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        *((ExactKMCC, "bandwidth", value) for value in (0, [1, 2], "wide", np.nan)),
        *((ExactKMCC, "sigma", value) for value in (-1.0, np.nan, None)),
        *((ExactKMCC, name, 0) for name in ("step", "average", "window", "budget", "n_jobs")),
        *((ExactKMCC, name, "x") for name in ("kernel", "dtype", "average", "fit_intercept", "merge_radius")),
        *((RFFKMCC, name, 1.5) for name in ("n_components", "forgetting", "optimizer", "features", "random_state")),
        (ExactKMCC, "eta", 0.1),
        (ExactKMCC, "step", lambda t: -1.0),
        (ExactKMCC, "kernel", lambda x, u: x["no such key"]),
        (RFFKMCC, "kernel", "linear"),
        (RFFKMCC, "shuffle", "yes"),
    ],
)
def test_invalid_parameter_is_named_and_changes_no_state(estimator_class, name, value):
    X, y = make_contaminated_data(50)
    model = estimator_class().fit(X, y)
    expected, valid_value = model.predict(X), getattr(model, name)
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X[:, [0, 1, 2, 0]], y)
    np.testing.assert_array_equal(model.set_params(**{name: valid_value}).predict(X), expected)


@first_order_estimators
@pytest.mark.parametrize("method", ["fit", "partial_fit", "run"])
def test_weight_zero_equals_dropping_the_row(estimator_class, method):
    X, y = make_contaminated_data(400)
    kept = np.arange(400) % 7 > 1
    weighted, unweighted = estimator_class(step=Power(1, 0.1)), estimator_class(step=Power(1, 0.1))
    getattr(weighted, method)(np.where(kept[:, None], X, 1e200), np.where(kept, y, -1e200), 1.0 * kept)
    getattr(unweighted, method)(X[kept], y[kept])
    np.testing.assert_allclose(weighted.predict(X), unweighted.predict(X), rtol=0, atol=1e-12)
    assert weighted.partial_fit(X, y, np.zeros(400)).n_samples_seen_ == kept.sum()
    with pytest.raises(ValueError, match="zero for every row"):
        weighted.fit(X, y, np.zeros(400))


@first_order_estimators
def test_a_second_fit_resets_the_model(estimator_class):
    X, y = make_contaminated_data(300)
    model = estimator_class(step=Power(1, 0.5))
    np.testing.assert_array_equal(model.fit(X, y).coef_, model.partial_fit(X, -y).fit(X, y).coef_)


@all_regressors
def test_callers_arrays_are_neither_kept_nor_changed(estimator_class):
    X, y = make_contaminated_data(100)
    caller_X, caller_y = X.copy(), y.copy()
    model = estimator_class().fit(caller_X, caller_y)
    expected = model.predict(caller_X)
    np.testing.assert_equal((caller_X, caller_y), (X, y))
    caller_X[:], caller_y[:] = 0, 0
    np.testing.assert_array_equal(model.predict(X), expected)


@first_order_estimators
def test_one_buffer_refilled(estimator_class):
    X, y = make_contaminated_data(300)
    model, buffer = estimator_class(), np.empty((3, 4))
    for rows in np.split(np.column_stack([X, y]), 100):
        buffer[:] = rows
        model.partial_fit(buffer[:, :3], buffer[:, 3])
    np.testing.assert_allclose(model.predict(X), estimator_class().partial_fit(X, y).predict(X), atol=1e-9)


@all_regressors
def test_columns_in_another_order_are_refused(estimator_class):
    X, y = make_contaminated_data(60)
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match="same order"):
        estimator_class().fit(frame, y).predict(frame[list("bac")])


@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC, KMCCRegressor, KMCCForecaster])
def test_a_model_mapped_read_only(estimator_class, tmp_path):
    (X, y), path = make_contaminated_data(300), tmp_path / "model.joblib"
    model = estimator_class().fit(y) if estimator_class is KMCCForecaster else estimator_class().fit(X, y)
    joblib.dump(model, path)
    before = path.read_bytes()

    def compute_outputs(model):
        if estimator_class is KMCCForecaster:
            return model.update(1.0).run(y)
        if estimator_class is not KMCCRegressor:
            model.learn_one(X[0], y[0])
            model.partial_fit(X, y)
        return model.predict(X)

    np.testing.assert_allclose(compute_outputs(joblib.load(path, mmap_mode="r")), compute_outputs(model), atol=1e-12)
    assert path.read_bytes() == before


@pytest.mark.parametrize("model", [ExactKMCC(), ExactKMCC(budget=30), RFFKMCC()])
def test_an_interrupted_call_changes_no_state(model, monkeypatch):
    X, y = make_contaminated_data(900)
    before, fit_chunks = pickle.dumps(model.partial_fit(X[:100], y[:100])), training_loop.fit_chunks

    def interrupt_late(online_filter, *arguments, **options):
        result = fit_chunks(online_filter, *arguments, **options)
        if online_filter.row_count > 500:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr("fastkmcc.online.stream.fit_chunks", interrupt_late)
    for method in (model.partial_fit, model.fit):
        with pytest.raises(KeyboardInterrupt):
            method(X, y)
        assert pickle.dumps(model) == before


class MixedCalls(RuleBasedStateMachine):
    """After any sequence of calls, a model equals the reference on the rows that it accepted."""

    X, y = make_contaminated_data(3000)

    @initialize(
        extra=st.sampled_from([{}, {"window": 9}, {"merge_radius": 0.8}, {"features": (X[:11], y[:11])}]),
        average=st.sampled_from(["last", "uniform", 5]),
    )
    def start(self, extra, average):
        self.options = {
            "bandwidth": 1.5,
            "sigma": 2.0,
            "step": Power(0.8, 0.1),
            "forgetting": 0.01,
            "average": average,
            **extra,
        }
        estimator_class, self.run_reference = (
            (RFFKMCC, reference.rff) if "features" in extra else (ExactKMCC, reference.exact)
        )
        self.model, self.row_count = estimator_class(**self.options, fit_intercept=False), 0

    @rule(count=st.sampled_from([0, 1, 2, 31, 130]), method=st.sampled_from(["partial_fit", "run"]))
    def learn(self, count, method):
        getattr(self.model, method)(self.X[self.row_count :][:count], self.y[self.row_count :][:count])
        self.row_count += count

    @rule()
    def learn_one(self):
        self.model.learn_one(self.X[self.row_count].tolist(), self.y[self.row_count])
        self.row_count += 1

    @rule(count=st.sampled_from([1, 20]))
    def reject(self, count):
        with pytest.raises(ValueError, match="NaN"):
            self.model.partial_fit(replace_value(self.X[:count], (-1, 1), np.nan), self.y[:count])
        with pytest.raises(ValueError, match="infinity"):
            self.model.learn_one([0, np.inf, 0], 1.0)

    @rule()
    def pickle(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @precondition(lambda self: self.row_count)
    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as directory:
            self.model.save(Path(directory) / "model.npz")
            self.model = load(Path(directory) / "model.npz")

    @invariant()
    def predicts_like_the_reference(self):
        expected = self.run_reference(self.X[: self.row_count], self.y[: self.row_count], **self.options).predict(
            self.X[-3:]
        )
        assert self.model.predict_one(self.X[-1]) == pytest.approx(expected[-1], abs=1e-10)
        if self.row_count:
            np.testing.assert_allclose(self.model.predict(self.X[-3:]), expected, atol=1e-10)


TestMixedCalls = MixedCalls.TestCase
TestMixedCalls.settings = settings(
    max_examples=30, stateful_step_count=20, deadline=None, derandomize=True, database=None
)
