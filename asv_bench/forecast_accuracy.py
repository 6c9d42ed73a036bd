"""Print the accuracy figures of docs/forecasting.md. The public series and their protocol are read from ../shared."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from fastkmcc import KMCCForecaster, clean_series
from tests.forecasting.problems import add_bursts, apply_hampel_filter, compute_f1, make_load_series
from tests.problems import add_spikes, compute_rmse

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.append(str(SHARED / "evaluation"))
protocol, suite = importlib.import_module("series"), importlib.import_module("suite")


def measure_forecasts():
    table = protocol.evaluate_series(lambda history, horizon, _: KMCCForecaster().fit(history).forecast(horizon))
    for name, _, histories, futures in protocol.generate_cases(suite.SUITE_DIRECTORY, 0):
        frames = [KMCCForecaster().fit(history).forecast_frame(futures.shape[1]) for history in histories]
        table.loc[name, "coverage"] = suite.compute_coverage(np.transpose(frames, (2, 0, 1))[1:], futures)
    table.loc["mean"] = [*table[["clean", "spikes"]].apply(suite.compute_geometric_mean), table["coverage"].mean()]
    return table


def measure_cleaning():
    rows = {}
    for name, table in suite.load_datasets(suite.SUITE_DIRECTORY / "series"):
        for length in () if name.startswith(("tweets", "champagne")) else (1, 5):
            values = table["value"].to_numpy(float)[-protocol.MAX_LENGTH :]
            cases = [add_bursts(values, length, np.random.default_rng(seed)) for seed in range(10)]
            is_spike = np.concatenate([mask for _, mask in cases])
            is_flagged = np.concatenate([clean_series(series)["status"] == "spike" for series, _ in cases])
            baseline = np.concatenate([apply_hampel_filter(series) for series, _ in cases])
            rows[length, name] = {
                "precision": is_spike[is_flagged].mean(),
                "recall": is_flagged[is_spike].mean(),
                "F1": compute_f1(is_flagged, is_spike),
                "Hampel F1": compute_f1(baseline, is_spike),
            }
    return pd.DataFrame(rows).T.groupby(level=0).agg(["mean", "min", "max"])


def measure_one_step_errors():
    errors = {}
    for name in ("mackey_glass_30", "santafe"):
        series = np.loadtxt(SHARED / "data" / "series" / f"{name}.csv", skiprows=1)
        half = slice(len(series) // 2, None)
        for label, observed in {"clean": series, "spikes": add_spikes(series, 0.05)[0]}.items():
            errors[name, label] = compute_rmse(KMCCForecaster().run(observed)[half], series[half]) / series.std()
    return pd.Series(errors).unstack()


def measure_exog():
    (load, temperature), errors = make_load_series(2000), []
    for origin in range(1500, 1950, 50):
        future = slice(origin, origin + 48)
        plain = KMCCForecaster().fit(load[:origin]).forecast(48)
        informed = KMCCForecaster().fit(load[:origin], temperature[:origin]).forecast(48, temperature[future])
        errors.append(np.abs([plain, informed] - load[future]).mean(axis=1))
    return pd.DataFrame(errors, columns=["without exog", "with exog"]).mean()


if __name__ == "__main__":
    for measure in (measure_forecasts, measure_cleaning, measure_one_step_errors, measure_exog):
        print(measure().round(3).to_string(), end="\n\n")
