import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc.io import delimited


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=False, **options)


@pytest.mark.parametrize("method", ["auto", "rff"])
def test_a_table_saved_another_way_gives_the_same_report_and_predictions(run, plant, method):
    text = plant.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    Path("other.csv").write_bytes(text.encode("cp1252"))
    plant.to_excel("plant.xlsx", index=False)
    plant.to_parquet("plant.parquet")
    files = ["plant.csv", "other.csv", *(["plant.xlsx", "plant.parquet"] if method == "rff" else [])]
    reports = [run(f"fit {name} --target POWER --method {method} --model m --json").json for name in files]
    assert reports[0] == reports[1]
    assert all(report["held_out"] == reports[0]["held_out"] for report in reports)
    predictions = [run(f"predict m {name}").table["prediction"].tolist() for name in files]
    assert all(values == predictions[0] for values in predictions)


def test_predict_matches_names_passes_cells_through_and_streams(run, plant, model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 700)
    monkeypatch.setattr(delimited, "HEAD_LINES", 10)
    features = plant.drop(columns="power")
    table = features.iloc[:, ::-1].rename(columns=str.upper).assign(tag="007", remark="=1+1")
    table.assign(SITE=table["SITE"].str.title()).to_csv("new.csv", index=False)
    result = run("predict MODEL new.csv --interval 0.9")
    assert list(result.table.columns) == [*table.columns, "prediction", "lower", "upper"]
    assert ",007,'=1+1," in result.out
    estimator = fastkmcc.load(model)
    np.testing.assert_allclose(result.table["prediction"], estimator.predict(features), rtol=1e-9)
    np.testing.assert_allclose(result.table[["lower", "upper"]].T, estimator.predict_interval(features), rtol=1e-9)
    assert run(f"predict MODEL new.csv --out {os.devnull}").status == 0
    assert run("predict MODEL new.csv --interval 0.9 --out out.parquet").out == ""
    np.testing.assert_allclose(pd.read_parquet("out.parquet")["upper"], result.table["upper"])


def test_predict_reports_invalid_cells_and_remembers_the_missing_code(run):
    Path("new.csv").write_text(
        "debit,load,noise,site,tag\n1,,1,north,a\n1,-200,1,north,b\n1,ERR,1,north,c\n1,1,1,west,d\n,,,,e\n"
    )
    result = run("predict MODEL new.csv")
    empty, coded, invalid, unseen, blank = result.table["prediction"]
    assert empty == coded == invalid != unseen
    assert np.isnan(blank)
    for note in ("line 4 ('ERR')", "not learned: line 5 ('west')", "lack of values: line 6"):
        assert note in result.err


def test_predict_names_columns_with_out_of_range_values_or_missing_value_codes(run):
    Path("new.csv").write_text("debit,load,noise,site\n1,1,1,north\n,,,\n1,25,1,north\n-999,1,1,north\n")
    messages = run("predict MODEL new.csv").err
    assert "range of \"load\", or a missing-value code: line 4 ('25')" in messages
    assert "range of \"debit\", or a missing-value code: line 5 ('-999')" in messages
    assert run("predict MODEL plant.csv").err == ""


@pytest.mark.parametrize("estimator_class", [fastkmcc.KMCCRegressor, fastkmcc.ExactKMCC])
def test_predict_takes_models_saved_from_python(run, plant, estimator_class):
    X = plant[["load", "débit", "site"] if estimator_class is fastkmcc.KMCCRegressor else ["load", "débit"]]
    named, unnamed = estimator_class().fit(X, plant["power"]), estimator_class().fit(X.to_numpy(), plant["power"])
    named.save("named.npz")
    unnamed.save("unnamed.npz")
    np.testing.assert_allclose(run("predict named.npz plant.csv").table["prediction"], named.predict(X))
    assert "--features" in run("predict unnamed.npz plant.csv").err
    result = run(f"predict unnamed.npz plant.csv --features {','.join(X.columns)}")
    np.testing.assert_allclose(result.table["prediction"], unnamed.predict(X.to_numpy()))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit plant.csv --target powr", 'Did you mean "power"?'),
        ("fit plant.csv --target power --ignore nois", 'Did you mean "noise"?'),
        ("fit plant.csv --target site", "must hold numbers"),
        ("fit plant.csv --target power --features power", "is the target"),
        ("fit plant.csv --target power --ignore débit,load noise site", "No column is left"),
        ("fit plant.csv", "--target"),
        ("fit absent.csv --target power", "absent.csv: No such file"),
        ("fit plant.csv --target power --suspects ./plant.csv", "would change an input"),
        ("fit plant.csv --target power --model link", "would change an input"),
        ("fit plant.csv --target power --model a.png --plot a.png", "the same file"),
        ("fit plant.csv --target power --model m --plot no/p.png", "does not exist"),
        ("fit plant.csv --target power --model m --plot p.doc", ".png"),
        ("fit plant.csv --target power --method rff --components 10000000000", "limit"),
        ("fit plant.csv --target power --workers 2", "directory of Parquet"),
        ("fit plant.csv --target power --workers 2 --method exact", "--method rff"),
        ("fit MODEL --target power", "not a workbook"),
        ("predict plant.csv plant.csv", "plant.csv"),
        ("predict MODEL plant.csv --out MODEL", "would change an input"),
        ("predict MODEL plant.csv --interval 90", "between 0 and 1"),
        ("predict MODEL short.csv", 'no column "load"'),
        ("predict MODEL broken.csv --out short.csv", "Line 152"),
        ("forecast plant.csv", "--column"),
        ("forecast plant.csv --column power --steps 1000000000000000", "memory limit"),
    ],
)
def test_an_input_error_is_one_line_and_changes_no_file(run, plant, monkeypatch, command, message):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 700)  # So that some rows are written before the bad one.
    monkeypatch.setattr(delimited, "HEAD_LINES", 10)
    os.link("plant.csv", "link")
    plant.drop(columns="load").to_csv("short.csv", index=False)
    Path("broken.csv").write_bytes(Path("plant.csv").read_bytes() + b"1,5,2,3,north,4\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command)
    assert result.status != 0
    assert result.out == ""
    assert result.err.count("\n") == 1
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_and_version_import_nothing_heavy():
    code = "import sys; from fastkmcc.cli import main; main(['fit', '-h']); main(['--version']); print(*sys.modules)"
    *_, version, modules = run_python("-c", code, text=True).stdout.splitlines()
    assert version == f"fastkmcc {fastkmcc.__version__}"
    assert not {"numpy", "pandas", "numba", "sklearn", "pyarrow"} & set(modules.split())


def test_a_first_run_in_a_pipe_says_that_it_compiles_and_the_next_does_not(run, plant, tmp_path):
    assert run("fit plant.csv --target power --method rff --model m").status == 0
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "LC_ALL": "C", "PYTHONUTF8": "0"}
    table = Path("plant.csv").read_bytes()
    first, second = (run_python("-m", "fastkmcc", "predict", "m", "-", input=table, env=environment) for _ in range(2))
    assert first.stderr.startswith(b"Compiling")
    assert second.stderr == b""
    assert first.stdout.decode() == second.stdout.decode() == run("predict m plant.csv").out


@pytest.mark.parametrize(
    ("name", "options", "row_count", "n_features", "notes"),
    [
        ("winequality-white.csv", "--target quality", 4898, 11, []),
        ("auto_mpg.csv", "--target mpg", 398, 7, ['"name": text that differs', 'categories: "origin"']),
        ("AirQualityUCI.csv", "--target CO(GT) --missing -200", 7674, 12, ["1,683 lines", '"Date", "Time": dates']),
        ("AirQualityUCI.csv", "--target CO(GT)", 9357, 12, ["add --missing -200"]),
    ],
)
def test_public_files_work_as_they_are(run, shared, name, options, row_count, n_features, notes):
    Path(name).symlink_to(shared / "data" / "raw" / name)
    result = run(f"fit {name} {options} --method rff --model m --json")
    report = result.json
    assert (report["rows"], len(report["features"])) == (row_count, n_features)
    assert all(note in result.err for note in notes)
    if "add --missing -200" not in notes:
        assert "--missing" not in result.err
        assert report["held_out"]["rmse"] < 0.9 * report["held_out"]["baseline_rmse"]
    assert run(f"predict m {name}").table["prediction"].count() >= row_count
