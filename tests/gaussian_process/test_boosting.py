"""The boosted trees."""

import numpy as np
import pytest

from fastkmcc.gaussian_process.boosting import BoostingOptions, FeatureBins, boost_trees
from fastkmcc.gaussian_process.execution import SERIAL
from fastkmcc.gaussian_process.features import LinearSplineBasis
from tests.problems import compute_rmse


def fit_trees(table, target):
    inputs = LinearSplineBasis.fit(table, np.array([False, False, True]), is_warped=True).transform(table)
    folds, options = np.arange(len(target)) % 4, BoostingOptions(max_rounds=10, learning_rate=0.1)
    rng, weights = np.random.default_rng(0), np.ones(len(target))
    return boost_trees(FeatureBins.fit(inputs), inputs, target, weights, folds, options, rng, SERIAL), inputs, folds


def test_steps_and_categories_are_learned_and_stored():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.integers(20, size=(1000, 2)), rng.integers(5, size=1000)]).astype(float)
    target = 3.0 * (table[:, 0] > 6) * (table[:, 1] < 13) + (table[:, 2] == 3)
    result, inputs, folds = fit_trees(table, target)
    assert compute_rmse(result.predictions, target) < 0.05
    np.testing.assert_allclose(result.trees.predict_out_of_fold(inputs, folds), result.predictions, atol=1e-9)


def test_target_encoding_does_not_leak():
    rng = np.random.default_rng(0)
    table, target = np.column_stack([rng.random((1000, 2)), rng.integers(300, size=1000)]), rng.normal(size=1000)
    assert compute_rmse(fit_trees(table, target)[0].predictions, target) == pytest.approx(target.std(), rel=0.01)
