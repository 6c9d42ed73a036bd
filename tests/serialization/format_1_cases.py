"""The format-1 fixtures in ``tests/saved_models/format_1``: how each was fitted, and which outputs are compared.

The fixtures were written by running this file with release 0.1 (commit 7abb7f3) on the path. Never regenerate them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fastkmcc
from fastkmcc.cli import main

COMMAND_LINE_METHODS = ["auto", "exact", "rff"]
LIBRARY_CASES = ["nystrom", "mixed_columns", "exact_warmup", "rff_warmup", "forecaster_regressor"]


def make_arrays(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (row_count, 3))
    y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + rng.normal(0, 0.05, row_count)
    y[7::20] += 15
    return X, y


def make_table(row_count, seed):
    """Return a frame with two numeric columns, a category, a date and empty cells, and its target."""
    (X, y), rng = make_arrays(row_count, seed), np.random.default_rng(seed + 100)
    site = rng.choice(["north", "south", "Öst"], row_count)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(50 * (X[:, 2] + 2)), unit="D")
    table = pd.DataFrame({"flow": X[:, 0].round(3), "load": X[:, 1].round(3), "site": site, "day": day})
    table.loc[3::11, "load"], table.loc[5::13, "site"], table.loc[6::17, "day"] = np.nan, None, pd.NaT
    return table, (y + (site == "north") + 0.3 * X[:, 2]).round(3)


def make_series(length, seed):
    series = 20 + 5 * np.sin(np.arange(length) / 3) + np.random.default_rng(seed).normal(0, 0.1, length)
    series[25::40], series[30::50] = 90.0, np.nan
    return series


def write_csv(path, row_count, seed):
    """Write the table with the missing-value code -200 in ``flow``."""
    table, y = make_table(row_count, seed)
    table.loc[4::19, "flow"] = -200
    table.assign(power=y).to_csv(path, index=False)


def fit_library_case(name):
    if name == "nystrom":
        return fastkmcc.KMCCRegressor(max_centers=40).fit(*make_arrays(200, 0))
    if name == "mixed_columns":
        return fastkmcc.KMCCRegressor().fit(*make_table(90, 0))
    if name == "exact_warmup":
        return fastkmcc.ExactKMCC().partial_fit(*make_arrays(21, 0))
    if name == "rff_warmup":
        return fastkmcc.RFFKMCC(n_components=32).partial_fit(*make_arrays(21, 0))
    return fastkmcc.KMCCForecaster(lags=6, regressor=fastkmcc.ExactKMCC(budget=40)).fit(make_series(400, 0))


def compute_library_outputs(name, model):
    """Return the named outputs of a model on new rows. The entries are computed in order, and ``run`` learns."""
    if name == "forecaster_regressor":
        return {"forecast": model.forecast(3), "run": model.run(make_series(440, 0)[400:])}
    if name.endswith("warmup"):
        X, y = make_arrays(300, 1)  # Past the end of the warm-up.
        return {"predict": model.predict(X[:40]), "run": model.run(X, y)}
    X, _ = make_table(40, 1) if name == "mixed_columns" else make_arrays(40, 1)
    lower, upper = model.predict_interval(X)
    attributes = ["fitted_", "weights_", "outlier_mask_", "feature_importances_", "bandwidth_", "sigma_", "ridge_"]
    outputs = {attribute: np.asarray(getattr(model, attribute), float) for attribute in attributes}
    return {"predict": model.predict(X), "lower": lower, "upper": upper, **outputs}


def compute_command_line_outputs(method, model_path, directory):
    """Return the columns that ``fastkmcc predict`` adds to new rows."""
    data_path, output_path = Path(directory, "new.csv"), Path(directory, "predictions.csv")
    write_csv(data_path, 40, 1)
    interval = ["--interval", "0.9"] if method == "auto" else []
    assert main(["predict", str(model_path), str(data_path), "--out", str(output_path), *interval]) == 0
    output = pd.read_csv(output_path)
    return {name: output[name].to_numpy() for name in ("prediction", "lower", "upper") if name in output}


def write_fixtures(output_directory):
    outputs = {}
    for name in LIBRARY_CASES:
        model = fit_library_case(name)
        model.save(output_directory / f"{name}.npz")
        outputs[name] = compute_library_outputs(name, model)
    with tempfile.TemporaryDirectory() as directory:
        write_csv(Path(directory, "train.csv"), 90, 0)
        for method in COMMAND_LINE_METHODS:
            path = output_directory / f"cli_{method}.npz"
            options = ["--method", method, "--missing", "-200", "--features", "flow,load,site,day"]
            options += ["--components", "64"] if method == "rff" else []
            assert main(["fit", f"{directory}/train.csv", "--target", "power", "--model", str(path), *options]) == 0
            outputs[f"cli_{method}"] = compute_command_line_outputs(method, path, directory)
    arrays = {f"{name}.{key}": value for name, values in outputs.items() for key, value in values.items()}
    np.savez_compressed(output_directory / "expected_cases.npz", **arrays)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
