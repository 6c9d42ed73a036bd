"""The CPU's ``KernelOperator``: centres or Fourier features, laid out in panels for the tile loop."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import parallel, tiles
from fastkmcc.backends.cpu.jit import Compiled, aligned_zeros, as_read_only
from fastkmcc.backends.cpu.tiles import GROUP, PANEL, scale_rows
from fastkmcc.backends.formulas import COSINE, USER, convert_to_turns, create_kernel_record
from fastkmcc.backends.interface import KernelOperator, SupportsKernelRecord

# Work is counted in multiply-adds; one core does about 10¹⁰ per second.
_FORMULA_WORK = 16  # A kernel's formula, for one pair.
_USER_KERNEL_WORK = 20_000  # A user's function, which may be interpreted.
_MAX_WORK_PER_CALL = 3e9  # Ctrl-C waits for a compiled call to return.
_MIN_WORK_PER_THREAD = 1e6  # Less takes no longer than waking a thread.
_MAX_VALUES_PER_CALL = 2**18  # Of scaled rows, so that they stay in cache.


def round_up_to_panels(count: int) -> int:
    """Round up to whole panels."""
    return -(-count // PANEL) * PANEL


def make_unit_scaling(n_features: int) -> FloatArray:
    """Return the ``scaling`` that leaves rows unchanged."""
    return np.array([np.zeros(n_features), np.ones(n_features)])


def pack_panels(rows: FloatArray, capacity: int, dtype: DTypeLike) -> FloatArray:
    """Lay rows out feature-major, with zeros up to ``capacity``."""
    panels = aligned_zeros((round_up_to_panels(capacity) // PANEL, rows.shape[1], PANEL), dtype)
    full_count, remainder = divmod(len(rows), PANEL)
    panels[:full_count] = rows[: full_count * PANEL].reshape(full_count, PANEL, rows.shape[1]).transpose(0, 2, 1)
    if remainder:
        panels[full_count, :, :remainder] = rows[full_count * PANEL :].T
    return panels


def _count_paired_panels(frequencies: FloatArray, phases: FloatArray) -> int:
    """Return how many leading panels come in pairs: cosines, then the sines of the same angles."""
    n_pairs = len(phases) // (2 * PANEL)
    frequency_pairs = frequencies[: 2 * PANEL * n_pairs].reshape(n_pairs, 2, PANEL * frequencies.shape[1])
    angles = phases[: 2 * PANEL * n_pairs].reshape(n_pairs, 2, PANEL)
    rounding = np.spacing(np.abs(angles[:, 0]) + math.pi)  # An offset may have been added to both phases.
    quarter_turn_apart = np.abs(angles[:, 0] - angles[:, 1] - math.pi / 2) <= 2 * rounding
    paired = (frequency_pairs[:, 0] == frequency_pairs[:, 1]).all(axis=1) & quarter_turn_apart.all(axis=1)
    return 2 * [*paired.tolist(), False].index(False)


@dataclass
class CpuKernelOperator(KernelOperator):
    """Functions ``K(centre, ·)`` or ``cos(frequency · x + phase)``, of which the first ``count`` are in use."""

    kernel: FloatArray  # A `formulas.KERNEL_RECORD`.
    scaling: FloatArray  # Each feature's offset, then 1 / its bandwidth; applied in float64, before any cast.
    panels: FloatArray
    count: int
    owner: Any = None  # Keeps a user's compiled kernel alive.

    def __post_init__(self) -> None:
        tiles.link_tile_loop(self.kernel, self.panels)

    @classmethod
    def from_centers(
        cls,
        kernel: SupportsKernelRecord,
        centers: FloatArray,
        dtype: DTypeLike,
        scaling: FloatArray | None = None,
        capacity: int = 0,
    ) -> Self:
        """As in ``KernelOperator``, with panels allocated for at least ``capacity`` centres."""
        scaling = make_unit_scaling(centers.shape[1]) if scaling is None else scaling
        rows = np.empty((len(centers), centers.shape[1] + 1), dtype)
        scale_rows(as_read_only(centers), scaling, rows)
        panels = pack_panels(rows, max(capacity, len(rows)), dtype)
        return cls(kernel.create_record(np.dtype(dtype)), scaling, panels, len(rows), kernel)

    @classmethod
    def from_fourier_features(
        cls, frequencies: FloatArray, phases: FloatArray, dtype: DTypeLike, scaling: FloatArray
    ) -> Self:
        turns = convert_to_turns(frequencies, phases)
        kernel = create_kernel_record(COSINE, paired=_count_paired_panels(frequencies, phases))
        return cls(kernel, scaling, pack_panels(turns, len(turns), dtype), len(turns))

    def replace_kernel(self, kernel: SupportsKernelRecord) -> Self:
        """Return the operator of another kernel on the same centres, without packing them again."""
        return replace(self, kernel=kernel.create_record(self.panels.dtype), owner=kernel)

    @property
    def work_per_pair(self) -> int:
        return self.panels.shape[1] + (_USER_KERNEL_WORK if self.kernel["kind"][0] == USER else _FORMULA_WORK)

    def get_rows_per_call(self, count: int, n_threads: int = 1, max_rows: float = math.inf) -> int:
        """Return how many rows one compiled call should take against ``count`` centres."""
        work_limited_rows = n_threads * _MAX_WORK_PER_CALL / (max(count, 1) * self.work_per_pair)
        return max(1, int(min(work_limited_rows, max_rows) // (GROUP * n_threads))) * GROUP * n_threads

    def _run_in_chunks(
        self, tile_loop: Compiled, X: FloatArray, out: FloatArray, n_threads: int, count: int, *arguments: FloatArray
    ) -> None:
        """Run ``tile_loop`` over chunks of ``X``, each on as many threads as its work justifies."""
        if self.kernel["interpreted"][0]:  # It holds the GIL, and a parallel loop would lose its KeyboardInterrupt.
            n_threads = 1
        chunk_size = self.get_rows_per_call(count, n_threads, _MAX_VALUES_PER_CALL / self.panels.shape[1])
        work_per_row, model = count * self.work_per_pair, (self.kernel, self.panels, count, *arguments)
        for start in range(0, len(X), chunk_size):
            chunk = as_read_only(X[start : start + chunk_size])
            rows = np.empty((len(chunk), chunk.shape[1] + 1), self.panels.dtype)
            useful_threads = min(len(rows) // GROUP, int(len(rows) * work_per_row / _MIN_WORK_PER_THREAD))
            thread_count, chunk_out = min(n_threads, useful_threads), out[start : start + chunk_size]
            parallel.run_tile_loop(thread_count, tile_loop, chunk, self.scaling, rows, chunk_out, *model)

    def matrix(self, X: FloatArray, n_threads: int = 1) -> FloatArray:
        out = aligned_zeros((len(X), round_up_to_panels(self.count)), self.panels.dtype)
        self._run_in_chunks(tiles.matrix, X, out, n_threads, self.count)
        return out[:, : self.count]

    def matvec(self, X: FloatArray, coef: FloatArray, n_threads: int = 1, count: int | None = None) -> FloatArray:
        count = self.count if count is None else count
        has_layout = coef.dtype == self.panels.dtype and coef.flags.c_contiguous and coef.flags.writeable
        is_padded = coef.shape[1] >= round_up_to_panels(count) and (count == self.count or count % PANEL == 0)
        if not (has_layout and is_padded):  # The tile loop reads whole vectors, which must be zero past `count`.
            padded = aligned_zeros((len(coef), round_up_to_panels(count)), self.panels.dtype)
            padded[:, :count] = coef[:, :count]
            coef = padded
        out = np.zeros((len(X), len(coef)))
        self._run_in_chunks(tiles.evaluate, X, out, n_threads, count, coef)
        return out
