import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from fastkmcc.plotting import plot_effect, plot_importances, plot_predictions, plot_residuals


@pytest.fixture
def ax():
    return Figure().subplots()


def get_points(ax):
    return {points.get_label(): sorted(points.get_offsets().tolist()) for points in ax.collections}


def test_far_outlier_is_drawn_at_the_edge_with_its_value(ax):
    assert plot_predictions([0, 1, 1.5, 5000], [0.1, 0.9, 0.4, 0.5], [0, 0, 1, 1], ax=ax) is ax
    assert get_points(ax) == {"inlier": [[0.1, 0], [0.9, 1]], "suspect": [[0.4, 1.5]], "suspect, off scale": [[0.5, 2]]}
    assert [text.get_text() for text in ax.texts] == ["5,000"]


def test_residuals_follow_the_time_order(ax):
    times = pd.Series(pd.to_datetime(["2024-03-01", "2024-01-01"], utc=True))
    plot_residuals([3, 5], [1, 6], order=times, ax=ax)
    assert get_points(ax)["inlier"] == [[date2num(times[1]), -1], [date2num(times[0]), 2]]


def test_sampling_keeps_rare_outliers(ax):
    y = np.linspace(0, 1, 100_000)
    plot_predictions(y, y, y == 1, ax=ax)
    assert {label: len(points) for label, points in get_points(ax).items()} == {"inlier": 20_000, "suspect": 1}


def test_effect_is_a_curve_for_numbers_and_bars_for_categories():
    effects = pd.DataFrame({"feature": ["a", "a", "b", "b"], "value": [1.0, 2.0, "x", "y"], "effect": [-1, 1, 3, -2]})
    curve_axes, bar_axes = Figure().subplots(2)
    assert plot_effect(effects, "a", ax=curve_axes).lines[0].get_xydata().tolist() == [[1, -1], [2, 1]]
    assert [bar.get_height() for bar in plot_effect(effects, "b", ax=bar_axes).patches] == [-2, 3]
    assert [label.get_text() for label in bar_axes.get_xticklabels()] == ["y", "x"]
    with pytest.raises(ValueError, match=r"one of \['a', 'b'\], got 'c'"):
        plot_effect(effects, "c", ax=bar_axes)


def test_labels_are_not_parsed_as_math(ax):
    plot_importances({r"$\undefined$": 0.25, "a\x00b": 0.75}, ax=ax).figure.savefig(io.BytesIO(), format="svg")
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$\undefined\$", "a b"]


def test_default_axes_belong_to_a_new_pyplot_figure():
    figure = plot_predictions([1, 2], [1, 2]).figure
    assert figure is plt.gcf()
    plt.close(figure)


def test_mismatched_lengths_are_refused(ax):
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\)"):
        plot_predictions([1, 2], [1, 2, 3], ax=ax)
