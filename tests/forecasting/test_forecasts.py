import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc import RFFKMCC, KMCCForecaster
from tests.forecasting.problems import make_load_series
from tests.problems import add_spikes

SEASONS_AND_HORIZONS = {
    "airline": (12, 12),
    "beijing_pm25": (24, 24),
    "car_sales": (12, 12),
    "champagne": (12, 12),
    "chicago_ridership": (7, 14),
    "machine_temperature": (1, 48),
    "nyc_taxi": (336, 48),
    "tweets_aapl": (288, 48),
    "tweets_cvs": (288, 48),
    "uk_demand": (336, 48),
}


@pytest.mark.parametrize(("spike_share", "limit"), [(0, 0.75), (0.03, 0.8)])
def test_accuracy_and_coverage_on_public_series(public_series, spike_share, limit):
    ratios, coverages = [], []
    for name, (season, horizon) in SEASONS_AND_HORIZONS.items():
        values = pd.Series(public_series[name]).interpolate().to_numpy()
        observed = add_spikes(values, spike_share)[0]
        origins = np.linspace(0.6 * len(values), len(values) - horizon, 20).astype(int)
        actual = values[origins[:, None] + np.arange(horizon)]
        naive = values[origins[:, None] - season + np.arange(horizon) % season]
        frames = [KMCCForecaster().fit(observed[:origin]).forecast_frame(horizon) for origin in origins]
        forecast, lower, upper = np.transpose(frames, (2, 0, 1))
        ratios.append(np.abs(forecast - actual).mean() / np.abs(naive - actual).mean())
        coverages.append(np.mean((lower <= actual) & (actual <= upper)))
    assert np.exp(np.log(ratios).mean()) <= limit
    assert max(ratios) <= 1.25
    assert 0.85 <= np.mean(coverages) <= 0.95
    assert min(coverages) >= 0.75


@pytest.mark.parametrize(("length", "noise", "tolerance"), [(120, 0, 1e-3), (120, 2, 3), (12, 0, 7), (30, 0, 1e-3)])
def test_a_line_continues(length, noise, tolerance):
    line = 20 + 2.0 * np.arange(length + 15)
    for seed in range(5):
        series = line[:length] + noise * np.random.default_rng(seed).normal(size=length)
        np.testing.assert_allclose(KMCCForecaster().fit(series).forecast(15), line[length:], atol=tolerance)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_falling_trend_crosses_zero(noise):
    series = 200 - 2.0 * np.arange(95) + noise * np.random.default_rng(0).normal(size=95)
    assert KMCCForecaster().fit(series).forecast(20)[-1] == pytest.approx(-28, abs=3)


def test_a_decay_stays_positive():
    series = 100 * np.exp(-np.arange(60) / 20) * np.random.default_rng(0).lognormal(0, 0.03, 60)
    assert KMCCForecaster().fit(series).forecast_frame(40).min().min() >= 0


@pytest.mark.parametrize("name", ["machine_temperature", "beijing_pm25", "tweets_aapl", "tweets_cvs"])
@pytest.mark.parametrize("regressor", [None, RFFKMCC()])
def test_long_forecasts_stay_in_range(public_series, name, regressor):
    series = public_series[name]
    frame = KMCCForecaster(regressor=regressor).fit(series).forecast_frame(2000)
    assert frame["lower"].min() >= 0
    assert frame["forecast"].max() <= 1.1 * np.nanmax(series)
    assert (frame["lower"] <= frame["forecast"]).all()
    assert (frame["forecast"] <= frame["upper"]).all()


def test_champagne_keeps_its_january(public_series):
    model = KMCCForecaster().fit(public_series["champagne"])
    assert model.spikes_.sum() <= 2
    assert model.forecast(4)[-1] == pytest.approx(4000, rel=0.15)


def test_a_multiplicative_season_grows():
    time = np.arange(132)
    series = 100 * 1.015**time * (1 + 0.4 * np.sin(time * np.pi / 6))
    np.testing.assert_allclose(KMCCForecaster().fit(series[:120]).forecast(12), series[120:], rtol=0.03)


@pytest.mark.parametrize("length", range(1, 12))
def test_a_few_values_give_finite_forecasts(length):
    frame = KMCCForecaster().fit(10 + np.random.default_rng(length).random(length)).forecast_frame(30)
    assert np.isfinite(frame).all().all()
    assert frame["forecast"].between(8, 13).all()
    assert frame.index[0] == length


def test_a_forecast_does_not_depend_on_its_length(public_series):
    model = KMCCForecaster().fit(public_series["nyc_taxi"])
    np.testing.assert_allclose(model.forecast(5), model.forecast(500)[:5])
    np.testing.assert_allclose(model.forecast_frame(5), model.forecast_frame(500)[:5])


def test_a_recent_level_shift_is_followed():
    time = np.arange(524)
    series = np.sin(time * np.pi / 12) + 0.05 * np.random.default_rng(0).normal(size=524) + 100 * (time >= 490)
    np.testing.assert_allclose(KMCCForecaster().fit(series[:500]).forecast(24), series[500:], atol=0.3)


@pytest.mark.parametrize("spike_share", [0, 0.03])
def test_temperature_more_than_halves_the_error(spike_share):
    load, temperature = make_load_series(2000)
    observed, errors = add_spikes(load, spike_share)[0], []
    for origin in range(1500, 1950, 100):
        future = slice(origin, origin + 48)
        plain = KMCCForecaster().fit(observed[:origin]).forecast(48)
        informed = KMCCForecaster().fit(observed[:origin], temperature[:origin]).forecast(48, temperature[future])
        errors.append(np.abs([plain, informed] - load[future]).mean(axis=1))
    plain_error, informed_error = np.mean(errors, axis=0)
    assert informed_error < min(0.25 * plain_error, 1.2)  # The noise alone gives 0.8.


def test_a_peak_that_a_category_explains_is_learned():
    rng = np.random.default_rng(0)
    exog = pd.DataFrame({"event": np.where(np.arange(210) % 41 == 40, "sale", "none"), "noise": rng.normal(size=210)})
    series = 50 + rng.normal(size=210) + 40 * (exog["event"] == "sale").to_numpy()
    model = KMCCForecaster().fit(series[:200], exog[:200])
    assert not model.spikes_.any()
    np.testing.assert_allclose(model.forecast(10, exog[200:]), series[200:], atol=3.5)


def test_exog_streams_in_any_batches(tmp_path):
    load, temperature = make_load_series(700)
    load[[300, 650, 651]] = temperature[[200, 660]] = np.nan
    exog = pd.DataFrame({"temperature": temperature})
    expected, model = KMCCForecaster().run(load, exog), KMCCForecaster()
    actual = [*model.run(load[:1], exog[:1]), *model.run(load[1:600], exog[1:600])]
    model.save(tmp_path / "model.npz")
    model = fastkmcc.load(tmp_path / "model.npz")
    for row in range(600, 700):
        actual.append(model.forecast(1, exog[row : row + 1])[0])
        model.update(load[row], {"temperature": temperature[row]})
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert np.nanmean(np.abs(expected - load)[400:]) < 1.3


def test_wrong_exog_is_refused():
    load, temperature = make_load_series(100)
    exog = pd.DataFrame({"a": temperature, "b": load[::-1]})
    model = KMCCForecaster().fit(load, exog)
    for call, message in [
        (lambda: model.forecast(3), "exog="),
        (lambda: model.update(1.0), "exog="),
        (lambda: model.forecast(3, exog), r"one row per step \(3\), got 100"),
        (lambda: model.forecast(3, exog[["b", "a"]][:3]), "in that order"),
        (lambda: model.forecast(3, [1, 2, 3]), "2 columns"),
        (lambda: model.fit(load, exog[1:]), "one row per value"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
