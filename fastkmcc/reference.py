"""The recursions in plain numpy, to read next to the formulas and to test the compiled code against.

Nothing is automatic here: no intercept is calibrated, and ``bandwidth``, ``sigma`` and ``step`` are taken as given.

>>> run = exact(np.zeros((2, 1)), np.ones(2), sigma=np.inf, step=0.5)
>>> run.prior, run.coef
(array([0. , 0.5]), array([0.5 , 0.25]))
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type Step = float | Callable[[int], Any]


def _compute_distances(U: FloatArray, x: FloatArray) -> FloatArray:
    return np.sqrt(((U - x) ** 2).sum(axis=1))


def _evaluate_matern32(U: FloatArray, x: FloatArray) -> FloatArray:
    s = np.sqrt(3) * _compute_distances(U, x)
    return (1 + s) * np.exp(-s)


def _evaluate_matern52(U: FloatArray, x: FloatArray) -> FloatArray:
    s = np.sqrt(5) * _compute_distances(U, x)
    return (1 + s + s**2 / 3) * np.exp(-s)


def polynomial(degree: int, offset: float) -> Callable[[FloatArray, FloatArray], FloatArray]:
    return lambda U, x: (U @ x + offset) ** degree


# Each returns K(u, x) for every row u of U.
KERNELS: dict[str, Callable[[FloatArray, FloatArray], FloatArray]] = {
    "gaussian": lambda U, x: np.exp(-((U - x) ** 2).sum(axis=1) / 2),
    "exponential": lambda U, x: np.exp(-_compute_distances(U, x)),
    "matern32": _evaluate_matern32,
    "matern52": _evaluate_matern52,
    "linear": polynomial(1, 0.0),
}


class Run(NamedTuple):
    prior: FloatArray  # Each row's prediction from before it was learned.
    coef: FloatArray
    predict: Callable[[FloatArray], FloatArray]


def _compute_step(step: Step, t: int, weight: float, diagonal: float) -> float:
    """A weight multiplies the step, but cannot raise it above 1 / K(x, x)."""
    size = float(step(t)) if callable(step) else step
    return size if weight == 1 else min(size * weight, max(size, 1 / diagonal))


def _compute_averaging_rate(average: str | float, t: int, row_count: int) -> float:
    """Every output is ``mean += rate · (f − mean)``."""
    if average == "last":
        return 1.0
    if average == "uniform":
        return 1 / t
    if average == "suffix":
        return 1 / (t - row_count // 2) if t > row_count // 2 else 0.0
    return 1 / min(t, float(average))


def exact(
    X: FloatArray,
    y: FloatArray,
    *,
    sigma: float,
    step: Step,
    kernel: str | Callable[[FloatArray, FloatArray], FloatArray] = "gaussian",
    bandwidth: float | FloatArray = 1.0,
    average: str | float = "last",
    forgetting: float = 0.0,
    merge_radius: float | None = None,
    window: int | None = None,
    sample_weight: FloatArray | None = None,
) -> Run:
    """``f ← (1 − forgetting) · f + step · e · exp(−e² / σ²) · K(x, ·)``, with ``e = y − f(x)``."""
    K = KERNELS[kernel] if isinstance(kernel, str) else kernel
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    centers, coef, mean, prior = np.zeros(X.shape), np.zeros(len(y)), np.zeros(len(y)), np.zeros(len(y))
    active = slice(0, 0)
    for t, (x, target, weight) in enumerate(zip(X / bandwidth, y, weights, strict=True), start=1):
        values = K(centers[active], x)
        prior[t - 1] = values @ mean[active]
        error = target - values @ coef[active]
        slot = active.stop
        if merge_radius is not None and slot > 0 and _compute_distances(centers[active], x).min() <= merge_radius:
            slot = active.start + int(_compute_distances(centers[active], x).argmin())
        else:
            centers[slot] = x
            active = slice(max(0, slot + 1 - (window or len(y))), slot + 1)
        coef[active] *= 1 - forgetting
        coef[slot] += _compute_step(step, t, weight, K(x[None], x)[0]) * error * np.exp(-(error**2) / sigma**2)
        mean[active] += _compute_averaging_rate(average, t, len(y)) * (coef[active] - mean[active])
    return Run(prior, mean[active], lambda X: np.array([K(centers[active], x) @ mean[active] for x in X / bandwidth]))


def _make_optimizer(optimizer: str, size: int) -> Callable[[FloatArray, int], FloatArray]:
    """Return a function from the gradient at row ``t`` to the step direction."""
    momentum, squares, max_squares = np.zeros((3, size))

    def compute_direction(gradient: FloatArray, t: int) -> FloatArray:
        if optimizer == "sgd":
            return gradient
        if optimizer == "adagrad":
            squares[:] += gradient**2
            return gradient / (np.sqrt(squares) + 1e-8)
        if optimizer == "rmsprop":
            squares[:] = 0.99 * squares + 0.01 * gradient**2
            return gradient / (np.sqrt(squares) + 1e-8)
        momentum[:] = 0.9 * momentum + 0.1 * gradient
        squares[:] = 0.999 * squares + 0.001 * gradient**2
        max_squares[:] = np.maximum(max_squares, squares) if optimizer == "amsgrad" else squares
        return momentum / (1 - 0.9**t) / (np.sqrt(max_squares / (1 - 0.999**t)) + 1e-8)

    return compute_direction


def rff(
    X: FloatArray,
    y: FloatArray,
    *,
    features: tuple[FloatArray, FloatArray],
    sigma: float,
    step: Step,
    bandwidth: float | FloatArray = 1.0,
    average: str | float = "last",
    forgetting: float = 0.0,
    optimizer: str = "sgd",
    amplitudes: FloatArray | None = None,
    sample_weight: FloatArray | None = None,
) -> Run:
    """The same recursion on the weights of ``z(x) = √(2/D) · cos(frequencies @ (x / bandwidth) + phases)``.

    ``amplitudes``, one for each feature, replace ``√(2/D)``.
    """
    frequencies, phases = features
    amplitude = np.sqrt(2 / len(phases)) if amplitudes is None else amplitudes

    def z(X: FloatArray) -> FloatArray:
        return amplitude * np.cos((X / bandwidth) @ frequencies.T + phases)

    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    coef, mean, prior = np.zeros(len(phases)), np.zeros(len(phases)), np.zeros(len(y))
    compute_direction = _make_optimizer(optimizer, len(phases))
    for t, (x, target, weight) in enumerate(zip(X, y, weights, strict=True), start=1):
        values = z(x)
        prior[t - 1] = values @ mean
        error = target - values @ coef
        gradient = error * np.exp(-(error**2) / sigma**2) * values
        coef = (1 - forgetting) * coef + _compute_step(step, t, weight, 1.0) * compute_direction(gradient, t)
        mean += _compute_averaging_rate(average, t, len(y)) * (coef - mean)
    return Run(prior, mean, lambda X: z(X) @ mean)


def recursive(
    features: FloatArray,
    y: FloatArray,
    *,
    sigma: float,
    ridge: float,
    forgetting: float = 0.0,
    intercept: float = 0.0,
    sample_weight: FloatArray | None = None,
) -> Run:
    """One correntropy-weighted Kalman filter on a constant and the columns of ``features``.

    Every coefficient has prior variance 1, and ``ridge`` is the noise variance. The intercept, ``coef[0]``, starts at
    ``intercept`` and follows a random walk. The other coefficients decay toward their prior.
    """
    design = np.column_stack([np.ones(len(y)), features])
    coef, covariance, prior = np.zeros(design.shape[1]), np.eye(design.shape[1]), np.zeros(len(y))
    coef[0] = intercept
    decay = np.append(1.0, np.full(features.shape[1], 1 - forgetting))
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    for t, (z, target, weight) in enumerate(zip(design, y, weights, strict=True)):
        prior[t] = z @ coef
        error, projection = target - prior[t], covariance @ z
        gain = np.exp(-(error**2) / sigma**2) * projection / (z @ projection + ridge / weight)
        coef += gain * error
        covariance -= np.outer(gain, projection)
        if forgetting:
            coef *= decay
            covariance = decay[:, None] * covariance * decay + forgetting * (2 - forgetting) * np.eye(len(coef))
    return Run(prior, coef, lambda features: coef[0] + features @ coef[1:])
