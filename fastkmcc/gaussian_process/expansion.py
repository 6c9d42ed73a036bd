"""A function as a weighted sum of kernel terms at centres and of the design's terms."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.operator import round_up_to_panels
from fastkmcc.gaussian_process.covariance import CenterKernels, Covariance, Points
from fastkmcc.serialization.schema import Array, Bounds


@dataclass(frozen=True)
class Expansion:
    """Several functions on the same centres, such as one per fold."""

    coordinates: Annotated[FloatArray, Array("kernel", "center", "feature")]
    codes: Annotated[IntArray, Array("center", "categorical", dtype=np.int32), Bounds(-1, 2**26)]
    center_weights: Annotated[FloatArray, Array("function", "center")]
    design_weights: Annotated[FloatArray, Array("function", None)]  # Of the splines, the linear terms and 1.
    # Empty, or for each categorical column a further effect by function and code. The last is for all other codes.
    category_effects: tuple[Annotated[FloatArray, Array("function", None)], ...] = ()

    def __post_init__(self) -> None:
        if self.center_weights.size == 0:
            raise ValueError("center_weights must not be empty")
        if len(self.category_effects) not in (0, self.codes.shape[1]) or not all(e.size for e in self.category_effects):
            raise ValueError("category_effects must have a non-empty array for each categorical column")

    def select_last(self) -> Expansion:
        effects = tuple(values[-1:] for values in self.category_effects)
        return Expansion(self.coordinates, self.codes, self.center_weights[-1:], self.design_weights[-1:], effects)


class ExpansionEvaluator:
    """An expansion laid out for repeated evaluation."""

    def __init__(self, covariance: Covariance, expansion: Expansion) -> None:
        self._covariance, self._weights = (
            covariance,
            np.zeros((len(expansion.center_weights), round_up_to_panels(len(expansion.codes)))),
        )
        self._weights[:, : len(expansion.codes)] = expansion.center_weights
        self._operators = CenterKernels(covariance, expansion.coordinates, expansion.codes, np.float64).operators
        splines, linear, intercepts = np.split(
            expansion.design_weights, [len(covariance.additive_variances), -1], axis=1
        )
        self._spline_table, self._linear_weights, self._intercepts = (
            covariance.basis.tabulate(splines),
            linear.T,
            intercepts.T,
        )
        # A categorical column, and its effects as (code, function). The last row, for other codes, is 0.
        self._effects = [(column, values.T) for column, values in enumerate(expansion.category_effects)]
        for column, (codes, variance) in enumerate(zip(expansion.codes.T, covariance.category_variances, strict=True)):
            is_known, size = codes >= 0, max(int(codes.max()), 0) + 2
            sums = [np.bincount(codes[is_known], weights[is_known], size) for weights in expansion.center_weights]
            self._effects.append((column, variance * np.transpose(sums)))

    def evaluate(self, points: Points, thread_count: int = 1) -> FloatArray:
        """Return an array of shape (row, function)."""
        covariance, inputs = self._covariance, points.inputs
        total = covariance.basis.evaluate(inputs.positions, self._spline_table, 0)[1].T
        for operator, rows, amplitude in zip(self._operators, points.coordinates, covariance.amplitudes, strict=True):
            total += amplitude * operator.matvec(rows, self._weights, thread_count)
        for column, effects in self._effects:
            total += effects[np.minimum(inputs.codes[:, column], len(effects) - 1)]
        return points.output_scale[:, None] * total + inputs.linear @ self._linear_weights + self._intercepts
