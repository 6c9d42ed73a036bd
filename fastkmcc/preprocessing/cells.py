"""Classification and parsing of the text of one cell: a number, a quantity, a date, a duration or a missing value."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

MISSING_MARKERS = frozenset(
    ("", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none")
)
_NUMBER_PATTERNS = {
    mark: re.compile(rf"(?=\D?\d)([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d*)([{mark}]\d*)?(e[+-]?\d+)?", re.ASCII)
    for mark, group in ((".", ","), (",", "."))
}
_NEGATIVE = re.compile(r"-(.+)|(.+)-|\((.+)\)")
_UNIT_SYMBOLS = re.compile(r" ?(?:(?:us|[acr])?\$|[€£¥₹₩₽%]|^(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud)(?= )) ?")
_SUPERSCRIPT_DIGITS = re.compile("[²³¹⁰-₉]")  # NFKC would turn 10² into 102.
_QUANTITY = re.compile(r"([-−–+]?[\d.,'’\s]*\d(?:[eE][+-]?\d+)?)\s*((?:[^\W\d_²³¹]|[°℃℉‰/])[\w°/·^*.() -]{0,11})")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{4}}[-/]\d\d|\d\d?/\d{{4}}|\d{{8}}t\d{{4,6}}"
    rf"|([a-z]{{3,9}},? )?(\d{{1,2}}(st|nd|rd|th)?[-./ ]*{_MONTH}(/?\d{{2,4}})?|{_MONTH}[- ]+\d{{1,4}}(st|nd|rd|th)?))"
    r"([-+,t_: ].*|z)?",
    re.IGNORECASE,
)
_CLOCK = r"\d+:[0-5]\d(:\d\d([.,]\d+)?)?"
_TIME_UNIT = r"\d+(\.\d+)? ?(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|ms)"
_DURATION = re.compile(
    rf"-?(\d+ days?,? \+?)?{_CLOCK}( ?[ap]m)?|-?p(?=t?\d)(\d+d)?(t[\d.hms]+)?|{_TIME_UNIT}( ?{_TIME_UNIT})+",
    re.IGNORECASE,
)


@lru_cache(maxsize=65_536)
def parse_number(cell: str) -> dict[str, float]:
    """Return the value of ``cell`` under each decimal mark that makes it a finite number.

    >>> parse_number("1,5"), parse_number("(1,234.5)"), parse_number("1,234"), parse_number("about 3")
    ({',': 1.5}, {'.': -1234.5}, {'.': 1234.0, ',': 1.234}, {})
    """
    if _SUPERSCRIPT_DIGITS.search(cell):
        return {}
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").replace("–", "-")
    text = _UNIT_SYMBOLS.sub("", text).strip().strip("\0").removeprefix("'")
    negative = _NEGATIVE.fullmatch(text)
    text = "".join(filter(None, negative.groups())) if negative else text.removeprefix("+")
    values = {}
    for mark, pattern in _NUMBER_PATTERNS.items():
        if pattern.fullmatch(text) and text[0] in f"0123456789{mark}":
            value = float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
            if math.isfinite(value):
                values[mark] = -value if negative else value
    return values


@lru_cache(maxsize=65_536)
def split_unit(cell: str) -> tuple[str, str]:
    """Return the number and the normalised unit of a quantity, or ``(cell, "")`` for any other cell.

    >>> split_unit("12.5 Kg"), split_unit("3 m³"), split_unit("1e3"), split_unit("lot 7")
    (('12.5', 'kg'), ('3', 'm3'), ('1e3', ''), ('lot 7', ''))
    """
    match = _QUANTITY.fullmatch(cell.strip())
    if not match or is_number(cell) or not is_number(match[1]) or is_date(cell):
        return cell, ""
    unit = unicodedata.normalize("NFKC", match[2]).replace(" ", "").removesuffix(".")
    unit = unit[0] + unit[1:].lower() if unit[0] == "M" and len(unit) > 1 else unit.lower()  # Mega is not milli.
    return match[1], unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit


def format_float(value: float) -> str:
    """Return text that parses as ``value`` under either decimal mark: 1.234 becomes "1.2340"."""
    text = repr(float(value)).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and len(parse_number(text)) == 2 else text


def is_number(cell: str) -> bool:
    return bool(parse_number(cell))


def is_missing(cell: str) -> bool:
    """Return whether ``cell`` is blank or one of ``MISSING_MARKERS``."""
    return cell.strip().lower() in MISSING_MARKERS


def is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def is_date(cell: str) -> bool:
    """Return whether ``cell`` has the shape of a date, with or without a time."""
    return bool(_DATE.fullmatch(cell.strip()))


def is_duration(cell: str) -> bool:
    """Return whether ``cell`` has the shape of a duration or a time of day, such as 36:15, PT5M or 1h 30min."""
    return bool(_DURATION.fullmatch(cell.strip()))


def has_time_unit(cell: str) -> bool:
    return bool(re.fullmatch(_TIME_UNIT, cell.strip()))


def is_temporal(cell: str) -> bool:
    return is_date(cell) or is_duration(cell)


def are_numbers(cells: Iterable[str]) -> bool:
    """Return whether numbers make up most of the non-missing cells, or most of the distinct ones."""
    present = [cell for cell in cells if not is_missing(cell)]
    numbers = [cell for cell in present if is_number(cell)]
    return bool(numbers) and (2 * len(numbers) >= len(present) or 2 * len(set(numbers)) > len(set(present)))
