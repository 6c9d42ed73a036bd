"""The nonlinear autoregression that improves short leads: the kernel learners, or a user's regressor.

Its forecasts are iterated, so a backtest sets its share of each lead, and it never strays far from the direct forecast.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import clone

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.forecasting.kernel_learners import MAX_STANDARDIZED, OUTPUT_COUNT, KernelLearners
from fastkmcc.forecasting.regression import fit_correntropy_ridge
from fastkmcc.forecasting.statistics import compute_quantiles
from fastkmcc.serialization.schema import Array, Bounds

MAX_LEAD = 64
MAX_LINEAR_LAGS = 16
_MIN_STACKING_ROWS = 96
_MIN_GAIN = 0.06  # The relative fall in one-step error for which the model is worth using.
_MAX_REPLAYED_ERROR = 2.0  # In scales.
_CALIBRATION_ROWS = 1024
_NORMAL_RANGE = 2.563  # From the 10% to the 90% quantile of a normal distribution, in standard deviations.
_MAX_DRIFT = 3.0  # Of the scale, as a factor, and of the center, in scales.


@dataclass
class LagModel:
    """Predicts ``center + scale · (weights @ [outputs, last lags, 1])`` from a standardized window."""

    learners: KernelLearners | None
    regressor: Any  # It sees values less ``center``, which holds only level shifts, and ``scale`` is 1.
    lag_count: Annotated[int, Bounds(1)]
    center: float
    scale: Annotated[float, Bounds(0)]  # 0 until the series has varied.
    weights: Annotated[FloatArray, Array(OUTPUT_COUNT + MAX_LINEAR_LAGS + 1), Bounds(-1e50, 1e50)]
    shares: Annotated[FloatArray, Array(MAX_LEAD), Bounds(0, 1)]  # Of the forecast, by lead.
    error_ratios: Annotated[FloatArray, Array(MAX_LEAD), Bounds(0, 1e50)]  # Over the direct forecast's error.

    def __post_init__(self) -> None:
        if (self.learners is None) == (self.regressor is None):
            raise ValueError("LagModel needs either learners or a regressor")
        model_lags = getattr(self.regressor, "n_features_in_", self.lag_count)
        if self.lag_count != (len(self.learners.frequencies) if self.learners else model_lags):
            raise ValueError(f"lag_count={self.lag_count} does not match the inputs of the lag model")

    @classmethod
    def create(cls, lag_count: int, regressor: Any, seed: int) -> Self:
        learners = KernelLearners.create(lag_count, seed) if regressor is None else None
        weights = np.eye(1, OUTPUT_COUNT + MAX_LINEAR_LAGS + 1)[0]
        scale = 0.0 if learners else 1.0
        return cls(learners, regressor, lag_count, 0.0, scale, weights, np.zeros(MAX_LEAD), np.ones(MAX_LEAD))

    @property
    def is_promising(self) -> bool:
        """Whether the learners already carry much of the prediction, so that more training could pay."""
        return bool(self.shares[0] or (self.weights[:OUTPUT_COUNT].sum() > 0.5 and self.weights[0] != 1))

    def standardize(self, values: FloatArray) -> FloatArray:
        if self.learners is None:
            return values - self.center
        with np.errstate(over="ignore"):
            return ((values - self.center) / self.scale).clip(-MAX_STANDARDIZED, MAX_STANDARDIZED)

    def calibrate(self, values: FloatArray, is_forced: bool) -> bool:
        """Take a new center and scale if forced, or if ``values`` have left the old ones. Return whether it did."""
        lower, center, upper = compute_quantiles(values[-_CALIBRATION_ROWS:], [0.1, 0.5, 0.9]).tolist()
        scale = (upper - lower) / _NORMAL_RANGE
        is_stable = self.scale / _MAX_DRIFT <= scale <= self.scale * _MAX_DRIFT
        if scale < 1e-300 or (is_stable and abs(center - self.center) <= _MAX_DRIFT * scale and not is_forced):
            return False
        self.center, self.scale = center, scale
        return True

    def retrain(self, values: FloatArray, is_target: BoolArray) -> FloatArray:
        """Learn ``values`` from the start, and return the outputs from before each one; NaN where there are none."""
        outputs, standardized = np.full((len(values), OUTPUT_COUNT), np.nan), self.standardize(values)
        if self.learners:
            self.learners.coefficients[:] = 0
            self.learners.learn_series(standardized, is_target, outputs)
            outputs[: min(len(values) // 4, 256)] = np.nan  # Those of an untrained model would mislead the stacking.
        elif len(rows := self.lag_count + np.flatnonzero(is_target[self.lag_count :])):
            self.regressor, outputs[rows] = clone(self.regressor), 0
            windows = sliding_window_view(standardized, self.lag_count)
            for block in np.array_split(rows, 1 + len(rows) * self.lag_count // 2**20):
                outputs[block, 0] = self.regressor.run(windows[block - self.lag_count], standardized[block])
        return outputs

    def replay(self, values: FloatArray, is_target: BoolArray, outputs: FloatArray) -> None:
        """Learn ``values`` once more, without the windows that hold a repair or a gross one-step error."""
        assert self.learners is not None
        standardized = self.standardize(values)
        is_doubtful = ~is_target | (np.abs(standardized - outputs[:, 2]) > _MAX_REPLAYED_ERROR)
        counts = np.append(np.zeros(self.lag_count + 1), is_doubtful).cumsum()
        is_clear = counts[self.lag_count + 1 :] == counts[: len(values)]
        self.learners.learn_series(standardized, is_clear, np.empty_like(outputs))

    def compute_outputs(self, windows: FloatArray) -> FloatArray:
        if self.learners:
            return self.learners.predict(windows)
        outputs = np.zeros((len(windows), OUTPUT_COUNT))
        outputs[:, 0] = self.regressor.predict(windows) if self.regressor.__sklearn_is_fitted__() else windows[:, -1]
        return outputs

    def iterate(self, windows: FloatArray, direct: FloatArray, max_deviation: float) -> FloatArray:
        """Return forecasts with the shape of ``direct`` (origins, leads), each within ``max_deviation`` of it."""
        paths = np.hstack([windows, np.empty_like(direct)])
        for lead in range(direct.shape[1]):
            window = self.standardize(paths[:, lead : lead + self.lag_count])
            prediction = self.center + self.scale * (_stack_terms(self.compute_outputs(window), window) @ self.weights)
            bounds = direct[:, lead] - max_deviation, direct[:, lead] + max_deviation
            paths[:, lead + self.lag_count] = prediction.clip(*bounds)
        return paths[:, self.lag_count :]

    def fit_first_lead(
        self, windows: FloatArray, outputs: FloatArray, targets: FloatArray, direct: FloatArray
    ) -> FloatArray:
        """Set the weights and the share of lead 1, and return the combined forecasts of ``targets``."""
        self.shares, self.error_ratios = np.zeros(MAX_LEAD), np.ones(MAX_LEAD)
        if self.learners is None:
            self.shares[0] = 1
        elif len(targets) < _MIN_STACKING_ROWS:
            return direct
        if len(targets) == 0:
            return direct
        terms = _stack_terms(outputs, self.standardize(windows))
        targets, standardized_direct = self.standardize(targets), self.standardize(direct)
        if self.learners:
            last = terms[:, -2]
            design = terms - last[:, None]
            design[:, -2:] = terms[:, -2:]
            design[:, OUTPUT_COUNT : -1 - self.lag_count] = 0
            penalties = np.full(design.shape[1], 10 * min(np.abs(targets - last).mean(), 0.1) + 1e-6)
            self.weights = fit_correntropy_ridge(design, targets - last, penalties, iteration_count=5)
            self.weights[OUTPUT_COUNT : -1 - self.lag_count] = 0
            self.weights[-2] += 1 - self.weights[:-2].sum()
        differences, direct_errors = terms @ self.weights - standardized_direct, targets - standardized_direct
        share, ratio = _select_share(differences, direct_errors) if self.learners else (1.0, None)
        if ratio is None or ratio < 1 - _MIN_GAIN - len(self.weights) / len(targets):
            self.shares[0] = share
            self.error_ratios[0] = ratio or np.abs(direct_errors - differences).mean() / (
                np.abs(direct_errors).mean() + 1e-12
            )
        return direct + self.shares[0] * self.scale * differences

    def fit_later_leads(
        self, windows: FloatArray, targets: FloatArray, direct: FloatArray, max_deviation: float
    ) -> None:
        """Set the shares of the other leads from a backtest. ``targets`` and ``direct`` have shape (origins, leads)."""
        differences = self.standardize(self.iterate(windows, direct, max_deviation)) - self.standardize(direct)
        direct_errors = self.standardize(targets) - self.standardize(direct)
        for lead in range(1, direct.shape[1]):
            nearby = slice(lead - lead // 4, lead + lead // 4 + 1)
            share, ratio = _select_share(differences[:, nearby].ravel(), direct_errors[:, nearby].ravel())
            if ratio > 1 - _MIN_GAIN:
                break
            # The learners have seen these targets, so a later lead never counts as easier than an earlier one.
            self.shares[lead] = share
            self.error_ratios[lead] = min(max(1.3 * ratio, self.error_ratios[lead - 1]), 1)


def _stack_terms(outputs: FloatArray, windows: FloatArray) -> FloatArray:
    terms = np.zeros((len(outputs), OUTPUT_COUNT + MAX_LINEAR_LAGS + 1))
    lags = windows[:, -MAX_LINEAR_LAGS:]
    terms[:, :OUTPUT_COUNT], terms[:, -1 - lags.shape[1] : -1], terms[:, -1] = outputs, lags, 1
    return terms


def _select_share(differences: FloatArray, direct_errors: FloatArray) -> tuple[float, float]:
    """Return the share of ``differences`` that leaves the least absolute error, and that error over the direct one."""
    shares = np.linspace(0, 1, 11)
    losses = np.abs(direct_errors - shares[:, None] * differences).mean(axis=1) + 1e-9
    return float(shares[losses.argmin()]), float(losses.min() / losses[0])
