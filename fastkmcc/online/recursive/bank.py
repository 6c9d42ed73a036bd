"""The bank of Kalman filters at fixed input scales: its arrays, their growth, and calls to the compiled loop."""

import copy
from typing import NamedTuple, Self

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import aligned_copy, aligned_zeros, bind_entry_point
from fastkmcc.online.records import read_record, write_record
from fastkmcc.online.recursive import loop, outliers
from fastkmcc.online.recursive.state import (
    COLUMN_DTYPE,
    COLUMN_FIELD_COUNT,
    FIRST_SLOT,
    LEVEL,
    MAX_LINEAR_COUNT,
    MEMBER_DTYPE,
    SCALARS_DTYPE,
    SLOPE,
    BankState,
    RecursiveSettings,
    Scalars,
    pad_length,
)

_process_rows = bind_entry_point(loop.process_rows)
_WORK_PER_CALL = 2e9  # Covariance entries; Ctrl-C waits for a compiled call to return.
_LEVEL_ONLY, _LINEAR, _KERNEL = range(3)


class _Member(NamedTuple):
    features: int
    observation_noise: float
    forgetting: float = 0.0
    level_noise: float = 0.0
    slope_noise: float = 0.0
    is_huber: bool = False


# With `forgetting="auto"`, these join the filter without drift. They range from slow drift to the last value.
# The last one has Huber weights.
_DRIFTING_MEMBERS = (
    _Member(_KERNEL, 0.002, 5e-8, 1e-7),
    _Member(_KERNEL, 0.003, 1.5e-4, 1e-3),
    _Member(_LINEAR, 0.01, 5e-7, 1e-5),
    _Member(_LINEAR, 1e-5, 5e-5, 1e-5),
    _Member(_LINEAR, 1e-4, 5e-6, 1e-4),
    _Member(_LINEAR, 1e-4, 5e-7, 1e-4, 1e-3),
    _Member(_LEVEL_ONLY, 0.001, 0.0, 1.0),
    _Member(_LEVEL_ONLY, 0.001, 0.0, 0.01, 1.0),
    _Member(_KERNEL, 0.03, 5e-7, 1e-6, is_huber=True),
)


def create_members(settings: RecursiveSettings, slot_count: int) -> np.ndarray:
    forgetting = settings.forgetting or 0.0
    first = _Member(_KERNEL, settings.ridge, forgetting, forgetting * (2 - forgetting))
    specifications = (first, *_DRIFTING_MEMBERS) if settings.forgetting is None else (first,)
    linear_end = FIRST_SLOT + min(slot_count, MAX_LINEAR_COUNT)
    sizes = FIRST_SLOT, linear_end, linear_end + settings.n_components
    members = np.array([(sizes[member.features], 0, *member[1:]) for member in specifications], MEMBER_DTYPE)
    members["first_row"] = np.cumsum(members["size"]) - members["size"]
    return members


class KalmanBank:
    """A slot that no row has used has coefficient 0 and its prior variance, so adding one changes no prediction."""

    def __init__(self, settings: RecursiveSettings) -> None:
        self.settings = settings
        self.scalars = np.zeros(1, SCALARS_DTYPE)
        self.columns = np.zeros(0, COLUMN_DTYPE)
        self.is_slot_seen = np.zeros(0, bool)
        self.frequencies = np.zeros((0, pad_length(-(-settings.n_components // 2))))
        self.scalars["distance_scale"] = 1.0
        self.apply_settings(settings)
        self.reset(0.0, 0.0, 0.0)

    def apply_settings(self, settings: RecursiveSettings) -> None:
        self.settings, self.members = settings, create_members(settings, len(self.frequencies))
        self.scalars[["component_count", "fixed_sigma"]] = settings.n_components, settings.sigma or 0.0

    def _allocate_prior(self) -> None:
        length = pad_length(self.members["size"][0])
        self.coef = aligned_zeros((len(self.members), length), np.float64)
        self.covariance = aligned_zeros((self.members["size"].sum(), length), np.float64)
        for size, first_row in self.members[["size", "first_row"]].tolist():
            np.fill_diagonal(self.covariance[first_row : first_row + size], 1.0)
        self.covariance[self.members["first_row"] + SLOPE, SLOPE] = self.members["slope_noise"]

    def reset(self, center: float, spread: float, change: float) -> None:
        """Return to the prior, for targets with this median, median deviation and median change."""
        self._allocate_prior()
        self.coef[:, LEVEL] = center
        state = self.scalars[0]
        for name in ("age", "tie_rate", "rejection_rate", "outlier_rate", "previous_excess", "is_previous_rejected"):
            state[name] = 0
        state["volatility"], state["error_histogram"] = 1.0, outliers.PRIOR_HISTOGRAM
        state["persistence"], state["persistence_counts"] = outliers.PRIOR_PERSISTENCE, outliers.PRIOR_COUNT
        state["min_target"] = state["max_target"] = state["last_target"] = center
        self.set_target_scale(center, spread, change)
        self.columns[["mean", "variance", "change_variance", "last_value", "presence"]] = 0.0, 0.0, 0.0, 0.0, 1.0

    def set_target_scale(self, center: float, spread: float, change: float) -> None:
        self.scalars[["target_center", "target_spread", "median_change"]] = center, spread, change
        self.member_errors = np.repeat([[spread], [spread], [0.5 * spread]], len(self.members), axis=1)

    def set_columns(self, column_slots: list[int]) -> None:
        """Append any new columns, and set the slot of each."""
        self.columns = np.append(self.columns, np.zeros(len(column_slots) - len(self.columns), COLUMN_DTYPE))
        self.columns["slot"] = column_slots

    def add_slots(self, frequencies: FloatArray) -> None:
        old_members, old_coef, old_covariance = self.members, self.coef, self.covariance
        end = old_members["size"][0] - self.settings.n_components
        self.frequencies = np.vstack([self.frequencies, frequencies])
        self.is_slot_seen = np.append(self.is_slot_seen, np.zeros(len(frequencies), bool))
        self.members = create_members(self.settings, len(self.frequencies))
        self._allocate_prior()
        for at, (old, new) in enumerate(zip(old_members, self.members, strict=True)):
            size = old["size"]
            indices = np.arange(size) + (np.arange(size) >= end) * (new["size"] - size)
            self.coef[at, indices] = old_coef[at, :size]
            self.covariance[np.ix_(new["first_row"] + indices, indices)] = old_covariance[old["first_row"] :][
                :size, :size
            ]

    def process(self, rows: FloatArray, out: FloatArray, mode: int, coverage: float = 0.0, row_count: int = -1) -> int:
        """Call ``loop.process_rows`` on C-ordered, writable float64 arrays, and return the number of rows done."""
        model = self.scalars, self.columns, self.is_slot_seen, self.frequencies, self.members, self.coef
        size = max(1, int(_WORK_PER_CALL / self.covariance.size))
        arguments = *model, self.covariance, self.member_errors, rows[:size], out, mode, coverage, row_count
        return _process_rows(None, arguments)

    def process_all(self, rows: FloatArray, mode: int, coverage: float = 0.0) -> FloatArray:
        out, start = np.empty((len(rows), loop.OUTPUT_COUNT)), 0
        while start < len(rows):
            start += self.process(rows[start:], out[start:], mode, coverage)
        return out

    def compute_features(self, rows: FloatArray) -> FloatArray:
        """Return the features that have a prior: the linear terms, then the Fourier features."""
        out = np.zeros((len(rows), self.members["size"][0]))
        loop.compute_feature_matrix(self.scalars, self.columns, self.is_slot_seen, self.frequencies, rows, out)
        return out[:, FIRST_SLOT:]

    def copy(self) -> Self:
        clone = copy.copy(self)
        for name in ("scalars", "columns", "is_slot_seen", "member_errors"):
            setattr(clone, name, getattr(self, name).copy())
        clone.coef, clone.covariance = aligned_copy(self.coef), aligned_copy(self.covariance)
        return clone

    def get_state(self) -> BankState:
        columns = self.columns.view(np.float64).reshape(len(self.columns), COLUMN_FIELD_COUNT)
        arrays = columns, self.is_slot_seen, self.frequencies, self.coef, self.covariance, self.member_errors
        return BankState(read_record(Scalars, self.scalars), *arrays)

    @classmethod
    def from_state(cls, settings: RecursiveSettings, stored: BankState) -> Self:
        members = create_members(settings, len(stored.frequencies))
        expected = len(members), members["size"].sum(), pad_length(members["size"][0])
        if (len(stored.coef), *stored.covariance.shape) != expected:
            raise ValueError("the shapes of coef and covariance do not match n_components and forgetting")
        for size, first_row in members[["size", "first_row"]].tolist():
            if np.triu(stored.covariance[first_row : first_row + size], 1).any():
                raise ValueError("each covariance must be stored as a lower triangle")
        bank = cls(settings)
        if stored.frequencies.shape[1] != bank.frequencies.shape[1]:
            raise ValueError(f"the frequencies do not match n_components={settings.n_components}")
        bank.columns = np.array(stored.columns).view(COLUMN_DTYPE)[:, 0].copy()
        if (bank.columns["slot"] >= len(stored.frequencies)).any():
            raise ValueError("a column refers to a slot that does not exist")
        write_record(bank.scalars, stored.scalars)
        bank.members, bank.frequencies = members, np.array(stored.frequencies)
        bank.is_slot_seen, bank.member_errors = np.array(stored.is_slot_seen), np.array(stored.member_errors)
        bank.coef, bank.covariance = aligned_copy(stored.coef), aligned_copy(stored.covariance)
        return bank
