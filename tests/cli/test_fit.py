from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastkmcc
from tests.cli.conftest import OUTLIER_ROWS

PNG = b"\x89PNG"


@pytest.mark.parametrize("method", ["auto", "exact", "rff"])
def test_fit_finds_the_contaminated_lines_and_the_important_columns(run, plant, method):
    report = run(f"fit plant.csv --target power --method {method} --model m --suspects s.csv --plot p.png --json").json
    assert report["held_out"]["rmse"] < 0.6 * report["held_out"]["baseline_rmse"] < 2
    assert next(iter(report["importances"])) == "débit"
    assert report["importances"]["noise"] < report["importances"]["load"]
    assert [row["line"] for row in report["suspects"][:3]] == [row + 2 for row in OUTLIER_ROWS]
    suspects = pd.read_csv("s.csv")
    assert len(suspects) == report["n_suspects"]
    assert suspects["observed"][:3].tolist() == plant["power"][OUTLIER_ROWS].tolist()
    np.testing.assert_allclose((suspects["observed"] - suspects["expected"])[:3], [40, -30, 20], atol=2)
    assert Path("p.png").read_bytes().startswith(PNG)
    assert np.median(np.abs(run("predict m plant.csv").table["prediction"] - plant["power"])) < 0.7


def test_suspects_have_a_cause_and_missing_codes_are_not_scored(run, plant):
    power = plant["power"].drop(OUTLIER_ROWS) + 10
    power[20], power[[30, 50, 70, 90]] = 10 * power[20], -999
    plant.assign(power=power).to_csv("entries.csv", index=False)
    summary = run("fit entries.csv --target power --model m --suspects s.csv --json").json
    suspects = pd.read_csv("s.csv", index_col="line")
    assert suspects["probable_cause"][[22, 32]].tolist() == ["x10", "missing_code"]
    assert suspects["outlier_probability"][[22, 32]].min() > 0.99
    assert summary["held_out"]["all_rows_rmse"] == pytest.approx(fastkmcc.load("m").validation_rmse_)


def test_the_seed_matters_and_the_order_of_columns_does_not(run, plant):
    plant.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    first, reversed_, reseeded = (
        run(f"fit {rest} --target power --method rff").out
        for rest in ("plant.csv", "reversed.csv", "plant.csv --seed 1")
    )
    assert first == reversed_ != reseeded


def test_compare_prints_a_table_and_draws_it(run):
    records = run("compare plant.csv --target power --components 8 512 --json --plot c.svg").json
    assert [(record["model"], record["n_components"]) for record in records] == [
        ("exact", None),
        ("rff", 8),
        ("rff", 512),
        ("recursive", 128),
        ("regressor", None),
    ]
    assert records[2]["gap_to_exact"] < records[1]["gap_to_exact"]
    assert "Gap to the exact model" in Path("c.svg").read_text(encoding="utf-8")
    assert len(run("compare plant.csv --target power").out.splitlines()) == 8


def test_demo_separates_robust_from_least_squares_models(run):
    errors = {record["model"]: record["spoiled_error"] for record in run("demo --json").json}
    assert max(errors["KMCCRegressor"], errors["ExactKMCC"], errors["RFFKMCC"]) < errors["always the median"]
    assert errors["always the median"] < errors["ExactKMCC(sigma=inf), not robust"]
    assert errors["always the median"] < errors["boosted trees, squared loss"]
    assert Path("demo.png").read_bytes().startswith(PNG)


def test_paper_writes_to_the_directory_and_prints_the_paths(run, monkeypatch):
    def reproduce(out, seeds):  # The study itself has its own tests.
        out.mkdir(parents=True)
        (out / f"{seeds}.csv").touch()
        return list(out.iterdir())

    monkeypatch.setattr("fastkmcc.cli.paper.reproduce_paper", reproduce)
    assert run("paper --out new/figures --seeds 3").out.split() == [str(Path("new/figures/3.csv"))]
