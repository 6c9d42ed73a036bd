"""Dask collections as lists of ``(X, y)`` partitions, and reductions over them in a fixed order."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.blas import limit_blas_threads
from fastkmcc.estimators import validation

_FAN_IN = 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Sample(NamedTuple):
    """The rows with the smallest random keys: a uniform sample that can be merged with another."""

    keys: FloatArray
    X: FloatArray
    y: FloatArray
    row_count: int  # Of the data that it was drawn from.
    max_partition_rows: int


def merge_column_chunks(X: Any) -> da.Array | dd.DataFrame:
    """Return ``X`` with every partition holding all the columns."""
    if isinstance(X, dd.DataFrame):
        return X
    if not isinstance(X, da.Array):
        raise TypeError(
            f"X must be a Dask array or data frame, got {type(X).__name__}. "
            "For data that fits in memory, use the estimator's own fit and predict."
        )
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, got the shape {X.shape}. For one feature, pass X[:, None].")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def pair_partitions(X: da.Array | dd.DataFrame, y: Any) -> list[Delayed]:
    """Return one lazy ``(X, y)`` pair per partition, unconverted. Only the needed source columns are read."""
    if not isinstance(y, da.Array | dd.Series | dd.DataFrame):
        raise TypeError(f"y must be a Dask array or series, got {type(y).__name__}.")
    if y.ndim > 2 or (y.ndim == 2 and y.shape[1] != 1):
        raise ValueError(f"y must be one column, got {y.shape[1:]} after the rows.")
    if isinstance(X, da.Array) and isinstance(y, da.Array) and not np.isnan(X.shape[0] + y.shape[0]):
        if X.shape[0] != y.shape[0]:
            raise ValueError(f"X has {X.shape[0]:,} rows, but y has {y.shape[0]:,}.")
        y = y.rechunk({0: X.chunks[0]})
    if X.npartitions != y.npartitions:
        raise ValueError(f"X has {X.npartitions} partitions, but y has {y.npartitions}. Partition them alike.")
    if isinstance(X, da.Array) or isinstance(y, da.Array):
        return [
            dask.delayed(_make_pair)(*pair) for pair in zip(_split_collection(X), _split_collection(y), strict=True)
        ]
    # As one expression, X and y share one read of the source.
    options = {"align_dataframes": False, "enforce_metadata": False, "transform_divisions": False}
    return _split_collection(dd.map_partitions(_make_pair, X, y, meta=("pair", object), **options))


def _make_pair(X: Any, y: Any) -> tuple[Any, Any]:
    return X, y


def _split_collection(collection: Any) -> list[Delayed]:
    if isinstance(collection, da.Array):
        return collection.to_delayed(optimize_graph=False).ravel().tolist()
    # `simplify` pushes the column selection into the reader. Full optimisation would also merge partitions.
    return collection.simplify().to_delayed(optimize_graph=False)


def validate_partitions(pairs: list[Delayed]) -> list[Delayed]:
    """Return lazy pairs of finite float64 arrays, validated as a local ``fit`` validates them."""
    return [dask.delayed(_validate_pair)(pair, index) for index, pair in enumerate(pairs)]


def _validate_pair(pair: tuple[Any, Any], index: int) -> tuple[FloatArray, FloatArray]:
    X, y = pair
    if len(X) != len(y):
        raise ValueError(f"Partition {index} has {len(X):,} rows of X, but {len(y):,} of y. Partition them alike.")
    if len(X) == 0:
        return np.empty(X.shape), np.empty(0)
    try:
        target = validation.check_target(y.squeeze(axis=1) if y.ndim == 2 else y, len(X))
        return np.asarray(validation.check_features(X), np.float64), target
    except ValueError as error:
        raise ValueError(str(error).replace(" at row ", f" at partition {index}, row ", 1)) from None


def compute_sampling_keys(row_numbers: IntArray, seed: int) -> FloatArray:
    """Return a key in [0, 1) per row: a golden-ratio sequence, which is evenly spread over any range or period."""
    return (row_numbers * _GOLDEN_RATIO + np.random.default_rng(seed).random()) % 1


def reduce_in_order(parts: list[Delayed], combine: Callable[..., Any]) -> Any:
    """Compute ``combine`` over a fixed tree, so that the result does not depend on which worker ran what."""
    while len(parts) > 1:
        parts = [dask.delayed(combine)(*parts[start : start + _FAN_IN]) for start in range(0, len(parts), _FAN_IN)]
    with limit_blas_threads():  # For Dask's threads in this process; worker processes start limited.
        return parts[0].compute()


def draw_sample(partitions: list[Delayed], size: int, seed: int) -> Sample:
    """Return up to ``size`` rows, in random order, drawn uniformly from all rows."""

    def draw_with_quota(quota: int) -> Sample:
        parts = [dask.delayed(_sample_partition)(part, quota, (seed, index)) for index, part in enumerate(partitions)]
        return reduce_in_order(parts, partial(_merge_samples, size))

    # A quota of three times the average share limits traffic. Very uneven partitions need a second pass.
    quota = min(size, 3 * size // len(partitions) + 10)
    sample = draw_with_quota(quota)
    max_share = min(size, sample.row_count) * sample.max_partition_rows / max(sample.row_count, 1)
    return sample if max_share <= quota else draw_with_quota(min(size, int(2 * max_share)))


def _sample_partition(partition: tuple[FloatArray, FloatArray], quota: int, seed: tuple[int, int]) -> Sample:
    X, y = partition
    return _select_smallest_keys(Sample(np.random.default_rng(seed).random(len(y)), X, y, len(y), len(y)), quota)


def _merge_samples(size: int, *samples: Sample) -> Sample:
    keys, X, y, row_count, lengths = zip(*samples, strict=True)
    return _select_smallest_keys(
        Sample(np.concatenate(keys), np.concatenate(X), np.concatenate(y), sum(row_count), max(lengths)), size
    )


def _select_smallest_keys(sample: Sample, size: int) -> Sample:
    keys = sample.keys
    chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    chosen = chosen[np.argsort(keys[chosen])]
    return sample._replace(keys=keys[chosen], X=sample.X[chosen], y=sample.y[chosen])
