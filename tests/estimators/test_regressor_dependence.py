"""KMCCRegressor with weights, groups and time order."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastkmcc import KMCCRegressor
from tests.problems import compute_rmse, make_smooth_data

pytestmark = pytest.mark.filterwarnings("ignore:KMCCRegressor does no better", "error::RuntimeWarning")


def make_subjects(subject_count, seed, visit_count=10):
    """Each subject has its own level, and a constant feature that identifies it."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(subject_count), visit_count)
    X = np.column_stack([rng.normal(size=subject_count)[groups], rng.uniform(-2, 2, len(groups))])
    return X, 2 * X[:, 1] + rng.normal(size=subject_count)[groups] + rng.normal(0, 0.1, len(groups)), groups


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(("is_told", "scheme"), [(True, "groups"), (False, "time")])
def test_errors_and_intervals_hold_for_new_groups(is_told, scheme):
    (X, y, groups), (X_new, y_new, _) = make_subjects(100, 0, visit_count=6), make_subjects(300, 1)
    model = KMCCRegressor().fit(X, y, groups=[f"subject {group}" for group in groups] if is_told else None)
    assert model.validation_scheme_ == scheme
    assert model.validation_rmse_ == pytest.approx(compute_rmse(model.fitted_, y))
    assert model.validation_rmse_ == pytest.approx(compute_rmse(model.predict(X_new), y_new), rel=0.2)
    assert compute_coverage(model, X_new, y_new) > 0.82


def test_groups_hold_in_the_sparse_solver():
    (X, y, groups), (X_new, y_new, _) = make_subjects(140, 0, visit_count=30), make_subjects(300, 1)
    model = KMCCRegressor().fit(X, y, groups=groups)
    assert pd.Series(model.validation_folds_).groupby(groups).nunique().max() == 1
    assert compute_rmse(model.predict(X_new), y_new) == pytest.approx(1, abs=0.12)
    assert model.validation_rmse_ == pytest.approx(1, abs=0.15)


def test_timestamps_order_shuffled_rows_in_any_unit():
    X, y, _ = make_subjects(40, 0)
    order = np.random.default_rng(0).permutation(len(y))
    dates = pd.date_range("2026-01-01", periods=len(y), freq="h")[order]
    by_date, by_number = (KMCCRegressor().fit(X[order], y[order], timestamps=times) for times in (dates, order))
    assert by_date.validation_scheme_ == "time"
    np.testing.assert_array_equal(by_date.validation_folds_, order // 100)
    np.testing.assert_allclose(by_date.predict(X), by_number.predict(X))


@pytest.mark.parametrize("key", ["feature", "target"])
def test_a_sorted_table_is_not_dependent(key):
    X, y, _ = make_smooth_data(400)
    order = np.argsort(X[:, 0] if key == "feature" else y)
    assert KMCCRegressor().fit(X[order], y[order]).validation_scheme_ == "random"


def test_a_row_of_weight_zero_is_absent():
    X, y, _ = make_smooth_data(150)
    is_kept = np.arange(150) % 5 > 0
    weighted = KMCCRegressor().fit(np.where(is_kept[:, None], X, 1e6), np.where(is_kept, y, -1e9), 7.0 * is_kept)
    expected = KMCCRegressor().fit(X[is_kept], y[is_kept])
    np.testing.assert_allclose(weighted.predict_interval(X), expected.predict_interval(X))
    np.testing.assert_allclose(weighted.fitted_[is_kept], expected.fitted_)
    assert weighted.validation_rmse_ == pytest.approx(expected.validation_rmse_)


def test_a_weight_is_a_precision():
    X, _, truth = make_smooth_data(400)
    deviations = np.where(np.arange(400) % 4 == 0, 0.02, 0.6)
    y = truth + np.random.default_rng(1).normal(0, deviations)
    weighted, plain = (
        compute_rmse(KMCCRegressor().fit(X, y, weights).predict(X), truth) for weights in (deviations**-2, None)
    )
    assert weighted < 0.4 * plain


def test_metadata_is_routed():
    X, y, groups = make_subjects(12, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), KMCCRegressor().set_fit_request(groups=True, timestamps=True))
        assert pipeline.fit(X, y, timestamps=np.arange(len(y)))[-1].validation_scheme_ == "time"
        predictions = cross_val_predict(pipeline, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert compute_rmse(predictions, y) < 0.7 * y.std()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("groups", [0, 1], "groups must have one value for each of the 20 rows"),
        ("groups", ["a"] * 20, "groups must have at least 2 distinct values"),
        ("groups", [*range(19), None], "groups has a missing or infinite value at row 19"),
        ("timestamps", [*range(19), np.nan], "timestamps has a missing or infinite value at row 19"),
        ("sample_weight", np.zeros(20), "sample_weight is zero for every row"),
        ("sample_weight", -np.ones(20), "sample_weight must not be negative"),
    ],
)
def test_invalid_metadata_is_named(name, value, message):
    with pytest.raises(ValueError, match=message):
        KMCCRegressor().fit(*make_smooth_data(20)[:2], **{name: value})
