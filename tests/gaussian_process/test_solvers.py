"""The solvers and their linear algebra, against dense formulas."""

import numpy as np
import pandas as pd
import pytest

import fastkmcc
from fastkmcc.gaussian_process.category_effects import fit_category_effects
from fastkmcc.gaussian_process.cholesky import Cholesky
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.exact_solver import ExactSolver
from fastkmcc.gaussian_process.execution import SERIAL, start_execution
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.gaussian_process.solver import Problem
from fastkmcc.gaussian_process.training_set import TrainingSet
from fastkmcc.gaussian_process.uncertainty import NeighborVariance
from tests.gaussian_process import test_likelihood as dense
from tests.problems import compute_rmse


def test_the_tiled_factor_matches_numpy_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    terms, values = rng.normal(size=(901, 40)), rng.normal(size=901)
    inverse, results = np.linalg.inv(terms @ terms.T + np.eye(901)), []
    for thread_count in (1, 2):
        with start_execution(thread_count) as execution:
            factor = Cholesky(np.triu(terms @ terms.T), 1.0, execution=execution)
            results.append([factor.solve(values), factor.compute_inverse_diagonal()])
    np.testing.assert_allclose(results[0], [inverse @ values, inverse.diagonal()], atol=1e-7)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dependence", [Dependence(), Dependence(dense.GROUPS, dense.TIMES)])
def test_the_exact_solver_matches_dense_conditioning(dependence):
    covariance = dense.make_hyperparameters(Settings(), dependence).build_covariance()
    function, noise = dense.compute_dense_covariance(covariance, dependence)
    data = TrainingSet(dense.TABLE, dense.TARGET, dense.WEIGHTS, dense.GROUPS, dependence)
    problem = Problem(covariance, data, dense.TARGET, dense.EXTRA_VARIANCE, np.float64, lambda *_: 0.0)
    solution = ExactSolver().solve(problem, np.random.default_rng(0), SERIAL)
    actual = solution.mean.evaluate(covariance.embed(covariance.basis.transform(dense.TABLE)), SERIAL)[0]
    np.testing.assert_allclose(actual, function @ np.linalg.solve(function + noise, dense.TARGET), atol=1e-8)
    labels = dense.GROUPS if dependence.is_present else np.arange(dense.ROW_COUNT)
    for row, label in enumerate(labels):
        kept = labels != label
        expected = function[row, kept] @ np.linalg.solve((function + noise)[np.ix_(kept, kept)], dense.TARGET[kept])
        assert solution.predictions[0, row] == pytest.approx(expected)


def test_the_neighbor_variance_is_exact_with_few_references():
    covariance = dense.make_hyperparameters(Settings()).build_covariance()
    function = dense.compute_dense_covariance(covariance)[0]
    noise = covariance.embed(covariance.basis.transform(dense.TABLE[:12])).noise
    explained = function[12:, :12] @ np.linalg.solve(function[:12, :12] + np.diag(noise), function[:12, 12:])
    actual = NeighborVariance(dense.TABLE[:12]).compute(covariance, dense.TABLE[12:], SERIAL)
    np.testing.assert_allclose(actual, (function[12:, 12:] - explained).diagonal())


def test_local_experts_resolve_detail_that_the_global_function_cannot(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (6000, 2))
    truth = np.sin(45 * X[:, 0]) * np.sin(45 * X[:, 1])
    y = truth + rng.normal(0, 0.02, 6000)
    model = fastkmcc.KMCCRegressor().fit(X[:5000], y[:5000])
    bounded = fastkmcc.KMCCRegressor(max_centers=700).fit(X[:5000], y[:5000])
    assert (model.n_centers_, bounded.n_centers_) == (5000, 700)
    error = compute_rmse(model.predict(X[5000:]), y[5000:])
    assert error < 0.6 * compute_rmse(bounded.predict(X[5000:]), y[5000:])
    assert 0.9 * error < model.validation_rmse_ < 2 * error
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(fastkmcc.load(tmp_path / "model.npz").predict(X), model.predict(X))
    np.testing.assert_allclose(model.predict(X[:1]), model.predict(X)[:1], atol=1e-5)


def test_backfitted_effects_equal_the_ridge_solution():
    rng = np.random.default_rng(0)
    codes, scale, noise = rng.integers(-1, 6, (400, 2)), rng.uniform(0.5, 2, 400), rng.uniform(2, 4, 400)
    target, is_training, variances = rng.normal(size=400), rng.random(400) < 0.75, np.array([0.05, 0.02])
    design = np.hstack([column[:, None] == np.arange(6) for column in codes.T]) * scale[:, None]
    weighted = design.T * is_training / noise
    expected = np.linalg.solve(weighted @ design + np.diag(np.repeat(1 / variances, 6)), weighted @ target)
    residuals = target.copy()
    effects = fit_category_effects(codes, variances, scale, residuals, noise, is_training)
    np.testing.assert_allclose(np.concatenate([values[:-1] for values in effects]), expected, atol=1e-4)
    np.testing.assert_allclose(residuals, target - design @ expected, atol=1e-3)


def test_two_columns_of_many_categories_are_both_learned(tmp_path):
    rng = np.random.default_rng(0)
    stores, products, price = rng.integers(300, size=9000), rng.integers(700, size=9000), rng.random(9000)
    X = pd.DataFrame({"store": pd.Categorical(stores), "product": pd.Categorical(products), "price": price})
    truth = rng.normal(size=300)[stores] + rng.normal(size=700)[products] + 3 * price
    model = fastkmcc.KMCCRegressor().fit(X[:8000], truth[:8000] + rng.normal(0, 0.3, 8000))
    predictions = model.predict(X[8000:])
    assert np.sqrt(np.mean((predictions - truth[8000:]) ** 2)) < 1.5 * 0.3 * np.sqrt(1000 / 8000)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(fastkmcc.load(tmp_path / "model.npz").predict(X[8000:]), predictions)
