"""Migrations of ``KMCCForecaster``."""

import math
from typing import Any

import numpy as np

_OUTPUT_COUNT, _WEIGHT_COUNT, _LEAD_COUNT, _DETECTOR_SIZE = 6, 23, 64, 4  # Array lengths in format 2.


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return format-1 content in format 2.

    The observations and the kernel learners, or the user's regressor, carry over. With ``refit_length`` 0, the model
    fits the rest from the observations when it is opened.
    """
    if "state" not in content:
        return content
    state, lag_count = content["state"], content["parameters"]["lags"]
    line, model = state["tracker"]["line"], state["model"]
    kept_count, shift = int(line["n_kept"]), float(line["shift"])
    ring = np.where(state["tracker"]["gaps"], np.nan, line["history"] + shift)
    history = ring[np.arange(max(0, kept_count - len(ring)), kept_count) % len(ring)]
    observed = history[: len(history) - np.isnan(history[::-1]).argmin()] if np.isfinite(history).any() else history[:0]
    has_learners = isinstance(model, dict)
    lag_model = {
        "learners": _migrate_learners(model, lag_count) if has_learners else None,
        "regressor": None if has_learners else model,
        "lag_count": lag_count,
        "center": shift + float(line["level"]) * has_learners,
        "scale": float(line["scale"]) if has_learners else 1.0,
        "weights": np.eye(1, _WEIGHT_COUNT)[0],
        "shares": np.zeros(_LEAD_COUNT),
        "error_ratios": np.ones(_LEAD_COUNT),
    }
    series = {
        "observed": observed,
        "features": np.empty((len(observed), 0)),
        "inputs": np.zeros(len(observed)),
        "outputs": np.full((len(observed), _OUTPUT_COUNT), np.nan),
        "lag_model": lag_model,
        "detector": np.zeros(_DETECTOR_SIZE),
        "given_season_lengths": None,
        "calendar_lengths": [],
        "refit_length": 0,
        "observations_until_refit": 1,
        "regime_length": int(line["n_readings"]),
        "pending_gap": int(line["n_gaps"]) if len(observed) else 0,
    }
    inputs = dict.fromkeys(("axis", "exog_encoder", "exog_names"))
    migrated = {"series": series, **inputs, "spikes": state["spikes"], "sample_count": state["n_samples"]}
    return content | {"state": migrated}


def _migrate_learners(model: dict[str, Any], lag_count: int) -> dict[str, Any]:
    """Format 1 lists each frequency twice, for its cosine (phase 0) and its sine, and in radians."""
    is_cosine = model["phases"] == 0
    coefficients = model["coef"][:, :2, : len(is_cosine)].reshape(_OUTPUT_COUNT, -1)
    return {
        "frequencies": model["frequencies"][is_cosine].T / (2 * math.pi * math.sqrt(lag_count)),
        "coefficients": np.hstack([coefficients[:, is_cosine], coefficients[:, ~is_cosine]]),
    }
