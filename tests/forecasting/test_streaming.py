import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from fastkmcc import ExactKMCC, KMCCForecaster, load
from fastkmcc.forecasting import series_model
from tests.problems import add_spikes, compute_rmse

T = np.arange(3000)
NOISE = np.random.default_rng(0).normal(size=len(T))
WAVE = np.sin(T / 5) + 0.05 * NOISE


def compute_late_error(forecasts, series):
    return compute_rmse(forecasts[len(series) // 2 :], series[len(series) // 2 :])


@pytest.mark.parametrize(("name", "lags", "limit"), [("mackey_glass_30", 7, 0.045), ("santafe", "auto", 0.11)])
def test_chaotic_series(shared, name, lags, limit):
    series = np.loadtxt(shared / "data" / "series" / f"{name}.csv", skiprows=1)
    # The second seed puts spikes among the first values, before the model can detect them.
    for observed in (series, *(add_spikes(series, 0.05, seed)[0] for seed in (0, 17))):
        assert compute_late_error(KMCCForecaster(lags).run(observed), series) <= limit * series.std()


@pytest.mark.parametrize(
    ("series", "noise"),
    [
        (np.sin(T * np.pi / 12) + 0.2 * NOISE, 0.2),
        (NOISE, 1),
        (lfilter([1], [1, -0.9], NOISE), 1),
        (NOISE.cumsum(), 1),
        (0.01 * T + np.sin(T / 4) + 0.1 * NOISE, 0.1),
    ],
    ids=["seasonal", "white", "autoregressive", "walk", "trend"],
)
def test_error_is_near_the_irreducible_noise(series, noise):
    observed, is_spike = add_spikes(series, 0.05)
    model = KMCCForecaster(24)
    assert compute_late_error(model.run(observed), series) < 1.25 * noise
    assert model.spikes_[is_spike].mean() > 0.8
    assert is_spike[model.spikes_].mean() > 0.9


@pytest.mark.parametrize("regressor", [None, ExactKMCC(budget=60)])
def test_any_batching_gives_the_same_forecasts(regressor, tmp_path):
    series = add_spikes(WAVE, 0.05)[0][:1400]
    series[[0, 50, 51, 700]] = np.nan
    series[1:30], series[900:] = 2.0, series[900:] + 9
    expected = KMCCForecaster(6, regressor).run(series)
    model, forecasts = KMCCForecaster(6, regressor), []
    for part in np.split(series[:1000], [1, 3, 33, 257, 902]):
        forecasts.extend(model.run(part))
        model.save(tmp_path / "model.npz")
        model = pickle.loads(pickle.dumps(load(tmp_path / "model.npz")))
    for value in series[1000:]:
        forecasts.append(model.forecast(3)[0])
        model.update(value)
    np.testing.assert_allclose(forecasts, expected, rtol=0, atol=1e-9)
    assert compute_rmse(expected[1200:], WAVE[1200:1400] + 9) < 0.15


@pytest.mark.parametrize("jump", [2, 10, 1e4])
def test_a_lasting_jump_wins_within_a_few_values(jump):
    series = WAVE + jump * (T >= 2000)
    model = KMCCForecaster()
    assert compute_rmse(model.run(series)[2030:2300], series[2030:2300]) < 0.2
    assert not model.spikes_[2020:].any()


def test_a_series_that_keeps_switching_is_mostly_left_alone():
    series = T // 40 % 2 + 0.02 * NOISE
    switches = 1500 / 40  # Repairing one costs three values.
    assert KMCCForecaster(8).fit(series).spikes_[1500:].sum() < switches


def test_gaps_are_filled_by_the_forecast():
    series = WAVE.copy()
    series[2000:2015] = series[2500:2900] = np.nan
    model, stopped = KMCCForecaster(), KMCCForecaster()
    forecasts = model.run(series)
    stopped.run(series[:2000])
    np.testing.assert_allclose(forecasts[2000:2015], stopped.forecast(15))
    assert compute_rmse(forecasts[2000:2015], WAVE[2000:2015]) < 0.12
    assert compute_rmse(forecasts[2930:], WAVE[2930:]) < 0.1
    assert not model.spikes_[2000:].any()


def test_every_other_value_missing():
    series = np.where(T % 2, np.nan, WAVE)[:600]
    assert compute_late_error(KMCCForecaster().run(series), WAVE[:600]) < 0.15


@pytest.mark.parametrize("start", [[1e300], np.zeros(700), 1e-6 * NOISE[:700]], ids=["wild", "constant", "idle"])
def test_a_bad_start_does_no_lasting_harm(start):
    assert compute_late_error(KMCCForecaster().fit(start).run(WAVE + 5), WAVE + 5) < 0.075


def test_constant_series_with_a_spike():
    series = np.full(500, 3.3)
    series[300] = 1e300
    model = KMCCForecaster()
    assert (model.run(series)[1:] == 3.3).all()
    assert np.flatnonzero(model.spikes_).tolist() == [300]


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_units_change_nothing(gain, offset):
    series = add_spikes(WAVE, 0.05)[0]
    moved = KMCCForecaster().run(series * gain + offset)
    np.testing.assert_allclose((moved[1:] - offset) / gain, KMCCForecaster().run(series)[1:], atol=1e-5)


@pytest.mark.parametrize("gap", [None, pd.NA, np.nan, np.ma.masked])
def test_every_kind_of_missing_value_is_a_gap(gap):
    model = KMCCForecaster().fit(WAVE[:300])
    expected = model.forecast(3)[1:]
    np.testing.assert_allclose(model.update(gap).forecast(2), expected)


def test_values_after_a_burst_are_kept():
    series = WAVE.copy()
    series[2000:2012] = -30
    model = KMCCForecaster()
    forecasts = model.run(series)
    assert not model.spikes_[2012:].any()
    assert compute_rmse(forecasts[2013:2100], WAVE[2013:2100]) < 0.1


def test_history_is_bounded():
    model, series = KMCCForecaster(), np.random.default_rng(0).normal(size=60_000)
    model.fit(series[:20_000])
    size = len(pickle.dumps(model))
    series[30_000:50_000] = np.nan
    model.run(series[20_000:])
    assert len(pickle.dumps(model)) < 1.6 * size


def test_an_interrupted_run_leaves_the_model_unchanged(monkeypatch):
    model = KMCCForecaster().fit(WAVE[:500])
    expected = pickle.loads(pickle.dumps(model)).run(WAVE[500:900])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(series_model, "remove_level_shifts", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.run(WAVE[500:900])
    np.testing.assert_array_equal(model.run(WAVE[500:900]), expected)


def test_bad_input_is_named_and_leaves_no_trace():
    model = KMCCForecaster().fit(WAVE[:100])
    before = pickle.dumps(model)
    for call, message in [
        (lambda: model.run([1.0, np.inf]), "infinity at row 1"),
        (lambda: model.update("high"), "not a number"),
        (lambda: model.fit([np.nan]), "no readings"),
        (lambda: model.fit(np.ones((5, 2))), "series should be a 1d array"),
        (lambda: model.forecast(-1), "steps must be"),
        (lambda: model.forecast_frame(3, 1.5), "coverage must be"),
        (lambda: model.forecast(3, exog=[1, 2, 3]), "fitted without exogenous"),
        (lambda: KMCCForecaster(season_lengths=[7.5]).fit(WAVE), "season_lengths must be"),
        (lambda: KMCCForecaster(10**6).fit(WAVE), "lags must be at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert pickle.dumps(model) == before
