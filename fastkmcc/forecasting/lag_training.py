"""Bringing the lag model up to date at a refit, and weighing it against the direct forecaster."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.forecasting.direct import DirectForecaster
from fastkmcc.forecasting.lag_model import MAX_LEAD, MAX_LINEAR_LAGS, LagModel

_MIN_ROWS = 64
_WARMUP_ROWS = 256  # Up to this length, each refit takes a new scale.
_TRIAL_ROWS = 384  # The kernel learners learn the rest of the history only if they are promising on these.
_STACKING_ROWS, _REPLAY_ROWS = 2048, 4096
_BACKTEST_ORIGINS = 32


def train_lag_model(
    model: LagModel,
    direct: DirectForecaster,
    values: FloatArray,
    is_target: BoolArray,
    outputs: FloatArray,
    retrain_regressor: bool,
) -> FloatArray:
    """Update ``model`` and its ``outputs`` in place. Return the recent rows' absolute one-step errors, else NaN."""
    count = len(values)
    rows = np.arange(max(count - _STACKING_ROWS, min(direct.bank.padding, count - 1), 1), count)
    # A repair is interpolated from the value after it, so that value is no fair target either.
    rows = rows[is_target[rows] & is_target[rows - 1]]
    direct_forecasts = _predict_in_sample(direct, rows - 1, np.ones(len(rows), np.intp))

    def retrain_from(start: int) -> None:
        outputs[:start], outputs[start:] = np.nan, model.retrain(values[start:], is_target[start:])

    def combine_forecasts() -> FloatArray:
        forecasts, has_outputs = direct_forecasts.copy(), ~np.isnan(outputs[rows, 0]) & (rows >= model.lag_count)
        used = rows[has_outputs]
        lags = values[used[:, None] + np.arange(-min(model.lag_count, MAX_LINEAR_LAGS), 0)]
        forecasts[has_outputs] = model.fit_first_lead(lags, outputs[used], values[used], forecasts[has_outputs])
        return forecasts

    trial_start = 0
    if model.learners is None:
        if retrain_regressor:
            retrain_from(0)
    elif count >= model.lag_count + _MIN_ROWS and model.calibrate(values, count <= _WARMUP_ROWS):
        retrain_from(trial_start := max(count - model.lag_count - _TRIAL_ROWS, 0))
    elif model.scale and np.isnan(outputs[:, 0]).all():  # A migrated model has learners but no outputs.
        model.learners.learn_series(model.standardize(values), np.zeros(count, bool), outputs)
    forecasts = combine_forecasts()
    if trial_start and model.is_promising:
        retrain_from(0)
        forecasts = combine_forecasts()
    if model.learners and model.shares[0] >= 0.5:
        model.replay(values[-_REPLAY_ROWS:], is_target[-_REPLAY_ROWS:], outputs[-_REPLAY_ROWS:])
    if model.shares[0]:
        _backtest_later_leads(model, direct, values)
    errors = np.full(count, np.nan)
    errors[rows] = np.abs(values[rows] - forecasts)
    return errors


def _backtest_later_leads(model: LagModel, direct: DirectForecaster, values: FloatArray) -> None:
    leads = np.arange(1, min(MAX_LEAD, (len(values) - model.lag_count) // 4) + 1)
    if len(leads) < 2:
        return
    latest = len(values) - 1 - len(leads)
    earliest = min(max(model.lag_count - 1, direct.bank.padding, len(values) - _STACKING_ROWS), latest)
    origins = np.linspace(earliest, latest, _BACKTEST_ORIGINS).astype(np.intp)
    paths = _predict_in_sample(direct, origins.repeat(len(leads)), np.tile(leads, len(origins)))
    windows = sliding_window_view(values, model.lag_count)[origins + 1 - model.lag_count]
    targets = values[origins[:, None] + leads]
    model.fit_later_leads(windows, targets, paths.reshape(targets.shape), float(np.ptp(values)))


def _predict_in_sample(direct: DirectForecaster, origins: IntArray, leads: IntArray) -> FloatArray:
    return direct.transform.invert(direct.predict(direct.training_states, origins, leads))
