"""``fit --group``, ``--time`` and ``--weight``."""

import numpy as np
import pandas as pd
import pytest

import fastkmcc


@pytest.fixture
def dated(plant):
    return plant.assign(day=pd.date_range("2024-01-01", periods=len(plant)))


def fit_table(run, table, options=""):
    table.to_csv("table.csv", index=False)
    return run(f"fit table.csv --target power --json {options}")


def get_validation(result):
    return result.json["held_out"]["validation_scheme"], result.json["held_out"]["validation_column"]


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_group_validation_gives_the_error_on_new_groups(run, method):
    rng, subject = np.random.default_rng(0), np.random.default_rng(1).permutation(300) % 20
    age, offset, dose = rng.uniform(20, 70, 20)[subject], rng.normal(0, 3, 20)[subject], rng.uniform(0, 10, 300)
    table = pd.DataFrame(
        {"subject": subject, "age": age, "dose": dose, "power": dose + offset + rng.normal(0, 0.1, 300)}
    )
    result = fit_table(run, table, f"--group subject --method {method}")
    assert (get_validation(result), result.json["features"]) == (("groups", "subject"), ["age", "dose"])
    assert result.json["held_out"]["all_rows_rmse"] > 0.9 * offset.std()


def test_printed_error_is_that_of_the_library(run, dated):
    weights = np.linspace(0.5, 2, len(dated))
    fit_table(run, dated.assign(w=weights), "--weight w --model model.npz")
    actual = fastkmcc.load("model.npz")
    X = dated.drop(columns=["power", "day"])
    expected = fastkmcc.KMCCRegressor().fit(X, dated["power"], sample_weight=weights, timestamps=dated["day"])
    np.testing.assert_allclose(actual.fitted_, expected.fitted_, atol=1e-6)
    first_error = run("fit table.csv --target power --weight w").out.split("RMSE")[1].split()
    assert first_error[:3] == [",", "all", "rows"]
    assert float(first_error[3]) == pytest.approx(np.sqrt(np.mean((dated["power"] - actual.fitted_) ** 2)), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ("time", "day")),
        ("--no-time", ("random", None)),
        ("--ignore day", ("random", None)),
        ("--features day,load", ("random", None)),
        ("--time NOISE", ("time", "noise")),
        ("--group site", ("groups", "site")),
    ],
)
def test_sole_date_column_is_the_default_time(run, dated, options, expected):
    result = fit_table(run, dated, f"--method rff {options}")
    assert get_validation(result) == expected
    assert expected[1] not in result.json["features"]


def test_unusable_default_time_is_reported(run, dated):
    two_dates = fit_table(run, dated.assign(shipped=dated["day"]), "--method rff")
    assert (get_validation(two_dates), "with --time" in two_dates.err) == (("random", None), True)
    ambiguous = dated.assign(day=[f"{1 + row % 12:02}/{1 + row * 7 // 5 % 12:02}/2024" for row in range(len(dated))])
    result = fit_table(run, ambiguous, "--method rff")
    assert (get_validation(result), "--date-order" in result.err) == (("random", None), True)
    assert fit_table(run, ambiguous, "--method rff --time day").status == 1
    assert get_validation(fit_table(run, ambiguous, "--method rff --date-order dmy")) == ("time", "day")


def test_rows_with_no_time_or_group_are_kept(run, dated):
    table = dated.assign(day=dated["day"].mask(dated.index == 0), site=dated["site"].mask(dated.index == 1))
    result = fit_table(run, table, "--time day --group site")
    assert result.json["rows"] == len(table)
    assert 'No time in "day"' in result.err
    assert 'No value of "site"' in result.err


def test_rows_of_weight_zero_are_skipped(run, plant):
    is_skipped = plant.index % 3 == 0
    weighted = plant.assign(w=1.0 * ~is_skipped, power=plant["power"].mask(is_skipped, 1e9))
    actual, expected = fit_table(run, weighted, "--weight w").json, fit_table(run, plant[~is_skipped]).json
    assert actual["rows"] == expected["rows"] == 100
    assert actual["held_out"]["rmse"] == pytest.approx(expected["held_out"]["rmse"], rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weight negative", "numbers of at least 0, got '-1' in line 2"),
        ("--weight zero", "above 0 in at least 5 rows"),
        ("--group zero", "at least 2 different values"),
        ("--time site", "at least 2 different dates or numbers"),
        ("--group power", "is the target"),
        ("--group site --workers 1", "needs the table in memory"),
    ],
)
def test_invalid_column_is_refused(run, plant, options, message):
    result = fit_table(run, plant.assign(negative=-1, zero=0), options)
    assert result.status == 1
    assert message in result.err
