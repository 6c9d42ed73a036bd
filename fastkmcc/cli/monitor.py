"""``fastkmcc monitor``."""

import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastkmcc.arrays import FloatArray
from fastkmcc.cli.console import print_message
from fastkmcc.cli.inputs import make_read_options
from fastkmcc.cli.predict import make_output_names
from fastkmcc.cli.table_model import TableModel, TableSchema
from fastkmcc.estimators.recursive import RecursiveKMCC
from fastkmcc.estimators.stream_encoder import find_first_value
from fastkmcc.io.columns import find_columns, holds_dates, is_stored_index
from fastkmcc.io.live import is_live, open_stream
from fastkmcc.io.names import find_column, fold_name, format_names
from fastkmcc.io.reader import Table
from fastkmcc.io.writer import write_table
from fastkmcc.preprocessing.parser import Rows
from fastkmcc.serialization.schema import dump_state

_OUTPUT_NAMES = ("prediction", "lower", "upper", "outlier_probability")


def run(args: Namespace) -> None:
    saved = _load_model(args)
    options = make_read_options(args, saved.schema.encoder.missing_codes if saved else ())
    with open_stream(args.data, args.target, options) as table:
        monitor = _Monitor(table, saved, args)
        try:
            write_table(args.out, monitor.process_blocks(), is_live=is_live(args.data))
        finally:
            monitor.save_model()
            monitor.print_diagnostics()
    if monitor.is_interrupted:
        raise KeyboardInterrupt
    if monitor.row_count == 0 and not saved:
        raise ValueError(f'No row has a number in "{monitor.target}", so no model was learned.')


def _load_model(args: Namespace) -> TableModel | None:
    if not args.model or not Path(args.model).exists():
        return None
    saved = TableModel.load(args.model)
    if not isinstance(saved.estimator, RecursiveKMCC) or not saved.feature_names:
        class_name = type(saved.estimator).__name__
        raise ValueError(
            f"--model {args.model} holds a {class_name}, and monitor resumes only a RecursiveKMCC with column names. "
            "Choose another file."
        )
    if saved.target and fold_name(saved.target) != fold_name(args.target):
        raise ValueError(f'--model {args.model} predicts "{saved.target}", not "{args.target}". Choose another file.')
    print_message(f"Resuming {args.model} after {saved.estimator.n_samples_seen_:,} rows.")
    return saved


class _Monitor:
    """Scores and learns the blocks of a table, and saves the model between them."""

    def __init__(self, table: Table, saved: TableModel | None, args: Namespace) -> None:
        self.table, self.args, self.target = table, args, find_column(args.target, table.names)
        self.output_names = make_output_names(table, _OUTPUT_NAMES)
        self.requested, self.ignored, self.categorical = (
            find_columns(group, table.names) for group in (args.features, args.ignore, args.categorical)
        )
        if self.target in self.requested:
            raise ValueError(f'"{self.target}" is the target, so it cannot be in --features too.')
        self.estimator = saved.estimator if saved else RecursiveKMCC(categorical_features=self.categorical or None)
        self.target_type = saved.schema.target_type if saved else None
        self.sources = self._match_features(saved) if saved else {}
        self.saved_row_count, self.next_save_time = self.row_count, 0.0
        self.is_interrupted = False
        self._reported_causes: set[str] = set()

    @property
    def row_count(self) -> int:
        return self.estimator.n_samples_seen_ if self.estimator.__sklearn_is_fitted__() else 0

    def process_blocks(self) -> Iterator[pa.Table]:
        """Yield each block with its outputs. An interrupt ends the blocks, so that the output is completed."""
        try:
            for index, rows in enumerate(self.table.blocks):
                if len(rows) or index == 0:
                    yield self._append_outputs(rows)
                    if is_live(self.args.data):
                        self._print_new_causes()
                if time.monotonic() >= self.next_save_time:
                    self.save_model()
        except KeyboardInterrupt:
            self.is_interrupted = True

    def save_model(self) -> None:
        if not self.args.model or self.row_count == self.saved_row_count:
            return
        encoder = replace(self.estimator._encoder, missing_codes=list(dict.fromkeys(self.table.parser.options.missing)))
        schema = TableSchema(list(self.estimator.feature_names_in_), encoder, None, self.target, self.target_type)
        self.estimator.metadata_ = getattr(self.estimator, "metadata_", {}) | {"table": dump_state(schema)}
        self.estimator.save(self.args.model)
        self.saved_row_count, self.next_save_time = self.row_count, time.monotonic() + self.args.save_interval

    def print_diagnostics(self) -> None:
        print_message(*(text for text in self.table.diagnostics.get_messages() if text not in self._reported_causes))

    def _print_new_causes(self) -> None:
        """Report each cause at its first occurrence, since a pipe may never end."""
        for message in self.table.diagnostics.get_messages()[len(self._reported_causes) :]:
            self._reported_causes.add(message)
            print_message(message)

    def _append_outputs(self, rows: Rows) -> pa.Table:
        outputs = np.empty((len(_OUTPUT_NAMES), 0))
        if len(rows):
            self.sources = self.sources or self._select_features(rows)
            parser, y = self.table.parser, self._read_target(rows)
            outputs = self.estimator._learn_block(rows, parser, self.sources, y, self.args.interval)
        cells = rows.cells
        for name, column in zip(self.output_names, outputs, strict=True):
            cells = cells.append_column(name, pa.array(column, from_pandas=True))
        return cells

    def _read_target(self, rows: Rows) -> FloatArray:
        parser = self.table.parser
        if self.target_type is None:
            if (first := find_first_value(rows, parser, self.target)) is None:
                return np.full(len(rows), np.nan)
            if (kind := parser.infer_kind(first, self.target)) == "timestamp":
                cell = first.cells[self.target][0]
                raise ValueError(f'"{self.target}" must hold numbers, but holds dates such as "{cell}". See --target.')
            self.target_type = parser.infer_type(first, self.target, "duration" if kind == "duration" else "number")
        return parser.parse_column(rows, self.target, self.target_type)

    def _select_features(self, rows: Rows) -> dict[str, str]:
        """Return the feature columns of a new model, each as its own source."""
        parser = self.table.parser
        names: list[str] = []
        dates: list[str] = []
        for name in self.requested or self.table.names:
            if name == self.target or name in self.ignored or (is_stored_index(name) and not self.requested):
                continue
            first = None if self.requested or name in self.categorical else find_first_value(rows, parser, name)
            (dates if first and holds_dates(first, parser, name) else names).append(name)
        if dates:
            parser.diagnostics.add(f"Left out {format_names(dates)}: dates (see --features)")
        if not names:
            raise ValueError("No column is left to learn from. For one series, use forecast.")
        return {name: name for name in sorted(names, key=fold_name)}  # The features must not depend on column order.

    def _match_features(self, saved: TableModel) -> dict[str, str]:
        """Return the table's column for each feature of a saved model, and for each new one in ``--features``."""
        sources = {}
        for name in saved.feature_names:
            try:
                sources[name] = find_column(name, self.table.names)
            except ValueError:
                self.table.diagnostics.add(f'The model\'s feature "{name}" is not in the input, so it is missing')
        if not sources:
            raise ValueError(f"The input has none of the model's features: {format_names(saved.feature_names)}.")
        kinds = {
            sources.get(name): column.kind
            for name, column in zip(saved.feature_names, saved.schema.encoder.columns, strict=True)
        }
        if conflicts := [
            name
            for name in self.categorical
            if kinds.get(name) != "category" and name not in (self.estimator.categorical_features or ())
        ]:
            raise ValueError(
                f"--categorical {format_names(conflicts)} differs from the saved model. Choose another file."
            )
        sources |= {name: name for name in self.requested if name not in sources.values()}
        return {
            name: source
            for name, source in sources.items()
            if source not in (self.target, *self.ignored) and (not self.requested or source in self.requested)
        }
