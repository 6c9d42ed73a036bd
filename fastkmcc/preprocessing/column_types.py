"""The type of a column, which is stored in a model, and its inference from the text of the cells."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Literal

from fastkmcc.preprocessing.cells import (
    are_numbers,
    has_time_unit,
    is_date,
    is_duration,
    is_missing,
    parse_number,
    split_unit,
)
from fastkmcc.preprocessing.durations import DOTTED_CLOCK
from fastkmcc.preprocessing.labels import LabelIndex
from fastkmcc.preprocessing.numbers import are_booleans
from fastkmcc.preprocessing.timestamps import DateOrder

type ColumnKind = Literal["number", "timestamp", "duration", "category"]

_MIN_FREQUENT_COUNT = 3
_MAX_NUMBERS_PER_WORD = 12  # More distinct numbers per frequent word are measurements, and the words fault codes.
_MAX_CODE_COUNT = 200
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE][+-]?\d+)?")
_CODE = re.compile(r"(0*)\d+(\.\d*[1-9]0*)?([A-Za-z]?)")


@dataclass(frozen=True)
class ColumnType:
    """What was decided about a column in training, and is applied to it in any later format.

    ``labels`` are the categories in code order. ``decimal_mark``, ``date_order`` and ``time_zone`` apply to cells
    that do not determine their own. ``typical_value`` is a median, which selects the unit of times given as numbers.
    """

    kind: ColumnKind = "number"
    labels: list[str] = field(default_factory=list)
    unit: str = ""
    decimal_mark: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    time_zone: str | None = None
    typical_value: float | None = None

    @cached_property
    def label_index(self) -> LabelIndex:
        return LabelIndex(self.labels)


def infer_text_kind(cells: list[str]) -> ColumnKind:
    """Return the kind of a column from a sample of its cells.

    >>> [infer_text_kind(cells) for cells in (["1.5", "<0.5", "2"], ["3 kg", "4 kg"], ["1:30"], ["1", "01"] * 3)]
    ['number', 'number', 'duration', 'category']
    """
    if _are_plain_numbers(cells) and len(set(cells)) > min(_MAX_CODE_COUNT, len(cells) / 2):
        return "number"
    cells = [cell.strip() for cell in cells if not is_missing(cell)]
    if are_booleans(cells):
        return "number"
    clocks = [match for cell in cells if (match := DOTTED_CLOCK.fullmatch(cell))]
    if 2 * len(clocks) > len(cells) and 4 * sum(not 1 <= int(clock[2]) <= 31 for clock in clocks) > len(clocks):
        return "duration"  # The second field is minutes, not a month or a day.
    if _is_majority(list(map(is_date, cells)), cells):
        return "timestamp"
    has_mixed_units = len({split_unit(cell)[1] for cell in cells if has_time_unit(cell)}) > 1
    is_durations = any(map(is_duration, cells)) or has_mixed_units
    if is_durations and _is_majority([is_duration(cell) or has_time_unit(cell) for cell in cells], cells):
        return "category" if _are_ratios(cells) else "duration"
    unit = infer_unit(cells)
    numbers = [number if cell_unit == unit else cell for cell in cells for number, cell_unit in [split_unit(cell)]]
    return "number" if are_numbers(numbers) and not _are_codes(cells, numbers) else "category"


def infer_unit(cells: list[str]) -> str:
    """Return the unit of the quantities among ``cells``, or "" if there are few or they have no dominant unit."""
    if _are_plain_numbers(cells):
        return ""
    if 2 * sum(cell.rstrip().endswith("%") for cell in cells) > len(cells) - sum(map(is_missing, cells)):
        return "%"
    quantities = [unit for number, unit in map(split_unit, cells) if parse_number(number)]
    units = Counter(filter(None, quantities))
    if not units:
        return ""
    unit, count = units.most_common(1)[0]
    return unit if 3 * count > 2 * units.total() and 4 * count > len(quantities) else ""


def _are_plain_numbers(cells: list[str]) -> bool:
    return all(map(_PLAIN_NUMBER.fullmatch, cells))


def _are_ratios(cells: list[str]) -> bool:
    """Return whether cells such as 1:20 are ratios, because others such as 1:160 are."""
    return 20 * sum(bool(re.fullmatch(r"\d+:\d+", cell)) and not is_duration(cell) for cell in cells) > len(cells)


def _is_majority(matches: list[bool], cells: list[str]) -> bool:
    distinct_matches = {cell for cell, is_match in zip(cells, matches, strict=True) if is_match}
    return 2 * sum(matches) > len(cells) or 2 * len(distinct_matches) > len(set(cells))


def _are_codes(cells: list[str], numbers: list[str]) -> bool:
    """Return whether parsing a column of few, frequent values as numbers would merge labels or lose them."""
    counts = Counter(cells)
    values = {
        cell: next(iter(parse_number(number).values()), None) for cell, number in zip(cells, numbers, strict=True)
    }
    numeric_counts = [count for cell, count in counts.items() if values[cell] is not None]
    typical_count = median(numeric_counts)
    if typical_count < _MIN_FREQUENT_COUNT or len(numeric_counts) > _MAX_CODE_COUNT:
        return False
    frequent = [cell for cell, count in counts.items() if count >= max(_MIN_FREQUENT_COUNT, typical_count / 10)]
    if len(set(values.values()) - {None}) <= _MAX_NUMBERS_PER_WORD * sum(values[cell] is None for cell in frequent):
        return True
    spellings = defaultdict(list)
    for cell in frequent:
        if match := _CODE.fullmatch(cell):
            spellings[values[cell]].append(match)
    collisions = [matches for value, matches in spellings.items() if value is not None and len(matches) > 1]
    if any(len({(match[1], match[3]) for match in matches}) > 1 for matches in collisions):  # 01 and 1; 3 and 3A.
        return True
    return 0 < 2 * len(collisions) < len(spellings)  # Versions 1.1 and 1.10, but not two precisions throughout.
