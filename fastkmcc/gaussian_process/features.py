"""The features of a table, and a linear spline basis on each.

A *feature* is a numeric column, or the indicator of one category or of a missing cell. Each basis function rises
from 0 to 1 between two adjacent knots of one feature, so every learned warp and additive term is linear in them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process import spline_loops
from fastkmcc.preprocessing.scales import compute_center_and_scale, quantize_values, standardize_values
from fastkmcc.serialization.schema import Array, Bounds

MAX_FEATURES = 10_000
NUMERIC, MISSING = -2, -1  # Values of `level`; from 0, a level is a category's code.

_MAX_SPLINES_PER_FEATURE, _SPLINE_BUDGET = 16, 320
_MAX_INDICATORS_PER_COLUMN, _INDICATOR_BUDGET = 32, 96
_MAX_STANDARD_SCORE = 1e3
_TAIL_START = 1.5  # In robust standard deviations: from here, asinh compresses a feature's tails.


class Inputs(NamedTuple):
    """Rows in the form that the covariance takes."""

    positions: FloatArray  # (row, feature): the index of the knot interval, plus the fraction of it.
    linear: FloatArray  # (row, feature): the inputs of the linear term; 0 for an indicator.
    codes: IntArray  # (row, categorical column); −1 for a missing or unknown category.

    def take(self, rows: Any) -> Inputs:
        return Inputs(*(field[rows] for field in self))


@dataclass(frozen=True)
class LinearSplineBasis:
    is_warped: bool  # If not, each feature is one unbounded line, as a bandwidth in the user's units requires.
    column: Annotated[IntArray, Array("feature", dtype=np.int64), Bounds(0)]
    level: Annotated[IntArray, Array("feature", dtype=np.int64)]
    center: Annotated[FloatArray, Array("feature")]
    scale: Annotated[FloatArray, Array("feature"), Bounds(5e-324)]
    linear_limits: Annotated[FloatArray, Array(2, "feature")]  # In standard scores: one range past each end.
    feature: Annotated[IntArray, Array("spline", dtype=np.int64)]
    left_knots: Annotated[FloatArray, Array("spline")]
    widths: Annotated[FloatArray, Array("spline"), Bounds(5e-324)]
    means: Annotated[FloatArray, Array("spline")]  # Over the training rows; subtracted.
    categorical_columns: Annotated[IntArray, Array("categorical", dtype=np.int64), Bounds(0)]

    def __post_init__(self) -> None:
        is_complete = np.array_equal(np.unique(self.feature), np.arange(len(self.column)))
        if not (len(self.column) and is_complete and (np.diff(self.feature) >= 0).all()):
            raise ValueError("feature must list every feature, in order")

    @classmethod
    def fit(
        cls, table: FloatArray, is_categorical: BoolArray, is_warped: bool, keep_all: bool = False
    ) -> LinearSplineBasis:
        """Select knots on ``table``. Constant and repeated features are dropped unless ``keep_all``."""
        kept, values, seen = [], [], set()
        for column, level in _list_features(table, is_categorical, limit_indicators=is_warped):
            cells = table[:, column]
            center, scale = compute_center_and_scale(cells[~np.isnan(cells)]) if level == NUMERIC else (0.0, 1.0)
            scores = _compute_scores(cells, level, center, scale or 1.0)
            compressed = _compress_tails(scores, level, is_warped)
            if keep_all or (np.ptp(compressed) > 0 and compressed.tobytes() not in seen):
                seen.add(compressed.tobytes())
                lower, upper = compute_usual_range(quantize_values(scores)) if level == NUMERIC else (0.0, 0.0)
                kept.append((column, level, center, scale or 1.0, (2 * lower - upper, 2 * upper - lower)))
                values.append(compressed)
        if not kept:  # The model is a constant, but every array keeps its rank.
            kept, values = [(0, MISSING, 0.0, 1.0, (0.0, 0.0))], [np.zeros(len(table))]

        columns, levels, centers, scales, limits = map(np.array, zip(*kept, strict=True))
        count = int(np.clip(_SPLINE_BUDGET // max(1, np.sum(levels == NUMERIC)), 1, _MAX_SPLINES_PER_FEATURE))
        knots = [_select_knots(item, count) if is_warped else np.array([0.0, 1.0]) for item in values]
        feature = np.repeat(np.arange(len(knots)), [len(item) - 1 for item in knots])
        left_knots = np.concatenate([item[:-1] for item in knots])
        widths = np.concatenate([np.diff(item) for item in knots])
        categorical = [column for column in np.flatnonzero(is_categorical) if _has_repeated_code(table[:, column])]
        basis = cls(
            is_warped,
            columns,
            levels,
            centers,
            scales,
            limits.T.copy(),
            feature,
            left_knots,
            widths,
            np.zeros(len(feature)),
            np.array(categorical if is_warped else [], np.int64),
        )
        sample = table[:: -(-len(table) // 3000)]
        return replace(basis, means=basis.expand(basis.transform(sample).positions).mean(axis=0))

    @cached_property
    def starts(self) -> IntArray:
        """The index of each feature's first basis function, then the number of basis functions."""
        return np.append(np.flatnonzero(np.diff(self.feature, prepend=-1)), len(self.feature))

    def sum_by_feature(self, values: FloatArray) -> FloatArray:
        """Reduce the last axis from one entry per basis function to one per feature."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def transform(self, table: FloatArray) -> Inputs:
        scores = _compute_scores(np.take(table, self.column, axis=1), self.level, self.center, self.scale)
        positions = np.ascontiguousarray(_compress_tails(scores, self.level, self.is_warped))
        # The outer intervals extend by their own width, so that a warp continues a little past the training rows.
        extension = 1.0 if self.is_warped else np.inf
        spline_loops.locate_values(positions, self.starts, self.left_knots, self.widths, extension)
        codes = np.fmax(table[:, self.categorical_columns], -1).astype(np.int32)
        return Inputs(positions, np.clip(quantize_values(scores), *self.linear_limits), codes)

    def compute_linear_excess(self, inputs: Inputs) -> FloatArray:
        """Return the part of ``inputs.linear`` outside the training range, the middle third of ``linear_limits``."""
        return inputs.linear - inputs.linear.clip(*np.array([[2, 1], [1, 2]]) @ self.linear_limits / 3)

    def expand(self, positions: FloatArray) -> FloatArray:
        """Return every basis function at every row."""
        splines = np.empty((len(positions), len(self.feature)))
        spline_loops.expand_splines(
            positions, self.starts, self.means, np.ones(len(positions)), np.ones(len(self.feature)), splines
        )
        return splines

    def tabulate(self, weights: FloatArray) -> FloatArray:
        """Return the table for ``evaluate`` of the curves whose spline weights are the rows of ``weights``."""
        below = np.cumsum(weights, axis=1) - weights
        offsets = below[:, self.starts[:-1]] + self.sum_by_feature(weights * self.means)
        return np.array([below - offsets[:, self.feature], weights]).T.copy()

    def evaluate(self, positions: FloatArray, table: FloatArray, curve_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the first ``curve_count`` curves of each feature, and the others summed over the features."""
        curves, sums = (
            np.empty((curve_count, *positions.shape)),
            np.zeros((table.shape[1] - curve_count, len(positions))),
        )
        spline_loops.evaluate_splines(positions, self.starts, table, curves, sums)
        return curves, sums

    def differentiate(self, positions: FloatArray, by_curve: FloatArray, by_sum: FloatArray) -> FloatArray:
        """Return the derivatives in the spline weights, given those in the results of ``evaluate``."""
        table = np.zeros((len(self.feature), len(by_curve) + len(by_sum), 2))
        spline_loops.differentiate_splines(positions, self.starts, by_curve, by_sum, table)
        by_knot, by_rise = table.T
        cumulative = np.cumsum(by_knot, axis=1)
        above = cumulative[:, self.starts[1:] - 1][:, self.feature] - cumulative
        return by_rise + above - self.means * self.sum_by_feature(by_knot)[:, self.feature]


def compute_usual_range(values: FloatArray) -> tuple[float, float]:
    """Return the range of finite ``values``, less any that are far outside the range of the central 98%."""
    ordered = np.sort(values)
    tail_count = -(-len(ordered) // 100) if len(ordered) >= 10 else 0
    lower, upper = ordered[tail_count], ordered[-1 - tail_count]
    with np.errstate(over="ignore"):
        margin = 3 * (upper - lower) or np.inf
        usual = ordered[(ordered >= lower - margin) & (ordered <= upper + margin)]
    return float(usual[0]), float(usual[-1])


def _has_repeated_code(cells: FloatArray) -> bool:
    return bool((np.bincount(cells[cells >= 0].astype(np.intp)) > 1).any())


def _list_features(table: FloatArray, is_categorical: BoolArray, limit_indicators: bool) -> list[tuple[int, int]]:
    """Return the column and level of every feature. Only a column's most frequent categories get an indicator."""
    features = []
    indicator_limit = int(np.clip(_INDICATOR_BUDGET // max(1, is_categorical.sum()), 2, _MAX_INDICATORS_PER_COLUMN))
    for column, cells in enumerate(table.T):
        levels = [NUMERIC]
        if is_categorical[column]:
            counts = np.bincount(cells[cells >= 0].astype(np.intp))
            frequent = np.argsort(-counts, kind="stable")[: indicator_limit if limit_indicators else 100]
            levels = np.sort(frequent[counts[frequent] > 1]).tolist()
        features += [(column, level) for level in levels + [MISSING] * bool(np.isnan(cells).any())]
    if len(features) > MAX_FEATURES:
        raise ValueError(
            f"X has {len(features):,} features, counting indicators, and the limit is {MAX_FEATURES:,}. "
            "Drop columns, or reduce them first, for example with PCA."
        )
    return features


def _compute_scores(cells: FloatArray, level: Any, center: Any, scale: Any) -> FloatArray:
    """Return standard scores, with 0 for a missing cell, or the value of an indicator."""
    is_missing = np.isnan(cells)
    scores = standardize_values(cells, center, scale, _MAX_STANDARD_SCORE)
    scores[is_missing] = 0.0
    if np.all(level == NUMERIC):
        return scores
    return np.where(level == NUMERIC, scores, np.where(level == MISSING, is_missing, cells == level))


def _compress_tails(scores: FloatArray, level: Any, is_warped: bool) -> FloatArray:
    if is_warped:
        scores = np.arcsinh(scores / _TAIL_START, out=scores.copy(), where=level == NUMERIC)
    return quantize_values(scores)


def _select_knots(values: FloatArray, count: int) -> FloatArray:
    """Return every distinct value if there are few, such as the hours of a day, and otherwise quantiles."""
    knots = np.unique(values)
    if len(knots) > 1.5 * count + 1:
        knots = np.unique(np.sort(values)[np.linspace(0, len(values) - 1, count + 1).round().astype(int)])
    return knots if len(knots) > 1 else knots[0] + np.array([0.0, 1.0])
