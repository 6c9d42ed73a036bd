"""KMCCRegressor on skewed, repeated, time-ordered and damaged tables."""

import numpy as np
import pandas as pd
import pytest

from fastkmcc import KMCCRegressor
from tests.problems import add_spikes, compute_rmse

pytestmark = pytest.mark.filterwarnings("ignore:KMCCRegressor does no better", "error::RuntimeWarning")


def read_table(path):
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float)


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


def compute_mean_width(model, X):
    return np.mean(np.diff(model.predict_interval(X), axis=0))


@pytest.fixture(scope="module")
def concrete(shared):
    """750 random rows in file order, and the others."""
    X, y = read_table(shared / "data" / "tables" / "concrete.csv")
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [750])
    return X.iloc[train], y[train], X.iloc[test], y[test]


@pytest.fixture(scope="module")
def concrete_model(concrete):
    return KMCCRegressor().fit(*concrete[:2])


@pytest.mark.parametrize("repeated", [slice(None), slice(0, 75)], ids=["all", "half"])
def test_repeated_rows_change_nothing(shared, repeated):
    X, y = read_table(shared / "cases" / "twice.csv")
    X_new, y_new = read_table(shared / "cases" / "twice_new.csv")
    X, y = X[:150], add_spikes(y[:150])[0]
    once = KMCCRegressor().fit(X, y)
    twice = KMCCRegressor().fit(pd.concat([X, X[repeated]]), np.append(y, y[repeated]))
    np.testing.assert_allclose(twice.predict_interval(X_new), once.predict_interval(X_new))
    np.testing.assert_array_equal(twice.outlier_mask_[150:], once.outlier_mask_[repeated])
    assert compute_coverage(twice, X_new, y_new) > 0.82


def test_chance_ties_are_kept(shared):
    X, y = read_table(shared / "data" / "suite" / "tables" / "nmes_visits.csv.gz")
    X = X[["health", "gender", "insurance"]]
    assert KMCCRegressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.03)


@pytest.mark.parametrize("path", ["cases/mostly_zero.csv", "data/suite/tables/medexp.csv.gz"])
def test_natural_skew_is_not_contamination(shared, path):
    X, y = read_table(shared / path)
    model = KMCCRegressor().fit(X[-3000:], y[-3000:])
    assert model.predict(X[-3000:]).mean() == pytest.approx(y[-3000:].mean(), rel=0.12)
    assert model.outlier_mask_.mean() < 0.02
    assert model.predict_interval(X)[0].min() >= 0


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_the_rate_of_a_rare_event_is_estimated(rate):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 3)), 1.0 * (rng.random(1000) < rate)
    assert KMCCRegressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize("transform", ["auto", "none", "log"])
def test_every_transform_estimates_the_mean(transform):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1200, 2))
    model = KMCCRegressor(target_transform=transform).fit(X, np.exp(X[:, 0] + rng.normal(0, 0.7, 1200)))
    assert model.target_transform_ == ("none" if transform == "none" else "log")
    assert model.predict(X).mean() == pytest.approx(np.exp(X[:, 0] + 0.245).mean(), rel=0.07)


def test_a_trend_continues_and_its_interval_widens(shared):
    model = KMCCRegressor().fit(*read_table(shared / "cases" / "line.csv"))
    rows = model.check_rows(pd.DataFrame({"x": [5.0, 12, 20, 100]}))
    assert rows["prediction"][1] == pytest.approx(36, abs=1)
    assert rows["lower"][2] < 60 < rows["upper"][2]
    assert (rows["upper"] - rows["lower"]).is_monotonic_increasing
    assert rows["suspect_column"].isna().tolist() == [True, False, False, False]


def test_a_column_that_is_missing_only_at_prediction(concrete, concrete_model):
    X, y = concrete[2:]
    assert compute_coverage(concrete_model, X.assign(cement=np.nan), y) >= 0.85


@pytest.mark.parametrize("damage", [lambda values: values * 10, lambda values: values * 0 - 999], ids=["x10", "code"])
def test_a_damaged_column_is_named_and_widens_the_interval(concrete, concrete_model, damage):
    X = concrete[2]
    damaged = X.assign(cement=damage(X["cement"]))
    assert compute_mean_width(concrete_model, damaged) > 2 * compute_mean_width(concrete_model, X)
    assert (concrete_model.check_rows(damaged)["suspect_column"] == "cement").mean() > 0.95
    assert concrete_model.check_rows(X)["suspect_column"].isna().mean() > 0.98


def test_a_code_in_training_cells_is_missing(concrete):
    X, y, X_test, _ = concrete
    is_missing = np.arange(len(X)) % 20 == 0
    with pytest.warns(UserWarning, match='"cement" has the missing-value code -999'):
        coded = KMCCRegressor().fit(X.assign(cement=X["cement"].mask(is_missing, -999)), y)
    expected = KMCCRegressor().fit(X.assign(cement=X["cement"].mask(is_missing)), y)
    np.testing.assert_array_equal(coded.predict(X_test), expected.predict(X_test))


def test_a_run_of_wrong_units_is_ignored(concrete):
    X, y, X_test, y_test = concrete
    X, y = X.sort_index(), y[np.argsort(X.index)]
    is_wrong = (np.arange(750) >= 100) & (np.arange(750) < 130)
    model = KMCCRegressor().fit(X, np.where(is_wrong, 1000 * y, y))
    expected = compute_rmse(KMCCRegressor().fit(X[~is_wrong], y[~is_wrong]).predict(X_test), y_test)
    assert model.outlier_mask_[is_wrong].all()
    assert compute_rmse(model.predict(X_test), y_test) < 1.1 * expected


def test_stuck_targets_are_flagged_and_not_learned(shared):
    X, y = read_table(shared / "cases" / "stuck.csv")
    model, is_stuck = KMCCRegressor().fit(X, y), y == pd.Series(y).mode()[0]
    np.testing.assert_array_equal(model.outlier_mask_, is_stuck)
    assert set(model.probable_cause_[is_stuck]) == {"stuck"}
    assert model.predict(X[is_stuck]).min() > 9


def test_a_plateau_is_not_a_stuck_sensor():
    x = np.linspace(0, 10, 300)
    y = np.minimum(x + np.random.default_rng(0).normal(0, 0.1, 300), 8.5)
    model = KMCCRegressor().fit(x[:, None], y)
    assert not model.outlier_mask_.any()
    assert model.predict([[9.8]])[0] == pytest.approx(8.5, abs=0.1)


def test_outages_are_outliers_in_a_split_by_time(shared):
    log = pd.read_csv(shared / "data" / "suite" / "logs" / "wind_scada.csv.gz")
    timestamps, power = log.pop("timestamp"), log.pop("power_kw")
    is_running = power >= 0.75 * power.groupby((2 * log.iloc[:, 0]).round()).transform("median")
    is_tested, errors = is_running & log.index.isin(range(3000, 13000)), []
    for X in (log.iloc[:, :1], log):
        model = KMCCRegressor().fit(X[:3000], power[:3000], timestamps=timestamps[:3000])
        errors.append(compute_rmse(model.predict(X[is_tested]), power[is_tested].to_numpy()))
    assert errors[1] < 1.5 * errors[0] < 1.5 * 120


@pytest.mark.filterwarnings("ignore:Column .* missing-value code")
def test_codes_in_the_target_are_flagged(shared):
    table = pd.read_csv(shared / "data" / "raw" / "AirQualityUCI.csv", sep=";", decimal=",").iloc[:2000, 2:15]
    y = table.pop("CO(GT)").to_numpy()
    model = KMCCRegressor().fit(table, y)
    assert set(model.probable_cause_[y == -200]) == {"missing_code"}
    assert model.outlier_mask_[y == -200].all()
    assert model.predict(table).min() >= 0


@pytest.mark.parametrize(("factor", "cause"), [(0.1, "/10"), (0, "zero")])
def test_entry_errors_are_flagged_relative_to_the_local_noise(shared, factor, cause):
    X, y = read_table(shared / "data" / "suite" / "tables" / "diamonds.csv.gz")
    rng = np.random.default_rng(0)
    rows, is_wrong = rng.choice(len(y), 2000, replace=False), rng.random(2000) < 0.05
    model = KMCCRegressor().fit(X.iloc[rows], y[rows] * np.where(is_wrong, factor, 1))
    assert np.mean(model.probable_cause_[is_wrong] == cause) >= 0.9
    assert model.outlier_mask_[~is_wrong].mean() < 0.015


def test_many_categories_are_learned(shared):
    model = KMCCRegressor().fit(*read_table(shared / "cases" / "sensors150.csv"))
    X, truth = read_table(shared / "cases" / "sensors150_new.csv")
    assert compute_rmse(model.predict(X), truth) < 0.16
    unseen = X.assign(sensor="new")
    assert compute_mean_width(model, unseen) > 10 * compute_mean_width(model, X)
    assert (model.check_rows(unseen)["suspect_column"] == "sensor").all()
    assert model.validation_scheme_ == "random"


def test_thousands_of_categories_are_learned():
    rng = np.random.default_rng(0)
    codes, x, effects = rng.permutation(np.arange(9000) % 1500), rng.random(9000), rng.normal(0, 5, 1500)
    X, truth = pd.DataFrame({"part": [f"P{code}" for code in codes], "x": x}), effects[codes] + 3 * x
    model = KMCCRegressor().fit(X, truth + rng.normal(0, 0.3, 9000))
    assert compute_rmse(model.predict(X), truth) < 0.2
