"""Cross-fitted gradient-boosted trees (Friedman, 2001). They follow the steps and interactions that kernels smooth."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.gaussian_process import tree_loops
from fastkmcc.gaussian_process.execution import Execution
from fastkmcc.gaussian_process.features import Inputs
from fastkmcc.serialization.schema import Array

_MAX_BIN = 255
_CATEGORY_PRIOR_WEIGHT, _INNER_FOLD_COUNT = 1.0, 5
_FREQUENT_CATEGORY_WEIGHT = 15.0
_MAX_CANDIDATES, _SAMPLE_ROWS = 20, 4000
_ROW_FRACTION, _PENALTY, _MIN_HESSIAN = 0.75, 1.0, 0.9


class BoostingOptions(NamedTuple):
    max_rounds: int
    learning_rate: float
    trees_per_round: int = 20
    tolerance: float = 0.002  # The relative fall in the out-of-fold loss below which a round has stalled.
    max_stalled_rounds: int = 1
    huber_threshold: float = math.inf  # Beyond this error the loss is linear.


@dataclass(frozen=True)
class FeatureBins:
    """Quantile bins of each feature."""

    edges: Annotated[FloatArray, Array("feature", _MAX_BIN)]

    @classmethod
    def fit(cls, inputs: Inputs) -> FeatureBins:
        return cls(np.array([_select_edges(positions) for positions in inputs.positions.T]))

    def transform(self, inputs: Inputs) -> IntArray:
        """Return the bins, with a free column for each categorical column."""
        bins = np.zeros((len(inputs.positions), len(self.edges) + inputs.codes.shape[1]), np.uint8)
        tree_loops.assign_bins(inputs.positions, self.edges, bins)
        return bins


def _select_edges(values: FloatArray) -> FloatArray:
    """Return midpoints between distinct values. Repeated edges keep a rare value apart in a coarse histogram."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return np.zeros(_MAX_BIN)
    widths = counts / len(values) + 1 / len(distinct)
    centers = np.cumsum(widths) - widths / 2
    bins = np.rint((centers - centers[0]) / (centers[-1] - centers[0]) * _MAX_BIN)
    above = np.searchsorted(bins, np.arange(_MAX_BIN), "right")
    return (distinct[above - 1] + distinct[above]) / 2


@dataclass(frozen=True)
class TreeSequence:
    """The trees of one fold. A category's bin is the rank of its shrunken mean target; the last is for unknown ones."""

    intercept: float
    category_bins: tuple[Annotated[IntArray, Array(None, dtype=np.uint8)], ...]
    features: Annotated[IntArray, Array("tree", "node", dtype=np.uint16)]
    thresholds: Annotated[IntArray, Array("tree", "node", dtype=np.uint8)]
    values: Annotated[FloatArray, Array("tree", None, dtype=np.float32)]

    def __post_init__(self) -> None:
        leaf_count = self.values.shape[1]
        if (
            leaf_count != self.features.shape[1] + 1
            or leaf_count.bit_count() != 1
            or not all(map(len, self.category_bins))
        ):
            raise ValueError(f"trees must be complete, got {self.features.shape[1]} nodes and {leaf_count} leaves")

    def predict(self, bins: IntArray, codes: IntArray) -> FloatArray:
        """This overwrites the categorical columns of ``bins``."""
        _encode_categories(self.category_bins, codes, bins)
        predictions = np.full(len(bins), self.intercept)
        _add_trees(bins, self.features, self.thresholds, self.values, predictions)
        return predictions


def _add_trees(bins: IntArray, features: IntArray, thresholds: IntArray, values: FloatArray, out: FloatArray) -> None:
    tree_loops.add_tree_values(bins, features, thresholds, values, np.empty(128, np.uint32), out)


def _encode_categories(category_bins: tuple[IntArray, ...], codes: IntArray, bins: IntArray) -> None:
    for index, table in enumerate(category_bins):
        column = codes[:, index]
        bins[:, index - len(category_bins)] = table[np.minimum(column, len(table) - 1)]


@dataclass(frozen=True)
class BoostedTrees:
    bins: FeatureBins
    sequences: tuple[TreeSequence, ...]

    def __post_init__(self) -> None:
        for sequence in self.sequences:
            if sequence.features.max(initial=0) >= len(self.bins.edges) + len(sequence.category_bins):
                raise ValueError("a tree splits on a feature that does not exist")

    def predict(self, inputs: Inputs) -> FloatArray:
        bins = self.bins.transform(inputs)
        return sum(sequence.predict(bins, inputs.codes) for sequence in self.sequences) / len(self.sequences)  # type: ignore[return-value]

    def predict_out_of_fold(self, inputs: Inputs, folds: IntArray) -> FloatArray:
        bins, predictions = self.bins.transform(inputs), np.empty(len(folds))
        for fold, sequence in enumerate(self.sequences):
            rows = folds == fold
            predictions[rows] = sequence.predict(bins[rows], inputs.codes[rows])
        return predictions


class _FoldBooster:
    """Boosts on the rows outside one fold, and keeps a prediction for every row."""

    def __init__(
        self,
        bins: IntArray,
        codes: IntArray,
        target: FloatArray,
        weights: FloatArray,
        is_training: BoolArray,
        options: BoostingOptions,
        rng: np.random.Generator,
    ) -> None:
        self._options, self._rng = options, rng
        self._rows = np.flatnonzero(is_training & (weights > 1e-3)).astype(np.uint32)
        self._target, self._weights = np.array(target), np.array(weights)
        mean = float(np.average(target[self._rows], weights=weights[self._rows])) if len(self._rows) else 1.0
        self._intercept = mean
        self._bins = bins.copy() if codes.size else bins
        self._category_bins = self._fit_category_bins(codes)
        self.predictions, self.gains = np.full(len(target), self._intercept), np.zeros(bins.shape[1])
        self._rounds: list[tuple[IntArray, IntArray, FloatArray]] = []

        row_count, feature_count = max(len(self._rows), 1), bins.shape[1]
        self._depth = int(np.clip(round(math.log2(row_count) - 5.5), 6, 10))
        self._shift = 3 if row_count < 30_000 else 2
        candidate_count = min(feature_count, _MAX_CANDIDATES, max(3, round(feature_count**0.75)))
        self._coarse_bins = np.empty((len(target), candidate_count), np.uint8)
        self._histograms = np.empty((self._depth + 1, candidate_count, (256 >> self._shift) + 1, 2), np.float32)

    def _fit_category_bins(self, codes: IntArray) -> tuple[IntArray, ...]:
        """Apply target encoding. A training row's bin comes from other inner folds, so its target cannot leak."""
        rows, tables, training_bins = self._rows, [], []
        residuals, weights = self._target[rows] - self._intercept, self._weights[rows]
        inner_folds = self._rng.permutation(len(rows)) % _INNER_FOLD_COUNT
        for column in codes.T:
            size = int(column.max()) + 2
            labels = np.where(column[rows] >= 0, column[rows], size - 1)
            sums, totals = (
                np.bincount(inner_folds * size + labels, values, _INNER_FOLD_COUNT * size).reshape(-1, size)
                for values in (weights * residuals, weights)
            )
            effects = sums.sum(axis=0) / (totals.sum(axis=0) + _CATEGORY_PRIOR_WEIGHT)
            inner_effects = (sums.sum(axis=0) - sums) / (totals.sum(axis=0) - totals + _CATEGORY_PRIOR_WEIGHT)
            # A frequent category keeps one bin: its estimate hardly depends on any one row.
            inner_effects = np.where(totals.sum(axis=0) >= _FREQUENT_CATEGORY_WEIGHT, effects, inner_effects)
            edges = _select_edges(effects[labels])
            tables.append(edges.searchsorted(effects).astype(np.uint8))
            training_bins.append(edges.searchsorted(inner_effects[inner_folds, labels]))
        _encode_categories(tuple(tables), codes, self._bins)
        for index, values in enumerate(training_bins):
            self._bins[rows, index - len(tables)] = values
        return tuple(tables)

    def add_round(self) -> FloatArray:
        options, rng, count = self._options, self._rng, self._options.trees_per_round
        node_count, candidate_count = 2**self._depth - 1, self._histograms.shape[1]
        features, thresholds = (
            np.zeros((count, node_count), np.uint16),
            np.full((count, node_count), _MAX_BIN, np.uint8),
        )
        values, stack = np.zeros((count, node_count + 1), np.float32), np.empty((self._depth + 1, 3), np.intp)
        # Features are drawn without replacement, in proportion to the root of their gain so far.
        preference = np.sqrt(self.gains + 0.05 * self.gains.mean() + 1e-300)
        candidates = np.argsort(rng.exponential(size=(count, len(preference))) / preference)[:, :candidate_count].copy()
        offsets = rng.integers(2**self._shift, size=candidates.shape)
        derivatives, shuffled = np.empty((len(self._target), 2), np.float32), np.tile(rng.permutation(self._rows), 2)
        sample_size = min(math.ceil(_ROW_FRACTION * len(self._rows)), max(_SAMPLE_ROWS, len(self._rows) // 3))
        for tree, start in enumerate(rng.integers(max(len(self._rows), 1), size=count)):
            tree_loops.grow_tree(
                self._bins,
                shuffled[start : start + sample_size].copy(),
                self._target,
                self._weights,
                self.predictions,
                options.huber_threshold,
                options.learning_rate,
                candidates[tree],
                offsets[tree],
                self._shift,
                _PENALTY,
                _MIN_HESSIAN,
                derivatives,
                self._coarse_bins,
                self._histograms,
                stack,
                features[tree],
                thresholds[tree],
                values[tree],
                self.gains,
            )
            last = slice(tree, tree + 1)
            _add_trees(self._bins, features[last], thresholds[last], values[last], self.predictions)
        self._rounds.append((features, thresholds, values))
        return self.predictions

    def build_sequence(self, round_count: int) -> TreeSequence:
        tree_count = round_count * self._options.trees_per_round
        trees = (np.concatenate(arrays)[:tree_count] for arrays in zip(*self._rounds, strict=True))
        return TreeSequence(self._intercept, self._category_bins, *trees)


class BoostingResult(NamedTuple):
    trees: BoostedTrees
    predictions: FloatArray  # Out of fold.
    gains: FloatArray  # For each feature, then each categorical column.


def boost_trees(
    feature_bins: FeatureBins,
    inputs: Inputs,
    target: FloatArray,
    weights: FloatArray,
    folds: IntArray,
    options: BoostingOptions,
    rng: np.random.Generator,
    execution: Execution,
) -> BoostingResult:
    """Boost one sequence per fold in step, and keep the number of trees with the least out-of-fold loss."""
    bins, rows = feature_bins.transform(inputs), np.arange(len(target))
    boosters = [
        _FoldBooster(bins, inputs.codes, target, weights, folds != fold, options, generator)
        for fold, generator in enumerate(rng.spawn(int(folds.max()) + 1))
    ]

    def compute_loss(predictions: FloatArray) -> float:
        sizes = np.abs(target - predictions)
        clipped = np.minimum(sizes, options.huber_threshold)
        return float(weights @ (clipped * (2 * sizes - clipped)))

    best_predictions = np.array([booster.predictions for booster in boosters])[folds, rows]
    best_loss = compute_loss(best_predictions)
    best_round, stalled_rounds, best_gains = 0, 0, np.zeros(bins.shape[1])
    for round_number in range(1, options.max_rounds + 1):
        predictions = np.array(list(execution.map(_FoldBooster.add_round, boosters)))[folds, rows]
        loss, previous_loss = compute_loss(predictions), best_loss
        if loss < best_loss:
            best_loss, best_round, best_predictions = loss, round_number, predictions
            best_gains = np.sum([booster.gains for booster in boosters], axis=0)
        execution.report_progress(round_number / options.max_rounds)
        stalled_rounds = 0 if loss < (1 - options.tolerance) * previous_loss else stalled_rounds + 1
        if stalled_rounds >= options.max_stalled_rounds:
            break
    trees = BoostedTrees(feature_bins, tuple(booster.build_sequence(best_round) for booster in boosters))
    return BoostingResult(trees, best_predictions, best_gains)
