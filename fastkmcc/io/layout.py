"""Locating the table among the titles, units, blank rows and totals of a file or sheet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
import pyarrow.compute as pc

from fastkmcc.arrays import BoolArray
from fastkmcc.io.names import deduplicate_names, fold_name
from fastkmcc.preprocessing.cells import are_numbers, is_missing, is_number, is_temporal, is_word
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import fold_text, normalize_text
from fastkmcc.preprocessing.parser import Rows, concatenate_rows

HEAD_LINES = 300  # The header must be within these first lines.
_FOOTER_ROWS = 10
_VALUE_LIKE = re.compile(r"[<>≤≥]=? ?-?[\d.,]+|-?\d[\d.,]* ?[^\W\d]+\+?|\d+\+")  # Such as <0.5 or 3A, but not 1/min.
_SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale|average|avg|mean|median|min|max|count):?")


@dataclass(frozen=True)
class Layout:
    """The header's cells, and the first line below it that may hold data."""

    header: list[str]
    first_line: int


def find_layout(
    head: dict[int, list[str]], expected_names: Sequence[str], header_line: int | None, diagnostics: Diagnostics
) -> Layout:
    """Locate the header among a file's first records, given by line. It should contain ``expected_names``."""
    head = {line: record for line, record in head.items() if any(map(str.strip, record))}
    if not head:
        raise ValueError("The file is empty.")
    lower_half = list(head.values())[len(head) // 2 :]
    numeric_columns = [
        index for index, cells in enumerate(zip_longest(*lower_half, fillvalue="")) if are_numbers(cells)
    ]
    if header_line is None:
        header_line = _infer_header_line(head, numeric_columns, expected_names)
    if header_line == 0:
        diagnostics.add("There is no header, so the columns are called column_1, column_2, ... (see --header-line)")
        return Layout([""] * max(map(len, head.values())), 1)
    if header_line not in head:
        raise ValueError(f"--header-line is {header_line}, but that line holds no column names.")
    diagnostics.add_lines("Skipped above the header (see --header-line)", [line for line in head if line < header_line])

    first_line = header_line + 1
    below = [line for line in head if line > header_line]
    for line in below[:2]:
        if not _is_units_row(head[line], numeric_columns):
            break
        diagnostics.add_lines("Skipped as units below the header", [line], [" ".join(head[line]).strip()])
        first_line = line + 1
    return Layout([normalize_text(name) for name in head[header_line]], first_line)


def _infer_header_line(head: dict[int, list[str]], numeric_columns: list[int], expected_names: Sequence[str]) -> int:
    """Return the line of the header, or 0 if the file starts with data."""
    lines = list(head)
    is_data = [_is_data(record, numeric_columns) for record in head.values()]
    # Three consecutive rows are required, since a metadata line such as "Interval,10" looks like data.
    start = next((line for index, line in enumerate(lines) if all(is_data[index : index + 3])), lines[-1] + 1)
    keys = {fold_name(name) for name in expected_names}

    def score_line(line: int) -> tuple[bool, int, bool, int, int]:
        record = head[line]
        names = record if line <= start else [cell for cell in _select_cells(record, numeric_columns) if is_word(cell)]
        matches = len(keys.intersection(map(fold_name, names)))
        word_count = len({cell for cell in record if is_word(cell)})
        return matches > 0 and line <= start, matches, line < start, word_count, -line

    best = max(lines, key=score_line)
    if score_line(best)[1] or (best < start and not _is_data(head[best], numeric_columns)):
        return best
    return 0


def _select_cells(record: list[str], columns: list[int]) -> list[str]:
    return [record[index] for index in columns if index < len(record)]


def _is_data(record: list[str], numeric_columns: list[int]) -> bool:
    cells = _select_cells(record, numeric_columns)
    return sum(map(is_number, cells)) > sum(map(is_word, cells))


def _is_units_row(record: list[str], numeric_columns: list[int]) -> bool:
    cells = _select_cells(record, numeric_columns)
    value_count = sum(is_number(cell) or bool(_VALUE_LIKE.fullmatch(cell.strip())) for cell in cells)
    unit_count = sum(not is_missing(cell) or cell.strip() == "-" for cell in cells) - value_count
    return unit_count > 2 * value_count and not any(map(is_temporal, record))


def extract_table(blocks: Iterator[Rows], layout: Layout, diagnostics: Diagnostics) -> Iterator[Rows]:
    """Yield the data rows under unique column names, without empty unnamed columns."""
    rows = _select_data_rows(next(blocks), layout, diagnostics)
    kept = [index for index, name in enumerate(layout.header) if name or not _find_blank_cells(rows, index).all()]
    dropped = sorted(set(range(len(layout.header))) - set(kept))
    names = deduplicate_names([layout.header[index] or f"column_{index + 1}" for index in kept], diagnostics)

    def name_columns(rows: Rows) -> Rows:
        for index in dropped:
            diagnostics.add_lines(
                "Dropped a cell in a column with no name", rows.lines[~_find_blank_cells(rows, index)]
            )
        return replace(rows, cells=rows.cells.select(kept).rename_columns(names))

    for block in blocks:  # One block behind, because only the last one can end in a footer.
        following = _select_data_rows(block, layout, diagnostics)
        if len(following) < _FOOTER_ROWS:
            rows = concatenate_rows([rows, following])
        else:
            yield name_columns(rows)
            rows = following
    yield name_columns(_drop_footer(rows, diagnostics))


def _find_blank_cells(rows: Rows, index: int) -> BoolArray:
    return pc.equal(pc.utf8_trim(rows.cells.column(index), " \t\xa0\0\x1a"), "").fill_null(False).to_numpy()


def _select_data_rows(rows: Rows, layout: Layout, diagnostics: Diagnostics) -> Rows:
    rows = rows.filter(rows.lines >= layout.first_line)
    blank, repeats_header = np.ones(len(rows), bool), np.full(len(rows), any(map(is_word, layout.header)))
    for index, name in enumerate(layout.header):
        if blank.any():
            blank &= _find_blank_cells(rows, index)
        if repeats_header.any():
            cells = pc.utf8_trim(rows.cells.column(index), " \ufeff")
            repeats_header &= pc.equal(cells, name).fill_null(False).to_numpy()
    diagnostics.add_lines("Skipped as empty", rows.lines[blank])
    diagnostics.add_lines("Skipped as a repeat of the header", rows.lines[repeats_header])
    return rows.filter(~(blank | repeats_header))


def _drop_footer(rows: Rows, diagnostics: Diagnostics) -> Rows:
    end = len(rows)
    while end > 1 and _is_footer(rows, end - 1):
        end -= 1
    diagnostics.add_lines("Skipped as a total or a remark below the table", rows.lines[end:])
    return rows.filter(np.arange(len(rows)) < end)


def _is_footer(rows: Rows, row_index: int) -> bool:
    cells = [(column, column[row_index].as_py() or "") for column in rows.cells.columns]
    if not (filled := [(column, cell) for column, cell in cells if cell.strip()]):
        return False
    column, label = filled[0]
    above = [cell for cell in column[max(0, row_index - HEAD_LINES) : row_index].to_pylist() if cell and cell.strip()]
    if not is_word(label) or label in above or _VALUE_LIKE.fullmatch(label.strip()):
        return False
    is_label_column = len(above) > 0 and not are_numbers(above) and not is_temporal(above[0])
    if len(filled) == 1 and label.startswith(("# ", "```")):
        return True
    if len(filled) == 1 and rows.cells.num_columns > 1:
        return not (is_label_column or is_temporal(label))
    return bool(_SUMMARY_LABEL.fullmatch(fold_text(label))) and (not is_label_column or "total" in label.lower())
