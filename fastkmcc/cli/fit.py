"""``fastkmcc fit``."""

import sys
import warnings
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fastkmcc
from fastkmcc.arrays import IntArray
from fastkmcc.cli.console import print_json, print_message, print_result
from fastkmcc.cli.fit_summary import MAX_LISTED_SUSPECTS, MODEL, FitSummary, ScoredRows, compute_importances
from fastkmcc.cli.inputs import TrainingData
from fastkmcc.cli.plots import plot_fit, save_plot
from fastkmcc.cli.row_metadata import RowMetadata, read_data_and_metadata
from fastkmcc.cli.table_model import TableModel
from fastkmcc.evaluation.cross_validation import fit_in_random_order, predict_out_of_fold
from fastkmcc.evaluation.folds import assign_folds
from fastkmcc.evaluation.metrics import compute_outlier_threshold
from fastkmcc.io.writer import write_table
lazy from fastkmcc.cli.cluster_fit import fit_directory
lazy from fastkmcc.cli.report import write_report


def run(args: Namespace) -> None:
    estimator = _create_estimator(args)
    if args.workers or args.scheduler:
        (data, summary), metadata = fit_directory(estimator, args), RowMetadata()
    else:
        data, metadata = read_data_and_metadata(args)
        print_message(*(printed := data.diagnostics.get_messages()))
        summary = _fit_table(estimator, data, metadata, args)
        print_message(*data.diagnostics.get_messages()[len(printed) :])

    if args.model:
        summary.model.save(args.model)
    if args.plot:
        save_plot(plot_fit(summary.scored_rows, summary.importances, data.target, data.diagnostics.unit), args.plot)
    if args.report:
        write_report(summary, data, metadata, args)
    if args.json:
        print_json(summary.format_json(data.target) | {"notes": data.diagnostics.get_messages()})
    else:
        print_result(summary.format_text(data.target))
    print_message(
        f"Saved the model as {args.model}." if args.model else "The model was not saved; --model FILE keeps it."
    )


def _create_estimator(args: Namespace) -> Any:
    """Return the unfitted estimator. Invalid combinations of arguments are refused here, before the table is read."""
    method = args.method
    if args.workers or args.scheduler:
        if method == "exact":
            raise ValueError("Only Fourier features can be trained on Dask. Use --method rff, or leave Dask out.")
        for option in ("group", "time", "weight", "report"):
            if getattr(args, option):
                raise ValueError(f"--{option} needs the table in memory. Leave out --workers and --scheduler.")
        method = "rff"
    if args.components and method != "rff":
        raise ValueError("--components is for --method rff.")
    if method == "auto":
        return fastkmcc.KMCCRegressor(random_state=args.seed, verbose=sys.stderr.isatty())
    estimator = (fastkmcc.ExactKMCC if method == "exact" else fastkmcc.RFFKMCC)(random_state=args.seed)
    if args.components:
        estimator.set_params(n_components=args.components)._settings(1)
    return estimator


def _fit_table(estimator: Any, data: TrainingData, metadata: RowMetadata, args: Namespace) -> FitSummary:
    model = TableModel.create(estimator, data)
    fit = _fit_regressor if args.method == "auto" else partial(_fit_in_one_pass, seed=args.seed)
    with warnings.catch_warnings(record=True) as caught:
        rows, folds = fit(estimator, model.make_inputs(data.encoded), data, metadata)
    for warning in caught:  # As diagnostics, they are in the report and the JSON too.
        data.diagnostics.add(f"Warning: {str(warning.message).rstrip('.')}")
    suspects = rows.select_suspects(data.diagnostics.unit)
    if args.suspects:
        write_table(args.suspects, [suspects])
    return FitSummary(
        model,
        len(data.y),
        rows.score({MODEL: rows.expected}),
        compute_importances(model, data.X),
        len(suspects),
        suspects[:MAX_LISTED_SUSPECTS],
        rows,
        metadata.get_validation(getattr(estimator, "validation_scheme_", None)),
        folds,
    )


def _fit_regressor(
    estimator: Any, X: pd.DataFrame, data: TrainingData, metadata: RowMetadata
) -> tuple[ScoredRows, IntArray]:
    estimator.fit(X, data.y, sample_weight=metadata.weights, groups=metadata.groups, timestamps=metadata.timestamps)
    causes, folds = estimator.probable_cause_, estimator.validation_folds_
    is_code = (causes == "missing_code") & (folds < 0)
    message = f'Neither learned nor scored, for a missing-value code in "{data.target}"'
    data.diagnostics.add_lines(message, data.rows.lines[is_code])
    diagnosis = {"outlier_probability": estimator.outlier_probability_, "probable_cause": causes}
    return ScoredRows(data.rows, data.y, estimator.fitted_, estimator.outlier_mask_, diagnosis, is_code), folds


def _fit_in_one_pass(
    estimator: Any, X: pd.DataFrame, data: TrainingData, metadata: RowMetadata, seed: int
) -> tuple[ScoredRows, IntArray]:
    y = data.y
    fit_in_random_order(estimator, X, y, metadata.weights, seed)
    folds = assign_folds(len(y), metadata.groups, metadata.timestamps, seed)
    expected = predict_out_of_fold(estimator, X, y, metadata.weights, folds, seed)
    return ScoredRows(data.rows, y, expected, np.abs(y - expected) > compute_outlier_threshold(y, y - expected)), folds
