"""The rows that a fit learns from."""

from typing import Any, NamedTuple

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.gaussian_process.dependence import Dependence


class TrainingSet(NamedTuple):
    table: FloatArray  # NaN for a missing cell, and codes in categorical columns.
    target: FloatArray  # Standardised, and not transformed.
    weights: FloatArray  # The user's, with mean 1.
    folds: IntArray
    dependence: Dependence

    @property
    def row_count(self) -> int:
        return len(self.target)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def take(self, rows: Any) -> TrainingSet:
        return TrainingSet(
            self.table[rows], self.target[rows], self.weights[rows], self.folds[rows], self.dependence.take(rows)
        )
