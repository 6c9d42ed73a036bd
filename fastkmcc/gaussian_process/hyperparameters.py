"""The vector that the search optimises, its prior, and its map to a ``Covariance``."""

import math

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.gaussian_process.cholesky import Cholesky
from fastkmcc.gaussian_process.covariance import Covariance
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.gaussian_process.features import NUMERIC, LinearSplineBasis
from fastkmcc.gaussian_process.likelihood import Gradient
from fastkmcc.gaussian_process.settings import Settings

_MAX_MIXED_FEATURES = 64
_MAX_ADDITIVE_SPLINES = 1000
_INITIAL_RADIUS = 0.6  # Each row's distance from the mean row, in bandwidths.
_MIN_NOISE = 1e-9  # The variance of quantising the target.
_INDICATOR_STD = 0.7  # Indicators are not standardised: a rare category would be far from every other row.
# For the smooth kernel, then the rough one:
_RANK_FRACTION = np.array([[0.0], [0.5]])  # Of the initial warp; the rest is the compressed value.
_CURVATURE_STD = np.array([[0.5], [0.7]])  # Prior of a warp's log slope, in its smooth terms.
_KNOT_STD = np.array([[0.15], [0.6]])  # The same from knot to knot.
_MIXING_STD, _SCALE_STD, _NOISE_STD = 0.15, 2.0, 0.5


class Hyperparameters:
    """A flat vector with named parts, an independent normal prior, and a learning-rate scale (0 for a fixed entry)."""

    def __init__(
        self,
        basis: LinearSplineBasis,
        splines: FloatArray,
        target: FloatArray,
        settings: Settings,
        dependence: Dependence,
    ) -> None:
        """``splines`` is ``basis.expand`` on a sample, and ``target`` that sample's, with outliers replaced."""
        self._basis, self._settings, self._kernels = basis, settings, settings.kernels
        kernel_count, feature_count, spline_count = len(self._kernels), len(basis.column), len(basis.feature)
        self._initialize_warps(splines)

        metric = settings.learns_metric
        warps = metric and spline_count <= _MAX_ADDITIVE_SPLINES
        heteroscedastic = warps and settings.ridge is None  # A ridge is one ratio of noise to signal for all rows.
        self._has_additive = heteroscedastic and settings.kernel is None
        # A group may have its own response curve. Over time such a term would absorb the function itself.
        self._has_correlated = np.array([dependence.is_present, dependence.groups is not None]) * (
            settings.ridge is None
        )
        mixed_count = feature_count if metric and feature_count <= _MAX_MIXED_FEATURES else 0
        damping = math.sqrt(feature_count / 8)
        layout = {  # Shape, prior mean, prior standard deviation, learning-rate scale.
            "amplitude": ((kernel_count,), np.array([0, -2])[:kernel_count] - math.log1p(settings.ridge or 0), 3, 1),
            "common_scale": ((kernel_count, 1), 0, 2, 0.5 * (settings.bandwidths is None)),
            "scale": ((kernel_count, feature_count), 0, _SCALE_STD, metric),
            "warp_curvature": ((kernel_count, 2, feature_count), 0, 1, 0.5 * warps),
            "knot_log_slope": ((kernel_count, spline_count), 0, 1, warps),
            "mixing": ((mixed_count, mixed_count), 0, _MIXING_STD / damping, 0.3 / damping),
            "additive": ((1,), -2, 3, 1),
            "additive_scale": ((feature_count,), 0, 2, 1),
            "additive_knot": ((spline_count,), 0, 1, 1),
            "linear": ((1,), -1, 3, 1),
            "linear_scale": ((feature_count,), 0, 2, 1),
            "category": ((len(basis.categorical_columns),), -1 - math.log(self._column_count), 4, 1.5),
            "output_scale_trend": ((1,), 0, 0.5, 0.5 * heteroscedastic),
            "noise": ((1,), -2, 5, 1.5),
            "noise_trend": ((1,), 0, 0.5, 0.5 * heteroscedastic),
            "noise_scale": ((feature_count,), 0, _NOISE_STD * 0.35 / damping, 0.05 * heteroscedastic),
            "noise_knot": ((spline_count,), 0, _NOISE_STD, 0.2 * heteroscedastic),
            "correlated": ((2,), -1.5, 3, self._has_correlated),
            "correlation_time": ((1,), -3.5, 2, self._has_correlated[0] and dependence.times is not None),
        }
        self._prior_mean, self._prior_std, self.learning_rate_scale = (
            np.concatenate([np.full(entry[0], entry[field], float).ravel() for entry in layout.values()])
            for field in (1, 2, 3)
        )
        self.values = self._prior_mean.copy()
        parts = np.split(self.values, np.cumsum([math.prod(entry[0]) for entry in layout.values()])[:-1])
        self._parts = {name: part.reshape(layout[name][0]) for name, part in zip(layout, parts, strict=True)}
        self._trend = self._fit_trend(splines, target) if heteroscedastic else np.zeros(spline_count)

    def _initialize_warps(self, splines: FloatArray) -> None:
        basis, settings = self._basis, self._settings
        owner, self._is_numeric = basis.feature, basis.level == NUMERIC
        deviations = basis.sum_by_feature(splines * basis.widths).std(axis=0)
        self._line = basis.widths / np.where(self._is_numeric & (deviations > 0), deviations, _INDICATOR_STD)[owner]

        rank = np.clip(1 - basis.means, 0, 1)  # The fraction of rows below the middle of each interval.
        upper = np.where(np.diff(owner, append=-1) == 0, (rank + np.roll(rank, -1)) / 2, 1.0)
        self._mass = np.maximum(upper - np.where(np.diff(owner, prepend=-1) == 0, np.roll(upper, 1), 0.0), 1e-6)
        self._root_mass = np.sqrt(self._mass)
        self._curvatures = np.array([1.7 * (2 * rank - 1), 2.5 * ((2 * rank - 1) ** 2 - 1 / 3)]) * (self._mass < 1)

        self._column_count = len(np.unique(basis.column))
        self._origin = np.zeros(len(basis.column))
        # A linear term of prior variance 1 spans a few standard deviations over a feature's range.
        self._linear_unit = self._is_numeric / np.maximum(np.ptp(basis.linear_limits, axis=0) / 18, 1) ** 2
        if settings.bandwidths is None:
            ranked = np.where(self._mass < 1, math.sqrt(12) * self._mass, self._line)
            blend = self._line + _RANK_FRACTION[: len(self._kernels)] * (ranked - self._line)
            self._initial_warps = blend * _INITIAL_RADIUS / math.sqrt(self._column_count)
        else:
            bandwidths = np.where(self._is_numeric | (basis.level >= 0), settings.bandwidths[basis.column], 1.0)
            self._initial_warps = (basis.scale / bandwidths)[None]
            if not self._kernels[0].stationary:
                self._origin = (basis.center + basis.means * basis.scale) / bandwidths

    def _fit_trend(self, splines: FloatArray, target: FloatArray) -> FloatArray:
        """Return an additive ridge estimate of the target's rank. The output scale and the noise may vary along it.

        An output scale that was free in every feature would overfit: it can substitute for the function itself.
        """
        basis, ordered = self._basis, np.sort(target)
        midranks = (ordered.searchsorted(target, "left") + ordered.searchsorted(target, "right")) / (2 * len(target))
        terms = np.column_stack([splines * self._root_mass, basis.sum_by_feature(splines * self._line)])
        solution = Cholesky(terms.T @ terms, len(basis.column)).solve(math.sqrt(12) * (midranks - 0.5) @ terms)
        steps, slopes = np.split(solution, [len(basis.feature)])
        return steps * self._root_mass + slopes[basis.feature] * self._line

    def initialize_relevance(self, column_shares: FloatArray) -> None:
        """Start each feature's inverse bandwidth from a preliminary estimate of its column's importance."""
        if self._settings.learns_metric:
            relevance = 0.2 + 0.8 * self._column_count * column_shares[self._basis.column]
            self._parts["scale"][:] = 0.5 * np.log(relevance)

    def build_covariance(self) -> Covariance:
        part, owner, kernel_count = self._parts, self._basis.feature, len(self._kernels)
        log_warps = part["common_scale"] + part["scale"][:, owner] + _KNOT_STD[:kernel_count] * part["knot_log_slope"]
        log_warps += _CURVATURE_STD[:kernel_count] * (part["warp_curvature"][:, :, owner] * self._curvatures).sum(
            axis=1
        )
        additive = np.exp(part["additive"] + part["additive_scale"][owner] + part["additive_knot"])
        noise_weights = part["noise_scale"][owner] * self._line + part["noise_knot"] * self._root_mass
        amplitudes, ridge = np.exp(part["amplitude"]), self._settings.ridge
        per_column = self._has_additive / self._column_count
        return Covariance(
            self._basis,
            self._kernels,
            amplitudes,
            self._initial_warps * np.exp(log_warps),
            self._origin,
            part["mixing"].copy(),
            additive * self._mass * (4 * per_column),
            np.exp(part["linear"] + part["linear_scale"]) * self._linear_unit * per_column,
            np.exp(part["category"]),
            part["output_scale_trend"] * self._trend,
            part["noise_trend"] * self._trend + noise_weights,
            math.exp(part["noise"][0]) + _MIN_NOISE if ridge is None else ridge * float(amplitudes.sum()),
            np.exp(part["correlated"]) * self._has_correlated,
            math.exp(part["correlation_time"][0]),
        )

    def compute_prior_gradient(self) -> FloatArray:
        return (self._prior_mean - self.values) / self._prior_std**2

    def compute_likelihood_gradient(self, gradient: Gradient) -> FloatArray:
        """Apply the chain rule, from the fields of ``Covariance`` to ``values``."""
        by_feature, kernel_count = self._basis.sum_by_feature, len(self._kernels)
        by_amplitude, by_noise, by_warp = gradient.log_amplitudes, gradient.log_noise, gradient.log_warp_weights
        if self._settings.ridge is not None:  # The noise is then proportional to the amplitudes.
            amplitudes = np.exp(self._parts["amplitude"])
            by_amplitude, by_noise = by_amplitude + by_noise * amplitudes / amplitudes.sum(), 0.0
        parts = {
            "amplitude": by_amplitude,
            "common_scale": by_warp.sum(axis=1),
            "scale": by_feature(by_warp),
            "warp_curvature": by_feature((_CURVATURE_STD[:kernel_count] * by_warp)[:, None] * self._curvatures),
            "knot_log_slope": _KNOT_STD[:kernel_count] * by_warp,
            "mixing": gradient.mixing,
            "additive": gradient.log_additive_variances.sum(),
            "additive_scale": by_feature(gradient.log_additive_variances),
            "additive_knot": gradient.log_additive_variances,
            "linear": gradient.log_linear_variances.sum(),
            "linear_scale": gradient.log_linear_variances,
            "category": gradient.log_category_variances,
            "output_scale_trend": gradient.output_scale_weights @ self._trend,
            "noise": by_noise,
            "noise_trend": gradient.noise_weights @ self._trend,
            "noise_scale": by_feature(gradient.noise_weights * self._line),
            "noise_knot": gradient.noise_weights * self._root_mass,
            "correlated": gradient.log_correlated_variances,
            "correlation_time": gradient.log_correlation_time,
        }
        return np.concatenate([np.ravel(parts[name]) for name in self._parts])
