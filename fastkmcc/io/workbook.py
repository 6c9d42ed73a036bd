"""Reading one sheet of an Excel or OpenDocument workbook: values through calamine, number formats through openpyxl."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any, BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
lazy import openpyxl

from fastkmcc.io.layout import HEAD_LINES, extract_table, find_layout
from fastkmcc.io.names import fold_name, format_names
from fastkmcc.io.source import ReadOptions, Source, make_rows
from fastkmcc.preprocessing.cells import format_float, is_number
from fastkmcc.preprocessing.diagnostics import Diagnostics

_PERCENT_STYLE = re.compile(rb"""numFmtId=["'](9|10)["']|formatCode=["'][^>]*%""")
_FORMAT_LITERALS = re.compile(r'"[^"]*"|\\.')


def open_workbook(
    file: BinaryIO, expected_names: Sequence[str], options: ReadOptions, diagnostics: Diagnostics
) -> Source:
    """Read ``options.sheet``, or else the first visible sheet that has the most of ``expected_names``."""
    try:
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        sheet = _select_sheet(workbook, expected_names, options.sheet)
        values = _read_values(workbook, sheet)
    except CalamineError as error:
        raise ValueError(f"This is not a workbook that can be read ({error}). Save it again as xlsx or CSV.") from None
    if len(workbook.sheet_names) > 1 and options.sheet is None:
        diagnostics.add(f'Read the sheet "{sheet}" out of {format_names(workbook.sheet_names)} (see --sheet)')

    has_commas = options.decimal == "," or any(
        isinstance(value, str) and "," in value and is_number(value) for row in values for value in row
    )
    records = [[_format_value(value, has_commas) for value in row] for row in values]
    for row, column in _find_percent_cells(file, sheet):
        percentage = float(Decimal(repr(values[row][column])) * 100)
        records[row][column] = f"{_format_value(percentage, has_commas)}%"

    head = dict(enumerate(records[: HEAD_LINES + (options.header_line or 0)], start=1))
    layout = find_layout(head, expected_names, options.header_line, diagnostics)
    rows = make_rows(records, list(range(1, len(records) + 1)), len(layout.header))
    blocks = extract_table(iter([rows]), layout, diagnostics)
    return Source(blocks, decimal=None if has_commas else ".", percent_is_format=True)


def _select_sheet(workbook: CalamineWorkbook, expected_names: Sequence[str], requested: str | None) -> str:
    if requested is not None:
        for name in workbook.sheet_names:
            if fold_name(name) == fold_name(requested):
                return name
        raise ValueError(f'There is no sheet "{requested}". The sheets are {format_names(workbook.sheet_names)}.')
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise ValueError(f"No worksheet is visible. Name one of {format_names(workbook.sheet_names)} with --sheet.")
    keys = {fold_name(name) for name in expected_names}

    def score_sheet(name: str) -> tuple[int, bool]:
        head = _read_values(workbook, name, HEAD_LINES)
        matches = (keys.intersection(fold_name(_format_value(value, False)) for value in row) for row in head)
        return max(map(len, matches), default=0), len(head) > 10

    return max(visible, key=score_sheet) if len(visible) > 1 else visible[0]


def _read_values(workbook: CalamineWorkbook, sheet: str, row_limit: int | None = None) -> list[list[Any]]:
    return workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False, nrows=row_limit)


def _format_value(value: object, has_commas: bool) -> str:
    if isinstance(value, float):
        return format_float(value) if has_commas else repr(value).removesuffix(".0")
    return str(value)


def _find_percent_cells(file: BinaryIO, sheet: str) -> Iterator[tuple[int, int]]:
    """Yield the row and column index of each number that an xlsx sheet displays as a percentage."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:  # openpyxl is slow, so it runs only if some style is a percentage.
        if "xl/styles.xml" not in archive.namelist() or not _PERCENT_STYLE.search(archive.read("xl/styles.xml")):
            return
    with (
        warnings.catch_warnings(action="ignore"),
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
    ):
        worksheet = workbook[sheet]
        worksheet.reset_dimensions()
        for row in worksheet.iter_rows():
            for cell in row:
                if type(cell.value) in (int, float) and "%" in _FORMAT_LITERALS.sub("", cell.number_format):
                    yield cell.row - 1, cell.column - 1
