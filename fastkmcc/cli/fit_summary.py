"""The results of ``fastkmcc fit``, and their text and JSON forms."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.cli.console import format_table
from fastkmcc.cli.table_model import TableModel
from fastkmcc.evaluation.held_out import CONSTANT, HeldOutScores, score_held_out
from fastkmcc.evaluation.importance import MAX_PERMUTED_COLUMNS, compute_permutation_importance
from fastkmcc.io.names import make_unique_name
from fastkmcc.preprocessing.parser import Rows

MODEL = "model"  # The fitted model's key in `HeldOutScores.errors`.
MAX_LISTED_SUSPECTS = 10
_MAX_LISTED_COLUMNS = 10
_IMPORTANCE_ROWS = 400


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their held-out predictions. ``diagnosis`` has any further columns for the list of suspects."""

    rows: Rows
    observed: FloatArray
    expected: FloatArray
    is_suspect: BoolArray
    diagnosis: dict[str, np.ndarray] = field(default_factory=dict)
    is_missing_code: BoolArray | None = None

    def score(self, predictions: dict[str, FloatArray]) -> HeldOutScores:
        """Score each model's predictions of the rows whose target is a measurement."""
        rows = slice(None) if self.is_missing_code is None else ~self.is_missing_code
        return score_held_out(self.observed[rows], {name: values[rows] for name, values in predictions.items()})

    def select_suspects(self, unit: str) -> pa.Table:
        """Return the suspect rows, largest residual first: line number, values and diagnosis, then the input cells."""
        indices = np.flatnonzero(self.is_suspect)
        indices = indices[np.argsort(-np.abs(self.observed - self.expected)[indices], kind="stable")]
        columns = {unit: self.rows.lines, "observed": self.observed, "expected": self.expected, **self.diagnosis}
        table = pa.table({name: convert_to_arrow(column[indices]) for name, column in columns.items()})
        cells = self.rows.cells.take(indices)
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            table = table.append_column(make_unique_name(name, table.column_names), column)
        return table


def convert_to_arrow(column: np.ndarray) -> pa.Array:
    """Return numbers or text with NaN as null. A text column keeps its type even if it is entirely missing."""
    return pa.array(column, pa.string() if column.dtype == object else None, from_pandas=True)


@dataclass(frozen=True)
class Validation:
    """How rows were held out: ``scheme`` is "random", "groups" or "time", by ``column`` or else by the file order."""

    scheme: str = "random"
    column: str | None = None

    def describe(self) -> str:
        if self.scheme == "random":
            return "rows held out at random"
        if self.column is None:
            return "blocks of consecutive rows held out, since neighbouring rows are dependent"
        return (
            f'whole groups of "{self.column}" held out'
            if self.scheme == "groups"
            else f'periods of "{self.column}" held out'
        )


@dataclass(frozen=True)
class FitSummary:
    model: TableModel
    row_count: int
    scores: HeldOutScores
    importances: dict[str, float]
    suspect_count: int
    worst_suspects: pa.Table  # The first rows of `ScoredRows.select_suspects`.
    scored_rows: ScoredRows  # All rows, or on Dask a sample.
    validation: Validation = Validation()
    folds: IntArray | None = None  # Each row's fold, or −1 if it was not learned. None on Dask.

    def format_json(self, target: str) -> dict[str, Any]:
        model, constant = self.scores.errors[MODEL], self.scores.errors[CONSTANT]
        suspects = self._select_listed_suspects()
        return {
            "model": type(self.model.estimator).__name__,
            "target": target,
            "rows": self.row_count,
            "features": list(self.model.feature_names),
            "held_out": {
                "all_rows_rmse": model.rmse,
                "baseline_all_rows_rmse": constant.rmse,
                "validation_scheme": self.validation.scheme,
                "validation_column": self.validation.column,
                "rows": self.scores.row_count,
                "outliers_left_out": self.scores.trimmed_count,
                "rmse": model.trimmed_rmse,
                "baseline_rmse": constant.trimmed_rmse,
                "median_error": model.median_error,
                "baseline_median_error": constant.median_error,
            },
            "importances": self.importances,
            "n_suspects": self.suspect_count,
            "suspects": suspects.rename_columns(["line", *suspects.column_names[1:]]).to_pylist(),
        }

    def format_text(self, target: str) -> str:
        model, constant = self.scores.errors[MODEL], self.scores.errors[CONSTANT]
        errors: list[list[Any]] = [["", MODEL, CONSTANT], ["RMSE, all rows", model.rmse, constant.rmse]]
        if self.scores.trimmed_count:
            title = f"RMSE without {self.scores.trimmed_count:,} gross error{'s' * (self.scores.trimmed_count != 1)}"
            errors.append([title, model.trimmed_rmse, constant.trimmed_rmse])
        errors.append(["median absolute error", model.median_error, constant.median_error])
        shares = [[name, f"{share:.0%}"] for name, share in list(self.importances.items())[:_MAX_LISTED_COLUMNS]]
        listed = self._select_listed_suspects()
        suspects = [[str(line), *values] for line, *values in map(dict.values, listed.to_pylist())]
        feature_count = len(self.model.feature_names)
        return "\n\n".join(
            [
                f'{type(self.model.estimator).__name__} learned "{target}" from {self.row_count:,} rows '
                f"and {feature_count:,} column{'s' * (feature_count != 1)}.",
                f"Error on {self.scores.row_count:,} rows, validated with {self.validation.describe()}:\n"
                + format_table(errors, "  "),
                f"Column importance:\n{format_table(shares, '  ')}",
                f"Suspect rows: {self.suspect_count:,} ({self.suspect_count / self.row_count:.1%})."
                + (
                    f" The largest residuals:\n{format_table([listed.column_names, *suspects], '  ')}"
                    if suspects
                    else ""
                ),
            ]
        )

    def _select_listed_suspects(self) -> pa.Table:
        return self.worst_suspects.select(range(3 + len(self.scored_rows.diagnosis)))


def compute_importances(model: TableModel, X: pd.DataFrame) -> dict[str, float]:
    """Return each column's permutation importance, largest first."""
    shares = getattr(model.estimator, "feature_importances_", None)
    if shares is None:
        # Fewer rows on a wide table keep the cost linear in the column count.
        row_count = max(20, _IMPORTANCE_ROWS * min(MAX_PERMUTED_COLUMNS, X.shape[1]) // X.shape[1])
        sample = model.schema.encoder.transform(X.sample(min(len(X), row_count), random_state=0))
        shares = compute_permutation_importance(model.predict, sample)
    return dict(sorted(zip(X.columns, shares.tolist(), strict=True), key=lambda item: (-item[1], item[0])))
