"""What was decided about a column at fit applies at predict, in any file format or frame library."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastkmcc

FILE_WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M"),
    "t.xlsx": lambda frame, path: frame.assign(wait=frame["wait"].astype(str)).to_excel(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
}
FRAME_CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "pyarrow": pa.table}


def make_mixed_table(seed, row_count=60):
    rng = np.random.default_rng(seed)
    flow, mass, share = rng.uniform(1, 9, (3, row_count)).round(2)
    site, minutes = rng.integers(4, size=row_count), rng.integers(100_000, size=(2, row_count))
    frame = pd.DataFrame(
        {
            "flow": np.where(rng.random(row_count) < 0.1, np.nan, flow),
            "count": rng.integers(20, size=row_count),
            "mass": [f"{value} kg" for value in mass],
            "share": [f"{value}%" for value in share],
            "site": np.array(["Co", "CO", "01", "Öst"])[site],
            "running": rng.random(row_count) < 0.5,
            "time": pd.Timestamp(dt.date(2024, 1, 1)) + pd.to_timedelta(minutes[0], "min"),
            "wait": pd.to_timedelta(minutes[1] // 30, "min"),
        }
    )
    frame.loc[3, "site"], frame.loc[4, "time"] = None, pd.NaT
    y = flow + mass + share + 2 * site + 3 * frame["running"] + minutes.sum(axis=0) / 20_000
    return frame, y.round(3)


@pytest.mark.parametrize("seed", [0, 1])
def test_any_format_at_fit_and_any_at_predict_give_the_same_predictions(run, seed):
    X, y = make_mixed_table(seed)
    frames = {name: convert(X) for name, convert in FRAME_CONVERTERS.items()}
    for path, write in FILE_WRITERS.items():
        write(X.assign(y=y), path)
        assert run(f"fit {path} --target y --features {','.join(X)} --model {path}.npz").status == 0
    for name, frame in frames.items():
        fastkmcc.KMCCRegressor().fit(frame, y).save(f"{name}.npz")

    expected = fastkmcc.load("pandas.npz").predict(X)
    assert np.std(expected - y) < 0.3 * np.std(y)
    for source in [*FILE_WRITERS, *frames]:
        model = fastkmcc.load(f"{source}.npz")
        for path in FILE_WRITERS:
            predictions = run(f"predict {source}.npz {path}").table["prediction"]
            np.testing.assert_allclose(predictions, expected, rtol=1e-9, err_msg=f"{source} on {path}")
        for name, frame in frames.items():
            np.testing.assert_allclose(model.predict(frame), expected, rtol=1e-9, err_msg=f"{source} on {name}")


@pytest.mark.parametrize(
    ("training_file", "options", "new_file"),
    [
        ("cat_case.csv", "", "cat_case_new.csv"),
        ("cat_zero.csv", "", "cat_zero_new.csv"),
        ("cat_mixed.csv", "", "cat_mixed_new.csv"),
        ("pct.xlsx", "", "pct_new.csv"),
        ("de.tsv", "--decimal comma", "de_new.tsv"),
        ("kg.csv", "", "kg_new.csv"),
        ("tz.csv", "", "tz_new.csv"),
    ],
)
def test_labels_units_and_formats(run, shared, training_file, options, new_file):
    Path("cases").symlink_to(shared / "cases")
    assert run(f"fit cases/{training_file} --target y {options} --model m").status == 0
    result = run(f"predict m cases/{new_file}").table
    np.testing.assert_allclose(result["prediction"], result["truth"], rtol=0.02, atol=0.2)


def test_an_ambiguous_date_names_the_flag_and_the_model_remembers_it(run, shared):
    Path("cases").symlink_to(shared / "cases")
    error = run("fit cases/dmy_feat.csv --target y --features time").err
    assert '"02/01/2024 00:00" in "time", line 26' in error
    assert "--date-order" in error
    assert run("fit cases/dmy_feat.csv --target y --features time --date-order dmy --model m").status == 0
    Path("new.csv").write_text("time\n03/01/2024 00:00\n")
    assert run("predict m new.csv").table["prediction"][0] == pytest.approx(48, abs=0.5)
    assert fastkmcc.load("m").predict(pd.read_csv("new.csv"))[0] == pytest.approx(48, abs=0.5)


@pytest.mark.filterwarnings("ignore:Not a number")
@pytest.mark.parametrize("name", ["stray.csv", "dated.csv"])
def test_the_library_reads_text_columns_as_the_command_line_does(run, shared, name):
    Path(name).symlink_to(shared / "cases" / name)
    X = pd.read_csv(name)
    y = X.pop("y")
    assert run(f"fit {name} --target y --features {','.join(X)} --model m").status == 0
    predictions = fastkmcc.KMCCRegressor().fit(X, y).predict(X)
    assert np.median(np.abs(predictions - y)) < 0.15
    np.testing.assert_allclose(predictions, run(f"predict m {name}").table["prediction"], atol=0.1)


def test_a_model_fitted_on_fractions_gets_the_stored_values_of_percent_cells(run, shared):
    Path("cases").symlink_to(shared / "cases")
    table = pd.read_excel("cases/pct.xlsx", engine="openpyxl")
    model = fastkmcc.RFFKMCC(n_components=16).fit(table[["humidity"]], table["y"])
    model.save("m")
    np.testing.assert_allclose(run("predict m cases/pct.xlsx").table["prediction"], model.predict(table[["humidity"]]))
