import numpy as np
import pandas as pd
import pytest

from fastkmcc import KMCCForecaster, clean_series
from tests.forecasting.problems import add_bursts, apply_hampel_filter, compute_f1


def find_spikes(series):
    return np.flatnonzero(clean_series(series)["status"] == "spike").tolist()


@pytest.mark.parametrize("length", [1, 5])
def test_precision_and_recall_on_public_series(public_series, length):
    scores = []
    for name, values in public_series.items():
        if name.startswith(("tweets", "champagne")):
            continue
        cases = [add_bursts(values, length, np.random.default_rng(seed)) for seed in range(4)]
        is_spike = np.concatenate([mask for _, mask in cases])
        is_flagged = np.concatenate([clean_series(series)["status"] == "spike" for series, _ in cases])
        baseline = np.concatenate([apply_hampel_filter(series) for series, _ in cases])
        assert compute_f1(is_flagged, is_spike) > compute_f1(baseline, is_spike), name
        scores.append([is_spike[is_flagged].mean(), is_flagged[is_spike].mean()])
    assert np.mean(scores, axis=0).min() >= 0.95


@pytest.mark.parametrize("period", [24, 25.13, None])
@pytest.mark.parametrize("length", [1, 5, 12, 20])
@pytest.mark.parametrize("kind", ["dropout", "offset", "garbage"])
def test_exactly_the_burst_is_replaced(period, length, kind):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = 50 + (10 * np.sin(2 * np.pi * np.arange(400) / period) if period else np.linspace(0, 10, 400))
        series, burst = truth + 0.3 * rng.normal(size=400), np.arange(length) + rng.integers(40, 340)
        series[burst] = {"dropout": 0, "offset": series[burst] + 30, "garbage": rng.uniform(90, 200, length)}[kind]
        cleaned = clean_series(series)
        assert np.flatnonzero(cleaned["status"] == "spike").tolist() == burst.tolist()
        np.testing.assert_allclose(cleaned["value"], truth, atol=2.5)


def test_a_dropout_in_a_logger_file(shared):
    assert find_spikes(pd.read_csv(shared / "cases" / "drop12.csv")["level"]) == list(range(300, 312))


@pytest.mark.parametrize("index", [0, 1, 198, 199])
def test_a_spike_at_either_end(index):
    series = np.sin(np.arange(200) / 4) + 0.02 * np.random.default_rng(0).normal(size=200)
    series[index] = 8
    assert find_spikes(series) == [index]


def make_switching_signal(rng, on_length, off_length, noise):
    lengths = np.maximum(rng.exponential([off_length, on_length], (400, 2)), 1).astype(int).ravel()
    return np.repeat(np.arange(800) % 2, lengths)[:1500] * 5.0 + noise * rng.normal(size=1500)


SIGNALS = {
    "sparse counts": lambda rng: rng.poisson(0.1, 1500),
    "counts": lambda rng: rng.poisson(2, 1500),
    "overdispersed counts": lambda rng: rng.negative_binomial(0.5, 0.1, 1500),
    "lumpy demand": lambda rng: (rng.random(1500) < 0.05) * rng.lognormal(3, 0.7, 1500).round(),
    "short lumpy demand": lambda rng: (rng.random(60) < 0.2) * rng.integers(1, 30, 60),
    "rain": lambda rng: (rng.random(1500) < 0.3) * rng.gamma(0.6, 8, 1500),
    "on/off": lambda rng: make_switching_signal(rng, 10, 10, 0),
    "noisy on/off": lambda rng: make_switching_signal(rng, 20, 20, 0.1),
    "rarely on": lambda rng: make_switching_signal(rng, 6, 100, 0.05),
    "rarely on, exact": lambda rng: make_switching_signal(rng, 6, 100, 0),
    "pulses": lambda rng: make_switching_signal(rng, 1, 10, 0.05),
    "periodic pulses": lambda rng: (np.arange(1500) % 50 < 2) * 5 + 0.05 * rng.normal(size=1500),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_what_recurs_is_kept(name):
    for seed in range(5):
        series = SIGNALS[name](np.random.default_rng(seed))
        assert series[find_spikes(series)].sum() <= 0.05 * series.sum()
    model = KMCCForecaster()
    model.run(series)
    assert series[1000:][model.spikes_[1000:]].sum() <= 0.1 * series[1000:].sum()  # A stream first needs examples.


def test_intermittent_tweets_are_kept(shared):
    series = pd.read_csv(shared / "data" / "suite" / "series" / "tweets_cvs.csv.gz")["value"]
    assert clean_series(series)["value"].sum() >= 0.95 * series.sum()


def test_a_spike_in_an_on_off_signal_is_replaced():
    series = make_switching_signal(np.random.default_rng(0), 20, 20, 0.1)
    series[[300, 900]] = 40, -20
    assert find_spikes(series) == [300, 900]


def test_a_missing_value_code_is_replaced_however_often_it_recurs():
    wave = 20 + np.sin(np.arange(1200) / 4) + 0.05 * np.random.default_rng(0).normal(size=1200)
    is_code = np.arange(1200) % 150 >= 110
    series, model = np.where(is_code, -200, wave), KMCCForecaster()
    assert find_spikes(series) == np.flatnonzero(is_code).tolist()
    errors = np.abs(model.run(series) - wave)[400:]
    assert np.median(errors) < 0.1
    assert errors.max() < 2  # The wave's own range, 40 steps into an outage.
    np.testing.assert_array_equal(model.spikes_[400:], is_code[400:])


def test_the_end_of_a_short_seasonal_series_is_kept(public_series):
    for name in ("airline", "car_sales", "champagne"):
        series = public_series[name]
        assert not any(find_spikes(series[:length]) for length in range(48, len(series))), name


def test_a_level_shift_is_kept():
    assert find_spikes(np.random.default_rng(0).normal(size=300) + 50 * (np.arange(300) > 150)) == []


def test_fit_flags_the_same_rows_and_the_index_is_kept(public_series):
    series = pd.Series(add_bursts(public_series["uk_demand"], 5, np.random.default_rng(0))[0]).rename(lambda row: -row)
    cleaned = clean_series(series)
    assert cleaned.index.equals(series.index)
    np.testing.assert_array_equal(KMCCForecaster().fit(series).spikes_, cleaned["status"] == "spike")
