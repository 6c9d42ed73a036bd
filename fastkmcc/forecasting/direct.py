"""Direct multi-step forecasts: for each lead time, a robust stacking of the filter bank's members.

No forecast is fed back as an input, so none can diverge.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastkmcc.arrays import BoolArray, FloatArray, IntArray
from fastkmcc.forecasting.autoregression import compute_lead_coefficients, fit_autoregression
from fastkmcc.forecasting.filter_bank import create_filter_bank, initialize_states, predict_members
from fastkmcc.forecasting.power_transform import fit_power_transform
from fastkmcc.forecasting.regression import MIN_ERROR, fit_correntropy_ridge

_KNOT_RATIO = 3  # Weights are fitted around the leads 1, 3, 9, … and interpolated between them.
_MAX_CASES = 768
_VOLATILITY_ROWS = 100
_MAX_ORDER, _MAX_AUTOREGRESSIVE_LEAD = 24, 1024
_RIDGE = 30.0
_PRIOR_SHARPNESS = 6  # A member's prior weight falls with this power of its error.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_TAIL_DEGREES_OF_FREEDOM = 6
_BLOCK_SIZE = 16_384


class LeadModel(NamedTuple):
    weights: FloatArray
    errors: FloatArray  # Sorted, in transformed units.
    effective_count: float  # Of independent errors.


class DirectForecaster:
    """Trained on cleaned ``values``, of which only those in ``is_target`` are targets. Leads are fitted on demand."""

    def __init__(
        self, values: FloatArray, is_target: BoolArray, season_lengths: Sequence[int], allow_power: bool
    ) -> None:
        self.transform = fit_power_transform(values, season_lengths, allow_power)
        self.bank = create_filter_bank(season_lengths)
        self._values, self._is_target = self.transform.apply(values), is_target
        self._last_targets = np.maximum.accumulate(np.where(is_target, np.arange(len(values)), -1))
        self.training_states = initialize_states(self.bank, self._values, len(values))
        # Without adjacent observations, a high order would only fit the interpolation, and amplify noise.
        has_pairs = (is_target[1:] & is_target[:-1]).sum() > 0.05 * is_target.sum()
        coefficients = fit_autoregression(self._values[-3072:], _MAX_ORDER if has_pairs else 1)
        self.lead_coefficients = compute_lead_coefficients(coefficients, _MAX_AUTOREGRESSIVE_LEAD)
        self.max_trend_lead = 2 * len(values)  # Then the trend levels off.
        self.median = float(np.median(self._values[-2048:]))
        # Errors count in the original units, so the loss leans toward the values that the transform compresses.
        self._row_weights = np.ones(len(values))
        if self.transform.power != 1:
            relative = values / values.max()
            self._row_weights = (relative + 0.1 * relative.mean()) ** ((1 - self.transform.power) / 2)
        padding = self.bank.padding
        self._first_origin = min(max(padding + min(padding // 2, 12), 4), max(padding, len(values) // 2)) - 1
        self._last_knot = int(math.log(max((len(values) - self._first_origin) / 3, 1), _KNOT_RATIO))
        self._lead_models: dict[int, LeadModel] = {}

    def get_lead_model(self, knot: int) -> LeadModel:
        if knot not in self._lead_models:
            self._lead_models[knot] = self._fit_lead_model(_KNOT_RATIO**knot)
        return self._lead_models[knot]

    def predict(self, states: FloatArray, origins: IntArray, leads: IntArray) -> FloatArray:
        """Return the forecast for each origin and lead, in transformed units."""
        forecasts = np.empty(len(leads))
        for start in range(0, len(leads), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            positions = np.minimum(np.log(leads[block]) / math.log(_KNOT_RATIO), self._last_knot)
            knots = np.arange(int(positions.min()), math.ceil(positions.max()) + 1)
            weights = np.array([self.get_lead_model(knot).weights for knot in knots.tolist()])
            members = self._predict_members(states, origins[block], leads[block])
            shares = np.maximum(1 - np.abs(positions[:, None] - knots), 0)
            forecasts[block] = ((members @ weights.T) * shares).sum(axis=1)
        return forecasts

    def compute_error_bounds(self, leads: IntArray, coverage: float) -> FloatArray:
        """Return the lower and upper error quantiles for each lead, in transformed units, with shape (2, leads)."""
        positions = np.log(leads) / math.log(_KNOT_RATIO)
        knots = range(min(math.ceil(positions.max()), self._last_knot) + 1)
        widths = np.array([_compute_error_quantiles(self.get_lead_model(knot), coverage) for knot in knots])
        # Past the last knot, the width grows at the rate between the last two: at most as fast as a random walk's.
        growth = math.sqrt(_KNOT_RATIO)
        if len(widths) > 1:
            growth = np.clip(widths[-1].sum() / (widths[-2].sum() + MIN_ERROR), 1.1, growth)
        lower, upper = (np.interp(positions, knots, side) for side in widths.T)
        return np.array([-lower, upper]) * growth ** np.maximum(positions - knots[-1], 0)

    def compute_volatility_factor(self, states: FloatArray, values: FloatArray) -> float:
        """Return the factor on the intervals for how large the latest one-step errors are against the usual ones."""
        rows = np.arange(max(len(values) - _VOLATILITY_ROWS, self._first_origin + 1, 1), len(values))
        errors = self.transform.apply(values[rows]) - self.predict(states, rows - 1, np.ones(len(rows), np.intp))
        usual = np.abs(self.get_lead_model(0).errors).mean() + MIN_ERROR
        return float(np.clip(((np.abs(errors).sum() / usual + 16) / (len(rows) + 16)) ** 0.6, 0.9, 100))

    def _predict_members(self, states: FloatArray, origins: IntArray, leads: IntArray) -> FloatArray:
        """Return the forecasts of the filters, the autoregression and the median."""
        forecasts = np.empty((len(leads), len(self.bank.members) + 2))
        predict_members(*self.bank, states, self.lead_coefficients, self.max_trend_lead, origins, leads, forecasts)
        forecasts[:, -1] = self.median
        return forecasts

    def _sample_cases(self, lead: int) -> tuple[IntArray, IntArray, float]:
        """Return origins that favour recent ones, leads spread around ``lead``, and the effective number of cases."""
        count = len(self._values)
        span = max(count - 1 - self._first_origin - lead // 2, 1)
        memory, case_count = max(span / 1.5, 24), min(_MAX_CASES, 6 * span)
        levels = (np.arange(case_count) + 0.5) / case_count
        targets = count - 1 - (-memory * np.log1p(levels * math.expm1(-span / memory))).astype(np.intp)
        spread = np.arange(case_count) * _GOLDEN_RATIO % 1 - 0.5
        leads = np.rint(lead * float(_KNOT_RATIO) ** (spread * (lead > 1))).astype(np.intp)
        # A repair is interpolated from later values, so an origin moves back to the last observation.
        origins = self._last_targets[np.maximum(targets - leads, 0)]
        is_usable = (np.minimum(origins, targets - leads) >= max(self._first_origin, 0)) & self._is_target[targets]
        is_usable &= targets - origins <= 2 * leads + 8
        effective_count = min(is_usable.sum(), span * is_usable.mean() / lead**0.75)
        return origins[is_usable], (targets - origins)[is_usable], effective_count

    def _fit_lead_model(self, lead: int) -> LeadModel:
        origins, leads, effective_count = self._sample_cases(lead)
        if len(origins) == 0:
            return LeadModel(np.eye(1, len(self.bank.members) + 2)[0], np.array([-1.0, 1.0]) * math.sqrt(lead), 1.0)
        members = self._predict_members(self.training_states, origins, leads)
        targets, row_weights = self._values[origins + leads], self._row_weights[origins + leads]
        row_weights /= row_weights.mean()
        member_errors = row_weights @ np.abs(members - targets[:, None]) + MIN_ERROR
        prior = (member_errors.min() / member_errors) ** _PRIOR_SHARPNESS
        prior /= prior.sum()
        prior_forecasts = members @ prior
        members -= prior_forecasts[:, None]
        penalties = _RIDGE * len(origins) / effective_count / (prior * len(prior) + 0.1)
        corrections = fit_correntropy_ridge(members, targets - prior_forecasts, penalties, row_weights)
        errors = np.sort(targets - prior_forecasts - members @ corrections)
        return LeadModel(prior * (1 - corrections.sum()) + corrections, errors, effective_count)


def _compute_error_quantiles(model: LeadModel, coverage: float) -> FloatArray:
    """Return the distances to the lower and upper quantiles. A t distribution extends them past the sample's reach."""
    tail = (1 - coverage) / 2
    sample_tail = max(tail, min(2 / model.effective_count, 0.1), 0.01)
    index = int(sample_tail * len(model.errors))
    distances = np.maximum([-model.errors[index], model.errors[-1 - index]], 0)
    asymmetry = model.effective_count / (model.effective_count + 30)  # Few errors cannot show a skew.
    distances = asymmetry * distances + (1 - asymmetry) * distances.mean()
    extension = special.stdtrit(_TAIL_DEGREES_OF_FREEDOM, tail) / special.stdtrit(_TAIL_DEGREES_OF_FREEDOM, sample_tail)
    # The errors are in-sample, so they understate those of new forecasts.
    return distances * extension * (1.1 + 2.5 / (model.effective_count + 2))
