from pathlib import Path

import numpy as np
import pytest

from fastkmcc import KMCCForecaster, load
from tests.problems import compute_rmse
from tests.serialization.format_1_cases import make_series

DIRECTORY = Path(__file__).parents[1] / "saved_models" / "format_1"


@pytest.mark.parametrize("name", ["learners", "regressor"])
def test_a_format_1_forecaster_continues_at_least_as_well(name, tmp_path):
    """Release 0.1 wrote these from 3,000 values of the Hénon map, with a level shift and a gap at the end."""
    with np.load(DIRECTORY / "henon_expected.npz") as expected:
        future, old_forecasts = expected["future"], expected[name]
    model = load(DIRECTORY / f"henon_{name}.npz")
    assert (model.lags, model.n_samples_seen_, len(model.spikes_)) == (2, 3000, 3000)
    assert model.forecast_frame(3).index[0] == 3000
    model.save(tmp_path / "model.npz")
    forecasts = model.run(future)
    assert compute_rmse(forecasts[4:], future[4:]) <= 1.05 * compute_rmse(old_forecasts[4:], future[4:])
    np.testing.assert_allclose(load(tmp_path / "model.npz").run(future), forecasts)


def test_the_first_fixture_opens():
    model = load(DIRECTORY / "KMCCForecaster.npz")
    with np.load(DIRECTORY / "expected.npz") as expected:
        series, old_forecasts = expected["y"], expected["KMCCForecaster"][3:]
    assert isinstance(model, KMCCForecaster)
    assert np.abs(model.run(series) - series).mean() <= 1.05 * np.abs(old_forecasts - series).mean()


def test_a_forecaster_with_an_exact_regressor_opens():
    model, series = load(DIRECTORY / "forecaster_regressor.npz"), make_series(440, 0)[400:]
    with np.load(DIRECTORY / "expected_cases.npz") as expected:
        old_forecasts = expected["forecaster_regressor.run"]
    is_ordinary = series < 90
    errors = np.abs([model.run(series), old_forecasts] - series)[:, is_ordinary].mean(axis=1)
    assert errors[0] <= 1.05 * errors[1]
    assert np.flatnonzero(model.spikes_).tolist() == [25]
