"""Validation of the ``groups`` and ``timestamps`` arguments."""

from typing import Any

import numpy as np
import pandas as pd

from fastkmcc.arrays import BoolArray
from fastkmcc.gaussian_process.dependence import Dependence
from fastkmcc.preprocessing.timestamps import parse_timestamps


def check_dependence(groups: Any, timestamps: Any, is_used: BoolArray) -> Dependence:
    """Return codes for ``groups`` and seconds for ``timestamps``. Only the rows marked ``is_used`` need values."""
    codes = times = None
    if groups is not None:
        codes = pd.factorize(_check_column(np.asarray(groups), "groups", len(is_used)))[0]
        _check_values(np.where(codes < 0, np.nan, codes), "groups", is_used)
    if timestamps is not None:
        is_flat = len(np.shape(timestamps)) == 1
        seconds = parse_timestamps(
            timestamps if is_flat else _check_column(np.asarray(timestamps), "timestamps", len(is_used))
        ).seconds
        times = _check_column(seconds, "timestamps", len(is_used))
        _check_values(times, "timestamps", is_used)
    return Dependence(codes, times)


def _check_column(values: np.ndarray, name: str, row_count: int) -> np.ndarray:
    if values.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"{name} must have one value for each of the {row_count} rows of X, got shape {values.shape}.")
    return values.ravel()


def _check_values(values: np.ndarray, name: str, is_used: BoolArray) -> None:
    if (is_invalid := is_used & ~np.isfinite(values)).any():
        raise ValueError(f"{name} has a missing or infinite value at row {is_invalid.argmax()}. Drop or fill that row.")
    if np.ptp(values[is_used]) == 0:
        raise ValueError(f"{name} must have at least 2 distinct values to validate on, got 1. Leave it out.")
