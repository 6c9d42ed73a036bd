"""Reading training data from the arguments that the commands share."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import pandas as pd

from fastkmcc.arrays import FloatArray
from fastkmcc.io.columns import (
    Selection,
    drop_missing_targets,
    find_columns,
    infer_target_type,
    report_missing_codes,
    select_features,
)
from fastkmcc.io.names import find_column
from fastkmcc.io.reader import open_table
from fastkmcc.io.source import ReadOptions
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.parser import ColumnParser, Rows

MIN_ROWS = 5


@dataclass(frozen=True)
class TrainingData:
    """The rows that have a target, both as cells and encoded."""

    rows: Rows
    target: str
    target_type: ColumnType
    feature_names: list[str]
    encoder: TableEncoder
    encoded: FloatArray
    y: FloatArray
    parser: ColumnParser

    @cached_property
    def X(self) -> pd.DataFrame:
        """The features as float, datetime, timedelta and categorical columns."""
        return self.encoder.inverse_transform(self.encoded, self.feature_names)

    @property
    def diagnostics(self) -> Diagnostics:
        return self.parser.diagnostics


def make_read_options(args: Namespace, missing: Sequence[str] = ()) -> ReadOptions:
    """Return the format arguments as options. ``missing`` are codes in addition to those of ``--missing``."""
    values = {field.name: getattr(args, field.name) for field in fields(ReadOptions)}
    return replace(ReadOptions(**values), missing=(*missing, *args.missing))


def read_training_data(args: Namespace, reserved: Sequence[str] = ()) -> TrainingData:
    """Read the whole table. ``reserved`` columns are not features, unless ``--features`` names them.

    The caller prints ``diagnostics``, once it has read any other columns.
    """
    with open_table(args.data, [args.target], make_read_options(args)) as table:
        target = find_column(args.target, table.names)
        return make_training_data(table.read_all(), table.parser, target, args, reserved)


def make_training_data(
    rows: Rows, parser: ColumnParser, target: str, args: Namespace, reserved: Sequence[str] = ()
) -> TrainingData:
    target_type = infer_target_type(rows, parser, target)
    rows, y = drop_missing_targets(rows, parser.parse_column(rows, target, target_type), target, parser.diagnostics)
    if len(y) < MIN_ROWS:
        raise ValueError(f'At least {MIN_ROWS} rows need a value of "{target}", and only {len(y)} have one.')
    reserved = find_columns(reserved, rows.cells.column_names)
    selection = Selection(args.features, [*args.ignore, *(() if args.features else reserved)], args.categorical)
    features = select_features(rows, parser, target, selection)
    encoder = TableEncoder(list(features.values()), list(args.missing))
    encoded = encoder.transform_rows(rows, parser, list(features))
    data = TrainingData(rows, target, target_type, list(features), encoder, encoded, y, parser)
    report_missing_codes(pd.concat([data.X, pd.Series(y, name=target)], axis=1), parser.diagnostics)
    return data
