"""``RecursiveKMCC``."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from fastkmcc import kernels
from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.estimators import parameters, validation
from fastkmcc.estimators.online import are_values_equal, check_shuffle
from fastkmcc.estimators.parameters import is_auto, is_number, require
from fastkmcc.estimators.storage import Storable
from fastkmcc.estimators.stream_encoder import StreamEncoder, create_parser, make_single_row
from fastkmcc.online.ordering import choose_row_order
from fastkmcc.online.recursive import loop
from fastkmcc.online.recursive.bank import KalmanBank
from fastkmcc.online.recursive.state import RecursiveSettings, RecursiveState
from fastkmcc.online.recursive.stream import RecursiveStream, stack_rows
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.column_types import ColumnType
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.preprocessing.parser import ColumnParser, Rows
from fastkmcc.serialization.schema import dump_state, load_state

MAX_COMPONENTS = 4096
_MUTABLE_PARAMETERS = {"sigma", "shuffle"}


@dataclass
class _StoredState:
    encoder: StreamEncoder
    stream: RecursiveState

    def __post_init__(self) -> None:
        bank = self.stream.bank
        if self.encoder.column_slots != bank.columns[:, 0].tolist() or len(self.encoder.slot_keys) != len(
            bank.frequencies
        ):
            raise ValueError("the encoder's columns and slots do not match those of the filter")


class RecursiveKMCC(Storable, RegressorMixin, BaseEstimator):
    """Kernel recursive maximum correntropy: robust online regression that follows drift.

    It is recursive least squares on an intercept, the scaled inputs and random Fourier features, with each row's gain
    multiplied by ``exp(−e² / σ²)``. Time and memory per row are constant. Rows may have missing values and categories,
    and a row without a target is predicted but not learned. A call that raises leaves the model unchanged.

    Parameters
    ----------
    kernel : "matern32", "matern52", "exponential" or "gaussian", default="matern32"
    n_components : int, default=128
        The number of Fourier features. The time per row grows with its square.
    bandwidth : float, array of shape (n_features,), or "auto", default="auto"
        In the units of ``X``. "auto" is ``1.3 · √n_features`` times each column's standard deviation.
    sigma : float or "auto", default="auto"
        Error size, in the units of ``y``, above which a row's weight decays. ``inf`` gives least squares. "auto"
        follows each row's predicted error, and accepts a large error as a level shift if such errors tend to persist.
    forgetting : float or "auto", default="auto"
        A number runs one filter, whose coefficients are multiplied by ``1 − forgetting`` at each row. "auto" runs ten,
        from no drift to a random walk, and weights them by their recent errors.
    ridge : float, default=0.03
        The penalty on the coefficients; with ``forgetting="auto"``, that of the filter without drift.
    categorical_features : list of names or positions, optional
        Columns whose numbers are labels. Otherwise a column's first non-empty cell sets its type; in ``fit``, all do.
    shuffle : "auto" or bool, default="auto"
        Unless it is ``False``, ``fit`` treats the rows as a table without drift, and visits ordered rows in a seeded
        random order. "auto" counts as ``False`` if ``forgetting`` is a positive number. Streams never shuffle.
    random_state : int, default=0
        The seed of the features and of ``shuffle``.

    Attributes
    ----------
    n_samples_seen_, n_features_in_ : int
    feature_names_in_ : array of str
        Defined if the columns have names. A dict with a new key extends it.
    bandwidth_ : array of shape (n_features_in_,)
        1 for a categorical column, and for one that has never varied.
    sigma_ : float
        The σ for a row like the last one learned.

    Examples
    --------
    >>> model = RecursiveKMCC()
    >>> for t in range(1000):
    ...     flow, valve = t * 0.618 % 1, "open" if t % 3 else "shut"
    ...     model.learn_one({"flow": flow, "valve": valve}, 999.0 if t % 20 == 7 else flow**2 + (valve == "open"))
    >>> round(model.predict_one({"flow": 0.5, "valve": "open"}), 2)
    1.25
    >>> model.score_one({"flow": 0.5, "valve": "open"}, 999.0) > 0.9
    True
    """

    _stream: RecursiveStream | None = None
    _stream_encoder: StreamEncoder
    _is_configured = False  # Whether `_stream` matches the parameters: setting any attribute clears it.

    def __init__(
        self,
        kernel: Any = "matern32",
        *,
        n_components: int = 128,
        bandwidth: Any = "auto",
        sigma: float | str = "auto",
        forgetting: float | str = "auto",
        ridge: float = 0.03,
        categorical_features: Sequence[str | int] | None = None,
        shuffle: bool | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.forgetting = forgetting
        self.ridge = ridge
        self.categorical_features = categorical_features
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Reset the model, calibrate on all rows, and learn each once. A weight multiplies a row's precision."""
        encoder = StreamEncoder()
        features, target, weights, is_learned = self._encode_examples(encoder, X, y, sample_weight, is_causal=False)
        validation.check_has_rows(features)
        if not is_learned.any():
            raise ValueError("No row can be learned: y is NaN or sample_weight is zero for every row.")
        if not is_learned.all():
            features, target = features[is_learned], target[is_learned]
            weights = None if weights is None else weights[is_learned]
        stream, shuffle = self._create_stream(encoder), check_shuffle(self.shuffle)
        has_drift = bool(stream.bank.settings.forgetting)
        shuffle = False if shuffle is None and has_drift else shuffle
        order = choose_row_order(np.nan_to_num(features), target, shuffle, stream.seed)
        stream.fit(features, target, weights, order, is_static=shuffle is not False and not has_drift)
        self._commit(encoder, stream)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn more rows. The result does not depend on how a stream is split into calls."""
        self.run(X, y, sample_weight)
        return self

    def run(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> FloatArray:
        """Learn more rows, and return each row's prediction from before it was learned."""
        encoder = self._copy_encoder()
        features, target, weights, _ = self._encode_examples(encoder, X, y, sample_weight)
        stream, predictions = self._copy_stream(encoder), np.zeros(len(target))
        stream.learn(features, target, weights, predictions)
        self._commit(encoder, stream)
        return predictions

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return a prediction for each row, as if it were the next one."""
        return self._get_stream().predict(self._encode_features(X))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> tuple[FloatArray, FloatArray]:
        """Return lower and upper bounds for that fraction of uncontaminated targets.

        The width follows the filter's variance, calibrated on about the last 500 errors. It is infinite until two rows
        have been learned.
        """
        require(is_number(coverage) and 0 < coverage < 1, "coverage", coverage, "in (0, 1)")
        return _get_bounds(self._get_stream().evaluate(self._encode_features(X), loop.SCORE, float(coverage)))

    def compute_features(self, X: ArrayLike) -> FloatArray:
        """Return the design matrix: one column per numeric input and per label, then the Fourier features."""
        return self._get_stream().bank.compute_features(stack_rows(self._encode_features(X)))

    def learn_one(self, x: Any, y: float | None) -> None:
        """Learn one row: a sequence, or a dict whose keys may be in any order, missing or new."""
        cells, target = self._get_cells(x), _check_single_target(y)
        if math.isnan(target):
            return
        stream = self._stream
        if (
            self._is_configured
            and stream
            and (values := self._stream_encoder.encode_known_row(cells, True)) is not None
        ):
            stream.learn_segment(np.array([[*values, target, 1.0]]), np.empty((1, loop.OUTPUT_COUNT)))
            return
        encoder = self._copy_encoder()
        encoder.add_columns(list(cells))
        if not encoder.columns:
            raise ValueError("x must have at least one feature in the first row.")
        features = self._encode_cells(encoder, cells, is_learned=True)
        stream = self._copy_stream(encoder)
        stream.learn(features, np.array([target]), None, None)
        self._commit(encoder, stream)

    def predict_one(self, x: Any) -> float:
        """Predict for one row, ignoring unknown keys. The result is 0 before anything is learned."""
        cells = self._get_cells(x)
        if self._stream is None:
            return 0.0
        out = np.empty((1, loop.OUTPUT_COUNT))
        self._stream.bank.process(self._encode_row(cells, math.nan), out, loop.PREDICT)
        return out.item(loop.PREDICTION)

    def score_one(self, x: Any, y: float | None) -> float:
        """Return the probability that ``y`` is an outlier, or NaN if it is missing. No state changes."""
        cells, target = self._get_cells(x), _check_single_target(y)
        if self._stream is None:
            return math.nan if math.isnan(target) else 0.0
        return self._stream.score(self._encode_row(cells, target)).item(loop.OUTLIER_PROBABILITY)

    @property
    def n_samples_seen_(self) -> int:
        return self._get_stream().row_count

    @property
    def bandwidth_(self) -> FloatArray:
        inverses = self._get_stream().bank.columns["inverse_bandwidth"]
        return 1 / np.where(inverses > 0, inverses, 1)

    @property
    def sigma_(self) -> float:
        stream = self._get_stream()
        return stream.score(stream.history[[(stream.row_count - 1) % len(stream.history)]]).item(loop.SIGMA)

    @property
    def _encoder(self) -> TableEncoder:
        """The column types and labels so far, with which the command line reads a file for this model."""
        columns = self._stream_encoder.columns
        return TableEncoder(
            [replace(column.type or ColumnType(), labels=list(column.label_slots)) for column in columns]
        )

    def __sklearn_is_fitted__(self) -> bool:
        return self._stream is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_configured:
            self.__dict__["_is_configured"] = False
        super().__setattr__(name, value)

    def _learn_block(
        self, rows: Rows, parser: ColumnParser, sources: Mapping[Any, str | int], y: FloatArray, coverage: float
    ) -> FloatArray:
        """For ``fastkmcc monitor``: learn a block of cells, and return four rows of prior outputs.

        They are the predictions, the lower and upper bounds, and the outlier probabilities.
        """
        encoder = self._copy_encoder()
        encoder.add_columns(list(sources))
        features = encoder.encode_rows(rows, parser, sources, ~np.isnan(y), self._get_categorical_features())
        stream = self._copy_stream(encoder)
        out = stream.learn_and_score(stack_rows(features, y), coverage)
        self._commit(encoder, stream)
        return np.array([out[:, loop.PREDICTION], *_get_bounds(out), out[:, loop.OUTLIER_PROBABILITY]])

    def _check_parameters(self, n_features: int) -> RecursiveSettings:
        kernel, forgetting = kernels.resolve(self.kernel), self.forgetting
        require(kernel.stationary, "kernel", self.kernel, '"matern32", "matern52", "exponential" or "gaussian"')
        count = parameters.check_count("n_components", self.n_components)
        require(
            count <= MAX_COMPONENTS, "n_components", count, f"within the limit of {MAX_COMPONENTS:,} (or use RFFKMCC)"
        )
        is_valid = is_auto(forgetting) or (is_number(forgetting) and 0 <= forgetting < 1)  # type: ignore[operator]
        require(is_valid, "forgetting", forgetting, '"auto", or at least 0 and below 1')
        require(is_number(self.ridge) and 1e-9 <= self.ridge <= 1e9, "ridge", self.ridge, "from 1e-9 to 1e9")
        check_shuffle(self.shuffle)
        is_scalar = np.ndim(self.bandwidth) == 0
        # A stream that already has its bandwidths may gain columns, which get automatic ones.
        length = n_features if self._stream is None or is_scalar else min(n_features, len(self.bandwidth))
        bandwidths = parameters.check_bandwidths(self.bandwidth, length)
        return RecursiveSettings(
            smoothness=kernel.smoothness,  # type: ignore[union-attr]
            bandwidths=bandwidths[0, ...] if bandwidths is not None and is_scalar else bandwidths,
            sigma=parameters.check_sigma(self.sigma),
            n_components=count,
            forgetting=None if is_auto(forgetting) else float(forgetting),
            ridge=float(self.ridge),
        )

    def _get_categorical_features(self) -> list[Any]:
        names = self.categorical_features
        is_valid = names is None or isinstance(names, list | tuple | np.ndarray | pd.Index)
        require(is_valid, "categorical_features", names, "None or a list of column names or positions")
        return [] if names is None else list(names)

    def _get_stream(self) -> RecursiveStream:
        if self._stream is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first.")
        return self._stream

    def _copy_encoder(self) -> StreamEncoder:
        return StreamEncoder() if self._stream is None else self._stream_encoder.copy()

    def _create_stream(self, encoder: StreamEncoder) -> RecursiveStream:
        parameters.check_bandwidths(self.bandwidth, len(encoder.columns))
        bank = KalmanBank(self._check_parameters(len(encoder.columns)))
        stream = RecursiveStream(bank, parameters.check_seed(self.random_state))
        stream.extend(encoder.column_slots, encoder.slot_keys)
        return stream

    def _copy_stream(self, encoder: StreamEncoder) -> RecursiveStream:
        """Return a stream to learn on, with the encoder's columns and any parameters set since the last call."""
        if self._stream is None:
            return self._create_stream(encoder)
        stream = self._stream.copy()
        if not self._is_configured:
            for name, value in self.get_params(deep=False).items():
                if name not in _MUTABLE_PARAMETERS and not are_values_equal(value, self._parameters_in_use[name]):
                    raise ValueError(f"{name} has changed since the model started learning. Restore it, or call fit.")
            stream.bank.apply_settings(self._check_parameters(len(encoder.columns)))
        stream.extend(encoder.column_slots, encoder.slot_keys)
        return stream

    def _commit(self, encoder: StreamEncoder, stream: RecursiveStream) -> None:
        if stream.row_count == 0:
            return
        keys = [column.key for column in encoder.columns]
        validation.set_input_columns(self, len(keys), keys if all(isinstance(key, str) for key in keys) else None)
        self._parameters_in_use = {name: value for name, value in vars(self).items() if name == name.strip("_")}
        self.__dict__.update(_stream_encoder=encoder, _stream=stream, _is_configured=True)

    def _encode_examples(
        self, encoder: StreamEncoder, X: Any, y: Any, sample_weight: Any, is_causal: bool = True
    ) -> tuple[FloatArray, FloatArray, FloatArray | None, BoolArray]:
        """Return the features, the targets, the weights, and which rows are learned. ``encoder`` is extended."""
        if encoder.columns:
            validation.check_same_columns(self, X, frames.get_shape(X)[1])
        table = frames.read_table(X)
        target = validation.check_vector(y, "y", len(table))
        validation.check_finite(np.where(np.isnan(target), 0.0, target), "y")
        weights = validation.check_weights(sample_weight, len(table))
        is_learned = ~np.isnan(target) & (True if weights is None else weights > 0)
        if not encoder.columns:
            encoder.add_columns(frames.get_feature_names(X) or range(table.shape[1]))
            unknown = [
                key
                for key in self._get_categorical_features()
                if key not in {*encoder.positions, *range(table.shape[1])}
            ]
            require(not unknown, "categorical_features", unknown, "names or positions of columns of X")
        return self._encode_table(encoder, table, is_learned, is_causal), target, weights, is_learned

    def _encode_features(self, X: Any) -> FloatArray:
        validation.check_same_columns(self, X, frames.get_shape(X)[1])
        table = frames.read_table(X)
        return self._encode_table(self._stream_encoder, table, np.zeros(len(table), bool))

    def _encode_table(
        self, encoder: StreamEncoder, table: Any, is_learned: BoolArray, is_causal: bool = True
    ) -> FloatArray:
        keys, categorical = [column.key for column in encoder.columns], self._get_categorical_features()
        if isinstance(table, np.ndarray):
            _reject_infinity(table, keys)
            if (encoded := encoder.encode_array(table, is_learned, categorical)) is not None:
                return encoded
            table = pa.table([frames.read_column(column) for column in table.T], names=[str(key) for key in keys])
        sources = {key: index for index, key in enumerate(keys)}
        return _encode_block(encoder, Rows(table, np.arange(len(table))), sources, is_learned, categorical, is_causal)

    def _get_cells(self, x: Any) -> Mapping[Any, Any]:
        """Return one row as a mapping from the model's keys to its cells."""
        if type(x) is dict or isinstance(x, Mapping):
            return x
        if isinstance(x, pd.Series) and all(isinstance(key, str) for key in x.index):
            return x.to_dict()
        cells = x if type(x) in (list, tuple) else x.tolist() if isinstance(x, np.ndarray | pd.Series) else x
        cells = cells if isinstance(cells, Sequence) and not isinstance(cells, str) else [cells]
        keys = range(len(cells)) if self._stream is None else self._stream_encoder.positions
        if len(cells) != len(keys) or (len(cells) and isinstance(cells[0], list | tuple | np.ndarray)):
            raise ValueError(f"x must be one row of {len(keys)} features, got shape {np.shape(np.array(x, object))}.")
        return dict(zip(keys, cells, strict=True))

    def _encode_cells(self, encoder: StreamEncoder, cells: Mapping[Any, Any], is_learned: bool) -> FloatArray:
        known = {key: cell for key, cell in cells.items() if key in encoder.positions}
        sources = {key: index for index, key in enumerate(known)}
        categorical = self._get_categorical_features()
        return _encode_block(encoder, make_single_row(known), sources, np.array([is_learned]), categorical)

    def _encode_row(self, cells: Mapping[Any, Any], target: float) -> FloatArray:
        if cells and self._stream_encoder.positions.keys().isdisjoint(cells):
            warnings.warn(
                f"x has none of the model's features {list(self._stream_encoder.positions)[:10]}.", stacklevel=3
            )
        values = self._stream_encoder.encode_known_row(cells, False)
        if values is None:
            values = self._encode_cells(self._stream_encoder, cells, is_learned=False)[0].tolist()
        return np.array([[*values, target, 1.0]])

    def _export_state(self) -> dict[str, Any]:
        stream = self._get_stream() if self._is_configured else self._copy_stream(self._stream_encoder)
        return dump_state(_StoredState(self._stream_encoder, stream.get_state()))

    def _import_state(self, state: dict[str, Any]) -> None:
        stored = load_state(_StoredState, state)
        length = len(stored.encoder.columns) if np.ndim(self.bandwidth) == 0 else len(self.bandwidth)
        settings = self._check_parameters(min(length, len(stored.encoder.columns)))
        self._commit(stored.encoder, RecursiveStream.from_state(settings, stored.stream))


def _get_bounds(out: FloatArray) -> tuple[FloatArray, FloatArray]:
    return out[:, loop.PREDICTION] - out[:, loop.HALF_WIDTH], out[:, loop.PREDICTION] + out[:, loop.HALF_WIDTH]


def _encode_block(
    encoder: StreamEncoder,
    rows: Rows,
    sources: Mapping[Any, int],
    is_learned: BoolArray,
    categorical: list[Any],
    is_causal: bool = True,
) -> FloatArray:
    """Encode cells from Python. Infinity is an error, and text in a numeric column is missing, with a warning."""
    for key, index in sources.items():
        if pa.types.is_floating(rows.cells[index].type):
            _reject_infinity(frames.cast_to_floats(rows.cells[index])[:, None], [key])
    parser = create_parser()
    encoded = encoder.encode_rows(rows, parser, sources, is_learned, categorical, is_causal)
    for message in parser.diagnostics.get_messages():
        warnings.warn(message, stacklevel=2)
    return encoded


def _reject_infinity(X: np.ndarray, keys: list[Any]) -> None:
    if X.dtype.kind == "f" and (is_infinite := np.isinf(X)).any():
        row, column = np.argwhere(is_infinite)[0]
        label = f'"{keys[column]}"' if isinstance(keys[column], str) else keys[column]
        raise ValueError(f"X has infinity at row {row}, column {label}. Drop that row, or set the cell to NaN.")


def _check_single_target(y: Any) -> float:
    if y is None or y is pd.NA:
        return math.nan
    target = y if isinstance(y, float) else validation.check_vector(np.reshape(y, -1), "y", 1).item()
    require(not math.isinf(target), "y", y, "a finite number, or None or NaN if it is missing")
    return target
