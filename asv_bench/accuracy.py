"""Measures the estimators on public data. It reads ``../shared`` in place; see ``docs/accuracy.md``.

python asv_bench/accuracy.py {tables,dependent,peers,generated,online}
"""

import argparse
import importlib
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.base import clone

import fastkmcc

SHARED = Path(__file__).resolve().parents[2] / "shared"


def import_shared_module(directory, name):
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(SHARED / directory))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.pop(0)


def compute_relative_error(predictions, truth):
    return np.sqrt(np.mean((predictions - truth) ** 2)) / truth.std()


def compute_geometric_mean(errors):
    return np.exp(np.log(errors).mean())


def print_table(title, table):
    print(f"\n{title}\n\n{table.to_markdown(floatfmt='.3f')}", flush=True)


def measure_protocol(directory, seeds):
    """Return one row a table, corruption and seed: the error, the intervals' coverage, and the flags' quality."""
    protocol, rows = import_shared_module("peers", "protocol"), []
    for path in sorted(directory.glob("*.csv")):
        for seed in seeds:
            clean = protocol.split(path, "none", seed)[1]
            for corruption in protocol.CORRUPTIONS:
                X, y, X_test, y_test = protocol.split(path, corruption, seed)
                model = fastkmcc.KMCCRegressor().fit(X, y)
                lower, upper = model.predict_interval(X_test)
                flagged, contaminated = model.outlier_mask_, y != clean
                true_positives = np.sum(flagged & contaminated) if corruption in ("symmetric", "one_sided") else np.nan
                case = {"model": "KMCCRegressor", "table": path.stem, "corruption": corruption, "seed": seed}
                scores = {
                    "error": compute_relative_error(model.predict(X_test), y_test),
                    "coverage": np.mean((lower <= y_test) & (y_test <= upper)),
                    "flagged": flagged.mean(),
                    "precision": true_positives / max(flagged.sum(), 1),
                    "recall": true_positives / max(contaminated.sum(), 1),
                }
                rows.append(case | scores)
    return pd.DataFrame(rows)


def print_comparison(results, others):
    protocol = import_shared_module("peers", "protocol")
    order = list(protocol.CORRUPTIONS)
    summary = protocol.summary(pd.concat([results, others]))
    cases = others.pivot_table("error", ["table", "corruption"], "model", aggfunc=compute_geometric_mean)
    errors = results.groupby(["table", "corruption"])["error"].agg(compute_geometric_mean)
    best = cases.drop(columns="prototype").min(axis=1)
    best_single = summary.drop(index=["KMCCRegressor", "prototype"]).min()
    summary.loc["best peer for each case"] = best.groupby("corruption").agg(compute_geometric_mean)
    summary.loc["KMCCRegressor / best single peer"] = summary.loc["KMCCRegressor"] / best_single
    print_table("Geometric mean error", summary)
    print_table("Error / the best peer's for that case", (errors / best).unstack()[order])
    print(
        f"\nOver the three corruptions: {compute_geometric_mean((errors / best).drop('none', level='corruption')):.3f}"
    )
    print_table("Error / the prototype's", (errors / cases["prototype"]).unstack()[order])
    quality = results.groupby("corruption")[["coverage", "flagged", "precision", "recall"]].mean().loc[order]
    print_table("90% intervals and flags, averaged over tables", quality)


def measure_peers():
    """The shared protocol, against the peers' recorded scores."""
    print_comparison(measure_protocol(SHARED / "data" / "tables", (0, 1)), pd.read_csv(SHARED / "peers" / "scores.csv"))


def generate_other_problems():
    """Yield the name, features and target of problems of many shapes, none of them in the shared protocol."""
    rng = np.random.default_rng(7)

    def add_noise(signal, size):
        return signal + size * rng.normal(size=len(signal))

    yield "friedman1", *datasets.make_friedman1(1500, 10, noise=1, random_state=7)
    yield "nearly_exact", *datasets.make_friedman2(800, noise=2, random_state=7)
    yield "friedman3", *datasets.make_friedman3(1000, noise=0.05, random_state=7)
    X = rng.normal(size=(1500, 8))
    yield "steps", X, add_noise(2 * (X[:, 0] > 0.3) + 1.5 * (X[:, 1] > -0.5) * (X[:, 2] > 0) - (X[:, 3] > 1), 0.2)
    X = rng.uniform(-2, 2, (1000, 8))
    yield "additive", X, add_noise(np.sin(X * np.linspace(0.5, 4, 8)).sum(axis=1), 0.3)
    X = rng.normal(size=(800, 40))
    yield "irrelevant", X, add_noise(np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], 0.3)
    X = rng.normal(size=(1200, 12))
    yield "rotated", X, add_noise(np.sin(X[:, :6].sum(axis=1) / 1.5) + np.abs(X[:, 6:].sum(axis=1)) / 2.5, 0.15)
    X = rng.normal(size=(1200, 6))
    yield "skewed", X, np.exp(add_noise(0.6 * X[:, 0] + 0.4 * np.sin(2 * X[:, 1]) + 0.3 * X[:, 2], 0.4))
    X = rng.uniform(-2, 2, (1000, 4))
    yield "uneven_noise", X, add_noise(np.sin(2 * X[:, 0]) * X[:, 1], 0.15 * np.exp(X[:, 2]))
    X = rng.normal(size=(1200, 6))
    yield "rare_cluster", X, add_noise(np.sin(X[:, 0]) + X[:, 1] / 2 - 8 * (X[:, 2] > 0.9) * (X[:, 3] > 0.7), 0.15)
    X = np.column_stack([rng.integers(12, size=1200), rng.integers(5, size=1200), rng.normal(size=(1200, 3))])
    levels, slopes = rng.normal(size=12)[X[:, 0].astype(int)], rng.normal(size=5)[X[:, 1].astype(int)]
    yield "coded_categories", X, add_noise(levels + slopes * X[:, 2], 0.3)
    X = rng.normal(size=(300, 15))
    yield "linear", X, add_noise(X @ rng.normal(size=15), 1.5)
    yield "diabetes", *datasets.load_diabetes(return_X_y=True)
    wine = pd.read_csv(SHARED / "data" / "raw" / "winequality-white.csv", sep=";").to_numpy(float)
    yield "wine", wine[:, :-1], wine[:, -1]
    air = pd.read_csv(SHARED / "data" / "raw" / "AirQualityUCI.csv", sep=";", decimal=",").iloc[:, 2:15].dropna()
    air = air[air["CO(GT)"] > -200].sample(2000, random_state=7).to_numpy(float)
    yield "air_quality", air[:, 1:], air[:, 0]


def measure_generated():
    """Other problems, under the same corruptions, against the prototype and scikit-learn's boosted trees."""
    baselines = {
        name: make for name, make in import_shared_module("peers", "peers").PEERS.items() if name.startswith("boosting")
    }
    baselines["prototype"] = import_shared_module("peers", "prototype").Prototype
    with tempfile.TemporaryDirectory() as directory:
        for name, X, y in generate_other_problems():
            pd.DataFrame(np.column_stack([X, y])).to_csv(Path(directory) / f"{name}.csv", index=False)
        print_comparison(
            measure_protocol(Path(directory), (0,)),
            import_shared_module("peers", "protocol").evaluate(baselines, (0,), directory),
        )


def measure_public_tables():
    """The 18 public tables under each contamination, and the 7 large ones, against CatBoost's recorded errors."""
    tables = import_shared_module("evaluation", "tables")
    small = tables.compare_with_catboost(tables.evaluate_tables(fastkmcc.KMCCRegressor))
    large = tables.compare_with_catboost(tables.evaluate_tables(fastkmcc.KMCCRegressor, ("none",), 25_000))
    ratios = small.pivot_table("ratio", "table", "contamination")[list(tables.CONTAMINATIONS)]
    ratios["large"] = large.set_index("table")["ratio"]
    ratios.loc["geometric mean"] = ratios.agg(compute_geometric_mean)
    print_table("RMSE over CatBoost's", ratios)
    columns = ["total_ratio", "coverage", "false_positive_rate", "recall"]
    for contamination, results in small.groupby("contamination"):
        print_table(f"Totals, intervals and flags: {contamination}", results.set_index("table")[columns])


def measure_dependent_rows():
    """Later rows and new groups, with and without the timestamps and groups, against LightGBM."""
    protocol, baselines = (import_shared_module("evaluation", name) for name in ("dependent_rows", "baselines"))
    lightgbm = protocol.evaluate_dependent_rows(baselines.make_lightgbm, False)["rmse"]
    for is_told in (True, False):
        results = protocol.evaluate_dependent_rows(fastkmcc.KMCCRegressor, is_told)
        results["rmse_over_lightgbm"] = results.pop("rmse") / lightgbm
        results.loc["mean"] = results.agg(compute_geometric_mean).to_dict() | {"coverage": results["coverage"].mean()}
        print_table("Given" if is_told else "Found from the file order", results)


def measure_online():
    """The one-pass estimators by the shared protocol."""
    protocol, exact, rff = import_shared_module("peers", "protocol"), fastkmcc.ExactKMCC, fastkmcc.RFFKMCC
    models = exact(), rff(), exact(sigma=np.inf), exact(budget=200), exact(window=200)
    print_table(
        "Geometric mean error", protocol.summary(protocol.evaluate({repr(m): partial(clone, m) for m in models}))
    )


if __name__ == "__main__":
    jobs = {
        "tables": measure_public_tables,
        "dependent": measure_dependent_rows,
        "peers": measure_peers,
        "generated": measure_generated,
        "online": measure_online,
    }
    parser = argparse.ArgumentParser(description="Measure the estimators on public data.")
    commands = parser.add_subparsers(dest="job", required=True)
    for name, job in jobs.items():
        commands.add_parser(name, help=job.__doc__.replace("%", "%%"))
    jobs[parser.parse_args().job]()
