"""Migrations from earlier file formats. Each maps plain stored content to that of the next format version."""

from typing import Any

from fastkmcc.serialization.migrations import forecaster, online, regressor, table_metadata

_FORMAT_1_MIGRATIONS = {
    "ExactKMCC": online.migrate_format_1,
    "RFFKMCC": online.migrate_format_1,
    "KMCCRegressor": regressor.migrate_format_1,
    "KMCCForecaster": forecaster.migrate_format_1,
}


def migrate_estimator(version: int, class_name: str, content: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's ``parameters``, columns, ``metadata`` and ``state`` in the current format."""
    if version == 1:
        content = table_metadata.migrate_format_1(_FORMAT_1_MIGRATIONS[class_name](content))
    return content
