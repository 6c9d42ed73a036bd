"""The user's exogenous columns as features: indicators for categories, filled gaps, and delayed values."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.forecasting.exogenous import MEMORY, add_delayed_inputs
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.serialization.schema import Array

MAX_INPUTS = 128
_MAX_CATEGORIES = 24  # The most frequent of a column get an indicator each.
_MAX_MAGNITUDE = 1e100


@dataclass(frozen=True)
class ExogenousEncoder:
    table_encoder: TableEncoder
    recent_inputs: Annotated[FloatArray, Array(MEMORY, "input")]

    @classmethod
    def create(cls, table_encoder: TableEncoder, encoded: FloatArray) -> Self:
        """Return an encoder whose first row continues from itself, with 0 for its missing cells."""
        inputs = _expand_categories(table_encoder, encoded[:1])
        if inputs.shape[1] > MAX_INPUTS:
            raise ValueError(f"exog must have at most {MAX_INPUTS} columns and categories, got {inputs.shape[1]:,}.")
        return cls(table_encoder, np.tile(np.nan_to_num(inputs), (MEMORY, 1)))

    def compute_features(self, encoded: FloatArray) -> tuple[FloatArray, Self]:
        """Return the features of consecutive rows, and the encoder after them. A missing cell repeats the last."""
        inputs = fill_forward(np.vstack([self.recent_inputs, _expand_categories(self.table_encoder, encoded)]))
        features = add_delayed_inputs(inputs[MEMORY:], self.recent_inputs)
        return features, type(self)(self.table_encoder, inputs[-MEMORY:].copy())


def fill_forward(table: FloatArray) -> FloatArray:
    """Return ``table`` with each NaN replaced by the last value above it, if there is one."""
    rows = np.where(np.isnan(table), 0, np.arange(len(table))[:, None])
    return np.take_along_axis(table, np.maximum.accumulate(rows), axis=0)


def _expand_categories(table_encoder: TableEncoder, encoded: FloatArray) -> FloatArray:
    columns = [
        column if labels is None else np.where(np.isnan(column), np.nan, column == code)
        for column, labels in zip(encoded.T, table_encoder.labels, strict=True)
        for code in range(1 if labels is None else min(len(labels), _MAX_CATEGORIES))
    ]
    return np.column_stack(columns).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
