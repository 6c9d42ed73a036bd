"""The plot of ``fastkmcc forecast``. Matplotlib loads only when it is drawn."""

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
lazy from matplotlib.figure import Figure

lazy from fastkmcc.plotting import draw_outliers, escape_label

_MAX_SERIES = 6
_MIN_RECENT_STEPS = 60


def plot_forecasts(frames: dict[str, pd.DataFrame], column: str, time_column: str | None, coverage: float) -> Figure:
    """Draw each of the first few series whole, and its last stretch with the forecast. The keys are their titles."""
    shown = dict(list(frames.items())[:_MAX_SERIES])
    is_single = len(shown) == 1
    figure = Figure(figsize=(12, 6.5) if is_single else (14, 1 + 2.3 * len(shown)), layout="constrained")
    grid = figure.subplots(2)[None] if is_single else figure.subplots(len(shown), 2)
    for (whole, recent), (title, frame) in zip(grid, shown.items(), strict=True):
        recent_count = max(_MIN_RECENT_STEPS, 4 * int((frame["status"] == "forecast").sum()))
        for ax, rows, name in ((whole, frame, "whole series"), (recent, frame.tail(recent_count), "last steps")):
            _draw_series(ax, rows, coverage)
            ax.set_title(f"{escape_label(title, 60)}: {name}" if title else name.capitalize(), fontsize=10)
            ax.set(xlabel=escape_label(time_column or "step"), ylabel=escape_label(column))
    entries = {label: handle for ax in grid.flat for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside upper right", ncols=len(entries))
    if len(frames) > len(shown):
        figure.suptitle(f"The first {len(shown)} of {len(frames):,} series", x=0.01, ha="left")
    return figure


def _draw_series(ax: Axes, frame: pd.DataFrame, coverage: float) -> None:
    index, status, values = frame.index, frame["status"].to_numpy(), frame["value"].to_numpy()
    times = (index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index).to_numpy()
    is_future, is_gap, is_spike = (status == name for name in ("forecast", "gap", "spike"))
    ax.plot(times[~is_future], values[~is_future], linewidth=0.8, label="cleaned")
    if is_gap.any():
        ax.scatter(times[is_gap], values[is_gap], s=6, color="gray", zorder=3, label="gap, filled")
    draw_outliers(ax, times[is_spike], frame["observed"].to_numpy()[is_spike], values, "spike")
    if is_future.any():
        rows = slice(max(int(is_future.argmax()) - 1, 0), None)  # From the last past step, so that the lines join.
        lower, upper = (np.where(is_future, frame[side], values)[rows] for side in ("lower", "upper"))
        label = f"{100 * coverage:g}% interval"
        ax.fill_between(times[rows], lower, upper, color="tab:orange", alpha=0.25, linewidth=0, label=label)
        ax.plot(times[rows], values[rows], color="tab:orange", label="forecast")
    if isinstance(index, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
