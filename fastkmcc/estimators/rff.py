"""``RFFKMCC``."""

from typing import Any, cast

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.estimators.online import OnlineKMCC, check_shuffle
from fastkmcc.estimators.parameters import check_count, check_threads, require, shared_settings
from fastkmcc.online.fourier import FourierFilter
from fastkmcc.online.optimizers import OPTIMIZERS
from fastkmcc.online.settings import Settings

_DEFAULT_COMPONENTS = 1024
_MAX_FREQUENCY_VALUES = 2**27  # A gigabyte of float64.


class RFFKMCC(OnlineKMCC):
    """The recursion of ``ExactKMCC`` on random Fourier features: constant time and memory per row.

    Parameters
    ----------
    kernel : "gaussian", "exponential", "matern32" or "matern52", default="gaussian"
    n_components : int, default=1024
        Length of the feature vector ``z``.
    features : (frequencies, phases), optional
        Shapes ``(D, n_features)`` and ``(D,)``, for ``z = √(2/D) · cos(frequencies @ (x / bandwidth) + phases)``
        in place of a random draw.
    optimizer : "sgd", "adagrad", "rmsprop", "adam" or "amsgrad", default="sgd"
        With the last four, a ``step`` that you give is in the units of ``y``; the default follows the targets' spread.
    random_state : int, default=0
        The seed of the features and of ``shuffle``.
    bandwidth, sigma, step, eta, fit_intercept, average, forgetting, shuffle, dtype, n_jobs
        As for ``ExactKMCC``.

    Attributes
    ----------
    coef_ : array of shape (n_components,)
        ``predict(x)`` is ``intercept_ + coef_ @ z(x)``.
    frequencies_, phases_, amplitudes_ : arrays
        ``z(x)`` is ``amplitudes_ * cos(frequencies_ @ (x / bandwidth_) + phases_)``.
    n_samples_seen_, n_features_in_, intercept_, sigma_, bandwidth_
        As for ``ExactKMCC``.

    Examples
    --------
    >>> model = RFFKMCC()
    >>> for t in range(1000):
    ...     flow = t * 0.618 % 1
    ...     model.learn_one({"flow": flow}, 999.0 if t % 20 == 0 else flow**2)
    >>> round(model.predict_one({"flow": 0.5}), 2)
    0.25
    """

    def __init__(
        self,
        kernel: Any = "gaussian",
        *,
        n_components: int = _DEFAULT_COMPONENTS,
        features: Any = None,
        optimizer: str = "sgd",
        bandwidth: Any = "auto",
        sigma: float | str = "auto",
        step: Any = None,
        eta: Any = None,
        fit_intercept: bool = True,
        average: str | float = "auto",
        forgetting: float = 0.0,
        shuffle: bool | str = "auto",
        dtype: Any = "float64",
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.features = features
        self.optimizer = optimizer
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.step = step
        self.eta = eta
        self.fit_intercept = fit_intercept
        self.average = average
        self.forgetting = forgetting
        self.shuffle = shuffle
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _settings(self, n_features: int) -> Settings:
        shared, count = shared_settings(self, n_features), check_count("n_components", self.n_components)
        expected = '"gaussian", "exponential", "matern32" or "matern52"; use ExactKMCC for others'
        require(shared["kernel"].stationary, "kernel", self.kernel, expected)
        is_known = isinstance(self.optimizer, str) and self.optimizer in OPTIMIZERS
        require(is_known, "optimizer", self.optimizer, f"one of {', '.join(map(repr, OPTIMIZERS))}")
        features = None if self.features is None else _check_fourier_features(self.features, n_features)
        if features is not None:
            expected = f"omitted, or equal to the {len(features[1])} phases in features"
            require(count in (_DEFAULT_COMPONENTS, len(features[1])), "n_components", count, expected)
            count = len(features[1])
        limit = _MAX_FREQUENCY_VALUES // (n_features + 8)
        expected = f"within the limit of {limit:,} for {n_features} features (a few thousand usually suffice)"
        require(count <= limit, "n_components", count, expected)
        return Settings(
            **shared,
            n_components=count,
            features=features,
            optimizer=self.optimizer,
            shuffle=check_shuffle(self.shuffle),
        )

    @property
    def _fourier(self) -> FourierFilter:
        return cast(FourierFilter, self._filter)

    @property
    def coef_(self) -> FloatArray:
        model = self._fourier
        return model.output_coef[: model.operator.count] / model.amplitudes

    @property
    def frequencies_(self) -> FloatArray:
        return self._fourier.frequencies * (self._fourier.operator.scaling[1] > 0)

    @property
    def phases_(self) -> FloatArray:
        return self._fourier.phases - self._fourier.compute_phase_offsets(self._fourier.operator.scaling)

    @property
    def amplitudes_(self) -> FloatArray:
        return self._fourier.amplitudes.copy()

    # For `fastkmcc.distributed`, which solves for the weights instead of stepping.

    def _design_matrix(self, X: FloatArray) -> FloatArray:
        """Return ``z`` for rows that are already checked."""
        return self._fourier.compute_features(X, check_threads(self.n_jobs))

    def _adopt(self, coef: FloatArray, n_samples: int, sigma: float) -> None:
        self._fourier.set_coefficients(coef, n_samples, sigma)


def _check_fourier_features(features: Any, n_features: int) -> tuple[FloatArray, FloatArray]:
    expected = f"features must be finite (frequencies, phases) of shapes (D, {n_features}) and (D,)"
    try:
        frequencies, phases = (np.array(part, np.float64) for part in features)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}: {error}.") from error
    has_valid_shapes = phases.ndim == 1 and len(phases) > 0 and frequencies.shape == (len(phases), n_features)
    if not (has_valid_shapes and np.isfinite(frequencies).all() and np.isfinite(phases).all()):
        raise ValueError(f"{expected}, got shapes {frequencies.shape} and {phases.shape}.")
    return frequencies, phases
