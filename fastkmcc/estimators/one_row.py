"""Parsing of the ``x`` of ``learn_one`` and ``predict_one`` when it is not a plain sequence of the right length."""

from typing import Any

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.estimators.validation import check_features, check_finite


def parse_row(x: Any, keys: tuple[Any, ...] | None) -> tuple[FloatArray, list[str] | None]:
    """Return ``x`` as a table of one row, and its names if it is a dict or a Series that has some.

    ``keys`` are the model's column names, or its column numbers if it has no names; ``None`` if it has no columns yet.
    """
    names = None
    if hasattr(x, "keys"):
        given = list(x.keys())
        if all(isinstance(key, str) for key in given):
            names = given
        elif not isinstance(x, dict):  # A Series without names is a sequence.
            return parse_row(np.asarray(x), keys)
        if keys is None:
            keys = tuple(given if names else range(len(given)))
        missing, unknown = [key for key in keys if key not in x], [key for key in given if key not in keys]
        if missing or unknown:
            raise ValueError(f"x must have the model's features {list(keys)}: it lacks {missing} and adds {unknown}.")
        x, names = [x[key] for key in keys], list(keys) if names else None
    row = np.atleast_1d(np.asarray(x, dtype=object))
    if row.ndim != 1 or (keys is not None and len(row) != len(keys)):
        count = "" if keys is None else f" of {len(keys)} features"
        raise ValueError(f"x must be one row{count}, got shape {row.shape}.")
    if all(isinstance(value, float | int) for value in row):
        row = row.astype(np.float64)  # scikit-learn's conversion takes as long as learning fifty rows.
    if names:
        numbers = [value if isinstance(value, float) else 0.0 for value in row]
        check_finite(np.array([numbers]), "x", names)
    return check_features(row[None]), names
