"""Exact Gaussian processes on overlapping cells of neighbouring rows. They fit what a global function leaves.

A row trains the experts of its three nearest centroids, and is predicted by the nearest two, with weights that vanish
where an expert stops being one of them. The prediction is therefore continuous.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.gaussian_process.conditioning import DenseSystem
from fastkmcc.gaussian_process.covariance import Covariance, Points
from fastkmcc.gaussian_process.execution import Execution, TransientCaches, split_rows
from fastkmcc.gaussian_process.expansion import Expansion, ExpansionEvaluator
from fastkmcc.gaussian_process.partition import partition_rows
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.serialization.schema import Array, Bounds

_CELL_ROWS, _MAX_EXPERT_ROWS, _OVERLAP = 240, 1400, 3
_MAX_CACHED_VALUES = 2**23
_PROBE_COUNT, _PROBED_FROM_ROWS, _MIN_PROBE_Z_SCORE = 10, 40_000, 2.0


def _route_rows(coordinates: FloatArray, centroids: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return each row's nearest centroids, their squared distances up to a constant, and the experts' weights."""
    nearest, distances = np.empty((len(coordinates), _OVERLAP), np.intp), np.empty((len(coordinates), _OVERLAP))
    norms = np.vecdot(centroids, centroids)
    for rows in split_rows(len(coordinates), len(centroids)):
        matrix = norms - 2 * coordinates[rows] @ centroids.T
        for rank in range(_OVERLAP):
            nearest[rows, rank] = matrix.argmin(axis=1)
            cells = np.arange(len(matrix)), nearest[rows, rank]
            distances[rows, rank], matrix[cells] = matrix[cells], np.inf
    margins = distances[:, -1:] - distances + np.append(np.full(_OVERLAP - 1, 1e-12), 0)
    return (
        nearest,
        distances + np.vecdot(coordinates, coordinates)[:, None],
        margins / margins.sum(axis=1, keepdims=True),
    )


def _group_by_expert(nearest: IntArray) -> list[tuple[int, IntArray, IntArray]]:
    """Return each expert in ``nearest`` with the rows and the columns at which it occurs."""
    if len(nearest) == 1:
        return [(int(expert), np.zeros(1, np.intp), np.array([rank])) for rank, expert in enumerate(nearest[0])]
    order = np.argsort(nearest.ravel(), kind="stable")
    experts, starts = np.unique(nearest.ravel()[order], return_index=True)
    return [
        (int(expert), *np.divmod(part, nearest.shape[1]))
        for expert, part in zip(experts, np.split(order, starts[1:]), strict=True)
    ]


@dataclass(frozen=True)
class LocalExperts(TransientCaches):
    table: Annotated[FloatArray, Array("local_row", "column", finite=False)]
    centroids: Annotated[FloatArray, Array("expert", None)]
    stops: Annotated[IntArray, Array("expert", dtype=np.int64), Bounds(0)]  # The end of each expert's members.
    members: Annotated[IntArray, Array("member", dtype=np.int32), Bounds(0)]
    member_weights: Annotated[FloatArray, Array("member")]
    design_weights: Annotated[FloatArray, Array("expert", None)]

    def __post_init__(self) -> None:
        is_ordered = (
            len(self.stops) >= _OVERLAP and (np.diff(self.stops) >= 0).all() and self.stops[-1] == len(self.members)
        )
        if not is_ordered or self.members.max(initial=0) >= len(self.table):
            raise ValueError("stops and members must index the stored rows")

    @cached_property
    def _cache(self) -> dict[str | int, Any]:
        return {}

    def evaluate(self, covariance: Covariance, points: Points, execution: Execution) -> FloatArray:
        if "centers" not in self._cache:
            chunks = split_rows(len(self.table), 4 * len(covariance.origin))
            embedded = (covariance.embed(covariance.basis.transform(self.table[rows])) for rows in chunks)
            parts, codes = zip(*((chunk.coordinates, chunk.inputs.codes) for chunk in embedded), strict=True)
            self._cache["centers"] = np.concatenate(parts, axis=1), np.concatenate(codes)
        coordinates, codes = self._cache["centers"]
        nearest, _, weights = _route_rows(
            covariance.compute_metric_coordinates(points.coordinates, points.inputs.codes), self.centroids
        )
        corrections = np.zeros((len(nearest), _OVERLAP - 1))

        def evaluate_expert(group: tuple[int, IntArray, IntArray]) -> None:
            expert, rows, ranks = group
            span = slice(self.stops[expert - 1] if expert else 0, self.stops[expert])
            if len(members := self.members[span]):
                evaluator = self._cache.get(expert)
                if evaluator is None:
                    expansion = Expansion(
                        coordinates[:, members],
                        codes[members],
                        self.member_weights[None, span],
                        self.design_weights[None, expert],
                    )
                    evaluator = ExpansionEvaluator(covariance, expansion)
                    if coordinates.size < _MAX_CACHED_VALUES:
                        self._cache[expert] = evaluator
                corrections[rows, ranks] = evaluator.evaluate(points.take(rows))[:, 0]

        list(execution.map(evaluate_expert, _group_by_expert(nearest[:, :-1])))
        return np.vecdot(corrections, weights[:, :-1])


class ResidualProblem(NamedTuple):
    covariance: Covariance
    data: TrainingSet
    residuals: FloatArray  # (fold + 1, row): of the global function without each fold, then with all rows.
    extra_variance: FloatArray
    dtype: type

    def condition(self, rows: IntArray) -> tuple[Expansion, FloatArray]:
        system = DenseSystem(self.covariance, self.data.take(rows), self.dtype)
        return system.condition(self.residuals[-1, rows], self.extra_variance[rows], self.residuals[:-1, rows])


def _has_local_structure(
    problem: ResidualProblem, coordinates: FloatArray, rng: np.random.Generator, execution: Execution
) -> bool:
    """Return whether experts at a few random rows predict the out-of-fold residuals beyond chance."""
    norms = np.vecdot(coordinates, coordinates)

    def probe(anchor: int) -> FloatArray:
        distances = norms - 2 * (coordinates @ coordinates[anchor])
        rows = np.argpartition(distances, _OVERLAP * _CELL_ROWS)[: _OVERLAP * _CELL_ROWS]
        is_inlier = problem.extra_variance[rows] < 1
        return problem.condition(rows)[1] * problem.residuals[problem.data.folds[rows], rows] * is_inlier

    products = np.concatenate(list(execution.map(probe, rng.integers(len(coordinates), size=_PROBE_COUNT))))
    # Each pair of rows contributes to two products, which doubles the variance of their sum.
    return bool(products.sum() > _MIN_PROBE_Z_SCORE * np.sqrt(2 * products @ products))


def fit_local_experts(
    problem: ResidualProblem, coordinates: FloatArray, rng: np.random.Generator, execution: Execution
) -> tuple[LocalExperts | None, FloatArray]:
    """Return the experts and their out-of-fold corrections. A large table without local structure gets none."""
    row_count = len(coordinates)
    if row_count >= _PROBED_FROM_ROWS and not _has_local_structure(problem, coordinates, rng, execution):
        return None, np.zeros(row_count)
    cells = partition_rows(coordinates, max(_OVERLAP, row_count // _CELL_ROWS), rng)
    centroids = np.array([coordinates[rows].mean(axis=0, dtype=np.float64) for rows in cells])
    nearest, distances, weights = _route_rows(coordinates, centroids)
    corrections = np.zeros(nearest.shape)
    members, member_weights = [np.zeros(0, np.intp)] * len(cells), [np.zeros(0)] * len(cells)
    design_weights = np.zeros((len(cells), len(problem.covariance.design_scales)))

    def fit_expert(group: tuple[int, IntArray, IntArray]) -> None:
        expert, rows, ranks = group
        kept = np.lexsort([distances[rows, ranks], ranks])[:_MAX_EXPERT_ROWS]
        expansion, corrections[rows[kept], ranks[kept]] = problem.condition(rows[kept])
        members[expert], member_weights[expert] = rows[kept], expansion.center_weights[0]
        design_weights[expert] = expansion.design_weights[0]

    for index, _ in enumerate(execution.map(fit_expert, _group_by_expert(nearest))):
        execution.report_progress(index / len(cells))
    stops = np.cumsum([len(rows) for rows in members])
    experts = LocalExperts(
        np.array(problem.data.table),
        centroids,
        stops,
        np.concatenate(members).astype(np.int32),
        np.concatenate(member_weights),
        design_weights,
    )
    return experts, np.vecdot(corrections, weights)
