"""An estimator together with the description of the table columns that it takes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from fastkmcc.arrays import FloatArray
from fastkmcc.cli.inputs import TrainingData
from fastkmcc.estimators.loading import load
from fastkmcc.io.memory import require_memory
from fastkmcc.io.names import find_column, fold_name
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.design_matrix import DesignMatrix
from fastkmcc.preprocessing.encoding import UNSEEN_CODE, TableEncoder
from fastkmcc.preprocessing.parser import ColumnParser, Rows
from fastkmcc.serialization.schema import dump_state, load_state

_BYTES_PER_DESIGN_CELL = 24


@dataclass(frozen=True)
class TableSchema:
    """The columns of a model, stored as ``metadata_["table"]``. ``design`` is set if the estimator needs numbers."""

    feature_names: list[str]
    encoder: TableEncoder
    design: DesignMatrix | None = None
    target: str | None = None
    target_type: ColumnType | None = None

    def __post_init__(self) -> None:
        if self.feature_names and len(self.feature_names) != self.encoder.column_count:
            raise ValueError("feature_names and encoder have different column counts")

    @classmethod
    def from_training_data(cls, data: TrainingData, needs_numbers: bool) -> Self:
        names, design = data.feature_names, None
        if needs_numbers:  # Random features depend on column positions, so the order must not be the file's.
            column_order = sorted(range(len(names)), key=lambda index: fold_name(names[index]))
            design = DesignMatrix.fit(data.encoder, data.encoded, column_order)
        return cls(names, data.encoder, design, data.target, data.target_type)

    def make_frame(self, encoded: FloatArray) -> pd.DataFrame:
        """Return the estimator's input for encoded rows."""
        if self.design is None:
            return self.encoder.inverse_transform(encoded, self.feature_names or None)
        job = f"A table of {len(encoded):,} by {self.design.width:,} numbers"
        require_memory(_BYTES_PER_DESIGN_CELL * self.design.width * len(encoded), job, "Leave out text columns.")
        names = self.design.get_names(self.encoder, self.feature_names)
        return pd.DataFrame(self.design.transform(encoded), columns=names, copy=False)


@dataclass(frozen=True)
class TableModel:
    """``source_names`` are the file's columns, in order, for a model that was fitted without names."""

    estimator: Any
    schema: TableSchema
    source_names: tuple[str, ...] = ()

    @classmethod
    def create(cls, estimator: Any, data: TrainingData) -> Self:
        """Pair an unfitted estimator with the columns of ``data``."""
        return cls(estimator, TableSchema.from_training_data(data, not get_tags(estimator).input_tags.allow_nan))

    @classmethod
    def load(cls, path: str) -> Self:
        """Load a model that ``fastkmcc fit`` or an estimator's ``save`` wrote."""
        estimator = load(path)
        if not hasattr(estimator, "predict"):
            raise ValueError(f"{path} holds a forecaster of one series. Give a model made by fastkmcc fit.")
        state = getattr(estimator, "metadata_", {}).get("table")
        if state is None:
            names = list(getattr(estimator, "feature_names_in_", ()))
            return cls(estimator, TableSchema(names, _get_encoder(estimator)))
        try:
            schema = load_state(TableSchema, state)
            schema.make_frame(np.empty((0, schema.encoder.column_count)))
        except (ValueError, IndexError) as error:
            raise ValueError(f"{path} is damaged: it does not describe its columns ({error}).") from None
        return cls(estimator, schema)

    def save(self, path: str) -> None:
        if isinstance(encoder := getattr(self.estimator, "_encoder", None), TableEncoder):
            # The estimator saw parsed values. With the file's formats, it also reads that text when used from Python.
            pairs = zip(encoder.columns, self.schema.encoder.columns, strict=True)
            columns = [fitted if fitted.kind == "category" else parsed for fitted, parsed in pairs]
            self.estimator._encoder = replace(self.schema.encoder, columns=columns)
        self.estimator.metadata_ = {"table": dump_state(self.schema)}
        self.estimator.save(path)

    @property
    def feature_names(self) -> list[str]:
        return self.schema.feature_names or list(self.source_names)

    @property
    def target(self) -> str | None:
        return self.schema.target

    @property
    def has_intervals(self) -> bool:
        return hasattr(self.estimator, "predict_interval")

    @property
    def accepts_missing(self) -> bool:
        return self.schema.design is not None or get_tags(self.estimator).input_tags.allow_nan

    def encode_rows(self, rows: Rows, parser: ColumnParser) -> FloatArray:
        """Return the encoded features of ``rows``, whose columns are matched by name. Unseen labels are reported."""
        names = [find_column(name, rows.cells.column_names) for name in self.feature_names]
        encoded = self.schema.encoder.transform_rows(rows, parser, names)
        for index in np.flatnonzero(self.schema.encoder.categorical_mask):
            message = f'A category in "{names[index]}" that the model has not learned'
            parser.report_cells(message, rows, names[index], encoded[:, index] == UNSEEN_CODE)
        return encoded

    def read_features(self, rows: Rows, parser: ColumnParser) -> pd.DataFrame:
        """Return the features of ``rows`` as a typed frame, like ``TrainingData.X``."""
        return self.schema.encoder.inverse_transform(self.encode_rows(rows, parser), self.feature_names)

    def read_target(self, rows: Rows, parser: ColumnParser, name: str | None = None) -> FloatArray:
        """Return the column ``name``, by default the model's target, in the training format. Missing cells are NaN."""
        column = find_column(name or self.target or "", rows.cells.column_names)
        return parser.parse_column(rows, column, self.schema.target_type or ColumnType())

    def make_inputs(self, X: pd.DataFrame | FloatArray) -> pd.DataFrame:
        """Return the estimator's input for a typed frame or an encoded array."""
        return self.schema.make_frame(X if isinstance(X, np.ndarray) else self.schema.encoder.transform(X))

    def predict(self, X: pd.DataFrame | FloatArray) -> FloatArray:
        return self.estimator.predict(self.make_inputs(X)) if len(X) else np.empty(0)


def _get_encoder(estimator: Any) -> TableEncoder:
    return getattr(estimator, "_encoder", None) or TableEncoder([ColumnType()] * estimator.n_features_in_)
