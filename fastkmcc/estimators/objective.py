"""The paper's objective and its gradient, for a model on given data."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
lazy import pandas as pd

from fastkmcc.arrays import FloatArray
from fastkmcc.estimators import validation
from fastkmcc.estimators.parameters import check_sigma, check_threads, require


class ObjectiveMixin:
    """``E(f) = mean exp(−(y − f(x))² / σ²)``, where ``f`` is the function that ``predict`` uses."""

    def _compute_scaled_errors(
        self: Any, X: ArrayLike, y: ArrayLike, sigma: float | None
    ) -> tuple[FloatArray, FloatArray, float]:
        scale = (None if sigma is None else check_sigma(sigma)) or self.sigma_
        model = self._filter
        features, target, _ = self._validate_rows(X, y, None, reset=False)
        validation.check_has_rows(features)
        with np.errstate(over="ignore"):
            ratios = (target - model.predict(features, check_threads(self.n_jobs))) / scale
        return features, ratios.clip(-30, 30), scale  # Beyond 30 the weight is 0, and the square could overflow.

    def correntropy(self, X: ArrayLike, y: ArrayLike, sigma: float | None = None) -> float:
        """Return ``E(f)``, from 0 to 1; higher is better. ``sigma`` is ``sigma_`` unless given."""
        return float(np.exp(-(self._compute_scaled_errors(X, y, sigma)[1] ** 2)).mean())

    def gradient_norm(self: Any, X: ArrayLike, y: ArrayLike, sigma: float | None = None) -> float:
        """Return the squared RKHS norm of ``∇E(f) = (2 / σ²) · mean e · exp(−e² / σ²) · K(x, ·)``.

        For ``ExactKMCC`` the time grows with the square of the number of rows.
        """
        features, ratios, scale = self._compute_scaled_errors(X, y, sigma)
        weights = 2 * ratios * np.exp(-(ratios**2)) / len(ratios)
        return (
            max(0.0, self._filter.compute_squared_norm(features, weights, check_threads(self.n_jobs))) / scale / scale
        )

    def course(
        self: Any,
        X: ArrayLike,
        y: ArrayLike,
        X_test: ArrayLike,
        y_test: ArrayLike,
        at: ArrayLike | None = None,
        sigma: float | None = None,
    ) -> pd.DataFrame:
        """Stream ``X, y`` once through a clone of this estimator, and measure it on the test rows at intervals.

        Returns a data frame of ``t``, ``correntropy``, ``gradient_norm`` and ``rmse`` after each number of rows in
        ``at``: by default, up to 30 of them, evenly spread on a log scale.
        """
        features, target, _ = self._validate_rows(X, y, None, reset=True)
        test_features, test_target, _ = self._validate_rows(X_test, y_test, None, reset=True)
        names, test_names = validation.get_feature_names(X), validation.get_feature_names(X_test)
        require(names == test_names or None in (names, test_names), "X_test", test_names, "of the same columns as X")
        validation.check_has_rows(features)
        checkpoints = np.unique(np.geomspace(1, len(target), 30).round().astype(int) if at is None else at)
        valid = (
            len(checkpoints) > 0
            and checkpoints.dtype.kind in "iu"
            and checkpoints[0] >= 1
            and checkpoints[-1] <= len(target)
        )
        require(valid, "at", at, f"row counts from 1 to {len(target)}")
        model, test, rows = clone(self), (test_features, test_target, sigma), []
        for start, stop in pairwise([0, *checkpoints]):
            model.partial_fit(features[start:stop], target[start:stop])
            rmse = np.sqrt(np.mean((model.predict(test_features) - test_target) ** 2))
            rows.append((stop, model.correntropy(*test), model.gradient_norm(*test), rmse))
        return pd.DataFrame(rows, columns=["t", "correntropy", "gradient_norm", "rmse"])
