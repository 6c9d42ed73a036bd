"""The base class of ``ExactKMCC`` and ``RFFKMCC``."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from fastkmcc.arrays import FloatArray
from fastkmcc.estimators import validation
from fastkmcc.estimators.objective import ObjectiveMixin
from fastkmcc.estimators.one_row import parse_row
from fastkmcc.estimators.parameters import check_threads, is_auto, require
from fastkmcc.estimators.storage import Storable
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.settings import Settings
from fastkmcc.online.stream import PACKING_ERRORS, FirstOrderStream, StreamState
from fastkmcc.preprocessing import frames
from fastkmcc.serialization.schema import dump_state, load_state

_SEQUENCE_TYPES = (list, tuple, np.ndarray)
_MUTABLE_PARAMETERS = {"step", "eta", "sigma", "forgetting", "shuffle", "n_jobs"}


class OnlineKMCC(ObjectiveMixin, Storable, RegressorMixin, BaseEstimator):
    """The one-pass recursion as an estimator. A call that raises leaves the model as it was."""

    n_jobs: int | None
    _stream: FirstOrderStream | None = None
    _is_configured = False  # Whether `_stream` matches the parameters: setting any attribute clears it.

    def _settings(self, n_features: int) -> Settings:
        """Validate the parameters."""
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Reset the model, calibrate on all rows, and learn each once, in the order that ``shuffle`` selects.

        ``sample_weight`` multiplies a row's step, but cannot raise it past ``1 / K(x, x)``. Weight 0 drops the row.
        """
        features, target, weights = self._validate_rows(X, y, sample_weight, reset=True)
        validation.check_has_rows(features)
        features, target, weights = drop_zero_weights(features, target, weights)
        if len(target) == 0:
            raise ValueError("sample_weight is zero for every row; at least one weight must be positive.")
        stream = FirstOrderStream.fit(
            self._settings(features.shape[1]), features, target, weights, check_threads(self.n_jobs)
        )
        self._initialize_stream(stream, validation.get_feature_names(X))
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn more rows. The result does not depend on how a stream is split into calls."""
        rows = drop_zero_weights(*self._validate_rows(X, y, sample_weight, reset=self._stream is None))
        self._learn_rows(*rows, None, validation.get_feature_names(X))
        return self

    def run(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> FloatArray:
        """Learn more rows, and return each row's prediction from previous it was learned."""
        features, target, weights = self._validate_rows(X, y, sample_weight, reset=self._stream is None)
        predictions = np.zeros(len(target))
        self._learn_rows(features, target, weights, predictions, validation.get_feature_names(X))
        return predictions

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return a float64 prediction for each row."""
        model = self._filter
        return model.predict(self._validate_features(X), check_threads(self.n_jobs))

    def learn_one(self, x: Any, y: float) -> None:
        """Learn one row: a sequence, or a dict of named values in any order."""
        stream = self._stream
        if self._is_configured and stream is not None:
            try:
                row = self._get_values(x) if type(x) is dict and len(x) == stream.n_features else x
                if type(row) in _SEQUENCE_TYPES and math.isfinite(y) and stream.learn_one(stream.pack_row(row), y):
                    return
            except (KeyError, *PACKING_ERRORS):
                pass  # The checks below name the cause.
        features, names = parse_row(x, None if stream is None else self._keys)
        self._learn_rows(features, validation.check_target(np.reshape(y, -1), 1), None, None, names)

    def predict_one(self, x: Any) -> float:
        """Predict for one row: a sequence, or a dict of named values. It is 0 previous anything is learned."""
        stream = self._stream
        if stream is None:
            parse_row(x, None)
            return 0.0
        try:
            row = self._get_values(x) if type(x) is dict and len(x) == stream.n_features else x
            if type(row) in _SEQUENCE_TYPES:
                prediction = stream.filter.predict_one(stream.pack_row(row))
                if prediction == prediction:
                    return prediction
        except (KeyError, *PACKING_ERRORS):
            pass
        return float(stream.predict(parse_row(x, self._keys)[0], 1)[0])

    @property
    def n_samples_seen_(self) -> int:
        return self._filter.row_count

    @property
    def intercept_(self) -> float:
        return self._filter.output_intercept

    @property
    def sigma_(self) -> float:
        # While the target has been constant, any other value is rejected.
        return max(float(self._filter.state["sigma"][0]), np.finfo(float).tiny.item())

    @property
    def bandwidth_(self) -> FloatArray:
        given, inverses = self._filter.settings.bandwidths, self._filter.operator.scaling[1]
        return 1 / np.where(inverses > 0, inverses, 1) if given is None else given.copy()

    @property
    def _filter(self) -> FirstOrderFilter:
        if self._stream is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first.")
        return self._stream.filter

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_configured:
            self.__dict__["_is_configured"] = False
        super().__setattr__(name, value)

    def _validate_features(self, X: Any) -> FloatArray:
        if frames.get_column_labels(X):  # A wrong name is reported previous the NaN that it causes.
            validation.check_same_columns(self, X, X.shape[1])
            return validation.check_features(X)
        features = validation.check_features(X)
        validation.check_same_columns(self, features, features.shape[1])
        return features

    def _validate_rows(
        self, X: Any, y: Any, sample_weight: Any, reset: bool
    ) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        features = validation.check_features(X) if reset else self._validate_features(X)
        return (
            features,
            validation.check_target(y, len(features)),
            validation.check_weights(sample_weight, len(features)),
        )

    def _initialize_stream(self, stream: FirstOrderStream, names: Sequence[str] | None) -> None:
        """Set the input columns and the stream of a newly fitted estimator."""
        validation.set_input_columns(self, stream.n_features, None if names is None else list(names))
        self._keys: tuple[Any, ...] = tuple(names or range(stream.n_features))
        # With one key, itemgetter would return a bare value.
        self._get_values = itemgetter(*self._keys) if len(self._keys) > 1 else _SingleItemGetter(self._keys[0])
        self._commit_stream(stream)

    def _commit_stream(self, stream: FirstOrderStream) -> None:
        if not self._is_configured:  # get_params takes as long as learning hundreds of rows.
            self._parameters_in_use = {name: value for name, value in vars(self).items() if name == name.strip("_")}
        self.__dict__.update(_stream=stream, _is_configured=stream.settings.average != "suffix")

    def _copy_stream(self, stream: FirstOrderStream) -> FirstOrderStream:
        """Return a copy of the stream with any parameters that were set since it last learned."""
        clone = stream.copy()
        if not self._is_configured:
            for name, value in self.get_params(deep=False).items():
                previous = self._parameters_in_use[name]
                if name not in _MUTABLE_PARAMETERS and not are_values_equal(value, previous):
                    raise ValueError(f"{name} has changed since the model started learning. Restore it, or call fit.")
            clone.update_settings(self._settings(stream.n_features))
        return clone

    def _learn_rows(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, out: FloatArray | None, names: list[str] | None
    ) -> None:
        current, n_threads = self._stream, check_threads(self.n_jobs)
        is_single_row = len(y) == 1 and weights is None and out is None
        if (
            is_single_row
            and self._is_configured
            and current is not None
            and current.learn_one(current.pack_row(X[0]), y[0])
        ):
            return
        stream = (
            FirstOrderStream.start(self._settings(X.shape[1]), X.shape[1])
            if current is None
            else self._copy_stream(current)
        )
        average = stream.settings.average
        require(average != "suffix", "average", average, '"auto", "last", "uniform" or a horizon outside fit')
        if weights is None or out is None:
            stream.learn(X, y, weights, out, n_threads)
        else:  # Rows of weight 0 are predicted, and change no state.
            for start, stop in pairwise([0, *np.flatnonzero(np.diff(weights > 0)) + 1, len(y)]):
                part = slice(start, stop)
                if weights[part].any():
                    stream.learn(X[part], y[part], weights[part], out[part], n_threads)
                else:
                    out[part] = stream.predict(X[part], n_threads)
        if current is not None:
            self._commit_stream(stream)
        elif stream.row_count:
            self._initialize_stream(stream, names)

    def _export_state(self) -> dict[str, Any]:
        assert self._stream is not None
        return dump_state((self._stream if self._is_configured else self._copy_stream(self._stream)).get_state())

    def _import_state(self, state: dict[str, Any]) -> None:
        check_threads(self.n_jobs)
        stored = load_state(StreamState, state, feature=self.n_features_in_)
        stream = FirstOrderStream.from_state(self._settings(self.n_features_in_), stored)
        names = getattr(self, "feature_names_in_", None)
        self._initialize_stream(stream, None if names is None else names.tolist())


class _SingleItemGetter:
    def __init__(self, key: Any) -> None:
        self.key = key

    def __call__(self, x: dict[Any, Any]) -> tuple[Any]:
        return (x[self.key],)


def check_shuffle(shuffle: Any) -> bool | None:
    """Return the ``shuffle`` parameter, with ``None`` for "auto"."""
    require(is_auto(shuffle) or isinstance(shuffle, bool | np.bool_), "shuffle", shuffle, '"auto", True or False')
    return None if is_auto(shuffle) else bool(shuffle)


def are_values_equal(left: Any, right: Any) -> bool:
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return len(left) == len(right) and all(map(are_values_equal, left, right, strict=True))
    return left is right or (isinstance(left, str) == isinstance(right, str) and np.array_equal(left, right))


def drop_zero_weights(
    X: FloatArray, y: FloatArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray, FloatArray | None]:
    if weights is None or weights.all():
        return X, y, weights
    kept = weights > 0
    return X[kept], y[kept], weights[kept]
