"""Finite design matrices for the estimators that accept only numbers: median imputation and indicator columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.scales import compute_center_and_scale

MAX_INDICATORS = 50  # Per column. Rarer and unseen categories are encoded as all zeros.


@dataclass(frozen=True)
class DesignMatrix:
    """Maps the output of a ``TableEncoder`` to its numeric columns, then one 0/1 column per frequent category."""

    numeric_columns: list[int]
    medians: list[float]
    indicator_columns: list[int]
    indicator_codes: list[int]

    def __post_init__(self) -> None:
        if len(self.numeric_columns) != len(self.medians) or len(self.indicator_columns) != len(self.indicator_codes):
            raise ValueError("the design matrix has lists of unequal lengths")

    @classmethod
    def fit(cls, encoder: TableEncoder, encoded: FloatArray, column_order: Sequence[int]) -> DesignMatrix:
        numeric_columns = [index for index in column_order if not encoder.categorical_mask[index]]
        medians = [compute_center_and_scale(column[~np.isnan(column)])[0] for column in encoded.T[numeric_columns]]
        indicators = []
        for index in column_order:
            labels = encoder.columns[index].labels[:MAX_INDICATORS]
            indicators += [(index, code) for code in sorted(range(len(labels)), key=labels.__getitem__)]
        return cls(numeric_columns, medians, [index for index, _ in indicators], [code for _, code in indicators])

    @property
    def width(self) -> int:
        return len(self.numeric_columns) + len(self.indicator_columns)

    def get_names(self, encoder: TableEncoder, names: Sequence[str]) -> list[str]:
        indicators = zip(self.indicator_columns, self.indicator_codes, strict=True)
        indicator_names = [f"{names[index]} = {encoder.columns[index].labels[code]}" for index, code in indicators]
        return [names[index] for index in self.numeric_columns] + indicator_names

    def transform(self, encoded: FloatArray) -> FloatArray:
        numbers = encoded[:, self.numeric_columns]
        np.copyto(numbers, self.medians, where=np.isnan(numbers))
        return np.hstack([numbers, encoded[:, self.indicator_columns] == self.indicator_codes])
