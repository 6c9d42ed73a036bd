"""``report.py MACHINE`` prints that machine's newest run, and draws the plots of ``docs/benchmarks.md`` from it."""

import json
import sys
from ast import literal_eval
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

ROOT = Path(__file__).parents[1]


def load_newest_run(machine):
    """Return each benchmark's results as a series, indexed by its parameters."""
    runs = (json.loads(path.read_text()) for path in (ROOT / "bench_results" / machine).glob("*-*.json"))
    run = max(runs, key=lambda run: run["date"])
    results = {}
    for name, row in run["results"].items():
        fields = dict(zip(run["result_columns"], row, strict=False))
        levels = [[literal_eval(value) for value in values] for values in fields["params"]]
        index = pd.MultiIndex.from_product(levels) if levels else None
        results[name] = pd.Series(fields["result"], index, dtype=float)
    return results


def create_figure(title, xlabel, ylabel):
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xscale="log", yscale="log")
    axes.grid(alpha=0.3)
    return figure, axes


def plot_time_against_rows(results):
    figure, axes = create_figure("Time to fit 8 features, on all cores", "rows", "seconds")
    for model, seconds in results["models.Fit.track_seconds"].unstack(sort=False).iterrows():
        axes.plot(seconds, marker="o", label=model)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def plot_error_against_time(results):
    figure, axes = create_figure("10,000 rows with 10% outliers", "seconds to fit", "RMSE to the truth / its deviation")
    fourier, models = (
        pd.DataFrame({name: results[f"models.{suite}.track_{name}"] for name in ("seconds", "error")})
        for suite in ("FourierSize", "Fit")
    )
    axes.plot(fourier["seconds"], fourier["error"], color="C0")
    points = {f"rff {count}": point for (count,), point in fourier.iterrows()}
    points |= dict(models.xs(10_000, level=1).drop("rff").iterrows())
    for model, point in points.items():
        axes.plot(*point, "o", color="C0" if "rff" in model else "C1" if model in ("exact", "regressor") else "0.4")
        is_below = model in ("exact", "boosting", "svr")  # Each has a close neighbour.
        axes.annotate(model, point, xytext=(3, -13 if is_below else 5), textcoords="offset points")
    axes.margins(0.12)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.yaxis.set_minor_formatter("")
    return figure


def print_results(results):
    """Print each benchmark as a Markdown table, with its unit."""
    benchmarks = json.loads((ROOT / "bench_results" / "benchmarks.json").read_text())
    for name, values in sorted(results.items()):
        table = values.unstack(sort=False) if values.index.nlevels > 1 else values.to_frame("result")
        if values.index.nlevels == 1:
            table.index = table.index.get_level_values(0)
        print(f"\n{name} ({benchmarks[name]['unit']})\n\n{table.to_markdown(floatfmt='.3g')}")


if __name__ == "__main__":
    results = load_newest_run(sys.argv[1])
    print_results(results)
    for plot in (plot_time_against_rows, plot_error_against_time):
        plot(results).savefig(ROOT / "docs" / "figures" / f"{plot.__name__.removeprefix('plot_')}.png", dpi=100)
