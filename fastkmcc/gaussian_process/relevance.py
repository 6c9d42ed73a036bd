"""How much each column matters to a fitted mean function."""

from dataclasses import replace

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.evaluation.importance import MAX_PERMUTED_COLUMNS, compute_permutation_changes
from fastkmcc.gaussian_process.covariance import Covariance
from fastkmcc.gaussian_process.execution import Execution
from fastkmcc.gaussian_process.features import NUMERIC
from fastkmcc.gaussian_process.model import MeanFunction

_KERNEL_VALUE_BUDGET = 4e6
_MIN_ROWS, _MAX_ROWS = 32, 500


def measure_columns(mean: MeanFunction, table: FloatArray, execution: Execution) -> FloatArray:
    """Return the mean squared change of the transformed prediction when each column is permuted.

    The bandwidths alone would mislead: a linear trend has a long one, however strong it is. They select the columns to
    measure in a wide table. Local experts are left out. The rows of ``table`` must be in random order.
    """
    mean = replace(mean, members=tuple(replace(member, experts=None) for member in mean.members))
    basis = mean.members[0].covariance.basis
    used = np.union1d(basis.column, basis.categorical_columns)
    spans = np.bincount(basis.column, _compute_spans(mean.members[0].covariance, table), table.shape[1])
    columns = used[np.argsort(-spans[used], kind="stable")[:MAX_PERMUTED_COLUMNS]]
    affordable = _KERNEL_VALUE_BUDGET / (len(columns) * sum(member.center_count for member in mean.members))
    sample = table[: int(np.clip(affordable, _MIN_ROWS, _MAX_ROWS))]
    return compute_permutation_changes(lambda rows: mean.predict(rows).centers, sample, columns, execution.map)


def compute_bandwidths(mean: MeanFunction, table: FloatArray) -> FloatArray:
    """Return the distance along each column, in its units, that spans one bandwidth; infinite if it is not used."""
    basis = mean.members[0].covariance.basis
    spans = np.mean([_compute_spans(member.covariance, table) for member in mean.members], axis=0)
    # A numeric column has one scale; its indicator of missing cells has no unit.
    is_counted = (basis.level == NUMERIC) | ~np.isin(basis.column, basis.column[basis.level == NUMERIC])
    inverses = np.zeros(table.shape[1])
    np.maximum.at(inverses, basis.column[is_counted], (spans / basis.scale)[is_counted])
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / inverses


def _compute_spans(covariance: Covariance, table: FloatArray) -> FloatArray:
    """Return each feature's standard deviation in bandwidths, averaged over the kernels by their amplitudes."""
    spans = covariance.embed(covariance.basis.transform(table[:_MAX_ROWS])).warped.std(axis=1)
    if covariance.mixing.size:
        spans[0] *= np.linalg.norm(np.eye(len(covariance.mixing)) + covariance.mixing, axis=1)
    return np.sqrt(np.average(spans**2, axis=0, weights=covariance.amplitudes))
