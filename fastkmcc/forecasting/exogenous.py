"""The effect of exogenous inputs: an additive spline regression with seasonal, autocorrelated errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.forecasting.regression import compute_correntropy_weights

MEMORY = 12  # The rows of inputs that one effect depends on.
FEATURES_PER_INPUT = 4
_MAX_KNOTS, _ROWS_PER_KNOT = 7, 25
_MAX_TERMS = 256
_ITERATIONS, _RELEVANCE_ITERATIONS = 4, 6


def add_delayed_inputs(inputs: FloatArray, earlier: FloatArray) -> FloatArray:
    """Return each row of ``inputs``, the row before it, and the means of the last 4 and 12 rows.

    ``earlier`` holds the ``MEMORY`` rows before the first.
    """
    if inputs.shape[1] == 0:
        return inputs
    rows = np.vstack([earlier, inputs])
    delayed = [rows[MEMORY - lag : len(rows) - lag] for lag in range(MEMORY)]
    return np.hstack([inputs, delayed[1], sum(delayed[:4]) / 4, sum(delayed) / MEMORY])


class ExogenousEffect(NamedTuple):
    """A sum of hinge functions of the features, which are clipped to ``lower`` and ``upper``."""

    lower: FloatArray
    upper: FloatArray
    columns: IntArray
    knots: FloatArray
    coefficients: FloatArray

    def compute_terms(self, features: FloatArray) -> FloatArray:
        return np.maximum(features.clip(self.lower, self.upper)[:, self.columns] - self.knots, 0)

    def predict(self, features: FloatArray) -> FloatArray:
        # Summed row by row, so that the rounding does not depend on the batch.
        return np.ascontiguousarray(self.compute_terms(features) * self.coefficients).sum(axis=1)


def fit_exogenous_effect(values: FloatArray, features: FloatArray, season_lengths: Sequence[int]) -> ExogenousEffect:
    """Fit standardized ``values`` by Cochrane–Orcutt iterations. Automatic relevance determination prunes the terms."""
    rows = np.flatnonzero(~np.isnan(values))
    effect = _create_basis(features[rows])
    if len(rows) < 8 or len(effect.columns) == 0:
        return effect
    lower, upper = np.quantile(values[rows], [0.02, 0.98])
    margin = 30 * (upper - lower) or np.inf
    table = np.column_stack([effect.compute_terms(features[rows]), values[rows].clip(lower - margin, upper + margin)])
    scales = np.ptp(table, axis=0) + 1e-300
    table = _remove_trend_and_season(table / scales, rows, season_lengths)
    errors = table[:, -1]
    for _ in range(_ITERATIONS):
        bounded = errors.clip(*np.quantile(errors, [0.04, 0.96]))
        correlation = np.clip(bounded[1:] @ bounded[:-1] / (bounded @ bounded + 1e-300), 0, 1)
        filtered = table[1:] - correlation * table[:-1]
        innovations = errors[1:] - correlation * errors[:-1]
        is_first = errors.base is table  # Before any fit, the effect of a rare input would look like an outlier.
        weights = np.ones(len(filtered)) if is_first else compute_correntropy_weights(innovations)[0]
        weights = np.minimum(weights / np.median(weights), 1)
        coefficients = _fit_relevant_terms((filtered.T * weights) @ filtered, weights.sum())
        errors = table[:, -1] - table[:, :-1] @ coefficients
    return effect._replace(coefficients=coefficients * scales[-1] / scales[:-1])


def _create_basis(features: FloatArray) -> ExogenousEffect:
    low, high = np.quantile(features, [0.01, 0.99], axis=0)
    low, high = np.where(low < high, low, features.min(axis=0)), np.where(low < high, high, features.max(axis=0))
    lower, upper = 2 * low - high, 2 * high - low
    knot_count = min(_MAX_KNOTS, len(features) // _ROWS_PER_KNOT, _MAX_TERMS // features.shape[1])
    quantiles = np.quantile(features, np.linspace(0, 1, knot_count + 2)[1:-1], axis=0)
    terms = [
        (column, knot)
        for column in np.flatnonzero(low < high)
        for knot in (lower[column], *np.unique(quantiles[:, column]))
        if knot == lower[column] or low[column] < knot < high[column]
    ]
    columns, knots = np.array(terms).reshape(-1, 2).T
    return ExogenousEffect(lower, upper, columns.astype(np.intp), knots, np.zeros(len(terms)))


def _remove_trend_and_season(table: FloatArray, rows: IntArray, season_lengths: Sequence[int]) -> FloatArray:
    """Return the residuals of each column after its mean in each phase and a line in time."""
    table = np.column_stack([table, rows / rows[-1]])
    for length in [1] + [length for length in season_lengths if 3 * length <= len(rows)]:
        phases, totals = rows % length, np.zeros((length, table.shape[1]))
        np.add.at(totals, phases, table)
        table -= totals[phases] / np.bincount(phases)[phases, None]
    time = table[:, -1]
    return table[:, :-1] - np.outer(time, time @ table[:, :-1] / (time @ time))


def _fit_relevant_terms(moments: FloatArray, row_count: float) -> FloatArray:
    """Return the posterior mean under MacKay's evidence updates. The last column of ``moments`` is the target's."""
    gram, products, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1] + 1e-300
    energies = gram.diagonal() + 1e-9 * gram.diagonal().max() + 1e-12
    penalties = 0.01 * energies
    for _ in range(_RELEVANCE_ITERATIONS):
        covariance = np.linalg.inv(gram + np.diag(penalties))
        coefficients = covariance @ products
        determined = (1 - penalties * covariance.diagonal()).clip(1e-9, 1)
        residual = max(total - coefficients @ (2 * products - gram @ coefficients), 1e-12 * total)
        variance = residual / max(row_count - determined.sum(), 1)
        penalties = (variance * determined / (coefficients**2 + 1e-100)).clip(1e-9 * energies, 1e6 * energies)
    return coefficients
