"""The filter on random Fourier features: constant time and memory per row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import parallel, threads, work_queue
from fastkmcc.backends.cpu.jit import aligned_empty, aligned_zeros, bind_entry_point
from fastkmcc.backends.cpu.operator import CpuKernelOperator, round_up_to_panels
from fastkmcc.backends.cpu.tiles import GROUP
from fastkmcc.online import optimizers
from fastkmcc.online.averaging import LAST, MEAN
from fastkmcc.online.first_order import FirstOrderFilter, FirstOrderState
from fastkmcc.online.fourier_loop import AMPLITUDE, learn_rows
from fastkmcc.online.settings import Settings
from fastkmcc.online.update import OK
from fastkmcc.online.weighting import SIGMA_PER_MEDIAN_ERROR
from fastkmcc.serialization.schema import Array

_learn_rows = bind_entry_point(learn_rows)
_SERIAL_QUEUE = work_queue.create_queue(1)
_BLOCK_BYTES = 2**19  # Of cosines computed at once; they fit a second-level cache.
_MIN_WORK_PER_THREAD = 3e7  # Multiply-adds; less does not amortise waking a thread and sharing the weights.


@dataclass
class FourierState(FirstOrderState):
    frequencies: Annotated[np.ndarray, Array("component", "feature")]
    phases: Annotated[np.ndarray, Array("component")]
    coef: Annotated[np.ndarray, Array(None, "component", dtype=None)]


class FourierFilter(FirstOrderFilter):
    """``phases`` are for centred rows: ``z = amplitude · cos(frequencies @ (x − offset) / bandwidth + phases)``."""

    def __init__(self, settings: Settings, frequencies: FloatArray, phases: FloatArray, amplitudes: Any = None) -> None:
        super().__init__(settings)
        self.frequencies, self.phases = frequencies, phases
        self.optimizer = optimizers.OPTIMIZERS[settings.optimizer]
        height = AMPLITUDE + 1 if self.optimizer == optimizers.SGD else optimizers.COEF_ROW_COUNT
        self.coef = aligned_zeros((height, round_up_to_panels(len(phases))), settings.dtype)
        self.coef[AMPLITUDE, : len(phases)] = math.sqrt(2 / len(phases)) if amplitudes is None else amplitudes
        self.operator = CpuKernelOperator.from_fourier_features(
            frequencies, phases, settings.dtype, np.zeros((2, frequencies.shape[1]))
        )

    @property
    def amplitudes(self) -> FloatArray:
        return self.coef[AMPLITUDE, : self.operator.count]

    def _allocate_scratch(self, *shape: int) -> tuple[FloatArray, FloatArray]:
        rows = np.empty((*shape, self.operator.panels.shape[1]), self.coef.dtype)
        return rows, aligned_empty((*shape, self.coef.shape[1]), self.coef.dtype)

    @cached_property
    def _one_row_scratch(self) -> tuple[FloatArray, FloatArray]:
        return self._allocate_scratch(1)

    def compute_phase_offsets(self, scaling: FloatArray) -> FloatArray:
        """Return the phase shifts that are equivalent to the offsets."""
        return self.frequencies @ (scaling[0] * scaling[1])

    def set_scaling(self, scaling: FloatArray) -> None:
        # Given features or a given bandwidth fix z(x), so the phases must cancel the offsets.
        if self.row_count == 0 and (self.settings.features is not None or self.settings.bandwidths is not None):
            self.phases = self.phases + self.compute_phase_offsets(scaling)
            self.operator = CpuKernelOperator.from_fourier_features(
                self.frequencies, self.phases, self.settings.dtype, scaling
            )
        self.operator.scaling = scaling

    def prepare_rows(self, row_count: int) -> None:
        """The cost per row is constant, so there is no limit."""

    def _get_loop_arguments(self) -> tuple[Any, ...]:
        operator = self.operator
        return self.state, self.optimizer, self.coef, operator.count, operator.kernel, operator.scaling, operator.panels

    def learn_chunk(self, X: FloatArray, records: FloatArray, is_predicting: bool, n_threads: int) -> int:
        count, n_features = self.operator.count, X.shape[1]
        n_threads = min(n_threads, 2 + n_features // 12)  # Only wide rows have parallel work for many threads.
        X = X[: self.operator.get_rows_per_call(count, n_threads)]
        work_per_row = count * self.operator.work_per_pair
        useful_threads = int(len(X) * work_per_row * self.coef.itemsize / 8 / _MIN_WORK_PER_THREAD)
        n_threads = min(n_threads, useful_threads)
        block = max(1, _BLOCK_BYTES // (self.coef[0].nbytes * GROUP)) * GROUP
        if n_threads > 1:
            queue, initial_count = work_queue.create_queue(n_threads, block * work_per_row), self.row_count
            scratch = self._allocate_scratch(n_threads, block)
            if parallel.run_per_thread(
                learn_rows, queue, *scratch, *self._get_loop_arguments(), X, records, is_predicting
            ):
                status, learned = int(queue[work_queue.OUTCOME]), self.row_count - initial_count
                timed_out = status == OK and learned < len(X)
                threads.BACKOFF.record(busy=timed_out and learned * work_per_row < 2 * n_threads * _MIN_WORK_PER_THREAD)
                return status
            X = X[: self.operator.get_rows_per_call(count) // 4 + 1]  # Retry the threads after these rows.
        block = min(block, len(X), GROUP * (3 + n_features // 8))  # More rows amortise loading wide frequencies.
        return _learn_rows(
            self.coef.itemsize,
            (_SERIAL_QUEUE, *self._allocate_scratch(block), *self._get_loop_arguments(), X, records, is_predicting),
        )

    def learn_one(self, X: FloatArray, records: FloatArray) -> int:
        return _learn_rows(
            self.coef.itemsize, (_SERIAL_QUEUE, *self._one_row_scratch, *self._get_loop_arguments(), X, records, False)
        )

    def compute_features(self, X: FloatArray, n_threads: int) -> FloatArray:
        """Return ``z`` for each row."""
        return self.operator.matrix(X, n_threads) * self.amplitudes

    def set_coefficients(self, weights: FloatArray, row_count: int, sigma: float) -> None:
        """Make ``weights · z`` both the last iterate and the mean, as if learned from ``row_count`` rows."""
        self.coef[[LAST, MEAN], : len(weights)] = weights * self.amplitudes
        self.state["row_count"] = row_count
        if self.settings.sigma is None:
            self.state[["sigma", "median_error"]] = sigma, sigma / SIGMA_PER_MEDIAN_ERROR

    def compute_squared_norm(self, X: FloatArray, weights: FloatArray, n_threads: int) -> float:
        size = max(GROUP, 2**20 // self.operator.count)
        parts = (
            weights[start : start + size] @ self.compute_features(X[start : start + size], n_threads)
            for start in range(0, len(X), size)
        )
        return float(np.square(sum(parts)).sum())

    def get_state(self) -> FourierState:
        arrays = self.frequencies, self.phases, self.coef[:, : self.operator.count]
        return FourierState(*self._get_shared_state(), *arrays)  # type: ignore[call-arg]

    @classmethod
    def from_state(cls, settings: Settings, stored: FourierState) -> Self:
        model = cls(settings, np.array(stored.frequencies), np.array(stored.phases))
        if len(stored.coef) != len(model.coef):
            raise ValueError(f"coef must have {len(model.coef)} rows for optimizer={settings.optimizer!r}")
        model._set_shared_state(stored)
        model.coef[:, : model.operator.count] = stored.coef.astype(settings.dtype, casting="safe")
        model.operator.scaling = np.array(stored.scaling)
        return model
