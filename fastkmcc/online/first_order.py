"""The base of the exact and Fourier filters: a kernel operator, its coefficients, and the update's state record."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import aligned_copy, bind_entry_point
from fastkmcc.backends.cpu.operator import CpuKernelOperator
from fastkmcc.online.averaging import ADAPTATION_RATE, LAST, MEAN, AveragingState, get_prediction_bounds
from fastkmcc.online.drift import DriftState
from fastkmcc.online.one_row import predict_row
from fastkmcc.online.optimizers import DEFAULT_STEPS
from fastkmcc.online.records import read_record, write_record
from fastkmcc.online.settings import Settings
from fastkmcc.online.update import STATE_DTYPE, StepState
from fastkmcc.online.weighting import WeightingState
from fastkmcc.serialization.schema import Array

_predict_row = bind_entry_point(predict_row)


@dataclass
class FirstOrderState:
    scaling: Annotated[np.ndarray, Array(2, "feature")]  # Offsets, then inverse bandwidths.
    step: StepState
    weighting: WeightingState
    averaging: AveragingState
    drift: DriftState


class FirstOrderFilter(ABC):
    """A kernel LMS filter with correntropy weights, at fixed input scales."""

    operator: CpuKernelOperator
    coef: FloatArray

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = np.zeros(1, STATE_DTYPE)
        self.state["adaptation_rate"] = ADAPTATION_RATE

    @abstractmethod
    def set_scaling(self, scaling: FloatArray) -> None:
        """Set the offsets and inverse bandwidths, without writing to any array that a copy shares."""

    @abstractmethod
    def learn_chunk(self, X: FloatArray, records: FloatArray, is_predicting: bool, n_threads: int) -> int:
        """Learn a prefix of the rows of ``X``, and return the status that ended the call."""

    @abstractmethod
    def learn_one(self, X: FloatArray, records: FloatArray) -> int:
        """Do ``learn_chunk`` for one row, with minimal overhead."""

    @abstractmethod
    def compute_squared_norm(self, X: FloatArray, weights: FloatArray, n_threads: int) -> float:
        """Return the squared RKHS norm of ``Σ weights_i · K(x_i, ·)``."""

    @abstractmethod
    def prepare_rows(self, row_count: int) -> None:
        """Allocate for ``row_count`` more rows, or raise ``ValueError`` if they exceed the work limit."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return the dataclass that a model file stores."""

    def compute_steps(self, row_count: int) -> Any:
        """Return the step sizes of the next ``row_count`` rows, or one number for all of them."""
        settings = self.settings
        if settings.step is None:
            return DEFAULT_STEPS[settings.optimizer]
        if not callable(settings.step):
            return settings.step * settings.step_factor
        steps = settings.step(self.row_count + np.arange(1.0, row_count + 1.0)) * settings.step_factor
        return steps.item() if row_count == 1 else steps

    @property
    def row_count(self) -> int:
        return self.state["row_count"].item()

    @property
    def _last_iterate_weight(self) -> float:
        return self.state["drift_weight"].item() if self.state["is_averaged"].item() else 1.0

    @property
    def output_coef(self) -> FloatArray:
        """The coefficients that predict: the last iterate's, the mean's, or a blend of the two."""
        weight = self._last_iterate_weight
        if weight in (0.0, 1.0):
            return self.coef[LAST if weight else MEAN]
        return weight * self.coef[LAST] + (1 - weight) * self.coef[MEAN]

    @property
    def output_intercept(self) -> float:
        return self.state["intercept"].item() + self._last_iterate_weight * self.state["intercept_offset"].item()

    def predict(self, X: FloatArray, n_threads: int) -> FloatArray:
        values = self.operator.matvec(X, self.output_coef[None], n_threads)[:, 0]
        values += self.output_intercept
        return values.clip(*get_prediction_bounds(self.state[0]), out=values)

    def predict_one(self, x: bytes) -> float:
        operator, coef = self.operator, self.coef
        arguments = self.state, operator.kernel, operator.scaling, operator.panels, operator.count, coef, x
        return _predict_row(coef.itemsize, arguments)

    def set_intercept(self, intercept: float) -> None:
        """Set the intercept of both the last iterate and the mean."""
        state = self.state[0]
        state["intercept"], state["intercept_offset"] = intercept, 0.0
        state["min_target"] = min(state["min_target"], intercept)
        state["max_target"] = max(state["max_target"], intercept)

    def scale_coefficients(self, factor: float) -> None:
        self.coef[[LAST, MEAN]] *= factor

    def copy(self) -> Self:
        """Return a copy that can learn without changing this filter."""
        clone = copy.copy(self)
        clone.state, clone.coef, clone.operator = self.state.copy(), aligned_copy(self.coef), copy.copy(self.operator)
        return clone

    def _get_shared_state(self) -> tuple[Any, ...]:
        """Return the fields of ``FirstOrderState``, in order."""
        parts = StepState, WeightingState, AveragingState, DriftState
        return self.operator.scaling, *(read_record(part, self.state) for part in parts)

    def _set_shared_state(self, stored: FirstOrderState) -> None:
        write_record(self.state, stored.step, stored.weighting, stored.averaging, stored.drift)
