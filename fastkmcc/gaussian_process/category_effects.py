"""Random effects of categories, by backfitting. A few hundred inducing points cannot represent thousands of them."""

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray, IntArray

_SWEEP_COUNT = 8


def fit_category_effects(
    codes: IntArray,
    prior_variances: FloatArray,
    output_scale: FloatArray,
    residuals: FloatArray,
    noise: FloatArray,
    is_training: BoolArray,
) -> list[FloatArray]:
    """Return each column's posterior mean effects by code, and subtract them from ``residuals`` in place.

    ``codes`` is (row, column). Each array ends with a 0 for all other codes.
    """
    sizes = codes.max(axis=0, initial=0) + 2
    labels, effects = np.where(codes >= 0, codes, sizes - 1).T, [np.zeros(size) for size in sizes]
    for _ in range(_SWEEP_COUNT):
        # Structure that the global function leaves acts as further noise.
        precisions = is_training / noise
        precisions /= max(1.0, precisions @ residuals**2 / max(is_training.sum(), 1))
        for column, prior_variance, values in zip(labels, prior_variances, effects, strict=True):
            scores = np.bincount(column, precisions * output_scale * residuals, len(values))
            information = np.bincount(column, precisions * output_scale**2, len(values))
            change = (prior_variance * scores - values) / (prior_variance * information + 1)
            change[-1] = 0
            values += change
            residuals -= output_scale * change[column]
    return effects
