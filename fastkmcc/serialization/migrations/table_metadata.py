"""Migrations of the column descriptions of any estimator."""

from typing import Any


def migrate_categories(categories: list[list[str] | None]) -> dict[str, Any]:
    """Return the stored state of the ``TableEncoder`` for format 1's labels per column, ``None`` for numbers.

    Format 1 did not tell numbers from dates. A number column without a ``typical_value`` accepts both, as it did.
    """
    formats = {"unit": "", "decimal_mark": None, "date_order": None, "time_zone": None, "typical_value": None}
    columns = [
        {"kind": "number" if labels is None else "category", "labels": [] if labels is None else labels, **formats}
        for labels in categories
    ]
    return {"columns": columns, "missing_codes": []}


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return format-1 content with the command line's ``metadata["table"]`` as a ``TableSchema``."""
    table = (content.get("metadata") or {}).get("table")
    if not isinstance(table, dict) or table.keys() != {"target", "features", "encoding", "missing"}:
        return content
    features = table["features"]
    schema = {
        "feature_names": list(features),
        "encoder": migrate_categories(list(features.values())) | {"missing_codes": table["missing"]},
        "design": table["encoding"] and _migrate_design(features, **table["encoding"]),
        "target": table["target"],
        "target_type": None,
    }
    return content | {"metadata": content["metadata"] | {"table": schema}}


def _migrate_design(
    features: dict[str, Any], medians: dict[str, float], categories: dict[str, list[str]]
) -> dict[str, Any]:
    indices = {name: index for index, name in enumerate(features)}
    return {
        "numeric_columns": [indices[name] for name in medians],
        "medians": list(medians.values()),
        "indicator_columns": [indices[name] for name, labels in categories.items() for _ in labels],
        "indicator_codes": [features[name].index(label) for name, labels in categories.items() for label in labels],
    }
