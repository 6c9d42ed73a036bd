"""The inputs that a model was trained on, and how far new cells depart from them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process.features import compute_usual_range
from fastkmcc.preprocessing.missing_codes import find_missing_codes, is_conventional_code
from fastkmcc.serialization.schema import Array, Bounds

_MIN_MISSING_COUNT = 10  # With fewer missing training cells, the out-of-fold errors say little about them.
_MAX_SINGLETON_FRACTION = 0.2  # With more, unseen categories are normal, as in a column of identifiers.
_RANGE_MARGIN = 0.1  # Of the training range.
_MAX_EXCESS = 100.0
_EXCESS_GAIN = 2.0  # The standard deviations of a column's effect by which the function may change in one more range.


class Departures(NamedTuple):
    """Arrays of shape (row, column)."""

    excess: FloatArray  # The distance beyond the training range, in multiples of that range.
    is_unknown: BoolArray  # A missing-value code, or an unexpected new category.
    is_missing: BoolArray

    def find_suspect_columns(self) -> IntArray:
        """Return each row's most suspect column, or −1."""
        scores = np.where(self.is_unknown, 1.0, self.excess)
        return np.where(scores.max(axis=1) > _RANGE_MARGIN, scores.argmax(axis=1), -1)


@dataclass(frozen=True)
class InputDomain:
    limits: Annotated[FloatArray, Array(2, "column", finite=False)]  # Infinite for a categorical or constant column.
    missing_codes: Annotated[FloatArray, Array(None, 2)]  # Pairs of a column and a value.
    is_closed: Annotated[BoolArray, Array("column", dtype=bool)]  # Categorical, and new categories are unexpected.
    has_missing: Annotated[BoolArray, Array("column", dtype=bool)]
    # The variance of the transformed prediction when one column is unknown.
    column_variances: Annotated[FloatArray, Array("column"), Bounds(0)]

    def __post_init__(self) -> None:
        if not np.isin(self.missing_codes[:, 0], np.arange(len(self.is_closed))).all():
            raise ValueError("missing_codes must refer to existing columns")

    @classmethod
    def fit(cls, table: FloatArray, is_categorical: BoolArray) -> InputDomain:
        column_count = table.shape[1]
        limits, codes = np.tile([[-np.inf], [np.inf]], column_count), []
        is_closed, has_missing = np.zeros(column_count, bool), np.zeros(column_count, bool)
        for column, cells in enumerate(table.T):
            found = [] if is_categorical[column] else find_missing_codes(cells)
            codes += [(column, code) for code in found]
            cells = cells[~np.isnan(cells) & ~np.isin(cells, found)]
            has_missing[column] = len(table) - len(cells) >= _MIN_MISSING_COUNT
            if is_categorical[column]:  # The Good–Turing estimate of the probability of a new category.
                singleton_count = np.sum(np.bincount(cells[cells >= 0].astype(np.intp)) == 1)
                is_closed[column] = singleton_count <= _MAX_SINGLETON_FRACTION * len(cells)
            elif len(cells) and cells.min() < cells.max():
                limits[:, column] = compute_usual_range(cells)
        return cls(
            limits, np.reshape(codes, (-1, 2)).astype(np.float64), is_closed, has_missing, np.zeros(column_count)
        )

    def _compute_excess(self, table: FloatArray) -> FloatArray:
        lower, upper = self.limits / 2
        with np.errstate(over="ignore", invalid="ignore"):
            excess = np.maximum(lower - table / 2, table / 2 - upper) / (upper - lower)
        return np.fmin(np.fmax(excess, 0), _MAX_EXCESS)

    def inspect(self, table: FloatArray) -> tuple[FloatArray, Departures]:
        """Return ``table`` with NaN for each missing-value code, and its departures."""
        excess = self._compute_excess(table)
        is_code = excess > 1
        if is_code.any():  # Of codes not seen in training, 99 is too plausible as a measurement.
            is_code[is_code] = is_conventional_code(table[is_code]) & ((table[is_code] < 0) | (table[is_code] > 100))
        for column, code in self.missing_codes:
            is_code[:, int(column)] |= table[:, int(column)] == code
        if is_code.any():
            table, excess = np.where(is_code, np.nan, table), np.where(is_code, 0, excess)
        is_unseen = self.is_closed & (table < 0)
        return table, Departures(excess, is_code | is_unseen, np.isnan(table) | is_unseen)

    def compute_variances(self, departures: Departures) -> tuple[FloatArray, FloatArray]:
        """Return the variance from missing cells like those in training, and from all other departures."""
        familiar = departures.is_missing & self.has_missing
        unfamiliar = (departures.is_missing & ~self.has_missing) + (_EXCESS_GAIN * departures.excess) ** 2
        return familiar @ self.column_variances, unfamiliar @ self.column_variances
