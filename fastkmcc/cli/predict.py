"""``fastkmcc predict``."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from tqdm import tqdm

from fastkmcc.arrays import BoolArray
from fastkmcc.cli.console import print_message
from fastkmcc.cli.inputs import make_read_options
from fastkmcc.cli.table_model import TableModel
from fastkmcc.io.columns import find_columns, is_stored_index
from fastkmcc.io.names import find_column, make_unique_name
from fastkmcc.io.reader import Table, open_table
from fastkmcc.io.writer import write_table
from fastkmcc.preprocessing.parser import ColumnParser, Rows
lazy from fastkmcc.cli.cluster import open_cluster

_OUTPUT_NAMES = ("prediction", "lower", "upper")


@dataclass(frozen=True)
class Predictor:
    """Appends the columns ``output_names`` to a block of rows."""

    model: TableModel
    output_names: list[str]
    coverage: float | None

    def __call__(self, rows: Rows, parser: ColumnParser) -> pa.Table:
        encoded = self.model.encode_rows(rows, parser)
        is_missing = np.isnan(encoded)
        is_incomplete = is_missing.any(axis=1)
        is_usable = ~(is_missing.all(axis=1) if self.model.accepts_missing else is_incomplete)
        parser.diagnostics.add_lines("No prediction, for lack of values", rows.lines[~is_usable])
        parser.diagnostics.add_lines("Predicted with an empty cell filled in", rows.lines[is_usable & is_incomplete])

        results = np.full((len(self.output_names), len(rows)), np.nan)
        if is_usable.any():
            inputs = self.model.make_inputs(encoded if is_usable.all() else encoded[is_usable])
            results[:, is_usable] = self._predict(inputs)
            self._report_suspect_columns(rows, parser, inputs, is_usable)
        cells = rows.cells
        for name, column in zip(self.output_names, results, strict=True):
            cells = cells.append_column(name, pa.array(column, from_pandas=True))
        return cells

    def _predict(self, inputs: pd.DataFrame) -> ArrayLike:
        estimator = self.model.estimator
        if not self.coverage:
            return estimator.predict(inputs)
        if hasattr(estimator, "check_rows"):  # It evaluates the model once for all three columns.
            return estimator.check_rows(inputs, coverage=self.coverage)[list(_OUTPUT_NAMES)].T
        return estimator.predict(inputs), *estimator.predict_interval(inputs, self.coverage)

    def _report_suspect_columns(
        self, rows: Rows, parser: ColumnParser, inputs: pd.DataFrame, is_usable: BoolArray
    ) -> None:
        """Report out-of-range values and missing-value codes. ``encode_rows`` reports unseen categories."""
        if not hasattr(self.model.estimator, "_find_suspect_columns"):
            return
        suspect_columns = np.full(len(rows), -1)
        suspect_columns[is_usable] = self.model.estimator._find_suspect_columns(inputs)
        for index in np.unique(suspect_columns[suspect_columns >= 0]):
            if not self.model.schema.encoder.categorical_mask[index]:
                name = find_column(self.model.feature_names[index], rows.cells.column_names)
                message = f'Outside the training range of "{name}", or a missing-value code'
                parser.report_cells(message, rows, name, suspect_columns == index)


def run(args: Namespace) -> None:
    model = TableModel.load(args.model)
    if args.interval and not model.has_intervals:
        class_name = type(model.estimator).__name__
        raise ValueError(f"{class_name} gives no intervals. For --interval, fit again with the default --method.")
    with open_model_table(model, args) as (table, model):
        names = _OUTPUT_NAMES if args.interval else _OUTPUT_NAMES[:1]
        predictor = Predictor(model, make_output_names(table, names), args.interval)
        if args.workers or args.scheduler:
            model.estimator.n_jobs = 1  # Dask already runs one task per core.
            with open_cluster(args, table.parser) as cluster:
                write_table(args.out, track_progress(cluster.map_blocks(predictor)))
        else:
            write_table(args.out, track_progress(predictor(rows, table.parser) for rows in table.blocks))
    print_message(*table.diagnostics.get_messages())


@contextmanager
def open_model_table(model: TableModel, args: Namespace) -> Iterator[tuple[Table, TableModel]]:
    """Open ``args.data`` with the model's missing-value codes. Yields it, and the model matched to its columns."""
    options = make_read_options(args, model.schema.encoder.missing_codes)
    with open_table(args.data, args.features or model.feature_names, options) as table:
        yield table, _match_columns(model, table, args.features)


def _match_columns(model: TableModel, table: Table, listed: list[str]) -> TableModel:
    if model.feature_names:
        if listed:
            raise ValueError("This model has column names, so leave --features out.")
        features_by_column: dict[str, str] = {}
        for name in model.feature_names:
            if (other := features_by_column.setdefault(column := find_column(name, table.names), name)) != name:
                raise ValueError(f'The features "{other}" and "{name}" both match the one column "{column}".')
        return model
    names = find_columns(listed, table.names) or [name for name in table.names if not is_stored_index(name)]
    if not len(names) == len(set(names)) == model.schema.encoder.column_count:
        raise ValueError(
            f"This model was fitted on {model.schema.encoder.column_count} columns without names, and got "
            f"{len(set(names))}. List them, in order, with --features."
        )
    if not listed:
        table.diagnostics.add("The model has no column names, so the file's column order is used (see --features)")
    return replace(model, source_names=tuple(names))


def make_output_names(table: Table, names: Iterable[str]) -> list[str]:
    """Return ``names``, with a number appended to any that the table already has."""
    output_names = []
    for name in names:
        output_names.append(make_unique_name(name, table.names))
        if output_names[-1] != name:
            table.diagnostics.add(f'The table already has a column "{name}", so the new one is "{output_names[-1]}"')
    return output_names


def track_progress(blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    with tqdm(desc="Predicting", unit=" rows", unit_scale=True, disable=None, leave=False, delay=1) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))
