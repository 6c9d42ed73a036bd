import numpy as np
import pytest

from fastkmcc import KMCCForecaster
from fastkmcc.forecasting.seasons import find_season_lengths


@pytest.mark.parametrize(
    ("name", "expected"),
    [("airline", [12]), ("champagne", [12]), ("nyc_taxi", [48, 336]), ("uk_demand", [48, 336]), ("tweets_cvs", [288])],
)
def test_seasons_of_public_series(public_series, name, expected):
    assert KMCCForecaster().fit(public_series[name]).season_lengths_ == expected


@pytest.mark.parametrize("length", [5, 12, 17, 52, 288])
@pytest.mark.parametrize("cycle_count", [4.3, 20])
def test_a_sine_on_a_trend_has_its_own_length(length, cycle_count):
    time = np.arange(int(length * cycle_count))
    values = (
        np.sin(2 * np.pi * time / length) + time / len(time) + 0.1 * np.random.default_rng(0).normal(size=len(time))
    )
    assert find_season_lengths(values) == [length]


@pytest.mark.parametrize("length", [12, 288])
def test_two_and_a_half_cycles_are_enough(length):
    assert find_season_lengths(np.arange(2.5 * length) % length / length) == [length]


def test_noise_and_random_walks_rarely_have_a_season():
    noise = np.random.default_rng(0).normal(size=(50, 500))
    assert sum(bool(find_season_lengths(values)) for values in (*noise, *noise.cumsum(axis=1))) <= 5


def test_given_lengths_are_used():
    noise = np.random.default_rng(0).normal(size=100)
    assert KMCCForecaster(season_lengths=[24, 7, 1000]).fit(noise).season_lengths_ == [7, 24]
    assert KMCCForecaster(season_lengths=[]).fit(np.arange(100) % 7).season_lengths_ == []
