"""``fastkmcc fit`` on Dask. Only a sample of the table and its suspect rows are sent to this process."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastkmcc.cli.cluster import Cluster, open_cluster

# isort: split
import dask

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.cli.console import print_message
from fastkmcc.cli.fit_summary import MAX_LISTED_SUSPECTS, MODEL, FitSummary, ScoredRows, compute_importances
from fastkmcc.cli.inputs import TrainingData, make_read_options, make_training_data
from fastkmcc.cli.table_model import TableModel
from fastkmcc.distributed.partitions import compute_sampling_keys
from fastkmcc.distributed.prediction import copy_single_threaded
from fastkmcc.distributed.training import check_trainable, fit_partitions
from fastkmcc.evaluation.held_out import score_held_out
from fastkmcc.evaluation.metrics import compute_outlier_threshold
from fastkmcc.io.columns import drop_missing_targets
from fastkmcc.io.names import find_column
from fastkmcc.io.parquet import Fragment
from fastkmcc.io.reader import open_table
from fastkmcc.io.writer import write_table
from fastkmcc.preprocessing.parser import ColumnParser, Rows, concatenate_rows

_SAMPLE_CELLS = 1_000_000
_MIN_SAMPLE_ROWS = 5000
_HELD_OUT_FRACTION = 0.2  # Of the sample.


@dataclass(frozen=True)
class RowSampler:
    """Selects the sample and its held-out rows from row numbers alone, so that every pass selects the same."""

    fraction: float
    seed: int

    def select_sample(self, rows: Rows, _: ColumnParser) -> Rows:
        return rows.filter(compute_sampling_keys(rows.lines, self.seed) < self.fraction)

    def is_held_out(self, rows: Rows) -> BoolArray:
        return compute_sampling_keys(rows.lines, self.seed) < self.fraction * _HELD_OUT_FRACTION


def fit_directory(estimator: Any, args: Namespace) -> tuple[TrainingData, FitSummary]:
    """Fit on a directory of Parquet files. Returns the sample and the summary."""
    check_trainable(estimator)
    with open_table(args.data, [args.target], make_read_options(args)) as table:
        target = find_column(args.target, table.names)
    with open_cluster(args, table.parser) as cluster:
        row_count = cluster.fragments[0].table_row_count
        sample_size = max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS / len(table.names))
        sampler = RowSampler(min(1.0, sample_size / max(row_count, 1)), args.seed)
        sampled_rows = concatenate_rows(list(cluster.map_blocks(sampler.select_sample)))
        sample = make_training_data(sampled_rows, table.parser, target, args)
        table.diagnostics.clear_lines()  # The last pass reports on all rows.
        is_held_out = sampler.is_held_out(sample.rows)
        if not is_held_out.any():
            raise ValueError("There are too few rows to hold any out. Leave out --workers and --scheduler.")
        print_message(f"Training on {row_count:,} rows in {len(cluster.fragments):,} partitions.")

        model = TableModel.create(estimator, sample)
        names = list(model.make_inputs(sample.encoded[:1]).columns)
        read = dask.delayed(partial(_read_partition, model, sampler, table.parser.clone_with_new_diagnostics()))
        partitions = [read(dask.delayed(fragment, traverse=False)) for fragment in cluster.fragments]
        model = replace(model, estimator=fit_partitions(estimator, partitions, len(names), names))

        predictions = model.predict(sample.encoded)
        residuals = sample.y - predictions
        threshold = compute_outlier_threshold(sample.y[is_held_out], residuals[is_held_out])
        target_count, suspect_count, worst = _find_suspects(cluster, model, threshold, args.suspects)
    print_message(*table.diagnostics.get_messages())
    scores = score_held_out(sample.y[is_held_out], {MODEL: predictions[is_held_out]})
    scored_rows = ScoredRows(sample.rows, sample.y, predictions, np.abs(residuals) > threshold)
    importances = compute_importances(model, sample.X)
    return sample, FitSummary(model, target_count, scores, importances, suspect_count, worst, scored_rows)


def _read_labeled_rows(model: TableModel, rows: Rows, parser: ColumnParser) -> tuple[Rows, FloatArray, FloatArray]:
    rows, y = drop_missing_targets(rows, model.read_target(rows, parser), model.target or "", parser.diagnostics)
    return rows, model.encode_rows(rows, parser), y


def _read_partition(
    model: TableModel, sampler: RowSampler, parser: ColumnParser, fragment: Fragment
) -> tuple[FloatArray, FloatArray]:
    rows = concatenate_rows(list(fragment.read_blocks([*model.feature_names, model.target or ""])))
    _, encoded, y = _read_labeled_rows(
        model, rows.filter(~sampler.is_held_out(rows)), parser.clone_with_new_diagnostics()
    )
    return model.make_inputs(encoded).to_numpy(np.float64), y


def _score_block(model: TableModel, threshold: float, rows: Rows, parser: ColumnParser) -> tuple[int, pa.Table]:
    rows, encoded, y = _read_labeled_rows(model, rows, parser)
    predictions = model.predict(encoded)
    scored_rows = ScoredRows(rows, y, predictions, np.abs(y - predictions) > threshold)
    return len(y), scored_rows.select_suspects(parser.diagnostics.unit)


def _find_suspects(
    cluster: Cluster, model: TableModel, threshold: float, output_path: str | None
) -> tuple[int, int, pa.Table]:
    """Return the row count, the suspect count and the worst suspects. All suspects are written to ``output_path``."""
    worker_model = replace(model, estimator=copy_single_threaded(model.estimator))
    counts, candidates = np.zeros(2, int), []

    def generate_suspects() -> Iterator[pa.Table]:
        for row_count, suspects in cluster.map_blocks(partial(_score_block, worker_model, threshold)):
            counts[:] += row_count, len(suspects)
            candidates.append(suspects.take(np.arange(min(len(suspects), MAX_LISTED_SUSPECTS))))  # A copy, not a view.
            yield suspects

    if output_path:
        write_table(output_path, generate_suspects())
    else:
        for _ in generate_suspects():
            pass
    worst = pa.concat_tables(candidates)
    errors = np.abs(worst["observed"].to_numpy() - worst["expected"].to_numpy())
    return int(counts[0]), int(counts[1]), worst.take(np.argsort(-errors, kind="stable")[:MAX_LISTED_SUSPECTS])
