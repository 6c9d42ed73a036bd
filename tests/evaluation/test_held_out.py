import numpy as np
import pytest
from sklearn.metrics import median_absolute_error, root_mean_squared_error

from fastkmcc.evaluation.held_out import CONSTANT, score_held_out
from fastkmcc.evaluation.metrics import compute_rmse


def test_errors_match_scikit_learn():
    y, predicted = np.random.default_rng(0).lognormal(size=(2, 100))
    errors = score_held_out(y, {"model": predicted}).errors
    assert errors["model"].rmse == pytest.approx(root_mean_squared_error(y, predicted))
    assert errors["model"].median_error == pytest.approx(median_absolute_error(y, predicted))
    assert errors[CONSTANT].rmse == pytest.approx(y.std())


def test_row_is_trimmed_only_if_every_model_misses_it():
    y = np.array([0.0] * 97 + [10.0, 10.0, 1000.0])
    scores = score_held_out(y, {"model": np.minimum(y, 10)})
    assert scores.trimmed_count == 1
    assert scores.errors["model"][:2] == pytest.approx((99, 0))
    assert scores.errors[CONSTANT].trimmed_rmse == pytest.approx(y[:99].std())


@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_rmse_does_not_overflow_or_underflow(scale):
    assert compute_rmse(scale * np.array([1.0, -7.0])) == pytest.approx(5 * scale, rel=1e-12, abs=0)
