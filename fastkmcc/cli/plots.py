"""Saving a figure, and the figure of ``fit --plot``. Matplotlib is imported only when one is requested."""

from pathlib import Path

lazy from matplotlib.figure import Figure

from fastkmcc.files import atomic_write
lazy from fastkmcc.cli.fit_summary import ScoredRows
lazy from fastkmcc.plotting import escape_label, plot_importances, plot_predictions, plot_residuals


def save_plot(figure: Figure, path: str) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=120)


def plot_fit(rows: ScoredRows, importances: dict[str, float], target: str, unit: str) -> Figure:
    """Draw observed against predicted targets, the residuals in file order, and the importances."""
    figure = Figure(figsize=(14, 4.5), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1.2, 0.8))
    values, label = (rows.observed, rows.expected, rows.is_suspect), escape_label(target)
    plot_predictions(*values, ax=left).set(xlabel=f"predicted {label}", ylabel=f"observed {label}")
    plot_residuals(*values, order=rows.rows.lines, ax=middle).set(xlabel=unit)
    plot_importances(importances, ax=right)
    return figure
