"""Compiled loops of histogram gradient boosting.

A tree is a complete binary tree in heap order: node ``i`` sends a row to child ``2i + 1``, or to ``2i + 2`` if its bin
of ``features[i]`` exceeds ``thresholds[i]``. An unsplit node has threshold 255.
"""

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import inline, jit

_ONE = np.uint32(1)


@inline
def _fill_histogram(bins: IntArray, rows: IntArray, derivatives: FloatArray, histogram: FloatArray) -> None:
    for feature in range(histogram.shape[0]):
        for bin_index in range(histogram.shape[1]):
            histogram[feature, bin_index, 0] = histogram[feature, bin_index, 1] = 0
    for row in rows:
        gradient, hessian = derivatives[row, 0], derivatives[row, 1]
        for feature in range(histogram.shape[0]):
            bin_index = bins[row, feature]
            histogram[feature, bin_index, 0] += gradient
            histogram[feature, bin_index, 1] += hessian


@jit
def grow_tree(
    bins: IntArray,
    rows: IntArray,
    target: FloatArray,
    weights: FloatArray,
    predictions: FloatArray,
    huber_threshold: float,
    learning_rate: float,
    candidates: IntArray,
    offsets: IntArray,
    shift: int,
    penalty: float,
    min_hessian: float,
    derivatives: FloatArray,
    coarse_bins: IntArray,
    histograms: FloatArray,
    stack: IntArray,
    features: IntArray,
    thresholds: IntArray,
    values: FloatArray,
    gains: FloatArray,
) -> None:
    """Fit one tree of Newton steps on the Huber loss of ``rows``, depth first.

    It splits on ``(bins[:, candidates] + offsets) >> shift``: random ``offsets`` make every threshold available to the
    ensemble at the cost of a coarse histogram. The arguments from ``derivatives`` to ``stack`` are
    scratch. ``rows`` is reordered, and each split's gain is added to its feature in ``gains``.
    """
    for row in rows:
        error, weight = target[row] - predictions[row], weights[row]
        if abs(error) > huber_threshold:  # Iteratively reweighted least squares.
            weight *= huber_threshold / abs(error)
        derivatives[row, 0], derivatives[row, 1] = weight * error, weight
        for index in range(len(candidates)):
            coarse_bins[row, index] = (bins[row, candidates[index]] + offsets[index]) >> shift
    _fill_histogram(coarse_bins, rows, derivatives, histograms[0])
    stack[0, 0], stack[0, 1], stack[0, 2], top = 0, 0, len(rows), 0
    while top >= 0:
        node, start, stop, histogram = stack[top, 0], stack[top, 1], stack[top, 2], histograms[top]
        gradient, hessian = 0.0, 0.0
        for bin_index in range(histogram.shape[1]):
            gradient += histogram[0, bin_index, 0]
            hessian += histogram[0, bin_index, 1]
        parent_score = gradient * gradient / (hessian + penalty)
        best_score, best_index, best_bin, best_gradient, best_hessian = parent_score, -1, 0, 0.0, 0.0
        for index in range(len(candidates) if hessian >= 2 * min_hessian else 0):
            left_gradient, left_hessian = 0.0, 0.0
            for bin_index in range(histogram.shape[1] - 1):
                left_gradient += histogram[index, bin_index, 0]
                left_hessian += histogram[index, bin_index, 1]
                left, right, right_gradient = (
                    left_hessian + penalty,
                    hessian - left_hessian + penalty,
                    gradient - left_gradient,
                )
                numerator = left_gradient * left_gradient * right + right_gradient * right_gradient * left
                if numerator > best_score * left * right and min_hessian <= left_hessian <= hessian - min_hessian:
                    best_score, best_index, best_bin = numerator / (left * right), index, bin_index
                    best_gradient, best_hessian = left_gradient, left_hessian
        if best_index < 0:
            while node < len(features):
                node = 2 * node + 1
            values[node - len(features)] = learning_rate * gradient / (hessian + penalty)
            top -= 1
            continue
        threshold = ((best_bin + 1) << shift) - 1 - offsets[best_index]
        features[node], thresholds[node] = candidates[best_index], threshold if threshold < 255 else 255
        gains[candidates[best_index]] += best_score - parent_score
        if 2 * node + 1 >= len(features):
            values[2 * node + 1 - len(features)] = learning_rate * best_gradient / (best_hessian + penalty)
            values[2 * node + 2 - len(features)] = (
                learning_rate * (gradient - best_gradient) / (hessian - best_hessian + penalty)
            )
            top -= 1
            continue
        members, left_count = rows[start:stop], np.uint32(0)
        for position in range(len(members)):  # Lomuto's partition, without a branch.
            row = members[position]
            members[position] = members[left_count]
            members[left_count] = row
            left_count = np.uint32(left_count + (coarse_bins[row, best_index] <= best_bin))
        middle = start + left_count
        smaller = 0 if 2 * left_count < len(members) else 1
        for side in range(2):  # The larger child replaces its parent, and its histogram is found by subtraction.
            slot = top + (side == smaller)
            stack[slot, 0] = 2 * node + 1 + side
            stack[slot, 1], stack[slot, 2] = middle if side else start, stop if side else middle
        top += 1
        _fill_histogram(coarse_bins, rows[stack[top, 1] : stack[top, 2]], derivatives, histograms[top])
        larger, sibling = histogram.reshape(-1), histograms[top].reshape(-1)
        for index in range(len(larger)):
            larger[index] -= sibling[index]


@jit
def add_tree_values(
    bins: IntArray, features: IntArray, thresholds: IntArray, values: FloatArray, nodes: IntArray, out: FloatArray
) -> None:
    """Add every tree's value at each row to ``out``. Rows descend ``len(nodes)`` at a time, so that loads overlap."""
    for start in range(0, len(out), len(nodes)):
        block, sums = bins[start : start + len(nodes)], out[start : start + len(nodes)]
        for tree in range(len(features)):
            tree_features, tree_thresholds, leaf_count = features[tree], thresholds[tree], 1
            for row in range(len(sums)):
                nodes[row] = 0
            while leaf_count < values.shape[1]:
                leaf_count *= 2
                for row in range(len(sums)):
                    node = nodes[row]
                    nodes[row] = node + node + _ONE + (block[row, tree_features[node]] > tree_thresholds[node])
            for row in range(len(sums)):
                sums[row] += values[tree, nodes[row] - features.shape[1]]


@jit
def assign_bins(values: FloatArray, edges: FloatArray, out: IntArray) -> None:
    """Count the edges below each value, by binary search among its feature's 255."""
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            count = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                count += step * (edges[feature, count + step - 1] < values[row, feature])
            out[row, feature] = count
