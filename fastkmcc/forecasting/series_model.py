"""The model of one series: a bounded history, the forecasters fitted on it, and the schedule of their refits.

A refit analyses the history offline. Between refits a causal filter extends it. Refits fall at fixed counts of
observations, so the batching of the values never changes a result.
"""

import copy
import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu.blas import limit_blas_threads
from fastkmcc.forecasting.causal_filter import DETECTOR_SIZE, SLACK, SUSPECT_COUNT, THRESHOLD, filter_values
from fastkmcc.forecasting.decomposition import (
    Decomposition,
    SeasonSettings,
    decompose_series,
    find_lower_bound,
    remove_level_shifts,
)
from fastkmcc.forecasting.direct import DirectForecaster
from fastkmcc.forecasting.filter_bank import advance_filters, initialize_states
from fastkmcc.forecasting.kernel_learners import OUTPUT_COUNT
from fastkmcc.forecasting.lag_model import MAX_LEAD, LagModel
from fastkmcc.forecasting.lag_training import train_lag_model
from fastkmcc.forecasting.power_transform import MAX_MAGNITUDE
from fastkmcc.forecasting.segmentation import MAX_BURST_LENGTH, MAX_TRAILING_SPIKES
from fastkmcc.forecasting.thresholds import compute_causal_threshold
from fastkmcc.serialization.schema import Array, Bounds, dump_state, load_state

HISTORY_LENGTH = 8192
MAX_SEASON_LENGTH = 20_160
_MAX_REFIT_INTERVAL = 2048
_NO_LEARNERS = (np.empty((0, 0)),) * 3

type SeasonLength = Annotated[int, Bounds(2, 2**62)]


@dataclass
class SeriesState:
    """The stored state. The direct forecaster is not stored: the first ``refit_length`` rows determine it."""

    observed: Annotated[FloatArray, Array("row", finite=False)]
    features: Annotated[FloatArray, Array("row", "feature")]
    inputs: Annotated[FloatArray, Array("row")]  # Repaired, less the exogenous effect, and on the latest level.
    outputs: Annotated[FloatArray, Array("row", OUTPUT_COUNT, finite=False)]  # The lag model's, from before each row.
    lag_model: LagModel
    detector: Annotated[FloatArray, Array(DETECTOR_SIZE), Bounds(0)]
    given_season_lengths: list[SeasonLength] | None
    calendar_lengths: list[SeasonLength]
    refit_length: Annotated[int, Bounds(0)] = 0  # 0 until the first refit.
    observations_until_refit: Annotated[int, Bounds(1, _MAX_REFIT_INTERVAL)] = 1
    regime_length: Annotated[int, Bounds(0, 2**62)] = 0  # Observations since the start or the last level shift.
    pending_gap: Annotated[int, Bounds(0, 2**62)] = 0  # Missing values after the last row.

    def __post_init__(self) -> None:
        if self.refit_length > len(self.observed) or np.isinf(self.observed).any() or np.isinf(self.outputs).any():
            raise ValueError("the history of the series is inconsistent")


class SeriesModel:
    """Owns a ``SeriesState``, whose arrays have spare rows past ``length``."""

    _filter_states: FloatArray

    def __init__(self, state: SeriesState) -> None:
        self.state, self.length = state, len(state.observed)
        self.calendar_lengths = state.calendar_lengths  # For the next refit.
        self.season_lengths: list[int] = []
        self._missing_codes: list[float] = []
        if state.refit_length:
            self._fit_direct_forecaster(state.refit_length)
            self._rebuild_filter_states()
        elif self.length:
            self._refit()

    @classmethod
    def create(cls, lag_model: LagModel, feature_count: int, seasons: SeasonSettings) -> Self:
        history = np.empty(0), np.empty((0, feature_count)), np.empty(0), np.empty((0, OUTPUT_COUNT))
        given = None if seasons.given is None else list(seasons.given)
        return cls(SeriesState(*history, lag_model, np.zeros(DETECTOR_SIZE), given, list(seasons.calendar)))

    def export_state(self) -> SeriesState:
        history: dict[str, Any] = {name: rows[: self.length] for name, rows in self._get_history().items()}
        return dataclasses.replace(self.state, **history)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (dump_state(self.export_state()), self.calendar_lengths)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo the block's changes if it raises. Only the rows of the last few values ever change in place."""
        attributes, state = vars(self).copy(), copy.copy(self.state)
        state.inputs, state.detector, state.lag_model = copy.deepcopy((state.inputs, state.detector, state.lag_model))
        try:
            yield
        except BaseException:
            vars(self).update(attributes, state=state)
            if self.length:
                self._advance_filters(max(self.length - MAX_TRAILING_SPIKES, 1))
            raise

    def fit(self, observed: FloatArray, features: FloatArray) -> BoolArray:
        """Clean and learn a whole series offline, and return its spikes. The model must be empty."""
        state, rows = self.state, np.flatnonzero(~np.isnan(observed))
        span = slice(rows[0], rows[-1] + 1)
        is_spike, state.pending_gap = np.zeros(len(observed), bool), len(observed) - int(span.stop)
        self._append(observed[span], features[span])
        state.regime_length = len(rows)
        whole = None
        if self.length > self._get_history_limit():
            with limit_blas_threads():
                whole = decompose_series(observed[span], features[span], self._get_season_settings())
        if state.lag_model.learners is None and whole is not None:  # A user's regressor learns the whole series.
            is_target = ~np.isnan(observed[span]) & ~whole.is_spike
            state.outputs[: self.length] = state.lag_model.retrain(
                remove_level_shifts(whole.adjusted, is_target, whole.season_lengths), is_target
            )
        recent = self._refit(retrain=whole is None)
        is_spike[span] = (whole or recent).is_spike
        return is_spike

    def run(self, observed: FloatArray, features: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Learn values in order. Return each one's forecast from before it was seen, and whether it was replaced."""
        forecasts, is_spike = np.zeros(len(observed)), np.zeros(len(observed), bool)
        is_gap = np.isnan(observed)
        ends = [*(np.flatnonzero(is_gap[1:] != is_gap[:-1]) + 1).tolist(), len(observed)]
        start = 0
        for end in ends:
            while start < end:
                part = slice(start, end)
                if not is_gap[start] and observed[start] in self._missing_codes:
                    part, is_spike[start] = slice(start, start + 1), True
                elif not is_gap[start]:
                    start += self._filter(observed[part], features[part], forecasts[part], is_spike[part])
                    continue
                if self.length:
                    forecasts[part] = self.forecast(features[part])
                    self.state.pending_gap += part.stop - start
                start = part.stop
        return forecasts, is_spike

    def forecast(self, features: FloatArray) -> FloatArray:
        """Return a forecast for each row of the future ``features``."""
        if not self.length:
            return np.zeros(len(features))
        forecasts = self._forecast_inputs(self.state.pending_gap, len(features)) + self._compute_effects(features)
        return forecasts.clip(self._lower_bound, MAX_MAGNITUDE)

    def forecast_interval(self, features: FloatArray, coverage: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the forecasts, and their lower and upper bounds."""
        if not self.length or not len(features):
            return np.zeros(len(features)), np.full(len(features), -np.inf), np.full(len(features), np.inf)
        forecasts = self._forecast_inputs(self.state.pending_gap, len(features))
        leads, transform = self.state.pending_gap + np.arange(1, len(features) + 1), self._direct.transform
        ratios = np.append(self.state.lag_model.error_ratios, 1)[np.minimum(leads, MAX_LEAD + 1) - 1]
        with limit_blas_threads():
            errors = ratios * self._direct.compute_error_bounds(leads, coverage)
            errors *= self._direct.compute_volatility_factor(self._filter_states, self.state.inputs[: self.length])
        lower, upper = (transform.invert(transform.apply(forecasts) + side) for side in errors)
        paths = np.array([forecasts, np.minimum(lower, forecasts), np.maximum(upper, forecasts)])
        return tuple((paths + self._compute_effects(features)).clip(self._lower_bound, MAX_MAGNITUDE))

    def _forecast_inputs(self, skipped: int, count: int) -> FloatArray:
        lag_model, leads = self.state.lag_model, skipped + np.arange(1, count + 1)
        usable_count = int(np.count_nonzero(lag_model.shares)) if self.length >= lag_model.lag_count else 0
        short_count = min(usable_count, skipped + count)
        if skipped >= short_count:
            return self._predict_direct(np.full(count, self.length - 1), leads)
        direct = self._predict_direct(np.full(skipped + count, self.length - 1), np.arange(1, skipped + count + 1))
        window = self.state.inputs[None, self.length - lag_model.lag_count : self.length]
        iterated = lag_model.iterate(window, direct[None, :short_count], self._max_deviation)[0]
        direct[:short_count] += lag_model.shares[:short_count] * (iterated - direct[:short_count])
        return direct[skipped:]

    def _predict_direct(self, origins: np.ndarray, leads: np.ndarray) -> FloatArray:
        with limit_blas_threads():
            return self._direct.transform.invert(self._direct.predict(self._filter_states, origins, leads))

    def _compute_effects(self, features: FloatArray) -> FloatArray | float:
        return 0.0 if self._exogenous is None else self._exogenous.predict(features)

    def _filter(self, observed: FloatArray, features: FloatArray, forecasts: FloatArray, is_spike: BoolArray) -> int:
        """Process values up to the next event, and return how many that was. None may be missing."""
        state, lag_model = self.state, self.state.lag_model
        if not self.length:
            self._append(observed[:1], features[:1])
            state.regime_length = 1
            self._refit()
            return 1
        forecast_across_gap = self.forecast(features[:1]) if state.pending_gap else None
        if state.pending_gap:
            self._fill_gap(features[0])
        # Soon after a change it is unknown whether it lasts, so the offline analysis decides on each suspect value.
        provisional_count = MAX_BURST_LENGTH + 1 - state.regime_length
        count = min(len(observed), state.observations_until_refit)
        if provisional_count > 0:
            count = min(count, provisional_count)
        if self._missing_codes:
            count = int(np.append(np.isin(observed[:count], self._missing_codes), True).argmax())
        count, start = count if lag_model.learners else 1, self.length
        self._append(observed[:count], features[:count])
        effects = self._compute_effects(features[:count])
        values, window = observed[:count] - effects, None
        if lag_model.learners is None and start >= lag_model.lag_count:
            window = lag_model.standardize(state.inputs[start - lag_model.lag_count : start])
            state.outputs[start] = 0
            is_fitted = lag_model.regressor.__sklearn_is_fitted__()
            state.outputs[start, 0] = lag_model.regressor.predict_one(window) if is_fitted else window[-1]
        history = self._filter_states, state.inputs, state.outputs
        arguments = *self._get_filter_arguments(), history, state.detector, start, provisional_count > 0
        done = filter_values(*arguments, values, forecasts[:count], is_spike[:count])
        forecasts[:count] = (forecasts[:count] + effects).clip(self._lower_bound, MAX_MAGNITUDE)
        if forecast_across_gap is not None:
            forecasts[:1] = forecast_across_gap
        if window is not None and not is_spike[0]:
            lag_model.regressor.learn_one(window, float(values[0] - lag_model.center))
        self.length = start + done
        state.regime_length += done
        state.observations_until_refit -= done

        needs_offline_test = is_spike[done - 1] and provisional_count > 0
        if state.detector[SUSPECT_COUNT] > MAX_TRAILING_SPIKES and not needs_offline_test:
            needs_offline_test = self._accept_change()
            is_spike[done - 1] = False
        if needs_offline_test:
            is_spike[done - 1] = self._refit().is_spike[-1]
        elif state.observations_until_refit == 0 or self.length > self._get_history_limit() + 2 * _MAX_REFIT_INTERVAL:
            self._refit()
        return done

    def _get_filter_arguments(self) -> tuple[tuple, tuple]:
        direct, model, learners = self._direct, self.state.lag_model, self.state.lag_model.learners
        weights = direct.get_lead_model(0).weights
        arrays = (learners.frequencies, learners.coefficients, learners.features) if learners else _NO_LEARNERS
        return (
            (*direct.bank, direct.lead_coefficients, weights, direct.median, *direct.transform),
            (*arrays, model.lag_count, model.center, model.scale, model.weights, model.shares[0], self._max_deviation),
        )

    def _accept_change(self) -> bool:
        """Restore the run of suspect values that ends the history. Return whether it has left the series' range."""
        state = self.state
        rows = slice(max(self.length - MAX_TRAILING_SPIKES - 1, 1), self.length)
        values = state.observed[rows] - self._compute_effects(state.features[rows])
        lowest, highest, threshold = *self._value_range, state.detector[THRESHOLD]
        is_in_range = (values >= lowest - threshold) & (values <= highest + threshold)
        if not is_in_range[-1]:
            state.regime_length = len(values)
            return True
        state.detector[[SLACK, SUSPECT_COUNT]] = np.abs(values - state.inputs[rows])[is_in_range].max(), 0
        state.inputs[rows] = np.where(is_in_range, values, state.inputs[rows])
        self._advance_filters(rows.start)
        return False

    def _fill_gap(self, features: FloatArray) -> None:
        """Append the forecasts for the pending gap. A long one loses whole cycles, so that observations remain."""
        state, start, cycle = self.state, self.length, self._direct.bank.padding
        count = min(state.pending_gap, _MAX_REFIT_INTERVAL + (state.pending_gap - _MAX_REFIT_INTERVAL) % cycle)
        filled = self._forecast_inputs(state.pending_gap - count, count)
        self._append(np.full(count, np.nan), np.tile(features, (count, 1)))
        state.inputs[start : self.length] = filled if self._exogenous else np.maximum(filled, self._lower_bound)
        self._advance_filters(start)
        slack = state.detector[THRESHOLD] * (math.sqrt(1 + min(state.pending_gap, 100)) - 1)
        state.detector[[SLACK, SUSPECT_COUNT]] = max(state.detector[SLACK], slack), 0
        state.pending_gap = 0

    def _advance_filters(self, start: int) -> None:
        values = self._direct.transform.apply(self.state.inputs[start : self.length])
        advance_filters(*self._direct.bank, self._filter_states, start, values)

    def _get_history(self) -> dict[str, FloatArray]:
        return {name: getattr(self.state, name) for name in ("observed", "features", "inputs", "outputs")}

    def _get_history_limit(self) -> int:
        return max(HISTORY_LENGTH, 3 * max(self.state.given_season_lengths or [0]))

    def _get_season_settings(self) -> SeasonSettings:
        return SeasonSettings(self.state.given_season_lengths, self.state.calendar_lengths)

    def _append(self, observed: FloatArray, features: FloatArray) -> None:
        state, start, self.length = self.state, self.length, self.length + len(observed)
        if self.length > len(state.observed):
            extra = self.length - len(state.observed) + (min(start, _MAX_REFIT_INTERVAL) if state.refit_length else 0)
            for name, rows in self._get_history().items():
                setattr(state, name, _add_rows(rows, extra))
            if state.refit_length:
                self._filter_states = _add_rows(self._filter_states, extra)
        state.observed[start : self.length], state.features[start : self.length] = observed, features
        state.inputs[start : self.length], state.outputs[start : self.length] = 0, np.nan

    def _fit_direct_forecaster(self, length: int) -> tuple[Decomposition, FloatArray, BoolArray]:
        """Fit on the first ``length`` rows. Return their decomposition, the inputs, and which rows are targets."""
        observed = self.state.observed[:length]
        with limit_blas_threads():
            parts = decompose_series(observed, self.state.features[:length], self._get_season_settings())
            is_target = ~np.isnan(observed) & ~parts.is_spike
            inputs = remove_level_shifts(parts.adjusted, is_target, parts.season_lengths)
            self._direct = DirectForecaster(inputs, is_target, parts.season_lengths, parts.exogenous is None)
            self._direct.get_lead_model(0)
        self.season_lengths, self._exogenous = parts.season_lengths, parts.exogenous
        self._missing_codes = parts.missing_codes
        self._lower_bound = find_lower_bound(parts.cleaned)
        self._value_range = float(inputs.min()), float(inputs.max())
        self._max_deviation = self._value_range[1] - self._value_range[0]
        return parts, inputs, is_target

    def _rebuild_filter_states(self) -> None:
        values = self._direct.transform.apply(self.state.inputs[: self.length])
        self._filter_states = initialize_states(self._direct.bank, values[: self.state.refit_length], self.length)
        self._advance_filters(self.state.refit_length)

    def _refit(self, retrain: bool = False) -> Decomposition:
        state = self.state
        first = max(self.length - self._get_history_limit(), 0)
        first += int(np.isnan(state.observed[first : self.length]).argmin())
        for name, rows in self._get_history().items():
            setattr(state, name, rows[first : self.length].copy())
        self.length -= first
        state.calendar_lengths, had_inputs = self.calendar_lengths, state.refit_length > 0
        parts, inputs, is_target = self._fit_direct_forecaster(self.length)
        if had_inputs:  # The lag model follows a level shift, and keeps what it has learned.
            state.lag_model.center += float(np.median((inputs - state.inputs)[: max(self.length // 4, 1)]))
        state.inputs, state.refit_length = inputs.copy(), self.length
        self._filter_states = self._direct.training_states  # ``_append`` copies it before any new row.
        with limit_blas_threads():
            errors = train_lag_model(state.lag_model, self._direct, state.inputs, is_target, state.outputs, retrain)
        self._reset_detector(errors, parts.is_spike)
        state.observations_until_refit = max(min(state.regime_length, self.length // 6, _MAX_REFIT_INTERVAL), 1)
        if state.regime_length >= 2 * HISTORY_LENGTH:
            state.observations_until_refit = _MAX_REFIT_INTERVAL
        return parts

    def _reset_detector(self, errors: FloatArray, is_spike: BoolArray) -> None:
        state, unit = self.state, self._max_deviation
        suspect_count = min(int(is_spike[::-1].argmin()), MAX_TRAILING_SPIKES)
        if unit == 0 or np.isnan(errors).all():
            state.detector = np.array([max(unit, self._direct.transform.scale), 0, 0, suspect_count])
            return
        values = (state.inputs - self._value_range[0]) / unit
        threshold, mean_error = compute_causal_threshold(values, state.observed, errors / unit)
        state.detector = np.array([unit * threshold, unit * mean_error, state.detector[SLACK], suspect_count])


def _add_rows(rows: FloatArray, count: int) -> FloatArray:
    return np.concatenate([rows, np.empty((count, *rows.shape[1:]))])


def _restore_model(tree: dict[str, Any], calendar_lengths: list[int]) -> SeriesModel:
    model = SeriesModel(load_state(SeriesState, tree))
    model.calendar_lengths = calendar_lengths
    return model
