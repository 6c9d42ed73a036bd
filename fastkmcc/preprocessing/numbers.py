"""Columns of numbers written as text: Arrow parses the plain cells, and Python each other distinct spelling once."""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastkmcc.arrays import FloatArray
from fastkmcc.preprocessing.cells import is_missing, parse_number, split_unit
from fastkmcc.preprocessing.diagnostics import CellError
from fastkmcc.preprocessing.frames import cast_to_floats

BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_PLAIN_PATTERNS = {".": r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$", ",": r"^-?\d+(,\d*)?([eE][+-]?\d+)?$", None: r"^-?\d+$"}
_DECIMAL_MARK_VOTES = 25
_NULL_TEXT = pa.scalar(None, pa.string())


def parse_number_column(
    text: pa.Array, decimal_mark: str | None, unit: str, select_mark: Callable[[str], str | None]
) -> FloatArray:
    """Return the values, with NaN for a missing cell and infinity for an invalid one, such as one in another ``unit``.

    If neither ``decimal_mark`` nor another cell decides a cell such as "1,234", ``select_mark(cell)`` does.
    Raises ``CellError`` if that returns ``None``.
    """
    if decimal_mark == ".":
        try:
            return cast_to_floats(pc.if_else(pc.equal(text, ""), _NULL_TEXT, text))
        except pa.ArrowInvalid:
            pass
    text = pc.ascii_trim_whitespace(text)
    is_plain = pc.match_substring_regex(text, _PLAIN_PATTERNS[decimal_mark])
    values = cast_to_floats(pc.replace_substring(pc.if_else(is_plain, text, _NULL_TEXT), ",", "."))
    remaining = np.flatnonzero(~is_plain.to_numpy(zero_copy_only=False))
    encoded = text.take(remaining).dictionary_encode()
    cells, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if len(remaining) == len(text) and are_booleans(cells):
        return np.array([BOOLEAN_VALUES.get(cell.lower(), np.nan) for cell in cells])[indices]

    decimal_mark = decimal_mark or infer_decimal_mark(cells)
    parsed = np.empty(len(cells))
    for index, cell in enumerate(cells):
        number, cell_unit = split_unit(cell)
        candidates = parse_number(number) if cell_unit in ("", unit) else {}
        if len(set(candidates.values())) < 2:
            parsed[index] = next(iter(candidates.values()), np.nan if is_missing(cell) else np.inf)
        elif decimal_mark := decimal_mark or select_mark(number):
            parsed[index] = candidates[decimal_mark]
        else:
            raise CellError(
                remaining[np.argmax(indices == index)],
                cell,
                f"can mean {candidates['.']:g} or {candidates[',']:g}. Pass --decimal point for the first, or "
                "--decimal comma for the second; in Python, convert the column to numbers.",
            )
    values[remaining] = parsed[indices]
    return values


def are_booleans(cells: Iterable[str]) -> bool:
    return all(cell.strip().lower() in BOOLEAN_VALUES or is_missing(cell) for cell in cells)


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of most of the first cells that parse under only one, or ``None`` if none does."""
    candidates = (parse_number(split_unit(cell)[0]) for cell in cells if not cell.isdecimal())
    votes = list(islice((mark for values in candidates if len(values) == 1 for mark in values), _DECIMAL_MARK_VOTES))
    return max(".,", key=votes.count) if votes else None


def is_likely_group_separator(cells: list[str], mark: str) -> bool:
    """Return whether ``mark`` appears to separate thousands, as the comma does in 955, 987 and 1,046."""
    if not any(mark in cell for cell in cells):
        return False
    cells = [split_unit(cell)[0] for cell in cells]
    magnitudes = {cell: abs(parse_number(cell)[mark]) for cell in cells if mark in parse_number(cell)}
    with_mark = [value for cell, value in magnitudes.items() if mark in cell]
    without_mark = [value for cell, value in magnitudes.items() if mark not in cell]
    return bool(with_mark and without_mark) and 10 * min(with_mark) < max(without_mark) < 1000
