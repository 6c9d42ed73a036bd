"""Boosted-tree baselines, from scikit-learn."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.encoding import TableEncoder

_MAX_CATEGORIES = 254  # HistGradientBoostingRegressor has 255 bins.


def create_boosted_trees(row_count: int, seed: int) -> dict[str, HistGradientBoostingRegressor]:
    """Return the default model and its outlier-robust variant by name, with leaves small enough for ``row_count``."""
    options = {"min_samples_leaf": int(np.clip(row_count // 15, 2, 20)), "random_state": seed}
    return {
        "boosted trees, squared loss": HistGradientBoostingRegressor(**options),
        "boosted trees, absolute loss": HistGradientBoostingRegressor(loss="absolute_error", **options),
    }


def encode_for_trees(encoded: FloatArray, encoder: TableEncoder) -> pd.DataFrame:
    """Return the output of ``encoder`` as a frame with categorical columns. The rarest categories become missing."""
    X = pd.DataFrame(encoded)
    for index in np.flatnonzero(encoder.categorical_mask):
        X[index] = X[index].where(X[index].between(0, _MAX_CATEGORIES - 1)).astype("category")
    return X
