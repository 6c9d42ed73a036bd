"""Durations and times of day, typed or as text, in seconds."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.cells import has_time_unit, is_duration, is_missing
from fastkmcc.preprocessing.frames import ArrowColumn, decode_dictionary, factorize_text
from fastkmcc.preprocessing.timestamps import convert_ticks

DOTTED_CLOCK = re.compile(r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)")
_CLOCK = re.compile(r"(-?)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?", re.IGNORECASE)


def parse_duration_column(column: ArrowColumn) -> FloatArray:
    """Return seconds, with NaN for a missing cell and infinity for an invalid one. "1:30" is hours and minutes."""
    column = decode_dictionary(column)
    if pa.types.is_duration(column.type):
        return convert_ticks(column)
    cells, indices = factorize_text(column)
    return np.array([_parse_duration(cell.strip()) for cell in cells], np.float64)[indices]


def _parse_duration(cell: str) -> float:
    if DOTTED_CLOCK.fullmatch(cell):
        cell = cell.replace(".", ":")
    if clock := _CLOCK.fullmatch(cell.replace(",", ".")):  # pandas rejects "1:30" and "1:30 PM".
        sign, hours, minutes, seconds, meridiem = clock.groups("")
        hour = float(hours) % 12 + 12 * (meridiem.lower() == "pm") if meridiem else float(hours)
        return (-1 if sign else 1) * (3600 * hour + 60 * int(minutes) + float(seconds or 0))
    if not (is_duration(cell) or has_time_unit(cell)):
        return np.nan if is_missing(cell) else np.inf
    try:
        return pd.Timedelta(re.sub(r"d(?![a-z])", "D", cell)) / pd.Timedelta(1, "s")
    except ValueError, OverflowError:
        return np.inf
