"""``ExactKMCC``."""

import math
from typing import Any, cast

from fastkmcc.arrays import FloatArray
from fastkmcc.estimators.online import OnlineKMCC, check_shuffle
from fastkmcc.estimators.parameters import check_count, is_number, require, shared_settings
from fastkmcc.online.exact import ExactFilter
from fastkmcc.online.settings import Settings


class ExactKMCC(OnlineKMCC):
    """One-pass kernel regression that outliers in the target barely move.

    Each row adds the term ``step · e · exp(−e² / σ²) · K(x, ·)``, where ``e`` is its error.

    Parameters
    ----------
    kernel : str, kernels.Polynomial or callable, default="gaussian"
        "gaussian", "exponential", "matern32", "matern52", "linear", or a function ``kernel(x, u)`` of two vectors.
        Kernels see ``x / bandwidth``.
    bandwidth : float, array of shape (n_features,), or "auto", default="auto"
        In the units of ``X``. "auto" is ``0.6 · √n_features`` times each feature's spread.
    sigma : float or "auto", default="auto"
        Error size, in the units of ``y``, above which a row's weight decays. ``inf`` gives kernel LMS;
        "auto" follows the size of recent errors.
    step : float or schedule, optional
        Stable below ``2 / K(x, x)``. The default is ``1 / K(x, x)``.
    eta : float or schedule, optional
        The paper's step size, ``step · σ² / 2``. It needs a finite ``sigma``, and no ``step``.
    fit_intercept : bool, default=True
        Whether the recursion runs on ``y`` minus a robust center. With the default ``step`` and ``average``, the
        intercept of a stream follows drift.
    average : "auto", "last", "uniform", "suffix" or float, default="auto"
        Which function predicts: the last iterate, the mean of all, the mean of the later half (``fit`` only), or an
        exponential mean with that horizon. "auto" is "suffix" in ``fit``. In a stream it blends the last iterate
        with a mean over 150 rows (at most ``window / 40``), by their recent errors.
    forgetting : float, default=0
        Every coefficient is multiplied by ``1 − forgetting`` at each row.
    merge_radius : float, optional
        A row within this many bandwidths of a center adds its term to the nearest one.
    window : int, optional
        Keep only the newest centers.
    budget : int, optional
        Keep at most this many centers. Once it is full, a row updates its nearest center, or replaces an unused one if
        it lies in a new region.
    shuffle : "auto" or bool, default="auto"
        Whether ``fit`` visits the rows in a seeded random order. "auto" does so if their order is not random, unless
        ``average``, ``forgetting`` or ``window`` is set. Streams never shuffle.
    dtype : "float64" or "float32", default="float64"
    n_jobs : int, optional
        Threads; all usable cores by default.
    random_state : int, default=0
        The seed of ``shuffle``.

    Attributes
    ----------
    centers_ : array of shape (n_centers_, n_features_in_)
        In the units of ``X``.
    coef_ : array of shape (n_centers_,)
        ``predict(x)`` is ``intercept_ + Σ coef_[j] · K(centers_[j], x)``.
    n_centers_, n_samples_seen_, n_features_in_ : int
    intercept_, sigma_ : float
    bandwidth_ : array of shape (n_features_in_,)
        A column that has never varied is ignored, and shows 1.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).uniform(0, 3, (500, 1))
    >>> y = np.sin(X[:, 0])
    >>> y[::10] += 30  # Every tenth reading is a spike.
    >>> ExactKMCC(sigma=np.inf).fit(X, y).predict([[np.pi / 2]]).round()
    array([2.])
    >>> ExactKMCC().fit(X, y).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    def __init__(
        self,
        kernel: Any = "gaussian",
        *,
        bandwidth: Any = "auto",
        sigma: float | str = "auto",
        step: Any = None,
        eta: Any = None,
        fit_intercept: bool = True,
        average: str | float = "auto",
        forgetting: float = 0.0,
        merge_radius: float | None = None,
        window: int | None = None,
        budget: int | None = None,
        shuffle: bool | str = "auto",
        dtype: Any = "float64",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.step = step
        self.eta = eta
        self.fit_intercept = fit_intercept
        self.average = average
        self.forgetting = forgetting
        self.merge_radius = merge_radius
        self.window = window
        self.budget = budget
        self.shuffle = shuffle
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self, n_features: int) -> Settings:
        radius = self.merge_radius
        valid = radius is None or (is_number(radius) and 0 <= radius < math.sqrt(1e300))
        require(valid, "merge_radius", radius, "None or a distance in bandwidths, at least 0")
        require(self.window is None or self.budget is None, "budget", self.budget, "None when window is given")
        return Settings(
            **shared_settings(self, n_features),
            shuffle=check_shuffle(self.shuffle),
            merge_radius=None if radius is None else float(radius),
            window=None if self.window is None else check_count("window", self.window),
            budget=None if self.budget is None else check_count("budget", self.budget),
        )

    @property
    def n_centers_(self) -> int:
        return self._filter.operator.count

    @property
    def centers_(self) -> FloatArray:
        model = cast(ExactFilter, self._filter)
        return model.order_by_age(model.centers)

    @property
    def coef_(self) -> FloatArray:
        model = cast(ExactFilter, self._filter)
        return model.order_by_age(model.output_coef)
