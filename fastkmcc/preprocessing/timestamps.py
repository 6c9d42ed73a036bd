"""The timestamp parser. Text, dates and typed columns of any resolution or time zone become seconds since 1970."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.cells import are_numbers, is_date, is_missing, parse_number
from fastkmcc.preprocessing.diagnostics import CellError
from fastkmcc.preprocessing.frames import (
    ArrowColumn,
    cast_to_floats,
    cast_to_text,
    decode_dictionary,
    is_numeric_type,
    read_column,
    sample_text,
)

type DateOrder = Literal["dmy", "mdy", "ymd"]

MIXED_OFFSETS = "mixed"  # The time zone of text with more than one UTC offset.
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ZONE_RULE_RANGE = (-8e9, 9e9)  # Seconds. Outside 1716 to 2255 the offset at the nearer limit applies.
_ZONE_HOURS = {  # Abbreviations with several common meanings, such as CST and IST, are invalid.
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
}
_ZONE_SUFFIX = (
    r"(?i)^(?P<local>.*[:T]\d+(?:[.,]\d+)?(?: ?[AP]M)?) ?"
    rf"(?P<zone>{'|'.join(_ZONE_HOURS)}|(?:UTC|GMT)?[+-]\d\d?:?(?:\d\d)?)(?:\[[\w/]+\])?$"
)
_NUMERIC_DATE = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{4}|\d\d)(?P<time>(?:[T, ].*)?)$"
_TEXT_REWRITES = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^(\d\d?)/(\d{4})$", r"\2-\1"),
    (r"^([A-Za-z]{3})-(\d\d)$", r"\1 '\2"),  # A spreadsheet's month and two-digit year.
    (r"([T_ ]\d\d?)[.-](\d\d)[.-](\d\d)$", r"\1:\2:\3"),
    (r"(\d)_(\d)", r"\1 \2"),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),  # Nanosecond digits would limit the years to 1677-2262.
)
_ORDER_ADVICE = "Pass --date-order dmy, mdy or ymd; in Python, convert the column with pandas.to_datetime."


@dataclass(frozen=True)
class Timestamps:
    """Parsed times. Missing cells are NaN.

    ``seconds`` count from 1970-01-01 UTC, and ``local_seconds`` are the wall-clock times; they are equal if
    ``time_zone`` is ``None``. If ``is_datetime`` is false, the values were plain numbers and are unchanged.
    ``date_order`` is that of dates such as 31/01/2024, or ``None`` if there were none.
    """

    seconds: FloatArray
    local_seconds: FloatArray
    is_datetime: bool = True
    time_zone: str | None = None
    date_order: DateOrder | None = None


def parse_timestamps(
    values: Any, name: str = "timestamps", *, date_order: DateOrder | None = None, time_zone: str | None = None
) -> Timestamps:
    """Parse a sequence of dates, text or numbers. ``time_zone`` applies to values that have none.

    Raises ``ValueError``, which names the cell, if a value is not a time or if the order of day and month is ambiguous.

    >>> parse_timestamps(["02/01/1970", "13/01/1970 00:01", None]).seconds
    array([  86400., 1036860.,      nan])
    """
    shape = (len(values),) if isinstance(values, pa.Array | pa.ChunkedArray) else np.shape(values)
    if len(shape) != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {shape}.")
    column = read_column(values)
    try:
        timestamps = parse_timestamp_column(column, date_order=date_order, time_zone=time_zone)
        if len(invalid := np.flatnonzero(np.isinf(timestamps.seconds))):
            cell = cast_to_text(column.take(invalid[:1]))[0].as_py()
            raise CellError(invalid[0], cell, "is neither a finite number nor a date such as 2024-01-31 18:00.")
    except CellError as error:
        raise ValueError(error.format_message(name, f"row {error.index}")) from None
    return timestamps


def parse_timestamp_column(
    column: ArrowColumn,
    *,
    date_order: DateOrder | None = None,
    default_date_order: DateOrder | None = None,
    time_zone: str | None = None,
) -> Timestamps:
    """Parse an Arrow column, with infinity for invalid cells. ``default_date_order`` applies if no cell decides."""
    column = decode_dictionary(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        seconds = convert_ticks(column)
        if zone := column.type.tz:
            return Timestamps(seconds, convert_to_local(seconds, zone), time_zone=zone)
        return _apply_offsets(column, seconds, np.full(len(seconds), np.nan), time_zone, None)
    if pa.types.is_duration(column.type):
        return _read_numbers(convert_ticks(column))
    if is_numeric_type(column.type):
        return _read_numbers(cast_to_floats(column))

    encoded = pc.utf8_trim_whitespace(cast_to_text(column)).dictionary_encode()
    text, indices = encoded.dictionary, encoded.indices.to_numpy()
    if are_numbers(sample_text(text, 100)):
        numbers = [next(iter(parse_number(cell).values()), _get_invalid_value(cell)) for cell in text.to_pylist()]
        return _read_numbers(np.array(numbers, np.float64)[indices])
    try:
        local_seconds, offsets, order = _parse_text(text, date_order, default_date_order)
    except CellError as error:
        raise CellError(int(np.argmax(indices == error.index)), error.cell, error.problem) from None
    return _apply_offsets(column, local_seconds[indices], offsets[indices], time_zone, order)


def make_datetime_index(seconds: FloatArray, time_zone: str | None = None) -> pd.DatetimeIndex:
    """Return ``Timestamps.seconds`` as an index in ``time_zone``, rounded to microseconds. Mixed offsets give UTC."""
    index = pd.DatetimeIndex(make_timedeltas(seconds).view("datetime64[us]"))
    if time_zone is None:
        return index
    return index.tz_localize("UTC").tz_convert("UTC" if time_zone == MIXED_OFFSETS else time_zone)


def make_timedeltas(seconds: FloatArray) -> np.ndarray:
    """Return seconds as ``timedelta64[us]``, with NaT for NaN."""
    is_null = np.isnan(seconds)
    fraction, whole = np.modf(np.where(is_null, 0, seconds).clip(-9e12, 9e12))
    microseconds = whole.astype(np.int64) * 10**6 + np.rint(fraction * 1e6).astype(np.int64)
    return np.where(is_null, np.iinfo(np.int64).min, microseconds).view("timedelta64[us]")


def convert_ticks(column: pa.Array) -> FloatArray:
    """Return a timestamp or duration column in seconds. The result does not depend on the column's resolution."""
    ticks_per_second = _TICKS_PER_SECOND[column.type.unit]
    whole, fraction = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), ticks_per_second)
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, whole + fraction / ticks_per_second)


def convert_to_local(seconds: FloatArray, time_zone: str) -> FloatArray:
    """Return the wall-clock times in ``time_zone`` of seconds since 1970 UTC."""
    probes = np.floor(np.nan_to_num(seconds).clip(*_ZONE_RULE_RANGE))
    return seconds + (make_datetime_index(probes, time_zone).tz_localize(None).as_unit("s").asi8 - probes)


def _compute_offsets(local_seconds: FloatArray, time_zone: str) -> FloatArray:
    """Return the UTC offset of each wall-clock time. A repeated hour is taken as its first occurrence."""
    probes = np.floor(np.nan_to_num(local_seconds).clip(*_ZONE_RULE_RANGE))
    is_summer = np.ones(len(probes), bool)
    zoned = make_datetime_index(probes).tz_localize(time_zone, ambiguous=is_summer, nonexistent="shift_forward")
    return probes - zoned.as_unit("s").asi8


def _apply_offsets(
    column: pa.Array, local_seconds: FloatArray, offsets: FloatArray, time_zone: str | None, order: DateOrder | None
) -> Timestamps:
    """Return the UTC times. Where ``offsets`` is NaN, use ``time_zone``, or else the offset of the other cells."""
    distinct = np.unique(offsets[np.isfinite(offsets) & np.isfinite(local_seconds)])
    own_zone = None if len(distinct) == 0 else _format_offset(distinct[0]) if len(distinct) == 1 else MIXED_OFFSETS
    zone = (time_zone if time_zone != MIXED_OFFSETS else None) or own_zone or time_zone
    is_naive = np.isnan(offsets) & np.isfinite(local_seconds)
    if zone and is_naive.any():
        if zone == MIXED_OFFSETS:
            index = int(np.argmax(is_naive))
            raise CellError(
                index,
                cast_to_text(column[index : index + 1])[0].as_py(),
                "has no time zone, and other times of this column have several UTC offsets. "
                "Pass --time-zone, such as Europe/Berlin; in Python, use Series.dt.tz_localize.",
            )
        offsets = np.where(is_naive, _compute_offsets(local_seconds, zone), offsets)
    return Timestamps(local_seconds - np.nan_to_num(offsets), local_seconds, True, zone, order)


def _format_offset(offset: float) -> str:
    hours, minutes = divmod(int(abs(offset)) // 60, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def _parse_offset(zone: str | None) -> float:
    if not zone:
        return np.nan
    if not (match := re.search(r"([+-])(\d\d?):?(\d\d)?$", zone)):
        return 3600 * _ZONE_HOURS[zone.upper()]
    return (-1 if match[1] == "-" else 1) * ((3600 * int(match[2]) + 60 * int(match[3] or 0)) % 86_400)


def _get_invalid_value(cell: str) -> float:
    return np.nan if is_missing(cell) else np.inf


def _read_numbers(numbers: FloatArray) -> Timestamps:
    """Return numbers unchanged, unless all are dates written as 20240131."""
    is_finite = np.isfinite(numbers)
    finite = numbers[is_finite]
    if len(finite) and finite.min() > 19_000_000 and finite.max() < 21_000_000 and not (finite % 1).any():
        dates = pd.to_datetime(finite.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")
        if not dates.hasnans:
            numbers[is_finite] = convert_ticks(pa.array(dates))
            return Timestamps(numbers, numbers)
    return Timestamps(numbers, numbers, is_datetime=False)


def _parse_text(
    text: pa.Array, date_order: DateOrder | None, default_date_order: DateOrder | None
) -> tuple[FloatArray, FloatArray, DateOrder | None]:
    """Return the wall-clock seconds of distinct cells, their UTC offsets or NaN, and the order of numeric dates."""
    try:
        dates = pc.if_else(pc.equal(text, ""), None, text).cast(pa.timestamp("us"))
        return convert_ticks(dates), np.full(len(text), np.nan), None
    except pa.ArrowInvalid:  # Not every cell is an ISO 8601 time without an offset.
        pass
    parts = pc.extract_regex(text, _ZONE_SUFFIX)
    zones = pc.struct_field(parts, "zone").dictionary_encode(null_encoding="encode")
    offsets = np.array([_parse_offset(zone) for zone in zones.dictionary.to_pylist()])[zones.indices.to_numpy()]
    local = pc.coalesce(pc.struct_field(parts, "local"), text)
    for pattern, replacement in _TEXT_REWRITES:
        local = pc.replace_substring_regex(local, pattern, replacement)
    local, order = _reorder_numeric_dates(local, text, date_order, default_date_order)

    cells = local.to_pandas()
    seconds = _convert_dates(cells.where(cells.str.match(r"\d{4}\D|\d{8}T")), "ISO8601")
    if len(remaining := np.flatnonzero(np.isnan(seconds))):
        cells = cells.iloc[remaining]
        dates = cells.where([is_date(cell.replace("'", "")) for cell in cells])
        dates = dates.mask(cells.str.match(r"\d{1,3}[-/.]\d"))  # dateutil would guess the order of day and month.
        for date_format in ("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%b '%y", "mixed"):
            parsed = _convert_dates(dates, date_format)
            parsed[parsed < -6e10] = np.nan  # dateutil puts a date with no year in the year 1.
            seconds[remaining] = np.fmax(seconds[remaining], parsed)
            dates = dates.where(np.isnan(parsed))
        is_invalid = np.isnan(seconds[remaining])
        seconds[remaining[is_invalid]] = [_get_invalid_value(cell) for cell in cells[is_invalid]]
    return seconds, offsets, order


def _convert_dates(cells: pd.Series, date_format: str) -> FloatArray:
    return convert_ticks(pa.array(pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)))


def _reorder_numeric_dates(
    local: pa.Array, original: pa.Array, date_order: DateOrder | None, default_date_order: DateOrder | None
) -> tuple[pa.Array, DateOrder | None]:
    """Rewrite dates such as 31/01/24 with a four-digit year first, and return the order that was used."""
    parts = pc.extract_regex(local, _NUMERIC_DATE)
    if parts.null_count == len(parts):
        return local, None
    first, second, third = (cast_to_floats(pc.struct_field(parts, name)) for name in ("first", "second", "third"))
    fields: dict[DateOrder, tuple[FloatArray, FloatArray, FloatArray]] = {
        "dmy": (third, second, first),
        "mdy": (third, first, second),
        "ymd": (first, second, third),
    }
    is_valid = {
        order: (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) for order, (_, month, day) in fields.items()
    }
    is_any_valid = np.any(list(is_valid.values()), axis=0)
    if not is_any_valid.any():
        return pc.if_else(parts.is_valid(), "invalid", local), None

    order = date_order
    if order is None:
        candidates = [order for order in fields if is_valid[order][is_any_valid].all()]
        if len(candidates) > 1 and "ymd" in candidates and np.ptp(first[is_any_valid]) >= np.ptp(third[is_any_valid]):
            candidates = [order for order in candidates if order != "ymd" or order == default_date_order]
        is_dotted = pc.all(pc.equal(pc.struct_field(parts, "mark"), ".")).as_py()
        if default_date_order in candidates:
            order = default_date_order
        elif len(candidates) == 1 or (candidates == ["dmy", "mdy"] and is_dotted):
            order = candidates[0]
        elif not candidates:  # The cells contradict each other: the error below names one of the minority.
            order = max(fields, key=lambda order: is_valid[order].sum())
        elif (is_ambiguous := is_any_valid & ((first != second) | ("ymd" in candidates))).any():
            index = int(np.argmax(is_ambiguous))
            raise CellError(
                index, original[index].as_py(), f"can be in {' or '.join(candidates)} order. {_ORDER_ADVICE}"
            )
    if (is_conflict := is_any_valid & ~is_valid[order or "dmy"]).any():
        index = int(np.argmax(is_conflict))
        raise CellError(index, original[index].as_py(), f"is not in the column's {order} order. {_ORDER_ADVICE}")

    year, month, day = (np.nan_to_num(field).astype(np.int64) for field in fields[order or "dmy"])
    year = np.where(year >= 100, year, np.where(year < 69, 2000 + year, 1900 + year))  # The POSIX pivot.
    date = pc.binary_join_element_wise(*(pa.array(field).cast(pa.string()) for field in (year, month, day)), "-")
    time = pc.replace_substring(pc.struct_field(parts, "time"), ",", "")
    reordered = pc.if_else(is_any_valid, pc.binary_join_element_wise(date, time, ""), "invalid")
    return pc.if_else(parts.is_valid(), reordered, local), order
