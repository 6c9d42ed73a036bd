"""The marginal likelihood's closed forms, against brute force."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from fastkmcc import reference
from fastkmcc.gaussian_process.covariance import INTERCEPT_VARIANCE
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.features import LinearSplineBasis
from fastkmcc.gaussian_process.hyperparameters import Hyperparameters
from fastkmcc.gaussian_process.likelihood import BlockLikelihood
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.kernels import Polynomial

RNG = np.random.default_rng(0)
ROW_COUNT = 30
TABLE = np.column_stack([RNG.normal(size=(ROW_COUNT, 2)), RNG.integers(3, size=ROW_COUNT)])
TABLE[::7, 0] = np.nan
TARGET, WEIGHTS = RNG.normal(size=ROW_COUNT), RNG.uniform(0.5, 2, ROW_COUNT)
EXTRA_VARIANCE = RNG.exponential(size=ROW_COUNT) * (RNG.random(ROW_COUNT) < 0.3)
GROUPS, TIMES = RNG.integers(4, size=ROW_COUNT), RNG.random(ROW_COUNT) / 5
INDEPENDENT = Dependence()


def make_hyperparameters(settings, dependence=INDEPENDENT):
    """Return hyperparameters away from their prior mean."""
    basis = LinearSplineBasis.fit(TABLE, np.array([False, False, True]), settings.learns_metric)
    splines = basis.expand(basis.transform(TABLE).positions)
    parameters = Hyperparameters(basis, splines, TARGET, settings, dependence)
    steps = np.random.default_rng(1).normal(size=len(parameters.values))
    parameters.values += 0.2 * steps * (parameters.learning_rate_scale > 0)
    return parameters


def compute_dense_covariance(covariance, dependence=INDEPENDENT):
    """Return the matrices of the function and of the noise, from the formula and the numpy reference."""
    inputs = covariance.basis.transform(TABLE)
    points, splines = covariance.embed(inputs), covariance.basis.expand(inputs.positions)
    formulas = [reference.KERNELS.get(kernel.name, reference.polynomial(2, 1.0)) for kernel in covariance.kernels]
    kernels = [
        np.array([formula(rows, row) for row in rows])
        for formula, rows in zip(formulas, points.coordinates, strict=True)
    ]
    scaled = np.tensordot(covariance.amplitudes, kernels, 1) + splines * covariance.additive_variances @ splines.T
    scaled += covariance.category_variances.sum() * (TABLE[:, 2, None] == TABLE[:, 2])
    scales = np.outer(points.output_scale, points.output_scale)
    function = scales * scaled + inputs.linear * covariance.linear_variances @ inputs.linear.T + INTERCEPT_VARIANCE
    correlations = np.ones((ROW_COUNT, ROW_COUNT)) if dependence.groups is None else GROUPS[:, None] == GROUPS
    if dependence.times is not None:
        correlations = correlations * np.exp(-np.abs(TIMES[:, None] - TIMES) / covariance.correlation_time)
    constant, varying = covariance.correlated_variances
    noise = scales * correlations * (constant + varying * kernels[0]) + np.diag(points.noise / WEIGHTS + EXTRA_VARIANCE)
    return function, noise


def solve_block(covariance, dependence=INDEPENDENT):
    inputs = covariance.basis.transform(TABLE)
    return BlockLikelihood(covariance, inputs, TARGET, WEIGHTS, EXTRA_VARIANCE, dependence, np.float64)


@pytest.mark.parametrize(
    ("settings", "dependence"),
    [
        (Settings(), INDEPENDENT),
        (Settings(), Dependence(GROUPS, TIMES)),
        (Settings(ridge=0.1), INDEPENDENT),
        (Settings(Polynomial(2, 1.0)), INDEPENDENT),
    ],
)
def test_gradient_matches_finite_differences(settings, dependence):
    parameters = make_hyperparameters(settings, dependence)
    gradient = solve_block(parameters.build_covariance(), dependence).compute_gradient(EXTRA_VARIANCE)
    actual = parameters.compute_likelihood_gradient(gradient)
    for index in np.flatnonzero(parameters.learning_rate_scale):
        likelihoods = []
        for step in (1e-5, -2e-5):
            parameters.values[index] += step
            matrix = sum(compute_dense_covariance(parameters.build_covariance(), dependence))
            likelihoods.append(multivariate_normal.logpdf(TARGET, cov=matrix))
        parameters.values[index] += 1e-5
        assert actual[index] == pytest.approx((likelihoods[0] - likelihoods[1]) / 2e-5, rel=1e-3, abs=1e-5)


def test_leave_one_out_matches_refitting():
    covariance = make_hyperparameters(Settings()).build_covariance()
    block, matrix = solve_block(covariance), sum(compute_dense_covariance(covariance))
    for row in range(ROW_COUNT):
        others = np.arange(ROW_COUNT) != row
        weights = np.linalg.solve(matrix[np.ix_(others, others)], matrix[others, row])
        assert block.errors[row] == pytest.approx(TARGET[row] - weights @ TARGET[others])
        assert block.variances[row] == pytest.approx(
            matrix[row, row] - EXTRA_VARIANCE[row] - weights @ matrix[others, row]
        )
