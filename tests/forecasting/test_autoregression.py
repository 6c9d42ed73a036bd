import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from fastkmcc.forecasting.autoregression import compute_lead_coefficients, fit_autoregression, interpolate_missing


def test_burg_recovers_the_order_and_the_coefficients():
    values = lfilter([1], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=20_000))
    np.testing.assert_allclose(fit_autoregression(values, 10), [1.2, -0.5], atol=0.02)


def test_lead_coefficients_continue_a_sine():
    values, coefficients = np.sin(0.3 * np.arange(42)), np.array([2 * np.cos(0.3), -1])
    np.testing.assert_allclose(compute_lead_coefficients(coefficients, 40) @ values[1::-1], values[2:], atol=1e-12)


def test_interpolation_is_the_gaussian_conditional_mean():
    values, is_missing = np.random.default_rng(0).normal(size=30), np.isin(np.arange(30), [4, 10, 11, 12, 20])
    covariance, is_known = toeplitz(0.8 ** np.arange(30)), ~is_missing
    expected = covariance[is_missing][:, is_known] @ np.linalg.solve(
        covariance[is_known][:, is_known], values[is_known]
    )
    np.testing.assert_allclose(
        interpolate_missing(values, is_missing, np.array([0.8]))[is_missing], expected, atol=1e-8
    )
