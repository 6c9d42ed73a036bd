"""Running error and coverage of a model on new rows, and a test of whether it still describes them."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import bdtr

from fastkmcc.arrays import FloatArray
from fastkmcc.evaluation.metrics import compute_rmse

_COVERED, _UNCOVERED, _OUTLIER = range(3)  # The outcome of a row that has a target.
_COVERAGE_TOLERANCE = 0.1
_SIGNIFICANCE = 0.01
_MIN_ROWS = 10
_MAX_RECENT_ROWS = 10_000


@dataclass
class CheckStatistics:
    """Totals over blocks of ``KMCCRegressor.check_rows`` results, in constant memory."""

    nominal_coverage: float
    row_count: int = 0
    suspect_columns: Counter[str] = field(default_factory=Counter)
    _outcome_counts: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64))
    _recent_outcomes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    _covered_count: int = 0
    _residual_norm: float = 0.0
    _inlier_residual_norm: float = 0.0

    def update(self, checks: pd.DataFrame, y: FloatArray | None) -> None:
        """Add the next rows of the file. ``y`` is NaN where a row has no target."""
        self.row_count += len(checks)
        self.suspect_columns.update(checks["suspect_column"].dropna().astype(str).value_counts().to_dict())
        if y is None:
            return
        checks, y = checks[~np.isnan(y)], y[~np.isnan(y)]
        residuals, is_outlier = y - checks["prediction"].to_numpy(), checks["is_outlier"].to_numpy(bool)
        is_covered = (checks["lower"].to_numpy() <= y) & (y <= checks["upper"].to_numpy())
        outcomes = np.select([is_outlier, is_covered], [_OUTLIER, _COVERED], _UNCOVERED).astype(np.int8)
        self._outcome_counts += np.bincount(outcomes, minlength=3)
        self._recent_outcomes = np.append(self._recent_outcomes, outcomes)[-_MAX_RECENT_ROWS:]
        self._covered_count += int(is_covered.sum())
        self._residual_norm = math.hypot(self._residual_norm, _compute_norm(residuals))
        self._inlier_residual_norm = math.hypot(self._inlier_residual_norm, _compute_norm(residuals[~is_outlier]))

    @property
    def target_count(self) -> int:
        return int(self._outcome_counts.sum())

    @property
    def outlier_count(self) -> int:
        return int(self._outcome_counts[_OUTLIER])

    def compute_errors(self) -> dict[str, float | None]:
        """Return the RMSE and coverage on all rows with a target, and on the inliers; ``None`` where there are none."""
        count, inlier_count = self.target_count, self.target_count - self.outlier_count
        return {
            "rmse": self._residual_norm / math.sqrt(count) if count else None,
            "coverage": self._covered_count / count if count else None,
            "inlier_rmse": self._inlier_residual_norm / math.sqrt(inlier_count) if inlier_count else None,
            "inlier_coverage": int(self._outcome_counts[_COVERED]) / inlier_count if inlier_count else None,
        }

    def assess_staleness(self, time_columns: Collection[str] = ()) -> tuple[bool | None, str]:
        """Return whether the model is stale, or ``None`` if these rows cannot tell, and the reason.

        The last quarter of the rows is also tested alone, since a long file dilutes a recent change. Later rows are
        expected to leave the range of ``time_columns``, so that is not evidence.
        """
        recent = self._recent_outcomes[max(0, len(self._recent_outcomes) - self.target_count // 4) :]
        for scope, counts in (
            ("", self._outcome_counts),
            (f"in the last {len(recent):,} rows, ", np.bincount(recent, minlength=3)),
        ):
            if reason := self._find_misfit(*counts.tolist()):
                return True, scope + reason
        suspect_count = sum(count for name, count in self.suspect_columns.items() if name not in time_columns)
        if self.row_count >= _MIN_ROWS and 2 * suspect_count > self.row_count:
            return True, f"{suspect_count / self.row_count:.0%} of the rows have a suspect feature value"
        if self.target_count < _MIN_ROWS:
            return None, f"that needs at least {_MIN_ROWS} rows with a target"
        return False, "its intervals cover the inliers"

    def _find_misfit(self, covered_count: int, uncovered_count: int, outlier_count: int) -> str | None:
        """A minority of outliers is contamination. A majority, or inliers that leave their intervals, is a change."""
        inlier_count = covered_count + uncovered_count
        if inlier_count + outlier_count < _MIN_ROWS:
            return None
        if outlier_count > inlier_count:
            return f"{outlier_count / (inlier_count + outlier_count):.0%} of the targets are outliers"
        # A one-sided binomial test, against the lowest coverage that calibration error can explain.
        if bdtr(covered_count, inlier_count, max(0.0, self.nominal_coverage - _COVERAGE_TOLERANCE)) < _SIGNIFICANCE:
            return f"its {self.nominal_coverage:.0%} intervals cover {covered_count / inlier_count:.0%} of the inliers"
        return None


def _compute_norm(residuals: FloatArray) -> float:
    return compute_rmse(residuals) * math.sqrt(len(residuals)) if len(residuals) else 0.0
