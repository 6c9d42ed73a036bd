"""``fastkmcc fit --report``: one self-contained HTML page."""

import base64
import io
import warnings
from argparse import Namespace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastkmcc import __version__, plotting
from fastkmcc.cli.console import format_cell
from fastkmcc.cli.fit_summary import FitSummary
from fastkmcc.cli.inputs import TrainingData
from fastkmcc.cli.row_metadata import RowMetadata
from fastkmcc.evaluation.baselines import create_boosted_trees, encode_for_trees
from fastkmcc.evaluation.cross_validation import predict_out_of_fold
from fastkmcc.evaluation.effects import compute_effect_curve
from fastkmcc.evaluation.folds import assign_folds
from fastkmcc.evaluation.held_out import CONSTANT
from fastkmcc.files import atomic_write
from fastkmcc.preprocessing.frames import cast_to_text

_MAX_EFFECTS = 11
_MIN_IMPORTANCE = 0.005
_MAX_SUSPECTS = 100
_MAX_INPUT_COLUMNS = 20
_WIDE_CHART, _SMALL_CHART = (5.6, 4.0), (3.8, 3.0)  # In inches.


def write_report(summary: FitSummary, data: TrainingData, metadata: RowMetadata, args: Namespace) -> None:
    model_name, rows = type(summary.model.estimator).__name__, summary.scored_rows
    X, folds = encode_for_trees(data.encoded, data.encoder), summary.folds
    if folds is None or folds.max() < 1:  # The model learned from a single distinct row.
        folds = assign_folds(len(data.y), seed=args.seed)
    predictions = {model_name: rows.expected}
    for name, trees in create_boosted_trees(len(data.y), args.seed).items():
        predictions[name] = predict_out_of_fold(trees, X, data.y, metadata.weights, folds, args.seed)
    scores = rows.score(predictions)
    suspect_header, suspects = _format_suspects(summary, data)

    environment = Environment(
        loader=PackageLoader("fastkmcc.cli"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": format_cell, "count": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}"}
    page = environment.get_template("report.html").render(
        target=data.target,
        source="standard input" if args.data == "-" else Path(args.data).name,
        version=__version__,
        model_name=model_name,
        summary=summary,
        scores=scores,
        fold_count=folds.max() + 1,
        beats_constant=any(a < b for a, b in zip(scores.errors[model_name], scores.errors[CONSTANT], strict=True)),
        **_draw_row_charts(summary, data, metadata),
        importances_chart=_encode_chart(plotting.plot_importances(summary.importances, ax=_create_axes(_SMALL_CHART))),
        effect_charts=_draw_effect_charts(summary, data),
        suspect_header=suspect_header,
        suspects=suspects,
        notes=data.diagnostics.get_messages(),
    )
    with atomic_write(args.report) as file:
        file.write(page.encode(errors="replace"))


def _format_suspects(summary: FitSummary, data: TrainingData) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the header and the rows of the suspects table. Of a wide input, it has the most important columns."""
    table = summary.scored_rows.select_suspects(data.diagnostics.unit)[:_MAX_SUSPECTS]
    added_count = table.num_columns - data.rows.cells.num_columns
    names, importances = data.rows.cells.column_names, summary.importances
    ranked = sorted(range(len(names)), key=lambda index: -importances.get(names[index], 0.0))
    inputs = [added_count + index for index in ranked if names[index] != data.target][:_MAX_INPUT_COLUMNS]
    table = table.select([*range(added_count), *inputs])
    columns = [
        [format_cell(value) for value in column.to_pylist()]
        if pa.types.is_floating(column.type)
        else cast_to_text(column).to_pylist()
        for column in table.columns
    ]
    return table.column_names, list(zip(*columns, strict=True))


def _draw_row_charts(summary: FitSummary, data: TrainingData, metadata: RowMetadata) -> dict[str, str]:
    rows, target, times = summary.scored_rows, plotting.escape_label(data.target), metadata.get_time_axis()
    values = rows.observed, rows.expected, rows.is_suspect
    predictions = plotting.plot_predictions(*values, ax=_create_axes(_WIDE_CHART))
    predictions.set(xlabel=f"predicted {target}", ylabel=f"observed {target}")
    residuals = plotting.plot_residuals(
        *values, order=data.rows.lines if times is None else times, ax=_create_axes(_WIDE_CHART)
    )
    residuals.set(xlabel=plotting.escape_label(metadata.time_column or data.diagnostics.unit))
    return {"predictions_chart": _encode_chart(predictions), "residuals_chart": _encode_chart(residuals)}


def _draw_effect_charts(summary: FitSummary, data: TrainingData) -> dict[str, str]:
    charts = {}
    for name, share in list(summary.importances.items())[:_MAX_EFFECTS]:
        if share >= _MIN_IMPORTANCE:
            index = data.feature_names.index(name)
            values, effects = compute_effect_curve(
                summary.model.predict, data.X, index, data.encoder.categorical_mask[index]
            )
            curve = pd.DataFrame({"feature": name, "value": values, "effect": effects})
            charts[name] = plotting.plot_effect(curve, name, ax=_create_axes(_SMALL_CHART))
    limits = [limit for axes in charts.values() for limit in axes.get_ylim()]
    for axes in charts.values():
        axes.set(ylim=(min(limits), max(limits)), ylabel="effect")
    return {name: _encode_chart(axes) for name, axes in charts.items()}


def _create_axes(size: tuple[float, float]) -> Axes:
    return Figure(figsize=size, layout="constrained").subplots()


def _encode_chart(axes: Axes) -> str:
    """Return the chart as an SVG data URL. Text is left to the browser, whose fonts cover more scripts."""
    for points in axes.collections:
        points.set_rasterized(np.shape(points.get_offsets())[0] > 300)
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastkmcc"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        axes.figure.figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
