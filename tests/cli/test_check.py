import numpy as np
import pandas as pd
import pytest

import fastkmcc
from tests.cli.conftest import OUTLIER_ROWS

FEATURE_CHECKS = ["prediction", "lower", "upper", "suspect_column"]
TARGET_CHECKS = ["outlier_probability", "is_outlier", "probable_cause"]


def test_worst_rows_come_first_with_the_input_cells(run, plant):
    result = run("check MODEL plant.csv")
    table = result.table
    assert list(table.columns) == [*plant.columns, *FEATURE_CHECKS, *TARGET_CHECKS, "line"]
    assert sorted(table["line"][:3] - 2) == OUTLIER_ROWS
    assert table["outlier_probability"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(table.sort_values("line", ignore_index=True)[plant.columns], plant)
    assert "The model still fits" in result.err


def test_keep_order_gives_the_library_result_and_its_summary(run, plant, model):
    summary = run("check MODEL plant.csv --keep-order --interval 0.8 --out checked.parquet --json").json
    actual, y = pd.read_parquet("checked.parquet"), plant["power"]
    expected = fastkmcc.load(model).check_rows(plant.drop(columns="power"), y, coverage=0.8)
    numbers = ["prediction", "lower", "upper", "outlier_probability"]
    np.testing.assert_allclose(actual[numbers], expected[numbers], atol=1e-9)
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean((y - expected["prediction"]) ** 2)))
    assert summary["coverage"] == pytest.approx(y.between(expected["lower"], expected["upper"]).mean())
    assert (summary["n_outliers"], summary["stale"]) == (expected["is_outlier"].sum(), False)


@pytest.mark.parametrize("shift", [0.35, 30])
def test_shifted_target_makes_the_model_stale(run, plant, shift):
    plant.assign(power=plant["power"] + shift).to_csv("shifted.csv", index=False)
    assert "The model is stale" in run("check MODEL shifted.csv --out checked.csv").out


def test_without_a_target_suspect_features_come_first(run, plant):
    features = plant.drop(columns="power")
    features.loc[40, "load"], features.loc[90, "site"] = 300.0, "west"
    features.to_csv("features.csv", index=False)
    result = run("check MODEL features.csv")
    assert list(result.table.columns) == [*features.columns, *FEATURE_CHECKS, "line"]
    assert dict(result.table[["line", "suspect_column"]][:2].to_numpy()) == {42: "load", 92: "site"}
    assert 'There is no column "power"' in result.err
    assert run("check MODEL features.csv --json").json["stale"] is None


def test_row_with_an_empty_target_is_kept(run, plant):
    plant.assign(power=plant["power"].mask(plant.index == 3)).to_csv("gap.csv", index=False)
    row = run("check MODEL gap.csv --keep-order").table.iloc[3]
    assert row["prediction"] == pytest.approx(plant["power"][3], abs=0.5)
    assert np.isnan(row["outlier_probability"])


def test_model_fitted_on_an_array(run, plant):
    X = plant[["débit", "load"]]
    fastkmcc.KMCCRegressor().fit(X.to_numpy(), plant["power"]).save("array.npz")
    plant.assign(load=plant["load"].mask(plant.index == 5, 900)).to_csv("new.csv", index=False)
    table = run("check array.npz new.csv --features débit,load --target power --keep-order").table
    assert table["suspect_column"][5] == "load"
    assert table["is_outlier"][OUTLIER_ROWS].all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check rff.npz plant.csv", "RFFKMCC cannot check rows"),
        ("check MODEL plant.csv --target powr", '"powr"'),
        ("check MODEL header.csv --out checked.csv", "no rows of data"),
        ("check MODEL plant.csv --out plant.csv", "input"),
    ],
)
def test_invalid_input_is_refused(run, plant, tmp_path, command, message):
    fastkmcc.RFFKMCC().fit(plant[["load"]], plant["power"]).save("rff.npz")
    plant[:0].to_csv("header.csv", index=False)
    result = run(command)
    assert (result.status, (tmp_path / "checked.csv").exists()) == (1, False)
    assert message in result.err
