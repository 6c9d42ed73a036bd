"""Out-of-fold predictions of any estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fastkmcc.arrays import FloatArray, IntArray


def fit_in_random_order(estimator: Any, X: pd.DataFrame, y: FloatArray, weights: FloatArray | None, seed: int) -> Any:
    """Fit on shuffled rows, since one pass over sorted rows would favour the last of them."""
    order = np.random.default_rng(seed).permutation(len(y))
    return estimator.fit(X.iloc[order], y[order], sample_weight=None if weights is None else weights[order])


def predict_out_of_fold(
    estimator: Any, X: pd.DataFrame, y: FloatArray, weights: FloatArray | None, folds: IntArray, seed: int
) -> FloatArray:
    """Predict each row with a clone of ``estimator`` fitted on the other ``folds``. Fold −1 is never learned."""
    predictions = np.empty(len(y))
    for fold in np.unique(folds):
        train, test = (folds != fold) & (folds >= 0), folds == fold
        fitted = fit_in_random_order(
            clone(estimator), X[train], y[train], None if weights is None else weights[train], seed
        )
        predictions[test] = fitted.predict(X[test])
    return predictions
