"""``KMCCForecaster``."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.estimators import series_inputs
from fastkmcc.estimators.online import OnlineKMCC
from fastkmcc.estimators.parameters import check_count, check_seed, is_auto, is_number, require
from fastkmcc.estimators.series_inputs import GriddedSeries, TimeAxis
from fastkmcc.estimators.storage import Storable
from fastkmcc.forecasting.decomposition import SeasonSettings
from fastkmcc.forecasting.exogenous import FEATURES_PER_INPUT
from fastkmcc.forecasting.exogenous_encoder import ExogenousEncoder
from fastkmcc.forecasting.lag_model import LagModel
from fastkmcc.forecasting.power_transform import MAX_MAGNITUDE
from fastkmcc.forecasting.series_model import SeriesModel, SeriesState
from fastkmcc.preprocessing import frames
from fastkmcc.serialization.schema import Array, Bounds, dump_state, load_state
lazy from fastkmcc.estimators.recursive import RecursiveKMCC

_AUTOMATIC_LAGS = 8
_MAX_LAGS = 1024
_MAX_STEPS = 10**8


@dataclass
class _StoredState:
    series: SeriesState
    axis: TimeAxis | None
    exog_encoder: ExogenousEncoder | None
    exog_names: list[str] | None
    spikes: Annotated[BoolArray, Array(None, dtype=bool)]
    sample_count: Annotated[int, Bounds(0)]

    def __post_init__(self) -> None:
        input_count = self.exog_encoder.recent_inputs.shape[1] if self.exog_encoder else 0
        if self.series.features.shape[1] != FEATURES_PER_INPUT * input_count:
            raise ValueError("the exogenous features do not match their encoder")
        regressor = self.series.lag_model.regressor
        if regressor is not None and not isinstance(regressor, OnlineKMCC | RecursiveKMCC):
            raise ValueError("the regressor must be an online estimator")


class KMCCForecaster(Storable, BaseEstimator):
    """Forecasts one series with trend, seasons and exogenous inputs, and keeps spikes out of its history.

    For each lead time, a regression with the correntropy loss combines exponential smoothing filters. Kernel learners
    on the last ``lags`` values take over the short leads where they are more accurate.

    Parameters
    ----------
    lags : int or "auto", default="auto"
        How many past values the kernel learners or ``regressor`` see, up to 1,024. ``"auto"`` is 8; seasons need no
        more, as the filters carry them.
    regressor : ExactKMCC, RFFKMCC or RecursiveKMCC, optional
        A model to learn the next value with, in place of the kernel learners; it is cloned. It sees the lags in the
        series' own units, oldest first.
    season_lengths : "auto", int or sequence of int, default="auto"
        In steps. ``"auto"`` finds up to three from the timestamps and the values; ``[]`` means none.
    random_state : int, default=0
        The seed of the kernel learners' Fourier features.

    Attributes
    ----------
    season_lengths_ : list of int
        The season lengths in use.
    spikes_ : ndarray of bool
        Which rows of the latest ``fit``, ``run`` or ``update`` call were replaced. Gaps are not spikes.
    n_samples_seen_ : int
        The steps of the series so far, gaps included.

    Examples
    --------
    >>> import numpy as np
    >>> series = np.sin(np.arange(1000) * np.pi / 10)
    >>> series[[400, 998]] = 25.0
    >>> forecaster = KMCCForecaster().fit(series)
    >>> forecaster.season_lengths_, np.flatnonzero(forecaster.spikes_)
    ([20], array([400, 998]))
    >>> forecaster.forecast(4).round(1)[1:]
    array([0.3, 0.6, 0.8])
    """

    _model: SeriesModel
    _axis: TimeAxis | None
    _exog_encoder: ExogenousEncoder | None
    _exog_names: list[str] | None
    spikes_: BoolArray
    n_samples_seen_: int

    def __init__(
        self,
        lags: int | str = "auto",
        regressor: OnlineKMCC | RecursiveKMCC | None = None,
        *,
        season_lengths: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.lags = lags
        self.regressor = regressor
        self.season_lengths = season_lengths
        self.random_state = random_state

    @property
    def season_lengths_(self) -> list[int]:
        return list(self._model.season_lengths)

    def fit(self, series: ArrayLike, exog: Any = None) -> Self:
        """Start afresh, clean the series as ``clean_series`` does, and learn it.

        Parameters
        ----------
        series : array-like or Series
            NaN is a gap. A series with a time index is sorted and put on its regular grid, where absent rows are gaps.
        exog : array-like or DataFrame, optional
            Inputs that explain the series, numeric or categorical, with one row per value or with a time index. Every
            later call then needs them too.
        """
        exog, gridded = series_inputs.read_exog_table(exog), series_inputs.read_series(series)
        series_inputs.check_has_observations(gridded.values)
        features, encoder = series_inputs.fit_exog_features(exog, series, gridded)
        model = self._create_model(features.shape[1], gridded)
        is_spike = model.fit(gridded.values, features)
        self._exog_names, self.n_samples_seen_ = frames.get_feature_names(exog), 0
        self._commit(model, gridded, encoder, is_spike)
        return self

    def run(self, series: ArrayLike, exog: Any = None) -> FloatArray:
        """Learn more of the series, and return each row's forecast from before it was seen. The very first is 0."""
        exog, is_fitted = series_inputs.read_exog_table(exog), hasattr(self, "_model")
        gridded = series_inputs.read_series(series, self._axis if is_fitted else None)
        if is_fitted:
            self._check_unchanged_parameters()
            model, (features, encoder) = self._model, self._compute_features(exog, series, gridded)
        else:
            require(exog is None or len(gridded.values) > 0, "series", series, "non-empty in the first call with exog")
            features, encoder = series_inputs.fit_exog_features(exog, series, gridded, is_causal=True)
            model = self._create_model(features.shape[1], gridded)
        with model.transaction() if is_fitted and len(gridded.values) > 1 else nullcontext():
            model.calendar_lengths = gridded.calendar_lengths
            forecasts, is_spike = model.run(gridded.values, features)
        if not is_fitted:
            self._exog_names, self.n_samples_seen_ = frames.get_feature_names(exog), 0
        self._commit(model, gridded, encoder, is_spike)
        return forecasts[gridded.positions]

    def update(self, value: Any, exog: Any = None) -> Self:
        """Learn the next value; NaN, ``None`` or ``pd.NA`` is a gap. ``exog`` is one row: a number, list or dict."""
        if isinstance(value, float) and abs(value) < MAX_MAGNITUDE:
            values: Any = np.array([value])
        else:
            require(np.ndim(value) == 0, "value", value, "one number")
            values = [math.nan if value is np.ma.masked else value]
        if isinstance(exog, dict | pd.Series):
            exog = pd.DataFrame([dict(exog)])
        elif exog is not None and frames.get_column_labels(exog) is None and np.ndim(exog) < 2:
            exog = [list(exog)] if np.ndim(exog) else [[exog]]
        self.run(values, exog)
        return self

    def forecast(self, steps: int = 1, exog: Any = None) -> FloatArray:
        """Return the next ``steps`` values: conditional medians. ``exog`` holds the future inputs."""
        features = self._compute_future_features(steps, exog)
        return self._model.forecast(features)

    def forecast_frame(self, steps: int = 1, coverage: float = 0.9, exog: Any = None) -> pd.DataFrame:
        """Return ``forecast`` with the ``lower`` and ``upper`` bounds of its prediction interval.

        The index holds the future times, or else the positions from ``n_samples_seen_`` on. The interval is for
        uncontaminated values, and takes the future ``exog`` as exact.
        """
        require(is_number(coverage) and 0 < coverage < 1, "coverage", coverage, "in (0, 1)")
        features = self._compute_future_features(steps, exog)
        index = self._make_future_index(steps)
        if index is None:
            index = pd.RangeIndex(self.n_samples_seen_, self.n_samples_seen_ + steps)
        columns = self._model.forecast_interval(features, float(coverage))
        return pd.DataFrame(dict(zip(("forecast", "lower", "upper"), columns, strict=True)), index)

    def _get_lag_count(self) -> int:
        if is_auto(self.lags):
            return _AUTOMATIC_LAGS
        require(check_count("lags", self.lags) <= _MAX_LAGS, "lags", self.lags, f"at most {_MAX_LAGS:,}")
        return int(self.lags)

    def _create_model(self, feature_count: int, gridded: GriddedSeries) -> SeriesModel:
        lag_count, regressor = self._get_lag_count(), None
        seasons = SeasonSettings(series_inputs.check_season_lengths(self.season_lengths), gridded.calendar_lengths)
        if self.regressor is not None:
            expected = "an ExactKMCC, an RFFKMCC or a RecursiveKMCC"
            require(isinstance(self.regressor, OnlineKMCC | RecursiveKMCC), "regressor", self.regressor, expected)
            clone(self.regressor).learn_one(np.zeros(lag_count), 0.0)  # Invalid parameters fail before any change.
            regressor = clone(self.regressor)
        lag_model = LagModel.create(lag_count, regressor, check_seed(self.random_state))
        return SeriesModel.create(lag_model, feature_count, seasons)

    def _check_unchanged_parameters(self) -> None:
        state = self._model.state
        is_unchanged = {
            "lags": self._get_lag_count() == state.lag_model.lag_count,
            "season_lengths": series_inputs.check_season_lengths(self.season_lengths) == state.given_season_lengths,
        }
        for name in is_unchanged:
            if not is_unchanged[name]:
                raise ValueError(f"{name} has changed since the model began to learn. Set it back, or call fit.")

    def _commit(
        self, model: SeriesModel, gridded: GriddedSeries, encoder: ExogenousEncoder | None, is_spike: BoolArray
    ) -> None:
        self._model, self._axis, self._exog_encoder = model, gridded.axis, encoder
        self.spikes_, self.n_samples_seen_ = is_spike[gridded.positions], self.n_samples_seen_ + len(is_spike)

    def _check_exog(self, exog: Any) -> ExogenousEncoder | None:
        """Return the encoder, if ``exog`` has the columns that the model was fitted with."""
        encoder = self._exog_encoder
        if exog is None and encoder is not None:
            raise ValueError("The model was fitted with exogenous inputs. Pass them for these steps too, as exog=.")
        if exog is None:
            return None
        if encoder is None:
            raise ValueError("The model was fitted without exogenous inputs. Leave out exog=, or pass it to fit too.")
        names, column_count = frames.get_feature_names(exog), encoder.table_encoder.column_count
        if names and self._exog_names and names != self._exog_names:
            raise ValueError(f"exog must have the columns {self._exog_names} in that order, got {names}.")
        if (actual_count := frames.get_shape(exog)[1]) != column_count:
            raise ValueError(f"exog must have {column_count} columns, as in fit, got {actual_count}.")
        return encoder

    def _compute_features(
        self, exog: Any, series: Any, gridded: GriddedSeries
    ) -> tuple[FloatArray, ExogenousEncoder | None]:
        if (encoder := self._check_exog(exog)) is None:
            return np.empty((len(gridded.values), 0)), None
        return encoder.compute_features(series_inputs.encode_exog(encoder.table_encoder, exog, series, gridded))

    def _compute_future_features(self, steps: int, exog: Any) -> FloatArray:
        check_is_fitted(self)
        require(check_count("steps", steps, 0) <= _MAX_STEPS, "steps", steps, f"at most {_MAX_STEPS:,}")
        exog = series_inputs.read_exog_table(exog)
        if steps == 0 or (encoder := self._check_exog(exog)) is None:
            return np.empty((steps, self._model.state.features.shape[1]))
        encoded = encoder.table_encoder.transform(exog)
        if series_inputs.has_time_index(exog) and (index := self._make_future_index(steps)) is not None:
            encoded = series_inputs.select_rows_by_time(encoded, exog, index)
        if len(encoded) != steps:
            raise ValueError(f"exog must have one row per step ({steps:,}), got {len(encoded):,}.")
        return encoder.compute_features(encoded)[0]

    def _make_future_index(self, steps: int) -> pd.Index | None:
        return self._axis.make_future_index(steps) if self._axis and self._axis.grid.step else None

    def _export_state(self) -> dict[str, Any]:
        self._check_unchanged_parameters()
        inputs = self._axis, self._exog_encoder, self._exog_names
        return dump_state(_StoredState(self._model.export_state(), *inputs, self.spikes_, self.n_samples_seen_))

    def _import_state(self, state: dict[str, Any]) -> None:
        stored = load_state(_StoredState, state)
        self._model, self._axis = SeriesModel(stored.series), stored.axis
        self._exog_encoder, self._exog_names = stored.exog_encoder, stored.exog_names
        self.spikes_, self.n_samples_seen_ = stored.spikes, stored.sample_count
        self._check_unchanged_parameters()
