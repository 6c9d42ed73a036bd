"""Diagnostic charts for a regression model.

Each ``plot_`` function draws on ``ax``, or on a new pyplot figure if ``ax`` is ``None``, and returns the axes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from fastkmcc.arrays import BoolArray, FloatArray

__all__ = ["plot_effect", "plot_importances", "plot_predictions", "plot_residuals"]

_MAX_POINTS = 20_000
_MAX_LABEL_LENGTH = 32
_MAX_BARS = 12
_OUTLIER_COLOR = "tab:red"


def plot_predictions(
    observed: ArrayLike, predicted: ArrayLike, is_outlier: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot observed against predicted targets, with the diagonal on which they are equal.

    Parameters
    ----------
    observed, predicted : array-like of shape (n_samples,)
        For training rows, pass ``y`` and ``model.fitted_``.
    is_outlier : array-like of bool, optional
        Rows to mark, such as ``model.outlier_mask_``. One far outside the other rows' range is drawn as a triangle at
        the edge; the most extreme on each side is labelled with its value.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> plot_predictions([1.0, 2.0, 9.0], [1.1, 1.9, 3.0], [False, False, True], ax=Figure().subplots()).get_xlabel()
    'predicted'
    """
    observed, predicted, is_outlier = _check_rows(observed, predicted, is_outlier)
    ax = ax or _create_axes()
    _draw_rows(ax, predicted, observed, is_outlier)
    ax.axline((float(np.nanmedian(predicted)),) * 2, slope=1, color="black", linewidth=1)
    ax.set(xlabel="predicted", ylabel="observed")
    return ax


def plot_residuals(
    observed: ArrayLike,
    predicted: ArrayLike,
    is_outlier: ArrayLike | None = None,
    *,
    order: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot ``observed − predicted`` in row or time order, where drift and runs of bad targets are visible.

    Parameters
    ----------
    observed, predicted, is_outlier
        As in :func:`plot_predictions`.
    order : array-like of numbers or datetimes, optional
        Each row's position on the horizontal axis. The default is the row index.
    ax : matplotlib.axes.Axes, optional
    """
    observed, predicted, is_outlier = _check_rows(observed, predicted, is_outlier)
    positions = pd.RangeIndex(len(observed)) if order is None else pd.Index(order)
    if len(positions) != len(observed):
        raise ValueError(f"order must have one value per row ({len(observed)}), got {len(positions)}.")
    ax, is_time = ax or _create_axes(), isinstance(positions, pd.DatetimeIndex)
    _draw_rows(ax, (positions.tz_localize(None) if is_time else positions).to_numpy(), observed - predicted, is_outlier)
    ax.axhline(0, color="black", linewidth=1)
    ax.set(xlabel="time" if is_time else "row", ylabel="observed − predicted")
    if is_time:
        _format_date_axis(ax)
    return ax


def plot_effect(effects: pd.DataFrame, feature: object, *, ax: Axes | None = None) -> Axes:
    """Plot one feature's effect on the prediction: a curve for numbers and dates, or bars for categories.

    Parameters
    ----------
    effects : DataFrame
        The result of :meth:`fastkmcc.KMCCRegressor.compute_effects`.
    feature : str or int
        A value of its ``feature`` column.
    ax : matplotlib.axes.Axes, optional
    """
    curve = effects[effects["feature"] == feature]
    if curve.empty:
        raise ValueError(f"feature must be one of {effects['feature'].unique().tolist()}, got {feature!r}.")
    ax, values = ax or _create_axes(), curve["value"].infer_objects()
    if values.dtype.kind == "m":
        values, feature = values.dt.total_seconds(), f"{feature}, seconds"
    if values.dtype.kind in "fiuM":
        ax.plot(values, curve["effect"], marker=".")
        if values.dtype.kind == "M":
            _format_date_axis(ax)
    else:
        bars = curve.head(_MAX_BARS).sort_values("effect")
        ax.bar(range(len(bars)), bars["effect"])
        labels = [escape_label(value, _MAX_LABEL_LENGTH // 2) for value in bars["value"]]
        ax.set_xticks(range(len(bars)), labels)
        if len(labels) * max(map(len, labels)) > _MAX_LABEL_LENGTH:
            ax.tick_params("x", labelrotation=40, labelrotation_mode="xtick")
        if len(bars) < len(curve):
            ax.set_title(f"the {len(bars)} most frequent categories", fontsize=9)
    ax.axhline(0, color="gray", linewidth=0.8)
    ax.set(xlabel=escape_label(feature), ylabel="effect on the prediction")
    return ax


def plot_importances(importances: Mapping[str, float] | pd.Series, *, ax: Axes | None = None) -> Axes:
    """Plot the 12 largest importances as horizontal bars.

    Parameters
    ----------
    importances : dict or Series
        Each feature's share, such as ``dict(zip(X.columns, model.feature_importances_))``.
    ax : matplotlib.axes.Axes, optional
    """
    largest = pd.Series(importances, dtype=float).nlargest(_MAX_BARS).iloc[::-1]
    ax = ax or _create_axes()
    ax.barh(range(len(largest)), largest, tick_label=[escape_label(name) for name in largest.index])
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set(xlabel="share of importance")
    return ax


def draw_outliers(ax: Axes, x: np.ndarray, y: FloatArray, reference: FloatArray, label: str) -> None:
    """Mark the points ``(x, y)``, without letting them compress the ``reference`` values to under a third of the axis.

    Points past that range are triangles at its edge, and the most extreme on each side is labelled with its value.
    """
    lower, upper = -np.inf, np.inf
    if np.isfinite(reference).any() and (margin := np.nanmax(reference) - np.nanmin(reference)) > 0:
        lower, upper = np.nanmin(reference) - margin, np.nanmax(reference) + margin
    is_inside = (y >= lower) & (y <= upper)
    if is_inside.any():
        ax.scatter(x[is_inside], y[is_inside], s=22, color=_OUTLIER_COLOR, marker="x", linewidths=1, label=label)
    off_scale_label = f"{label}, off scale"
    for is_past, edge, marker, sign in ((y > upper, upper, "^", 1), (y < lower, lower, "v", -1)):
        if not is_past.any():
            continue
        edges = np.full(is_past.sum(), edge)
        ax.scatter(x[is_past], edges, s=26, color=_OUTLIER_COLOR, marker=marker, label=off_scale_label)
        off_scale_label = "_nolegend_"
        index = np.flatnonzero(is_past)[np.argmax(sign * y[is_past])]
        style = {"textcoords": "offset points", "ha": "center", "va": "center", "color": _OUTLIER_COLOR, "size": 8}
        ax.annotate(f"{y[index]:,.6g}", (x[index], edge), xytext=(0, -10 * sign), **style)  # type: ignore[arg-type]


def escape_label(text: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Return ``text`` truncated, without control characters, and with ``$`` escaped from Matplotlib's math parser."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    truncated = printable if len(printable) <= max_length else f"{printable[: max_length - 1]}…"
    return truncated.replace("$", r"\$")


def _create_axes() -> Axes:
    return plt.subplots(layout="constrained")[1]


def _format_date_axis(ax: Axes) -> None:
    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _check_rows(
    observed: ArrayLike, predicted: ArrayLike, is_outlier: ArrayLike | None
) -> tuple[FloatArray, FloatArray, BoolArray]:
    observed, predicted = np.asarray(observed, np.float64), np.asarray(predicted, np.float64)
    mask = np.zeros(observed.shape, bool) if is_outlier is None else np.asarray(is_outlier, bool)
    if observed.ndim != 1 or len(observed) == 0 or not observed.shape == predicted.shape == mask.shape:
        raise ValueError(
            "observed, predicted and is_outlier must be non-empty, one-dimensional and of equal length, "
            f"got shapes {observed.shape}, {predicted.shape} and {mask.shape}."
        )
    return observed, predicted, mask


def _draw_rows(ax: Axes, x: np.ndarray, y: FloatArray, is_outlier: BoolArray) -> None:
    """Draw up to ``_MAX_POINTS`` inliers and as many outliers. The two are sampled separately, so few outliers stay."""
    rng = np.random.default_rng(0)
    inliers, outliers = (rng.permutation(np.flatnonzero(mask))[:_MAX_POINTS] for mask in (~is_outlier, is_outlier))
    size, alpha = (18, 0.8) if len(inliers) < 200 else (8, 0.5) if len(inliers) < 5000 else (4, 0.3)
    ax.scatter(x[inliers], y[inliers], s=size, alpha=alpha, linewidths=0, label="inlier")
    if len(outliers):
        draw_outliers(ax, x[outliers], y[outliers], y[inliers], "suspect")
        style: dict[str, Any] = {"fontsize": 9, "handletextpad": 0, "columnspacing": 0.5}
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, borderaxespad=0, **style)
