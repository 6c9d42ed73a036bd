import numpy as np
import pandas as pd
import pytest

from fastkmcc.evaluation.effects import compute_effect_curve


def test_curve_of_additive_function_is_its_centred_term():
    X = np.random.default_rng(0).uniform(-2, 2, (2000, 2))
    values, effects = compute_effect_curve(lambda X: X[:, 0] ** 2 + 10 * X[:, 1], X, 0)
    np.testing.assert_allclose(effects, values**2 - np.mean(X[:, 0] ** 2), atol=0.02)


def test_categories_are_centred_by_frequency_and_missing_cells_are_skipped():
    X = pd.DataFrame({"site": ["b", "a", "a", "a", None], "empty": np.nan})
    values, effects = compute_effect_curve(lambda X: 4.0 * (X["site"] == "b").to_numpy(), X, 0, is_categorical=True)
    assert dict(zip(values, effects, strict=True)) == pytest.approx({"a": -1, "b": 3})
    assert len(compute_effect_curve(len, X, 1)[0]) == 0


def test_dates_keep_their_type():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=31, tz="UTC")})
    values, effects = compute_effect_curve(lambda X: X["day"].dt.day.to_numpy(float), X, 0)
    np.testing.assert_allclose(effects, [value.day - 16 for value in values], atol=1e-9)
