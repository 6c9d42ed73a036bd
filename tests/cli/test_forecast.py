from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastkmcc.cli.forecast_plot import plot_forecasts

PNG = b"\x89PNG"
DAYS = pd.date_range("2024-01-01", periods=80)


def test_spikes_are_replaced_and_gaps_filled(run):
    wave = np.sin(np.arange(612) / 4)
    series = wave[:600].copy()
    series[[0, 400, 500, 550]] = 20, 15, np.nan, -200
    pd.DataFrame({"time": range(600), "level": series}).to_csv("series.csv", index=False)
    command = "forecast series.csv --column level --steps 12 --missing -200"
    table = run(f"{command} --plot f.png").table
    assert table.groupby("status")["line"].agg(list)[["spike", "gap"]].tolist() == [[2, 402], [502, 552]]
    assert table["status"][600:].tolist() == ["forecast"] * 12
    assert table["time"].tolist() == list(range(612))
    np.testing.assert_allclose(table["value"], wave, atol=0.15)
    assert Path("f.png").read_bytes().startswith(PNG)
    result = run(f"{command} --json").json
    np.testing.assert_allclose([result["forecast"], result["upper"]], table[["value", "upper"]][600:].T)
    assert (result["spikes"][1]["line"], result["spikes"][1]["observed"], result["gaps"]) == (402, 15, [502, 552])
    assert result["backtest"]["mae"] < result["backtest"]["seasonal_naive_mae"]


@pytest.mark.parametrize(
    ("name", "time"),
    [("dmy", "2024-04-30"), ("iso", "2024-04-30"), ("epoch", "2024-04-30"), ("dst", "2024-10-27 17:00")],
)
def test_newest_first_files(run, shared, name, time):
    result = run(f"forecast {shared}/cases/rev_{name}.csv --steps 1")
    assert result.table["value"].iloc[-1] == pytest.approx(220.5, abs=0.5)
    assert pd.Timestamp(result.table.iloc[-1, -1]) == pd.Timestamp(time)
    assert "seasonal naive" in result.err


def test_absent_rows_are_gaps(run, shared):
    absent, empty = (
        run(f"forecast {shared}/cases/{name}.csv --json").json for name in ("hourly_missing_rows", "one_pandas")
    )
    np.testing.assert_allclose(absent["forecast"], empty["forecast"])
    assert absent["forecast"][0] == pytest.approx(49.9, abs=0.3)


@pytest.mark.parametrize(("times", "expected"), [(DAYS.strftime("%Y%m%d"), "2024-03-21"), (range(1940, 2020), 2020)])
def test_times_written_as_numbers(run, times, expected):
    pd.DataFrame({"date": times, "level": range(80)})[::-1].to_csv("series.csv", index=False)
    last = run("forecast series.csv --steps 1").table.iloc[-1]
    assert (last["date"], last["value"]) == (expected, pytest.approx(80))


def test_several_series_in_one_file(run):
    parts = [
        pd.DataFrame({"day": DAYS, "site": site, "level": gain * np.arange(80)}) for site, gain in (("a", 1), ("b", 3))
    ]
    tiny = pd.DataFrame({"day": DAYS[:2], "site": "c", "level": 1})
    pd.concat([*parts, tiny]).sort_values("day").to_csv("sites.csv", index=False)
    refused = run("forecast sites.csv --column level")
    assert refused.status != 0
    assert "--by" in refused.err
    result = run("forecast sites.csv --by site --steps 1 --plot f.png")
    future = result.table.query("status == 'forecast'").set_index("site")
    assert future["value"].to_dict() == pytest.approx({"a": 80, "b": 240})
    assert "fewer than 5 values: 2 lines" in result.err
    assert {entry["by"]["site"] for entry in run("forecast sites.csv --by site --json").json["series"]} == {"a", "b"}


def test_exog_takes_the_future_from_rows_without_a_value(run):
    price = np.random.default_rng(0).uniform(1, 5, 80)
    sales = 100 - 10 * price
    frame = pd.DataFrame({"day": DAYS, "price": price, "sales": np.where(np.arange(80) < 75, sales, np.nan)})
    frame.drop(40).to_csv("sales.csv", index=False)
    table = run("forecast sales.csv --exog price").table
    np.testing.assert_allclose(table.query("status == 'forecast'")["value"], sales[75:], atol=0.1)
    assert "There are 5 such rows" in run("forecast sales.csv --exog price --steps 6").err


def test_the_interval_widens_with_its_coverage(run):
    pd.DataFrame({"level": np.random.default_rng(0).normal(size=2000)}).to_csv("noise.csv", index=False)
    for coverage, expected in ((0.5, 0.674), (0.95, 1.96)):
        result = run(f"forecast noise.csv --interval {coverage} --json").json
        assert np.mean(np.subtract(result["upper"], result["lower"])) / 2 == pytest.approx(expected, rel=0.15)


def test_the_plot_gives_the_size_of_a_large_spike():
    frame = pd.DataFrame({"observed": 1.0, "value": np.arange(80) % 2, "status": "ok", "lower": 0, "upper": 1}, DAYS)
    frame.loc[DAYS[70], ["observed", "status"]] = 12_345, "spike"
    frame.loc[DAYS[75:], "status"] = "forecast"
    ax = plot_forecasts({"": frame}, "level", "day", 0.9).axes[0]
    assert [text.get_text() for text in ax.texts] == ["12,345"]
    assert "90% interval" in ax.get_legend_handles_labels()[1]
