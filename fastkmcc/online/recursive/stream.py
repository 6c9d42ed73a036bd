"""The recursive filter with causal calibration.

The stream keeps its latest rows. After 1, 2, 4, … 256 rows it calibrates on them, resets the bank and replays them.
From then on it checks the scales every 256 rows, and repeats that only if one is wrong by a large factor.
"""

import copy
from itertools import pairwise
from typing import Any

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.online.calibration import sample_row_indices
from fastkmcc.online.recursive import loop, scaling
from fastkmcc.online.recursive.bank import KalmanBank
from fastkmcc.online.recursive.features import draw_frequencies
from fastkmcc.online.recursive.state import HISTORY_LENGTH, RecursiveSettings, RecursiveState

_WARMUP_LENGTH = 256
_CALIBRATION_SAMPLE_SIZE = 8192
_CHUNK_SIZE = 4096
_MAX_TARGET_SHRINKAGE = 1000.0
_MAX_TARGET_GROWTH = 4.0
_PILOT_LENGTH = 512
_SUSPECT_FRACTION = 0.35


def stack_rows(X: FloatArray, y: FloatArray | float = np.nan, weights: FloatArray | None = None) -> FloatArray:
    """Return the layout that the compiled loop takes: the columns, the target and the sample weight."""
    rows = np.empty((len(X), X.shape[1] + 2))
    rows[:, :-2], rows[:, -2], rows[:, -1] = X, y, 1.0 if weights is None else weights
    return rows


class RecursiveStream:
    """The ``OnlineFilter`` behind ``RecursiveKMCC``. A column holds numbers or the slots of labels; NaN is missing."""

    def __init__(self, bank: KalmanBank, seed: int) -> None:
        self.bank, self.seed = bank, seed
        self.row_count = self.next_shrink_index = 0
        self.history = np.zeros((HISTORY_LENGTH, len(bank.columns) + 2))

    def extend(self, column_slots: list[int], slot_keys: list[list[int]]) -> None:
        """Add the columns and slots that the bank lacks. ``slot_keys`` seed the frequencies."""
        bank, settings = self.bank, self.bank.settings
        if added_count := len(column_slots) - len(bank.columns):
            self.history = np.insert(self.history, [len(bank.columns)] * added_count, np.nan, axis=1)
        bank.set_columns(column_slots)
        if new_keys := slot_keys[len(bank.frequencies) :]:
            bank.add_slots(draw_frequencies(settings.smoothness, settings.n_components, self.seed, new_keys))

    def fit(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, order: IntArray | None, is_static: bool
    ) -> None:
        """Calibrate an empty stream on all rows, then learn each once, in ``order`` if it is given."""
        sample, is_robust = sample_row_indices(len(y), _CALIBRATION_SAMPLE_SIZE), self.bank.settings.sigma is None
        self._calibrate(X[sample], y if order is None else y[order])
        self._mark_labels(X)
        self.bank.scalars["is_static"] = is_static
        for start in range(0, len(y), _CHUNK_SIZE):
            part = slice(start, start + _CHUNK_SIZE) if order is None else order[start : start + _CHUNK_SIZE]
            rows = stack_rows(X[part], y[part], None if weights is None else weights[part])
            self._append_history(rows)
            if start == 0 and is_static and is_robust:
                self._defer_suspect_rows(rows[:_PILOT_LENGTH])
            self.bank.process_all(rows, loop.LEARN)
        self.bank.scalars[["is_static", "needs_calibration"]] = False, False

    def _defer_suspect_rows(self, rows: FloatArray) -> None:
        """Move the rows with large residuals under a pilot fit toward the end, as an empty model accepts any target."""
        positions = np.linspace(0, 1, len(rows))

        def defer_largest(errors: FloatArray) -> FloatArray:
            is_suspect = errors > np.quantile(errors, 1 - _SUSPECT_FRACTION)
            return rows[np.argsort(np.where(is_suspect, 0.3 + 0.7 * positions, positions), kind="stable")]

        pilot = self.bank.copy()
        pilot.process_all(defer_largest(np.abs(rows[:, -2] - pilot.scalars["target_center"])), loop.LEARN)
        rows[:] = defer_largest(np.abs(rows[:, -2] - pilot.process_all(rows, loop.PREDICT)[:, loop.PREDICTION]))

    def learn(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, out: FloatArray | None, n_threads: int = 1
    ) -> None:
        for start in range(0, len(y), _CHUNK_SIZE):
            part = slice(start, start + _CHUNK_SIZE)
            outputs = self.learn_and_score(stack_rows(X[part], y[part], None if weights is None else weights[part]))
            if out is not None:
                out[part] = outputs[:, loop.PREDICTION]

    def learn_and_score(self, rows: FloatArray, coverage: float = 0.0) -> FloatArray:
        """Learn stacked rows, and return each one's prior outputs. A NaN target or a weight of 0 changes no state."""
        is_learned = ~np.isnan(rows[:, -2]) & (rows[:, -1] > 0)
        boundaries = [0, *(np.flatnonzero(np.diff(is_learned)) + 1).tolist(), len(rows)]
        out = np.empty((len(rows), loop.OUTPUT_COUNT))
        for start, stop in pairwise(boundaries):
            if is_learned[start:stop].any():
                while start < stop:
                    start += self.learn_segment(rows[start:stop], out[start:stop], coverage)
            else:
                out[start:stop] = self.score(rows[start:stop], coverage)
        return out

    def learn_segment(self, rows: FloatArray, out: FloatArray, coverage: float = 0.0) -> int:
        """Learn rows up to the next check of the scales, and return their number."""
        count = self.row_count
        next_check = (
            1 << count.bit_length() if count < _WARMUP_LENGTH else (count // _WARMUP_LENGTH + 1) * _WARMUP_LENGTH
        )
        done = self.bank.process(rows[: next_check - count], out, loop.LEARN, coverage, count)
        if count < 2:
            _mark_uninformed(out[:done])
        self._append_history(rows[:done])
        if self.row_count == next_check or (
            self.row_count % loop.CHECK_INTERVAL == 0 and self.bank.scalars["needs_calibration"][0]
        ):
            self._check_scales()
        return done

    def predict(self, X: FloatArray, n_threads: int = 1) -> FloatArray:
        return self.evaluate(X, loop.PREDICT)[:, loop.PREDICTION].copy()

    def evaluate(self, X: FloatArray, mode: int, coverage: float = 0.0) -> FloatArray:
        """Return the outputs for rows without targets."""
        out = np.empty((len(X), loop.OUTPUT_COUNT))
        for start in range(0, len(X), _CHUNK_SIZE):
            rows = stack_rows(X[start : start + _CHUNK_SIZE])
            is_scored = mode == loop.SCORE
            out[start : start + _CHUNK_SIZE] = (
                self.score(rows, coverage) if is_scored else self.bank.process_all(rows, mode)
            )
        return out

    def score(self, rows: FloatArray, coverage: float = 0.0) -> FloatArray:
        """Return the outputs for stacked rows, and change no state. The probability is NaN without a target."""
        is_missing = np.isnan(rows[:, -2])
        rows = rows.copy()
        rows[is_missing, -2] = 0.0
        out = self.bank.process_all(rows, loop.SCORE, coverage)
        if self.row_count < 2:
            _mark_uninformed(out)
        out[is_missing, loop.OUTLIER_PROBABILITY] = np.nan
        return out

    def _append_history(self, rows: FloatArray) -> None:
        if len(rows) == 1:
            self.history[self.row_count % HISTORY_LENGTH] = rows[0]
        else:
            indices = (self.row_count + np.arange(len(rows))[-HISTORY_LENGTH:]) % HISTORY_LENGTH
            self.history[indices] = rows[-HISTORY_LENGTH:]
        self.row_count += len(rows)

    def _mark_labels(self, X: FloatArray) -> None:
        slots = X[:, self.bank.columns["slot"] < 0]
        self.bank.is_slot_seen[slots[(slots >= 0) & (slots < len(self.bank.is_slot_seen))].astype(np.intp)] = True

    def _calibrate(self, X: FloatArray, y: FloatArray) -> None:
        statistics = scaling.compute_column_statistics(X)
        scaling.set_distance_scale(self.bank, X, statistics)
        scaling.set_column_scales(self.bank, statistics, np.ones(X.shape[1], bool))
        self.bank.reset(*scaling.compute_target_scale(y))

    def _check_scales(self) -> None:
        bank = self.bank
        rows = self.history[np.arange(max(self.row_count - HISTORY_LENGTH, 0), self.row_count) % HISTORY_LENGTH]
        X, y = rows[:, :-2], rows[:, -2]
        if self.row_count <= _WARMUP_LENGTH:
            self._calibrate(X, y)
            needs_replay = True
        else:
            has_auto_scales = bank.settings.bandwidths is None or bank.settings.sigma is None
            needs_replay = (has_auto_scales or bank.scalars["needs_calibration"][0]) and self._update_scales(X, y)
        if needs_replay:
            bank.process_all(rows, loop.LEARN)
        bank.scalars["needs_calibration"] = False

    def _update_scales(self, X: FloatArray, y: FloatArray) -> bool:
        """Scale what has started to vary, and replace stale scales. Return whether that reset the bank."""
        bank, statistics = self.bank, scaling.compute_column_statistics(X)
        is_too_small, is_too_large, deviation = scaling.find_stale_scales(bank, statistics)
        target_scale, spread = scaling.compute_target_scale(y), bank.scalars["target_spread"].item()
        # A target that rests at one value, such as zero power, has not changed its scale.
        is_target_tracked = bank.settings.sigma is None and np.count_nonzero(y == target_scale[0]) < len(y) // 2
        # A machine that alternates between idling and running must not cause a reset in every cycle.
        may_shrink = self.row_count >= self.next_shrink_index
        is_too_large &= may_shrink
        has_target_shrunk = is_target_tracked and may_shrink and target_scale[1] < spread / _MAX_TARGET_SHRINKAGE
        if is_too_large.any() or has_target_shrunk:
            self.next_shrink_index = 4 * self.row_count
        # The coefficients of an unscaled column are still at their prior, so scaling it needs no reset.
        scaling.set_column_scales(bank, statistics, bank.columns["inverse_bandwidth"] == 0)
        needs_reset = bool(is_too_small.any() or is_too_large.any() or has_target_shrunk)
        if needs_reset:
            scaling.set_column_scales(bank, statistics._replace(deviation=deviation), is_too_small)
            scaling.set_column_scales(bank, statistics, is_too_large)
            bank.reset(*target_scale)
        elif spread == 0 and target_scale[1]:
            bank.set_target_scale(*target_scale)
        elif target_scale[1] > _MAX_TARGET_GROWTH * spread:
            bank.scalars["target_spread"] = target_scale[1]
        return needs_reset

    def copy(self) -> RecursiveStream:
        clone = copy.copy(self)
        clone.bank, clone.history = self.bank.copy(), self.history.copy()
        return clone

    def get_state(self) -> RecursiveState:
        return RecursiveState(self.bank.get_state(), self.seed, self.row_count, self.next_shrink_index, self.history)

    @classmethod
    def from_state(cls, settings: RecursiveSettings, stored: RecursiveState) -> RecursiveStream:
        stream = cls(KalmanBank.from_state(settings, stored.bank), stored.seed)
        rows = stored.history[: stored.row_count]
        if rows.shape[1] != stream.history.shape[1] or not (
            np.isfinite(rows[:, -2:]).all() and (rows[:, -1] > 0).all()
        ):
            raise ValueError("each row of history must hold the columns, a finite target and a positive weight")
        stream.row_count, stream.next_shrink_index = stored.row_count, stored.next_shrink_index
        stream.history = np.array(stored.history)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        # `from_state` copies every array, so a model loaded from a read-only memory map can continue to learn.
        return RecursiveStream.from_state, (self.bank.settings, self.get_state())

    def __copy__(self) -> RecursiveStream:
        clone = object.__new__(RecursiveStream)
        clone.__dict__.update(self.__dict__)
        return clone


def _mark_uninformed(out: FloatArray) -> None:
    """Fewer than two rows give no error scale: the interval is unbounded, and no target is an outlier."""
    out[:, loop.HALF_WIDTH], out[:, loop.OUTLIER_PROBABILITY] = np.inf, 0.0
