"""Writing rows as an xlsx workbook."""

import datetime
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from fastkmcc.preprocessing.frames import format_cell

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_MAX_EXACT_INTEGER = 10**15  # Spreadsheets keep 15 digits.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
_LIMIT_ADVICE = "Write .csv or .parquet instead."


def write_workbook(file: BinaryIO, blocks: Iterable[pa.Table]) -> None:
    """Write one sheet. Text stays text, also if it starts with "=", unless it is a plain decimal number."""
    workbook = Workbook(write_only=True)
    sheet, row_count = workbook.create_sheet("Sheet1"), 1
    try:
        for index, block in enumerate(blocks):
            row_count += len(block)
            if row_count > MAX_ROWS or block.num_columns > MAX_COLUMNS:
                raise ValueError(f"An xlsx sheet is limited to {MAX_ROWS:,} rows by {MAX_COLUMNS:,}. {_LIMIT_ADVICE}")
            if index == 0:
                sheet.append([_make_text_cell(sheet, name) for name in block.column_names])
            for row in zip(*(column.to_pylist() for column in block.columns), strict=True):
                sheet.append([_convert_value(sheet, value) for value in row])
    finally:
        sheet.close()
    workbook.save(file)


def _convert_value(sheet: Any, value: Any) -> Any:
    if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
        return float(value)
    if isinstance(value, datetime.date):
        is_native = value.year >= 1900 and getattr(value, "tzinfo", None) is None
    elif isinstance(value, int | Decimal):
        is_native = -_MAX_EXACT_INTEGER < value < _MAX_EXACT_INTEGER
    else:
        is_native = (
            math.isfinite(value) if isinstance(value, float) else isinstance(value, datetime.time | datetime.timedelta)
        )
    return value if is_native else _make_text_cell(sheet, format_cell(value))


def _make_text_cell(sheet: Any, text: str) -> Any:
    if len(text) > MAX_CELL_LENGTH:
        raise ValueError(f'"{text[:40]}..." exceeds the xlsx limit of {MAX_CELL_LENGTH:,} characters. {_LIMIT_ADVICE}')
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
    cell.data_type = "s"
    return cell
