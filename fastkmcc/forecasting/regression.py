"""Ridge regression with the correntropy loss."""

import numpy as np

from fastkmcc.arrays import FloatArray

_KERNEL_WIDTH = 5.0  # In mean absolute errors.
_SMOOTHING = 0.15  # In mean absolute errors; below it the loss is quadratic.
MIN_ERROR = 1e-10  # In the units of a standardized series.


def compute_correntropy_weights(errors: FloatArray) -> tuple[FloatArray, float]:
    """Return the reweighting for the loss ``1 − exp(−|e| / σ)``, and the mean absolute error that sets ``σ``.

    With this Laplacian kernel, the fit estimates a conditional median and gross errors have no influence.
    """
    magnitudes = np.abs(errors)
    scale = float(magnitudes.mean()) + MIN_ERROR
    return np.exp(magnitudes / (-_KERNEL_WIDTH * scale)) / np.maximum(magnitudes, _SMOOTHING * scale), scale


def fit_correntropy_ridge(
    design: FloatArray,
    target: FloatArray,
    penalties: FloatArray,
    row_weights: FloatArray | float = 1.0,
    iteration_count: int = 3,
) -> FloatArray:
    """Return the coefficients, by iteratively reweighted least squares from zero.

    ``penalties`` are in rows: the inverse prior variance of each coefficient.
    """
    coefficients = np.zeros(design.shape[1])
    for _ in range(iteration_count):
        weights, scale = compute_correntropy_weights(target - design @ coefficients)
        roots = np.sqrt(weights * row_weights)
        weighted = design * roots[:, None]
        gram = weighted.T @ weighted
        gram.flat[:: len(gram) + 1] += scale * penalties + 1e-12 * gram.diagonal()
        coefficients = np.linalg.solve(gram, (roots * target) @ weighted)
    return coefficients
