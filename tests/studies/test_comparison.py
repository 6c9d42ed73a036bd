import numpy as np
import pandas as pd
import pytest

import fastkmcc


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1700, 3))
    return X, np.sin(2 * X).sum(axis=1) + rng.normal(0, 0.2, len(X))


@pytest.fixture(scope="module")
def table(problem):
    return fastkmcc.compare(*problem, n_components=(8, 64, 1024))


def test_more_features_come_closer_to_exact_and_take_more_bytes(table):
    costs = ["fit_seconds", "predict_seconds", "model_bytes"]
    assert list(table.columns) == ["model", "n_components", "test_error", "gap_to_exact", *costs]
    assert table["model"].tolist() == ["exact", "rff", "rff", "rff", "recursive", "regressor"]
    assert table["n_components"].tolist() == [pd.NA, 8, 64, 1024, fastkmcc.RecursiveKMCC().n_components, pd.NA]
    assert table["gap_to_exact"][0] == 0
    assert (np.diff(table["gap_to_exact"][1:-2]) < 0).all()
    assert (np.diff(table["model_bytes"][1:-2]) > 0).all()
    assert table["test_error"][3] == pytest.approx(table["test_error"][0], rel=0.1)
    assert table["test_error"][5] == pytest.approx(0.2, rel=0.1)  # The noise level.


def test_outliers_among_the_test_rows_barely_move_the_error(problem, table):
    X, y = problem[0], problem[1].copy()
    y[::10] += 50
    y[1::100] = 1e300
    contaminated = fastkmcc.compare(pd.DataFrame(X), pd.Series(y), n_components=(8, 64, 1024))
    np.testing.assert_allclose(contaminated["test_error"], table["test_error"], rtol=0.2)


def test_settings_reach_only_the_first_order_models(problem):
    X, y = problem[0], problem[1].copy()
    y[::10] += 50
    robust, plain = (fastkmcc.compare(X, y, 256, sigma=sigma) for sigma in ("auto", np.inf))
    assert (plain["test_error"] > 3 * robust["test_error"]).tolist() == [True, True, False, False]
    with pytest.raises(ValueError, match="budget"):
        fastkmcc.compare(X, y, budget=10)
    with pytest.raises(ValueError, match="n_components"):
        fastkmcc.compare(X, y, (64, 0))


def test_the_plot_draws_the_tables_numbers(table):
    rff, exact, _, regressor = fastkmcc.plot_comparison(table).axes[0].lines
    assert rff.get_xydata().tolist() == table[["n_components", "test_error"]][1:-2].to_numpy(float).tolist()
    assert [exact.get_ydata()[0], regressor.get_ydata()[0]] == table["test_error"][[0, 5]].tolist()
