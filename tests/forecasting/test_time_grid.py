import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc import KMCCForecaster, clean_series

INDEXES = {
    "hours": pd.date_range("2024-01-01", periods=70, freq="h"),
    "100 ms": pd.date_range("2024-01-01", periods=70, freq="100ms"),
    "zoned hours": pd.date_range("2024-10-25", periods=70, freq="h", tz="Europe/Berlin"),
    "zoned days": pd.date_range("2024-01-28", periods=70, freq="D", tz="Europe/Berlin"),
    "business days": pd.date_range("2024-01-01 16:00", periods=70, freq="B"),
    "weeks": pd.date_range("2024-01-01", periods=70, freq="W"),
    "four weeks": pd.date_range("2024-01-01", periods=70, freq="28D"),
    "month starts": pd.date_range("2019-01-01", periods=70, freq="MS"),
    "month ends": pd.date_range("2019-01-01", periods=70, freq="ME"),
    "mid-months": pd.date_range("2019-01-01", periods=70, freq="MS") + pd.Timedelta(days=14),
    "quarter ends": pd.date_range("2000-01-01", periods=70, freq="QE"),
    "years": pd.date_range("1950-01-01", periods=70, freq="YS"),
    "periods": pd.period_range("2019-01", periods=70, freq="M"),
    "durations": pd.timedelta_range("0s", periods=70, freq="15min"),
}
LINE = 10 + 2.0 * np.arange(70)


@pytest.mark.parametrize("name", INDEXES)
def test_shuffled_rows_with_gaps_continue_on_their_grid(name, tmp_path):
    series = pd.Series(LINE, INDEXES[name])
    history = series[:60].drop(series.index[[7, 30, 31, 32, 57]]).sample(frac=1, random_state=0)
    KMCCForecaster().fit(history).save(tmp_path / "model.npz")
    frame = fastkmcc.load(tmp_path / "model.npz").forecast_frame(10)
    assert frame.index.tolist() == series.index[60:].tolist()
    np.testing.assert_allclose(frame["forecast"], LINE[60:], atol=0.01)
    cleaned = clean_series(history)
    assert cleaned.index.tolist() == series.index[:60].tolist()
    assert np.flatnonzero(cleaned["status"] == "gap").tolist() == [7, 30, 31, 32, 57]


@pytest.mark.parametrize("frequency", ["h", "15min"])
@pytest.mark.parametrize("direction", [1, -1])
def test_wall_clock_times_across_both_clock_changes(frequency, direction):
    index = pd.date_range("2024-03-29", "2024-10-29", freq=frequency, tz="Europe/Berlin").tz_localize(None)
    cleaned = clean_series(pd.Series(np.arange(len(index)), index)[::direction])
    assert cleaned.index.tolist() == index.tolist()
    np.testing.assert_array_equal(cleaned["value"], np.arange(len(index)))


def test_jitter_makes_no_gaps():
    seconds = 60 * np.arange(70) + np.random.default_rng(0).integers(-3, 4, 70)
    series = pd.Series(LINE, pd.to_datetime(seconds, unit="s"))
    assert (clean_series(series)["status"] == "ok").all()
    assert KMCCForecaster().fit(series).forecast_frame(1).index[0] == series.index[-1] + pd.Timedelta("1min")


def test_an_index_of_text_dates_is_sorted():
    series = pd.Series(LINE, pd.date_range("2024-01-01", periods=70).strftime("%d/%m/%Y"))[::-1]
    assert KMCCForecaster().fit(series).forecast_frame(1)["forecast"]["2024-03-11"] == pytest.approx(150)


def test_run_and_update_continue_the_grid():
    series = pd.Series(LINE + np.sin(LINE), INDEXES["hours"])
    series.iloc[[40, 41]] = np.nan
    expected, model = KMCCForecaster().run(series), KMCCForecaster()
    actual = np.concatenate([model.run(part) for part in (series[:1], series[1:40], series[42:69])])
    np.testing.assert_allclose(actual, np.delete(expected, [40, 41, 69]))
    assert model.update(148.0).forecast_frame(1).index[0] == pd.Timestamp("2024-01-03 22:00")
    with pytest.raises(ValueError, match="must continue after 2024-01-03 21:00"):
        model.run(series[60:])


def test_spikes_refer_to_the_callers_rows():
    series = pd.Series(np.where(LINE == 30, 999, LINE), INDEXES["weeks"])[::-1]
    assert series[KMCCForecaster().fit(series).spikes_].tolist() == [999]


def test_exog_is_matched_by_time():
    exog = pd.Series(np.random.default_rng(0).normal(size=70), INDEXES["hours"])
    series = 5 * exog + 20
    model = KMCCForecaster().fit(series[:60][::-1], exog)
    np.testing.assert_allclose(model.forecast(10, exog), series[60:], atol=0.01)
    with pytest.raises(ValueError, match="exog must cover"):
        model.forecast(11, exog)


def test_repeated_rows_count_once():
    series = pd.Series(LINE, INDEXES["hours"])
    np.testing.assert_array_equal(clean_series(pd.concat([series, series]))["value"], LINE)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (INDEXES["hours"][:35].repeat(2), "--by"),
        (INDEXES["100 ms"][:69].append(pd.DatetimeIndex(["2042-01-01"])), "absent before 2042"),
        (INDEXES["hours"][:69].append(pd.DatetimeIndex([None])), "row 69 is missing"),
    ],
)
def test_unusable_timestamps_are_refused(index, message):
    with pytest.raises(ValueError, match=message):
        KMCCForecaster().fit(pd.Series(LINE, index))
