"""Small seeded problems that several test files use."""

import numpy as np


def make_smooth_data(n_rows, n_features=3, seed=0, noise=0.05):
    """Return X, y and the true values."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, n_features))
    truth = np.sin(X[:, 0]) + 0.5 * X[:, 1 % n_features]
    return X, truth + noise * rng.normal(size=n_rows), truth


def add_spikes(values, share=0.1, seed=0):
    """Return the values with some moved by 3 to 10 standard deviations, and which those are."""
    rng = np.random.default_rng(seed + 1000)
    moved = rng.random(len(values)) < share
    return values + moved * rng.choice([-1, 1], len(values)) * rng.uniform(3, 10, len(values)) * values.std(), moved


def make_contaminated_data(n_rows, n_features=3, seed=0):
    X, y, _ = make_smooth_data(n_rows, n_features, seed)
    return X, add_spikes(y, seed=seed)[0]


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


def laplacian(x, u):
    """A user's own kernel."""
    return np.exp(-np.abs(x - u).sum())
