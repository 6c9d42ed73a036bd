"""Baseline implementations with numpy, scikit-learn and river, each as fast as its library allows."""

import numpy as np


def fit_blocked_numpy(X, y, bandwidth, sigma, step=1.0, block=128):
    """The exact recursion with one matrix product a block."""
    points = X / X.dtype.type(bandwidth)
    half_norms, coef = (points**2).sum(axis=1) / 2, np.zeros(len(y), X.dtype)
    # With the norms as two more columns, one product gives the whole exponent.
    ones = np.ones(len(y), X.dtype)
    left, right = np.column_stack([points, -half_norms, ones]), np.column_stack([points, ones, -half_norms])
    for start in range(0, len(y), block):
        stop = min(start + block, len(y))
        values = left[start:stop] @ right[:stop].T
        np.exp(values, out=values)
        errors, triangle, new = y[start:stop] - values[:, :start] @ coef[:start], values[:, start:], coef[start:stop]
        for row in range(stop - start):
            error = errors[row] - triangle[row] @ new
            new[row] = step * error * np.exp(-((error / sigma) ** 2))
    return coef


def predict_with_sklearn(X, centers, coef, bandwidth):
    from sklearn.metrics.pairwise import rbf_kernel

    gamma = float(0.5 / bandwidth**2)
    return np.concatenate(
        [rbf_kernel(X[start : start + 256], centers, gamma=gamma) @ coef for start in range(0, len(X), 256)]
    )


def fit_sklearn_rff(X, y, bandwidth, n_components):
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import SGDRegressor

    sampler = RBFSampler(gamma=0.5 / bandwidth**2, n_components=n_components, random_state=0).fit(X)
    model = SGDRegressor(penalty=None, learning_rate="constant", eta0=0.5, shuffle=False)
    for start in range(0, len(X), 2048):
        model.partial_fit(sampler.transform(X[start : start + 2048]), y[start : start + 2048])
    return model


def create_river_model(n_components, n_features):
    from river import feature_extraction, linear_model

    # river draws its components for each feature.
    return (
        feature_extraction.RBFSampler(n_components=n_components // n_features, seed=0) | linear_model.LinearRegression()
    )


def create_sklearn_model(name):
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.svm import SVR

    return {
        "svr": SVR(C=30, epsilon=0.25),
        "boosting": HistGradientBoostingRegressor(loss="absolute_error", max_iter=300, random_state=0),
    }[name]
