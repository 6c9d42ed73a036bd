"""Migrations of ``KMCCRegressor``.

A format-1 model is a format-2 model with an identity transform and stack, no linear or categorical terms, a constant
variance in addition to the noise, symmetric error quantiles, and no record of the range of its inputs.
"""

from typing import Any

import numpy as np

from fastkmcc.serialization.migrations.table_metadata import migrate_categories

_UNKNOWN_CAUSE = 10
_MIXTURE_SHARES = np.array([0.96, 0.005, 0.005, 0.005, 0.005, 0.002, *[0.002] * 10])


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return format-1 content in format 2."""
    if "state" not in content:
        return content
    state, column_count = content["state"], content["n_features"]
    outliers = np.asarray(state["outliers"], bool)
    diagnostics = {
        **{name: state[name] for name in ("fitted", "weights", "importances", "sigma", "ridge")},
        "outlier_probability": outliers.astype(np.float64),
        "causes": np.where(outliers, _UNKNOWN_CAUSE, -1),
        "folds": np.zeros(len(outliers), np.int8),
        "bandwidths": np.where(state["bandwidths"] == 0, np.inf, state["bandwidths"]),
        "scheme": "random",
        "rmse": None,
        "beats_constant": True,
    }
    if len(state["categories"]) != column_count:
        raise ValueError(f"categories must have {column_count} entries")
    model = _migrate_model(state["model"], column_count)
    return content | {
        "state": {"encoder": migrate_categories(state["categories"]), "model": model, "diagnostics": diagnostics}
    }


def _migrate_model(model: dict[str, Any], column_count: int) -> dict[str, Any]:
    (center, scale, fit_variance), (coverages, half_widths) = model["scales"].tolist(), model["intervals"]
    unit_variance = {"knots": np.zeros(1), "limits": np.zeros((2, 4)), "coefficients": np.zeros(6)}
    no_columns = np.zeros(column_count, bool)
    return {
        "target_scale": {
            "center": center,
            "scale": scale,
            "lower": -np.inf,
            "upper": np.inf,
            "is_lower_firm": True,
            "missing_codes": [],
        },
        "domain": {
            "limits": np.tile([[-np.inf], [np.inf]], column_count),
            "missing_codes": np.zeros((0, 2)),
            "is_closed": no_columns,
            "has_missing": no_columns,
            "column_variances": np.zeros(column_count),
        },
        "mean": {
            "transform": {"offset": 0.0, "anchor": 0.0, "limit": 0.0, "center": 0.0, "scale": 1.0, "direction": 1},
            "members": [_migrate_expansion(expansion) for expansion in model["expansions"]],
            "trees": None,
            "stack": {
                "link_weights": np.array([0.0, 1, 1, 0]),
                "blend_weights": None,
                "typical_slope": 1.0,
                "max_noise": 0.0,
                "max_disagreement": np.inf,
            },
        },
        "uncertainty": {
            "neighbors": None,
            "constant_variance": fit_variance,
            "variance_model": unit_variance,
            "quantiles": {
                "levels": np.concatenate([1 - coverages[::-1], [1], 1 + coverages]) / 2,
                "errors": np.concatenate([-half_widths[::-1], [0], half_widths]),
            },
        },
        "outliers": {
            "mixture": {
                "shares": _MIXTURE_SHARES,
                "spread": 1.0,
                "raw_spread": 1.0,
                "mean_square": 0.0,
                "min_variance_fraction": 0.0,
                "is_conservative": True,
            },
            "variance_model": unit_variance,
            "cause_shares": np.full(8, 1e-4),
            "has_dropouts": False,
            "zero_width": 1e-3,
        },
    }


def _migrate_expansion(expansion: dict[str, Any]) -> dict[str, Any]:
    covariance, ramps = expansion["covariance"], expansion["covariance"]["ramps"]
    no_linear_terms = np.zeros(len(ramps["column"]))
    basis = {
        **{name: ramps[name] for name in ("column", "level", "center", "feature")},
        "is_warped": ramps["curved"],
        "scale": ramps["spread"],
        "linear_limits": np.array([no_linear_terms] * 2),
        "left_knots": ramps["foot"],
        "widths": ramps["width"],
        "means": ramps["mean"],
        "categorical_columns": np.zeros(0, np.int64),
    }
    return {
        "covariance": {
            **{name: covariance[name] for name in ("amplitudes", "origin", "mixing")},
            "basis": basis,
            "kernels": [],
            "warp_weights": covariance["rises"],
            "additive_variances": covariance["additive"],
            "linear_variances": no_linear_terms,
            "category_variances": np.zeros(0),
            "output_scale_weights": covariance["height_slopes"],
            "noise_weights": covariance["noise_slopes"],
            "noise": covariance["noise"].item(),
            "correlated_variances": np.zeros(2),
            "correlation_time": 1.0,
        },
        "expansion": {
            "coordinates": expansion["centers"],
            "codes": np.zeros((len(expansion["coef"]), 0), np.int32),
            "center_weights": expansion["coef"][None],
            "design_weights": np.concatenate([expansion["ramp_coef"], no_linear_terms, expansion["intercept"]])[None],
            "category_effects": [],
        },
        "experts": None,
    }
