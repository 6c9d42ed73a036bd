"""A first-order filter with causal calibration of its automatic settings.

A stream starts in a *warm-up*: it buffers its rows, and after 1, 2, 4, … of them it calibrates on the buffer and
replays it. When a constant column or target starts varying, another warm-up gives it a scale, starting from the current
model. So does a detected change other than a level shift, because the inputs may have exceeded their scales.
"""

import copy
import struct
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import as_read_only
from fastkmcc.online import calibration, one_feature, update
from fastkmcc.online.exact import ExactFilter, ExactState
from fastkmcc.online.factory import create_filter, restore_filter
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.fourier import FourierState
from fastkmcc.online.ordering import choose_row_order
from fastkmcc.online.settings import Settings
from fastkmcc.online.training_loop import configure_filter, fit_chunks, handle_status
from fastkmcc.serialization.schema import Array

# Features, targets, sample weights, and the output array for predictions.
type Batch = tuple[FloatArray, FloatArray, FloatArray | None, FloatArray | None]

PACKING_ERRORS = (TypeError, ValueError, struct.error)

_MIN_WARMUP_LENGTH = 256
_MAX_WARMUP_LENGTH = 4096
_SCAN_LENGTH = 4096


@dataclass
class WarmupState:
    base: ExactState | FourierState
    rows: Annotated[np.ndarray, Array(None, None)]


@dataclass
class StreamState:
    filter: ExactState | FourierState
    warmup: WarmupState | None

    def __post_init__(self) -> None:
        if self.warmup and self.warmup.rows.shape[1] != self.filter.scaling.shape[1] + 2:
            raise ValueError("each warm-up row must hold the features, a target and a weight")


@dataclass
class _Warmup:
    base: FirstOrderFilter  # The model before the buffered rows. It is never modified.
    chunks: list[FloatArray] = field(default_factory=list)  # Each row holds features, target and weight.
    row_count: int = 0
    next_calibration: int = 1


class FirstOrderStream:
    """The ``OnlineFilter`` behind ``ExactKMCC`` and ``RFFKMCC``."""

    def __init__(self, settings: Settings, model: FirstOrderFilter, warmup: _Warmup | None) -> None:
        self.settings, self.warmup = settings, warmup
        self.n_features = model.operator.scaling.shape[1]
        # Buffers for one row, in the layout of a warm-up's chunks.
        self._row = np.ones((1, self.n_features + 2))
        self._features, self._X = self._row[0, :-2], as_read_only(self._row[:, :-2])
        self._records = np.ones((1, update.COLUMN_COUNT))
        # Writes through a memoryview are several times faster than through numpy.
        self._feature_bytes, self._record = self._features.data.cast("B"), self._records[0].data
        self._pack = struct.Struct(f"{self.n_features}d").pack
        self._set_filter(model)

    @classmethod
    def start(cls, settings: Settings, n_features: int) -> FirstOrderStream:
        model = create_filter(settings, n_features)
        configure_filter(model)
        return cls(settings, model, _Warmup(model.copy()))

    @classmethod
    def fit(
        cls, settings: Settings, X: FloatArray, y: FloatArray, weights: FloatArray | None, n_threads: int
    ) -> FirstOrderStream:
        """Calibrate on all rows, then learn each once."""
        model = create_filter(settings, X.shape[1])
        is_order_dependent = settings.average != "auto" or settings.forgetting or settings.window
        shuffle = False if settings.shuffle is None and is_order_dependent else settings.shuffle
        order = choose_row_order(X, y, shuffle, settings.seed)
        _calibrate_filter(model, X, y, min_count=1, order=order)
        calibration.warn_if_too_narrow(settings, X)
        configure_filter(model, row_count=len(X))
        surrogate = one_feature.create_surrogate(model, X)
        if surrogate is None:
            model.prepare_rows(len(X))
        weights = _mask_idle_rows(settings, X, y, weights)
        fit_chunks(surrogate or model, X, y, weights, None, n_threads, is_stream=False, order=order)
        if surrogate and isinstance(model, ExactFilter):
            surrogate.transfer_coefficients(model, X if order is None else X[order])
        configure_filter(model)
        return cls(settings, model, None)

    def _set_filter(self, model: FirstOrderFilter) -> None:
        """Make ``model`` current, and record which of its columns and its target are still constant."""
        self.filter, scaling = model, model.operator.scaling
        self._constant_columns = (scaling[1] == 0).nonzero()[0]
        self._constant_values = scaling[0, self._constant_columns]
        self._constant_target = _get_constant_target(model)
        self._has_constants = len(self._constant_columns) > 0 or self._constant_target is not None

    @property
    def row_count(self) -> int:
        return self.filter.row_count

    def copy(self) -> FirstOrderStream:
        clone = copy.copy(self)
        clone.filter = self.filter.copy()
        if self.warmup:
            clone.warmup = copy.copy(self.warmup)
            clone.warmup.chunks = list(self.warmup.chunks)
        return clone

    def update_settings(self, settings: Settings) -> None:
        """Continue with another step, σ or forgetting."""
        self.settings = self.filter.settings = settings
        configure_filter(self.filter)
        if self.warmup:
            self.warmup.base = self.warmup.base.copy()
            self.warmup.base.settings = settings

    def predict(self, X: FloatArray, n_threads: int) -> FloatArray:
        return self.filter.predict(X, n_threads)

    def learn(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, out: FloatArray | None, n_threads: int
    ) -> None:
        """Learn rows of positive weight, and write each one's prior prediction to ``out`` if it is given."""
        self.filter.prepare_rows(len(X))
        start = 0
        while start < len(X):
            batch = _slice_batch((X, y, weights, out), slice(start, None))
            if self.warmup:
                start += self._fit_warmup(self.warmup, batch, n_threads)
            else:
                start += self._fit_steady_state(batch, n_threads)

    def _fit_steady_state(self, batch: Batch, n_threads: int) -> int:
        """Learn rows up to the next warm-up, and return their number."""
        constant_count, starts_varying = self._count_constant_rows(*batch[:2])
        change_index = fit_chunks(
            self.filter, *_slice_batch(batch, slice(constant_count)), n_threads, stop_at_change=True
        )
        if starts_varying or change_index:
            self.warmup = _Warmup(self.filter.copy())
        return change_index or constant_count

    def _fit_warmup(self, warmup: _Warmup, batch: Batch, n_threads: int) -> int:
        """Buffer and learn rows up to the next calibration, and return their number."""
        X, y, weights, out = _slice_batch(batch, slice(warmup.next_calibration - warmup.row_count))
        warmup.chunks.append(np.column_stack([X, y, np.ones(len(y)) if weights is None else weights]))
        warmup.row_count += len(y)
        is_due = warmup.row_count == warmup.next_calibration
        if out is not None or not is_due:  # A calibration replays these rows.
            fit_chunks(self.filter, X, y, weights, out, n_threads)
        if is_due:
            warmup.next_calibration *= 2
            reaches_next = warmup.row_count < _MIN_WARMUP_LENGTH and len(batch[1]) - len(y) >= warmup.row_count
            if out is not None or not reaches_next:  # Otherwise the next calibration would discard this one.
                self._recalibrate(warmup, n_threads)
        return len(y)

    def pack_row(self, x: Any) -> bytes:
        """Return a row as float64 bytes. Raise one of ``PACKING_ERRORS`` unless it has one number per feature."""
        if type(x) is np.ndarray and x.shape == (self.n_features,):
            return x.astype(np.float64, casting="same_kind", copy=False).tobytes()
        return self._pack(*x)

    def learn_one(self, x: bytes, y: float) -> bool:
        """Learn a packed row in place. If it needs a calibration or fails, change nothing and return ``False``."""
        warmup, record = self.warmup, self._record
        self._feature_bytes[:] = x
        if warmup:
            if warmup.row_count + 1 == warmup.next_calibration:
                return False
        elif self._has_constants and self._starts_varying(y):
            return False
        record[update.TARGET], record[update.STEP] = y, self.filter.compute_steps(1)
        status = self.filter.learn_one(self._X, self._records)
        if status >= update.UNSTABLE:
            return False
        if warmup:
            self._row[0, -2] = y
            warmup.chunks.append(self._row.copy())
            warmup.row_count += 1
        if status != update.OK and handle_status(self.filter, status, is_stream=True) and not warmup:
            self.warmup = _Warmup(self.filter.copy())
        return True

    def _starts_varying(self, y: float) -> bool:
        has_changed = self._features[self._constant_columns].tolist() != self._constant_values.tolist()
        return has_changed or self._constant_target not in (None, y)

    def _count_constant_rows(self, X: FloatArray, y: FloatArray) -> tuple[int, bool]:
        """Return a number of leading rows in which every constant keeps its value, and whether the next row differs."""
        if not self._has_constants:
            return len(X), False
        differs = (X[:_SCAN_LENGTH, self._constant_columns] != self._constant_values).any(axis=1)
        if self._constant_target is not None:
            differs |= y[:_SCAN_LENGTH] != self._constant_target
        return (int(differs.argmax()), True) if differs.any() else (len(differs), False)

    def _recalibrate(self, warmup: _Warmup, n_threads: int) -> None:
        rows = np.concatenate(warmup.chunks)
        warmup.chunks = [rows]
        X, y, model = rows[:, :-2], rows[:, -2], warmup.base.copy()
        model.state["has_warned"] = self.filter.state["has_warned"]
        # A single deviating value in a constant column is an outlier, and gives no scale.
        _calibrate_filter(model, X, y, min_count=1 if len(rows) < 8 else 2)
        configure_filter(model)
        fit_chunks(model, X, y, _mask_idle_rows(self.settings, X, y, rows[:, -1]), None, n_threads)
        self._set_filter(model)
        if len(rows) >= _MIN_WARMUP_LENGTH:
            # Continue if a column started varying in the second half: too few rows support its scale.
            differs = (rows != rows[0])[:, :-1]
            started_late = differs[len(rows) // 2 :].any(axis=0) & ~differs[: len(rows) // 2].any(axis=0)
            if len(rows) >= _MAX_WARMUP_LENGTH or not started_late.any():
                calibration.warn_if_too_narrow(self.settings, X)
                self.warmup = None

    def get_state(self) -> StreamState:
        warmup = None
        if self.warmup:
            rows = np.concatenate([np.empty((0, self.n_features + 2)), *self.warmup.chunks])
            warmup = WarmupState(self.warmup.base.get_state(), rows)
        return StreamState(self.filter.get_state(), warmup)

    @classmethod
    def from_state(cls, settings: Settings, stored: StreamState) -> FirstOrderStream:
        warmup = None
        if stored.warmup:
            rows = np.array(stored.warmup.rows)
            warmup = _Warmup(
                restore_filter(settings, stored.warmup.base), [rows], len(rows), 1 << len(rows).bit_length()
            )
        return cls(settings, restore_filter(settings, stored.filter), warmup)

    def __reduce__(self) -> tuple[Any, ...]:
        # `from_state` copies every array, so a model loaded from a read-only memory map can continue to learn.
        return FirstOrderStream.from_state, (self.settings, self.get_state())

    def __copy__(self) -> FirstOrderStream:
        clone = object.__new__(FirstOrderStream)
        clone.__dict__.update(self.__dict__)
        return clone


def _slice_batch(batch: Batch, rows: slice) -> Batch:
    X, y, weights, out = batch
    return X[rows], y[rows], None if weights is None else weights[rows], None if out is None else out[rows]


def _get_constant_target(model: FirstOrderFilter) -> float | None:
    """Return the target's only value so far, if it has been constant and a setting depends on its scale."""
    settings, state = model.settings, model.state[0]
    needs_scale = settings.sigma is None or settings.fit_intercept or settings.optimizer != "sgd"
    return float(state["constant_target"]) if needs_scale and state["is_target_constant"] else None


def _mask_idle_rows(settings: Settings, X: FloatArray, y: FloatArray, weights: FloatArray | None) -> FloatArray | None:
    """Give an idle start weight 0 if σ is automatic, since σ would otherwise widen to fit those rows."""
    idle_count = calibration.count_idle_rows(X, y) if settings.sigma is None else 0
    return np.where(np.arange(len(y)) < idle_count, 0.0, 1.0 if weights is None else weights) if idle_count else weights


def _calibrate_filter(
    model: FirstOrderFilter, X: FloatArray, y: FloatArray, min_count: int, order: IntArray | None = None
) -> None:
    settings, is_empty, constant_target = model.settings, model.row_count == 0, _get_constant_target(model)
    idle_count = calibration.count_idle_rows(X, y)
    X, y = X[idle_count:], y[idle_count:] if order is None else y[order[order >= idle_count]]
    with np.errstate(over="ignore"):
        if not is_empty and settings.bandwidths is None and calibration.exceeds_scaling(X, model.operator.scaling):
            model.scale_coefficients(0.0)  # They were learned on a negligible part of the new input range.
            is_empty = True
        previous = None if is_empty else model.operator.scaling
        model.set_scaling(calibration.calibrate_features(settings, X, previous, min_count))
        if is_empty or constant_target is not None:
            # Three copies of the constant target keep one spike from moving the median.
            calibration.calibrate_target(settings, y if is_empty else np.append([constant_target] * 3, y), model.state)
