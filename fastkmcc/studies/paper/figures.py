"""Each function draws the table of the matching experiment. Lines are medians, and bands are quartiles."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

_GAP, _RMSE = "E(f*) − E(f_t)", "RMSE to the true curve"


def _create_figure(title: str, n_rows: int, n_columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(6.5, 3.4 * n_columns + 1.5), 3.2 * n_rows + 0.9), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(n_rows, n_columns, **options)


def _draw_bands(axes: Any, table: pd.DataFrame, by: str, measure: str, **labels: Any) -> None:
    for name, rows in table.groupby(by, sort=False):
        axes.plot(rows["t"], rows[measure], label=name)
        axes.fill_between(rows["t"], rows[f"{measure}_q25"], rows[f"{measure}_q75"], alpha=0.2)
    axes.set(**{"xlabel": "rows seen, t", "xscale": "log", "yscale": "log", **labels})


def _add_legend(figure: Figure, axes: Any) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def plot_samples(table: pd.DataFrame) -> Figure:
    figure, panels = _create_figure("Figure 1: y = x(1 − x) + noise", 1, 4, sharey=True)
    for axes, (noise, rows) in zip(panels, table.sort_values("x").groupby("noise"), strict=True):
        axes.scatter(rows["x"], rows["y"], s=3, color="0.6", label="samples")
        axes.plot(rows["x"], rows["curve"], color="black", label="true curve")
        axes.plot(rows["x"], rows["fit"], color="C1", linestyle="--", label="ExactKMCC(), median fit")
        axes.set(title=f"{noise}: RMSE {rows['rmse'].iloc[0]:.3f}", xlabel="x")
    panels[0].set_ylabel("y")
    return _add_legend(figure, panels[0])


def plot_convergence(table: pd.DataFrame) -> Figure:
    figure, panels = _create_figure("Figure 2: error against t", 2, 4, sharex=True, sharey="row")
    for (top, bottom), (noise, rows) in zip(panels.T, table.groupby("noise"), strict=True):
        _draw_bands(top, rows, "model", "gap", title=noise, xlabel="")
        _draw_bands(bottom, rows, "model", "rmse")
    panels[0, 0].set_ylabel(f"{_GAP}, for σ = 0.1")
    panels[1, 0].set_ylabel(_RMSE)
    return _add_legend(figure, panels[0, 0])


def plot_rates(table: pd.DataFrame) -> Figure:
    figure, panels = _create_figure("The gradient's rate for each schedule η (σ = 2)", 1, 4, sharey=True)
    for axes, (schedule, rows) in zip(panels, table[table["t"] > 1].groupby("schedule", sort=False), strict=True):
        _draw_bands(axes, rows.assign(line="‖∇E(f_t)‖²"), "line", "gradient_norm")
        axes.plot(rows["t"], rows["least_mean_gradient"], color="black", label="its least mean so far")
        late = rows[rows["t"] >= 100]
        for rate, label in ((late["claimed_rate"], "Corollary 1's rate"), (1 / late["sum_of_eta"], "Theorem 1's rate")):
            axes.plot(late["t"], rate * late["least_mean_gradient"].iloc[0] / rate.iloc[0], linestyle="--", label=label)
        measured, claimed = rows[["measured_exponent", "claimed_exponent"]].iloc[0]
        axes.set_title(f"{schedule}\nexponent {measured:.2f}, claimed {claimed:.2f}")
    panels[0].set_ylabel("squared RKHS norm")
    return _add_legend(figure, panels[0])


def plot_linear_phase(table: pd.DataFrame) -> Figure:
    figure, (early, whole) = _create_figure(
        "A constant η: a fast phase, then a floor (σ = 2, the noise called skewed)", 1, 2, sharey=True
    )
    _draw_bands(early, table[table["t"] <= 100], "eta", "gap", xscale="linear", ylabel=_GAP, title="the first 100 rows")
    _draw_bands(whole, table, "eta", "gap", title="the whole run")
    return _add_legend(figure, whole)


def plot_averages(table: pd.DataFrame) -> Figure:
    figure, axes = _create_figure("Last iterate, average and suffix average (outlier noise)", 1, 1)
    _draw_bands(axes, table, "average", "rmse", ylabel=_RMSE)
    return _add_legend(figure, axes)


def plot_sigma_sweep(table: pd.DataFrame) -> Figure:
    figure, axes = _create_figure("σ moves the fit from the mode to the mean (log-normal noise)", 1, 1)
    fixed, auto = table[table["setting"] != "auto"], table[table["setting"] == "auto"]
    axes.plot(fixed["sigma"], fixed["offset"], marker="o", label="fitted")
    axes.fill_between(fixed["sigma"], fixed["offset_q25"], fixed["offset_q75"], alpha=0.2)
    axes.plot(fixed["sigma"], fixed["best_offset"], linestyle="--", label="maximum of the correntropy")
    axes.plot(auto["sigma"], auto["offset"], "*", markersize=14, color="C3", label='sigma="auto"')
    for name in ("mode", "mean"):
        axes.axhline(table[name].iloc[0], color="0.5", linewidth=0.8)
        axes.annotate(name, (0.3, table[name].iloc[0]), xytext=(0, 2), textcoords="offset points")
    axes.set(xscale="log", xlabel="σ", ylabel="fit minus the true curve", ymargin=0.1)
    return _add_legend(figure, axes)


def plot_optimizers(table: pd.DataFrame) -> Figure:
    figure, axes = _create_figure("RFFKMCC's optimisers at their default steps (outlier noise)", 1, 1)
    _draw_bands(axes, table, "optimizer", "rmse", ylabel=_RMSE)
    return _add_legend(figure, axes)
