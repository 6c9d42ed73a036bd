"""Numbers and arrays of the kinds that have broken other libraries, on every regressor."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastkmcc import RFFKMCC, ExactKMCC, KMCCRegressor, RecursiveKMCC, kernels, reference
from tests.problems import compute_rmse, make_contaminated_data, make_smooth_data

KERNEL_LMS_OPTIONS = {"sigma": np.inf, "step": 1.0, "fit_intercept": False, "average": "last"}
FIT_FUNCTIONS = {
    "exact": lambda X, y: ExactKMCC().fit(X, y),
    "exact stream": lambda X, y: ExactKMCC().partial_fit(X, y),
    "exact float32": lambda X, y: ExactKMCC(dtype="float32").fit(X, y),
    "rff": lambda X, y: RFFKMCC().fit(X, y),
    "rff stream": lambda X, y: RFFKMCC(dtype="float32", n_components=1023).partial_fit(X, y),
    "recursive": lambda X, y: RecursiveKMCC().fit(X, y),
    "recursive stream": lambda X, y: RecursiveKMCC().partial_fit(X, y),
    "regressor": lambda X, y: KMCCRegressor().fit(X, y),
}
all_fit_functions = pytest.mark.parametrize("fit_model", FIT_FUNCTIONS.values(), ids=FIT_FUNCTIONS)
first_order_estimators = pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC])


@pytest.mark.parametrize("n_features", [1, 64])
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e8), ("float32", 1.7e9)])
def test_neighbours_far_from_the_origin(n_features, dtype, offset):
    X = np.full((2, n_features), offset)
    X[1, 0] += 1
    model = ExactKMCC(bandwidth=1.0, dtype=dtype, **KERNEL_LMS_OPTIONS).fit(X[:1], [1.0])
    assert model.predict(X)[1] == pytest.approx(np.exp(-0.5), abs=1e-6)


@first_order_estimators
def test_unix_times_keep_their_seconds_in_float32(estimator_class):
    seconds = np.random.default_rng(0).uniform(0, 20, (500, 1))
    model = estimator_class(dtype="float32", bandwidth=1.0).fit(1.7e9 + seconds, np.sin(seconds[:, 0]))
    assert compute_rmse(model.predict(1.7e9 + seconds), np.sin(seconds[:, 0])) < 0.02


@all_fit_functions
def test_units_and_offsets_change_nothing(fit_model):
    X, y = make_contaminated_data(300)
    expected = fit_model(X, y).predict(X)
    for gain, offset in [(1, 1e6), (1e-9, 0), (1e9, 0)]:
        np.testing.assert_allclose((fit_model(X, y * gain + offset).predict(X) - offset) / gain, expected, atol=1e-4)
    rescaled_X = X * [1000, 0.001, 1] + [0, 5, -1e5]
    np.testing.assert_allclose(fit_model(rescaled_X, y).predict(rescaled_X), expected, atol=1e-4)


@all_fit_functions
def test_constant_and_late_columns(fit_model):
    X, y, truth = make_smooth_data(1500)
    X[:, 2] = 7.0
    X = np.column_stack([X, np.arange(1500) >= 500])
    predictions = fit_model(X, y + X[:, 3]).predict(X)
    assert compute_rmse(predictions[500:], truth[500:] + 1) < 0.1
    assert y.min() <= predictions.min() < predictions.max() <= y.max() + 1


@pytest.mark.filterwarnings("ignore:.*constant")
@all_fit_functions
def test_degenerate_targets(fit_model):
    X = make_smooth_data(1500, 2)[0]
    assert (fit_model(X, np.full(1500, 0.1)).predict(X) == 0.1).all()
    for y in (np.maximum(X[:, 0] - 0.8, 0), 1.0 * (X[:, 0] > 0), 1.0 * (X[:, 0] > 1.5)):
        assert fit_model(X, y).score(X, y) > 0.75


@all_fit_functions
@pytest.mark.parametrize("row", [0, 3, 400])
def test_one_extreme_value(fit_model, row):
    X, y, _ = make_smooth_data(800)
    expected, others = fit_model(X, y).predict(X), np.arange(800) != row
    extreme_X, extreme_y = X.copy(), y.copy()
    extreme_X[row, 1], extreme_y[row] = 1e30, 1e300
    for model in (fit_model(extreme_X, y), fit_model(X, extreme_y)):
        assert compute_rmse(model.predict(X)[others], expected[others]) < 0.03


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kernel", ["linear", kernels.Polynomial(3), "matern52"])
def test_one_extreme_feature_with_other_kernels(kernel, dtype):
    X, y, _ = make_smooth_data(800, 12)
    expected, extreme_X = ExactKMCC(kernel, dtype=dtype).fit(X, y).predict(X), X.copy()
    extreme_X[100, 1] = 1e30
    assert compute_rmse(ExactKMCC(kernel, dtype=dtype).fit(extreme_X, y).predict(X), expected) < 0.05


@pytest.mark.filterwarnings("ignore:.*constant")
@all_fit_functions
def test_extreme_shapes(fit_model):
    for shape in [(1000, 132), (20, 5000)]:
        X, y, _ = make_smooth_data(*shape)
        assert np.corrcoef(fit_model(X, y).predict(X), y)[0, 1] > 0.3
    assert fit_model([[1.0, 2.0]], [3.0]).predict([[1.0, 2.0], [5.0, 5.0]]).tolist() == [3, 3]
    assert abs(fit_model(np.ones((300, 2)), 5 + make_smooth_data(300)[1]).predict(np.ones((1, 2)))[0] - 5) < 0.4


@pytest.mark.filterwarnings("ignore:.*constant")
@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC, KMCCRegressor])
def test_too_narrow_a_bandwidth_warns(estimator_class):
    with pytest.warns(UserWarning, match="narrow"):
        estimator_class(bandwidth=1e-4).fit(*make_contaminated_data(200))


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "matern32", "matern52"])
@pytest.mark.parametrize("bandwidth", [0.3, 1, 3])
@pytest.mark.parametrize("n_features", [1, 2, 3, 5, 70])
def test_features_approach_the_kernel(kernel, bandwidth, n_features):
    X = np.random.default_rng(0).normal(size=(40, n_features)) * bandwidth / np.sqrt(n_features) + 3
    model = RFFKMCC(kernel, n_components=20_001, bandwidth=bandwidth, **KERNEL_LMS_OPTIONS).fit(X[:1], [1.0])
    np.testing.assert_allclose(model.predict(X), reference.KERNELS[kernel](X / bandwidth, X[0] / bandwidth), atol=0.03)


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@all_fit_functions
def test_array_types_give_identical_results(fit_model, tmp_path):
    X, y = (np.round(part * 10) for part in make_contaminated_data(120))
    np.save(tmp_path / "X.npy", X)
    expected = fit_model(X, y).predict(X)
    for converted_X, converted_y in [
        (make_read_only(X), make_read_only(y)),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), y),
        (np.repeat(X, 2, axis=1)[:, ::2], np.repeat(y, 2)[::2]),
        (np.asfortranarray(X), y),
        (X.astype(np.int8), y.astype(np.int16)),
        (X.astype(np.float32), y.astype(np.float32)),
        (X.astype(">f8"), y.astype(">f8")),
        (X.tolist(), y.tolist()),
        (pd.DataFrame(X).astype("Int64"), pd.Series(y).astype("Float64")),
        (pl.DataFrame(X), pl.Series(y)),
    ]:
        np.testing.assert_array_equal(fit_model(converted_X, converted_y).predict(converted_X), expected)
    np.testing.assert_array_equal(
        fit_model(X > 0, y).predict(X > 0), fit_model(1.0 * (X > 0), y).predict(1.0 * (X > 0))
    )


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_no_call_allocates_the_kernel_matrix():
    X, y = make_contaminated_data(30_000, 8)
    exact, rff = (model.fit(X[:600], y[:600]) for model in (ExactKMCC(), RFFKMCC(n_components=2048)))
    exact.predict(X[:5000])
    for function in (lambda: exact.fit(X, y), lambda: exact.predict(X), lambda: rff.fit(X, y), lambda: rff.predict(X)):
        assert measure_peak_bytes(function) < 6 * X.nbytes


def test_sizes_above_the_limits_are_rejected():
    with pytest.raises(ValueError, match="n_components must be within the limit"):
        RFFKMCC(n_components=10**10).fit(*make_contaminated_data(10))
    X = np.random.default_rng(0).random((3_000_000, 2))
    for method in (ExactKMCC().fit, ExactKMCC().partial_fit):
        with pytest.raises(ValueError, match=r"the limit .* budget .* RFFKMCC"):
            method(X, X[:, 0])


@first_order_estimators
@pytest.mark.parametrize(("step", "diverges"), [(2.5, False), (50.0, True)])
def test_an_unstable_step_warns_and_never_gives_nan(estimator_class, step, diverges):
    X, y = make_contaminated_data(2000)
    model = estimator_class(step=step, sigma=np.inf)
    with (
        pytest.warns(UserWarning, match="stable limit"),
        pytest.raises(ValueError, match="diverged") if diverges else nullcontext(),
    ):
        assert np.isfinite(model.fit(X, y).predict(X)).all()
    assert hasattr(model, "coef_") != diverges
