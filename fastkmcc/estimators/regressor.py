"""``KMCCRegressor``: a self-tuning robust Gaussian process for tables."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy from tqdm.auto import tqdm

from fastkmcc import kernels
from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.blas import limit_blas_threads
from fastkmcc.estimators import parameters, validation
from fastkmcc.estimators.dependence import check_dependence
from fastkmcc.estimators.parameters import is_auto, is_number, require
from fastkmcc.estimators.storage import Storable
from fastkmcc.evaluation.effects import compute_effect_curve
from fastkmcc.gaussian_process.diagnostics import Diagnostics
from fastkmcc.gaussian_process.execution import SERIAL, Execution, start_execution
from fastkmcc.gaussian_process.fitting import fit_model
from fastkmcc.gaussian_process.model import Model
from fastkmcc.gaussian_process.outliers import CAUSES
from fastkmcc.gaussian_process.settings import Settings
from fastkmcc.preprocessing import frames
from fastkmcc.preprocessing.encoding import TableEncoder
from fastkmcc.serialization.schema import dump_state, load_state

_MIN_THREADED_ROWS = 200  # Fewer do not repay starting threads.
_MAX_UNLIMITED_ROWS = 4  # BLAS uses one thread for so few rows, and setting its limit takes longer than they do.
_REFIT = "This model was saved by fastkmcc 0.1, which did not store {}. Fit it again."


@dataclass(frozen=True)
class RegressorState:
    encoder: TableEncoder
    model: Model
    diagnostics: Diagnostics


class KMCCRegressor(Storable, RegressorMixin, BaseEstimator):
    """Robust Gaussian process regression for a table. It tunes itself, flags outliers and gives intervals.

    ``X`` may be a data frame with mixed units, text, categories, dates and missing cells. A parameter left at
    ``"auto"`` is learned from the data; one that is set is kept.

    Parameters
    ----------
    kernel : str, kernels.Polynomial or callable, default="auto"
        Any kernel of ``ExactKMCC``. ``"auto"`` is a learned sum of kernels, stacked with boosted trees.
    bandwidth : float, array of shape (n_features,) or "auto", default="auto"
        In the units of ``X``. Setting it turns the learned metric off, and leaves one kernel on ``x / bandwidth``.
    sigma : float or "auto", default="auto"
        A row whose out-of-fold error is ``e``, in the units of ``y``, gets the weight ``exp(−e² / σ²)``; ``inf``
        trusts every row. ``"auto"`` fits a mixture of such kernels to the errors.
    ridge : float or "auto", default="auto"
        The noise variance over the kernel's amplitude. Setting it also makes the noise constant.
    max_centers : int or "auto", default="auto"
        With more rows than this, the model stores this many centres and still learns from every row. At most 6,000.
        ``"auto"`` stores every row, unless a large table has no local structure.
    target_transform : "auto", "none" or "log", default="auto"
        ``"log"`` models a shifted logarithm of ``y``, and ``"auto"`` selects it by likelihood. Predictions are means in
        the units of ``y`` under every setting.
    n_jobs : int, default=None
        Threads; ``None`` means every usable core. The result does not depend on it.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    fitted_ : ndarray of shape (n_samples,)
        Each training row's out-of-fold prediction, under ``validation_scheme_``.
    validation_scheme_ : "random", "groups" or "time"
    validation_rmse_ : float
        The RMSE of ``fitted_`` on all rows, outliers included.
    validation_folds_ : ndarray of int, of shape (n_samples,)
        Each row's fold; −1 for a row that was not learned.
    outlier_probability_ : ndarray of shape (n_samples,)
        The posterior probability that a row's target is contamination.
    outlier_mask_ : ndarray of bool, of shape (n_samples,)
        ``outlier_probability_ > 0.5``.
    probable_cause_ : ndarray of object, of shape (n_samples,)
        As in ``check_rows``; ``None`` for an inlier.
    weights_ : ndarray of shape (n_samples,)
        Each row's robust weight, from 0 to 1.
    target_transform_ : "none", "log" or "reflected_log"
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the permutation importance. They sum to 1.
    bandwidth_ : ndarray of shape (n_features,)
        As given, or each column's typical bandwidth, in its units; ``inf`` for a constant or repeated column.
    sigma_ : float
        As given, or the error at which a typical row's weight has fallen by ``1 / e``.
    ridge_ : float
    n_centers_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if ``X`` had text column names.

    Examples
    --------
    >>> import numpy as np
    >>> from fastkmcc import KMCCRegressor
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 200)
    >>> y[[20, 120]] = 50.0  # Two entry errors.
    >>> model = KMCCRegressor().fit(X, y)
    >>> np.flatnonzero(model.outlier_mask_)
    array([ 20, 120])
    >>> model.predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        bandwidth: Any = "auto",
        sigma: float | str = "auto",
        ridge: float | str = "auto",
        max_centers: int | str = "auto",
        target_transform: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.sigma = sigma
        self.ridge = ridge
        self.max_centers = max_centers
        self.target_transform = target_transform
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, timestamps: Any = None) -> Self:
        """Tune and fit. If the call fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Scales a row's precision; 0 removes the row. Only the ratios matter.
        groups : array of shape (n_samples,), optional
            Labels rows that belong together, when the model is for new groups.
        timestamps : array of shape (n_samples,), optional
            Dates or numbers that order the rows, when the model is for later ones.
        """
        encoder = TableEncoder.fit(X)
        settings = self._check_settings(encoder.column_count)
        require(isinstance(self.verbose, int | np.integer | np.bool_), "verbose", self.verbose, "True or False")
        rng, table = np.random.default_rng(parameters.check_seed(self.random_state)), encoder.transform(X)
        target, weights = validation.check_target(y, len(table)), validation.check_weights(sample_weight, len(table))
        validation.check_has_rows(table)
        weights = np.ones(len(table)) if weights is None else weights
        if not weights.any():
            raise ValueError("sample_weight is zero for every row; at least one weight must be positive.")
        dependence = check_dependence(groups, timestamps, weights > 0)

        with _show_progress(bool(self.verbose)) as report, self._start_execution(len(table), report) as execution:
            model, diagnostics = fit_model(
                table, encoder.categorical_mask, target, weights, dependence, settings, rng, execution
            )
        names = validation.get_feature_names(X)
        _warn_of_findings(model, diagnostics, settings, names)
        self._set_state(RegressorState(encoder, model, diagnostics))
        validation.set_input_columns(self, encoder.column_count, names)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean of an uncontaminated target at each row and, with ``return_std``, its standard deviation."""
        table = self._encode(X)
        with self._start_execution(len(table)) as execution:
            if not return_std:
                return self._model.predict(table, execution)
            distribution = self._model.predict_distribution(table, execution)
        return self._model.compute_means(distribution), self._model.compute_standard_deviations(distribution)

    def predict_quantiles(self, X: Any, quantiles: Any) -> FloatArray:
        """Return quantiles of an uncontaminated target, with shape ``(n_rows, n_quantiles)``."""
        levels = np.atleast_1d(quantiles)
        is_valid = levels.ndim == 1 and levels.dtype.kind == "f" and bool(((levels > 0) & (levels < 1)).all())
        require(is_valid, "quantiles", quantiles, "numbers above 0 and below 1, such as [0.05, 0.5, 0.95]")
        table = self._encode(X)
        with self._start_execution(len(table)) as execution:
            return self._model.compute_quantiles(
                self._model.predict_distribution(table, execution), levels.astype(np.float64)
            )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[FloatArray, FloatArray]:
        """Return ``(lower, upper)``, the central interval that holds that fraction of uncontaminated targets."""
        lower, upper = self.predict_quantiles(X, _convert_coverage(coverage)).T.copy()
        return lower, upper

    def check_rows(self, X: Any, y: Any = None, *, coverage: float = 0.9) -> pd.DataFrame:
        """Return a data frame that checks each new row's features and, if ``y`` is given, its target.

        The columns are ``prediction``, ``lower``, ``upper`` and ``suspect_column``: the feature that is out of range, a
        missing-value code or an unseen category. With ``y`` there are also ``outlier_probability``, ``is_outlier`` and
        ``probable_cause``: "x10", "/10", "x100", "/100", "x1000", "/1000", "sign", "zero", "missing_code", "stuck" or
        "unknown". A missing target has a missing probability.
        """
        table, levels, model = self._encode(X), _convert_coverage(coverage), self._model
        target = None if y is None else validation.check_vector(y, "y", len(table))
        with self._start_execution(len(table)) as execution:
            distribution = model.predict_distribution(table, execution)
        lower, upper = model.compute_quantiles(distribution, levels).T
        columns = {"prediction": model.compute_means(distribution), "lower": lower, "upper": upper}
        columns["suspect_column"] = _select_labels(self._get_column_names(), distribution.suspect_columns)
        if target is not None:
            probabilities, causes = model.diagnose_new_rows(target, distribution)
            columns |= {"outlier_probability": probabilities, "is_outlier": probabilities > 0.5}
            columns["probable_cause"] = _select_labels(CAUSES, causes)
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def compute_effects(self, X: Any, columns: Sequence[str | int] | None = None) -> pd.DataFrame:
        """Return the partial dependence of the prediction on each column, or on ``columns``, over the rows of ``X``.

        The result has the columns ``feature``, ``value`` and ``effect``. Each curve has mean 0 over ``X``.
        """
        table, names = self._encode(X), self._get_column_names()
        validation.check_has_rows(table)
        unknown = [name for name in columns or () if name not in names]
        require(not unknown, "columns", unknown, "names of the model's features")
        table, records = self._model.domain.inspect(table)[0], []
        with self._start_execution(_MIN_THREADED_ROWS) as execution:
            for index in range(len(names)) if columns is None else map(names.index, columns):
                is_categorical = bool(self._encoder.categorical_mask[index])
                rows = table[~(table[:, index] < 0)] if is_categorical else table
                values, effects = compute_effect_curve(
                    lambda probes: self._model.predict(probes, execution), rows, index, is_categorical
                )
                probes = np.full((len(values), len(names)), np.nan)
                probes[:, index] = values
                decoded = self._encoder.inverse_transform(probes).iloc[:, index].tolist()
                records += [(names[index], value, effect) for value, effect in zip(decoded, effects, strict=True)]
        return pd.DataFrame(records, columns=["feature", "value", "effect"])

    @property
    def validation_rmse_(self) -> float:
        check_is_fitted(self)
        if self._diagnostics.rmse is None:
            raise AttributeError(_REFIT.format("validation_rmse_"))
        return self._diagnostics.rmse

    @property
    def probable_cause_(self) -> np.ndarray:
        check_is_fitted(self)
        return _select_labels(CAUSES, self._diagnostics.causes)

    def _find_suspect_columns(self, X: Any) -> IntArray:
        """Return the index of each row's suspect column, or −1, without evaluating the model."""
        return self._model.domain.inspect(self._encode(X))[1].find_suspect_columns()

    def _get_column_names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _encode(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        validation.check_same_columns(self, X, frames.get_shape(X)[1])
        return self._encoder.transform(X)

    @contextmanager
    def _start_execution(self, row_count: int, report: Callable[[float], None] | None = None) -> Iterator[Execution]:
        thread_count = parameters.check_threads(self.n_jobs)
        if report is None and row_count <= _MAX_UNLIMITED_ROWS:
            yield SERIAL
            return
        with (
            limit_blas_threads(),
            start_execution(thread_count if row_count >= _MIN_THREADED_ROWS else 1, report) as execution,
        ):
            yield execution

    def _check_settings(self, column_count: int) -> Settings:
        ridge, max_centers, transform = self.ridge, self.max_centers, self.target_transform
        is_valid = is_auto(ridge) or (is_number(ridge) and 1e-100 <= float(ridge) <= 1e20)
        require(is_valid, "ridge", ridge, 'a positive number of at most 1e20, or "auto"')
        is_valid = isinstance(transform, str) and transform in ("auto", "none", "log")
        require(is_valid, "target_transform", transform, '"auto", "none" or "log"')
        return Settings(
            None if is_auto(self.kernel) else kernels.resolve(self.kernel),
            parameters.check_bandwidths(self.bandwidth, column_count),
            parameters.check_sigma(self.sigma),
            None if is_auto(ridge) else float(ridge),
            None if is_auto(max_centers) else parameters.check_count("max_centers", max_centers),
            transform,
        )

    def _set_state(self, state: RegressorState) -> None:
        self._encoder, self._model, self._diagnostics = state.encoder, state.model, state.diagnostics
        found = state.diagnostics
        self.fitted_, self.weights_, self.outlier_probability_ = found.fitted, found.weights, found.outlier_probability
        self.outlier_mask_ = found.outlier_probability > 0.5
        self.validation_scheme_, self.validation_folds_ = found.scheme, found.folds
        self.feature_importances_, self.bandwidth_ = found.importances, found.bandwidths
        self.sigma_, self.ridge_ = found.sigma, found.ridge
        self.target_transform_ = state.model.mean.transform.name
        self.n_centers_ = state.model.mean.members[0].center_count

    def _export_state(self) -> dict[str, Any]:
        if self._check_settings(self.n_features_in_).kernels != self._model.mean.members[0].covariance.kernels:
            raise ValueError("kernel or bandwidth has changed since fit. Set it back, or fit again, before saving.")
        return dump_state(RegressorState(self._encoder, self._model.replace_kernels(()), self._diagnostics))

    def _import_state(self, state: dict[str, Any]) -> None:
        own_kernels = self._check_settings(self.n_features_in_).kernels
        loaded = load_state(RegressorState, state, column=self.n_features_in_, kernel=len(own_kernels))
        if loaded.encoder.column_count != self.n_features_in_:
            raise ValueError(f"the encoder must have {self.n_features_in_} columns")
        self._set_state(RegressorState(loaded.encoder, loaded.model.replace_kernels(own_kernels), loaded.diagnostics))


def _convert_coverage(coverage: Any) -> FloatArray:
    require(is_number(coverage) and 0 < coverage < 1, "coverage", coverage, "above 0 and below 1, such as 0.9")
    return np.minimum([(1 - float(coverage)) / 2, (1 + float(coverage)) / 2], np.nextafter(1, 0))


def _select_labels(labels: Sequence[Any], indices: IntArray) -> np.ndarray:
    """Return ``labels[indices]``, with ``None`` for −1."""
    return np.array([*labels, None], dtype=object)[indices]


def _warn_of_findings(model: Model, diagnostics: Diagnostics, settings: Settings, names: list[str] | None) -> None:
    messages = []
    for column, code in model.domain.missing_codes:
        name = f'"{names[int(column)]}"' if names else int(column)
        messages.append(f"Column {name} has the missing-value code {code:g}, which is treated as missing.")
    if not diagnostics.beats_constant:
        hint = " bandwidth may be too narrow: off-diagonal kernel values may all be zero." * (
            settings.bandwidths is not None
        )
        messages.append(
            "KMCCRegressor does no better than a constant on rows that it has not seen. "
            f"The columns may not be informative about the target, or there may be too few rows.{hint}"
        )
    for message in messages:
        warnings.warn(message, stacklevel=3)


@contextmanager
def _show_progress(is_shown: bool) -> Iterator[Callable[[float], None]]:
    if not is_shown:  # Even a disabled bar starts a thread and takes a lock that a forked child would inherit.
        yield SERIAL.report_progress
        return

    class ProgressBar(tqdm):
        _lock = threading.RLock()  # tqdm's own lock would fix the multiprocessing start method.

    with ProgressBar(total=100, desc="Fitting", bar_format="{l_bar}{bar}| {elapsed}") as bar:
        yield lambda fraction: bar.update(max(0, int(100 * fraction) - bar.n))
