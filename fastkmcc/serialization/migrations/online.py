"""Migrations of ``ExactKMCC`` and ``RFFKMCC``."""

from typing import Any

import numpy as np


def _migrate_filter(stored: dict[str, Any]) -> dict[str, Any]:
    rule = {name: value if value.ndim else value.item() for name, value in stored["rule"].items()}
    intercept = rule["intercept"]
    # Format 1 has the magnitudes of the recent errors; their signs follow from the targets and the function's values.
    signs = np.sign(rule["recent_targets"] - intercept - rule["recent_values"])
    shared = {
        "scaling": stored["scaling"],
        "step": {
            "row_count": rule["t"],
            "has_warned": bool(rule["warned"]),
            "intercept": intercept,
            "intercept_offset": 0.0,
            "min_target": intercept,
            "max_target": intercept,
            "target_unit": rule["target_unit"],
            "is_target_constant": bool(rule["target_asleep"]),
            "constant_target": rule["resting_target"],
        },
        "weighting": {
            "sigma": rule["sigma"],
            "median_error": rule["typical_error"],
            "median_change": rule["typical_change"],
            "last_target": rule["last_target"],
            "target_center": intercept,
            "target_spread": rule["typical_change"],
        },
        "averaging": {
            "restart_index": rule["restarted_at"],
            "adaptation_rate": 0.0,  # The model continues with the fixed horizon that it was saved with.
            "drift_covariance": 0.0,
            "drift_variance": 0.0,
            "drift_weight": 0.0,
        },
        "drift": {
            "drift_score": rule["evidence"],
            "drift_warning_count": rule["rows_in_doubt"],
            "recent_errors": signs * rule["recent_errors"],
            "recent_targets": rule["recent_targets"],
        },
    }
    if "frequencies" in stored:
        return shared | {"class": "FourierState"} | {name: stored[name] for name in ("frequencies", "phases", "coef")}
    eviction = {
        "eviction_index": stored["hand"].item(),
        "mean_log_distance": stored["log_gap"].item(),
        "distance_count": stored["n_gaps"].item(),
    }
    return shared | {"class": "ExactState", "eviction": eviction} | {n: stored[n] for n in ("centers", "coef", "usage")}


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return format-1 content in format 2."""
    if "state" not in content:
        return content
    warmup = content["state"]["warm_up"]
    if warmup is not None:
        warmup = {"base": _migrate_filter(warmup["base"]), "rows": warmup["rows"]}
    return content | {"state": {"filter": _migrate_filter(content["state"]["learner"]), "warmup": warmup}}
