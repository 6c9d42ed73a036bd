"""Generated problems."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastkmcc.arrays import FloatArray

__all__ = ["NOISES", "make_paper_problem", "paper_curve"]

NOISES: dict[str, Callable[[np.random.Generator, int], FloatArray]] = {
    "gaussian": lambda rng, n: rng.normal(0, 0.1, n),
    "outlier": lambda rng, n: np.where(rng.random(n) < 0.1, rng.uniform(-1, 1, n), rng.normal(0, 0.1, n)),
    # The paper's name; a difference of two equal exponentials is in fact symmetric.
    "skewed": lambda rng, n: rng.exponential(0.2, n) - rng.exponential(0.2, n),
    "gmm": lambda rng, n: rng.normal(rng.choice([0, -0.5, 0.5], n, p=[0.9, 0.05, 0.05]), 0.1),
}


def paper_curve(X: ArrayLike) -> FloatArray:
    """Return the true curve ``x · (1 − x)`` of the paper's problem."""
    x = np.ravel(X).astype(np.float64)
    return x * (1 - x)


def make_paper_problem(
    n_samples: int = 1000, noise: str = "gaussian", random_state: Any = 0
) -> tuple[FloatArray, FloatArray]:
    """Return ``X, y`` with ``y = x · (1 − x) + ε`` and ``x`` uniform on [−1, 2].

    ``noise`` is "gaussian", "outlier", "skewed" or "gmm".

    >>> X, y = make_paper_problem(5, "outlier")
    >>> X.shape, y.shape
    ((5, 1), (5,))
    """
    if noise not in NOISES:
        raise ValueError(f"noise must be one of {', '.join(map(repr, NOISES))}, got {noise!r}.")
    if not isinstance(n_samples, int | np.integer) or n_samples < 1:
        raise ValueError(f"n_samples must be a whole number of at least 1, got {n_samples!r}.")
    rng = np.random.default_rng(random_state)
    X = rng.uniform(-1, 2, (n_samples, 1))
    return X, paper_curve(X) + NOISES[noise](rng, int(n_samples))
