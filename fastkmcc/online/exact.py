"""The exact filter: one center per row, or a bounded dictionary."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import aligned_copy, aligned_zeros, bind_entry_point
from fastkmcc.backends.cpu.operator import CpuKernelOperator, round_up_to_panels
from fastkmcc.backends.cpu.tiles import GROUP, PANEL
from fastkmcc.online.dictionary import BUDGET, DICTIONARY_DTYPE, KEEP_ALL, WINDOW, EvictionState
from fastkmcc.online.exact_loop import MAX_BLOCK_SIZE, learn_rows
from fastkmcc.online.first_order import FirstOrderFilter, FirstOrderState
from fastkmcc.online.records import read_record, write_record
from fastkmcc.online.settings import Settings
from fastkmcc.serialization.schema import Array

_learn_rows = bind_entry_point(learn_rows)
PARALLEL_BLOCK_SIZE = 8 * MAX_BLOCK_SIZE  # Minimum rows between parallel evaluations of the prefix.
SERIAL_CHUNK_SIZE = 30 * PARALLEL_BLOCK_SIZE  # Maximum rows per chunk on one thread.
_SCRATCH_VALUES = 2**17  # Fits a second-level cache.
_MAX_WORK = 5e13  # Multiply-adds in one call: two million rows of 8 features.
_EMPTY_PREFIX = np.zeros((0, 2))


@dataclass
class ExactState(FirstOrderState):
    centers: Annotated[np.ndarray, Array(None, "feature")]  # In the units of X.
    coef: Annotated[np.ndarray, Array(2, None, dtype=None)]
    usage: Annotated[np.ndarray, Array(2, None)]
    eviction: EvictionState


def _resize_array(array: FloatArray, axis: int, length: int) -> FloatArray:
    resized = aligned_zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    resized[tuple(map(slice, array.shape))] = array
    return resized


class ExactFilter(FirstOrderFilter):
    """Slots past ``operator.count`` have coefficient 0, whatever the other arrays hold there."""

    def __init__(self, settings: Settings, n_features: int) -> None:
        super().__init__(settings)
        policy = WINDOW if settings.window else BUDGET if settings.budget else KEEP_ALL
        merge_distance = -1.0 if settings.merge_radius is None else settings.merge_radius**2
        self.dictionary = np.zeros(1, DICTIONARY_DTYPE)
        self.dictionary["policy"], self.dictionary["limit"], self.dictionary["merge_distance"] = (
            policy,
            settings.center_limit or 0,
            merge_distance,
        )
        self.is_append_only = policy == KEEP_ALL and settings.merge_radius is None
        self.centers = np.zeros((0, n_features))  # In the user's units.
        self.coef = np.zeros((2, 0), settings.dtype)
        self.usage = np.zeros((2, 0))
        self.operator = CpuKernelOperator.from_centers(
            settings.kernel, self.centers, settings.dtype, np.zeros((2, n_features))
        )

    def _allocate_scratch(self, block: int, active_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        height, dtype = self.operator.panels.shape[1], self.settings.dtype
        shapes = (block + 1, height), (1, height, PANEL), (block + 1, round_up_to_panels(active_count))
        return aligned_zeros(shapes[0], dtype), aligned_zeros(shapes[1], dtype), aligned_zeros(shapes[2], dtype)

    @cached_property
    def _one_row_scratch(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self._allocate_scratch(1, len(self.centers))

    def reserve_centers(self, row_count: int) -> None:
        """Allocate for ``row_count`` more centers."""
        limit = self.settings.center_limit or 2**62
        needed = min(self.operator.count + row_count, limit)
        if needed > len(self.centers):
            capacity = round_up_to_panels(min(max(needed, len(self.centers) * 3 // 2), limit))
            self.coef = _resize_array(self.coef, 1, capacity)
            self.operator.panels = _resize_array(self.operator.panels, 0, capacity // PANEL)
            if self.settings.budget:
                self.usage = _resize_array(self.usage, 1, capacity)
            vars(self).pop("_one_row_scratch", None)
            self.centers = _resize_array(self.centers, 0, capacity)  # Last: its length is the capacity.

    def prepare_rows(self, row_count: int) -> None:
        if self.settings.merge_radius is not None:  # Its number of centers is not known in advance.
            return
        n_centers = min(self.operator.count + row_count / 2, self.settings.center_limit or math.inf)
        if row_count * n_centers * self.operator.work_per_pair > _MAX_WORK:
            max_rows = math.sqrt(2 * _MAX_WORK / self.operator.work_per_pair)
            raise ValueError(
                f"An exact pass over {row_count:,} rows would take hours or days: the limit for this kernel and "
                f"width is {max_rows:,.0f} rows. Set a budget of a few thousand centers, or use RFFKMCC."
            )
        self.reserve_centers(row_count)

    def set_scaling(self, scaling: FloatArray) -> None:
        self.centers = self.centers.copy()
        in_use = self.centers[: self.operator.count]
        self.operator = CpuKernelOperator.from_centers(
            self.settings.kernel, in_use, self.settings.dtype, scaling, len(self.centers)
        )

    def set_coefficients(self, centers: FloatArray, coef: FloatArray, scaling: FloatArray) -> None:
        """Set the centers, coefficients and scaling of an empty filter."""
        self.reserve_centers(len(centers))
        self.centers[: len(centers)], self.coef[:, : len(centers)] = centers, coef
        self.dictionary["count"] = self.operator.count = len(centers)
        self.set_scaling(scaling)

    def _run_loop(
        self,
        scratch: tuple[FloatArray, ...],
        first: int,
        prefix_values: FloatArray,
        X: FloatArray,
        records: FloatArray,
        is_predicting: bool,
    ) -> int:
        operator, usage = self.operator, None if self.is_append_only else self.usage
        model = (
            self.state,
            self.dictionary,
            operator.kernel,
            operator.scaling,
            operator.panels,
            self.centers,
            self.coef,
            usage,
        )
        status = _learn_rows(
            (self.coef.itemsize, usage is None), model + scratch + (first, prefix_values, X, records, is_predicting)
        )
        operator.count = self.dictionary["count"].item()
        return status

    def learn_chunk(self, X: FloatArray, records: FloatArray, is_predicting: bool, n_threads: int) -> int:
        count, first, prefix_values = self.operator.count, 0, _EMPTY_PREFIX
        if self.is_append_only:
            size = PARALLEL_BLOCK_SIZE * min(1 + count // (64 * PARALLEL_BLOCK_SIZE), 4)
            size = min(size, self.operator.get_rows_per_call(count, n_threads))
            X, first = X[:size], count - count % PANEL
            with_mean = is_predicting or self.state["is_adaptive"].item()
            prefix_values = self.operator.matvec(X, self.coef[: 1 + with_mean], n_threads, first)
        else:
            X = X[: min(SERIAL_CHUNK_SIZE, self.operator.get_rows_per_call(count + SERIAL_CHUNK_SIZE))]
        self.reserve_centers(len(X))
        active_count = min(count + len(X), len(self.centers)) - first
        # A block also evaluates the kernel among its own rows, so a long one pays only if the centers exceed the cache.
        block = 2 * GROUP if active_count * X.shape[1] < _SCRATCH_VALUES // 4 else MAX_BLOCK_SIZE
        block = min(len(X), block, max(1, _SCRATCH_VALUES // (active_count * GROUP)) * GROUP)
        return self._run_loop(
            self._allocate_scratch(block, active_count), first, prefix_values, X, records[: len(X)], is_predicting
        )

    def learn_one(self, X: FloatArray, records: FloatArray) -> int:
        if self.operator.count == len(self.centers):
            self.reserve_centers(1)
        return self._run_loop(self._one_row_scratch, 0, _EMPTY_PREFIX, X, records, False)

    def compute_squared_norm(self, X: FloatArray, weights: FloatArray, n_threads: int) -> float:
        terms = CpuKernelOperator.from_centers(self.settings.kernel, X, self.settings.dtype, self.operator.scaling)
        return float(weights @ terms.matvec(X, weights[None], n_threads)[:, 0])

    def order_by_age(self, values: FloatArray) -> FloatArray:
        return np.roll(
            values[: self.operator.count], -self.dictionary["eviction_index"][0] if self.settings.window else 0, axis=0
        )

    def copy(self) -> Self:
        clone = super().copy()
        clone.dictionary, clone.usage = self.dictionary.copy(), self.usage.copy()
        if self.settings.center_limit:  # Without eviction, a copy writes only to slots that this filter does not use.
            clone.centers, clone.operator.panels = self.centers.copy(), aligned_copy(self.operator.panels)
        return clone

    def get_state(self) -> ExactState:
        count = self.operator.count
        arrays = self.centers[:count], self.coef[:, :count], self.usage[:, :count]
        return ExactState(*self._get_shared_state(), *arrays, read_record(EvictionState, self.dictionary))  # type: ignore[call-arg]

    @classmethod
    def from_state(cls, settings: Settings, stored: ExactState) -> Self:
        count, n_features = stored.centers.shape
        limit = settings.center_limit or count
        if count > limit or stored.eviction.eviction_index >= max(limit, 1):
            raise ValueError(f"the {count} centers or their eviction index exceed the window or budget")
        if stored.coef.shape[1] != count or stored.usage.shape[1] != (count if settings.budget else 0):
            raise ValueError(f"coef and usage must have one column for each of the {count} centers")
        model = cls(settings, n_features)
        model._set_shared_state(stored)
        write_record(model.dictionary, stored.eviction)
        model.set_coefficients(
            stored.centers, stored.coef.astype(settings.dtype, casting="safe"), np.array(stored.scaling)
        )
        model.usage[:, :count] = stored.usage
        return model
