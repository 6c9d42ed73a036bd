"""Reading delimited text in blocks, with the line number of every row."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastkmcc.io.layout import HEAD_LINES, Layout, extract_table, find_layout
from fastkmcc.io.names import fold_name
from fastkmcc.io.source import ReadOptions, Source, make_rows
from fastkmcc.preprocessing.cells import is_number, is_word, split_unit
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.parser import Rows

BLOCK_CHARACTERS = 1 << 22
_MAX_CELL_LENGTH = 1 << 24  # Also limits the search for a closing quotation mark.
_NO_SEPARATOR = "\x1f"  # For files of one column: a control character that text does not contain.


def open_delimited(
    text: TextIO,
    get_progress: Callable[[], float],
    expected_names: Sequence[str],
    options: ReadOptions,
    diagnostics: Diagnostics,
) -> Source:
    """Infer the separator and the header. ``get_progress`` returns the fraction of the file read so far."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    head = [line.removeprefix("\ufeff") for line in islice(text, HEAD_LINES + (options.header_line or 0))]
    declared = re.fullmatch(r'"?sep=(.)"?\W*', head[0]) if head else None
    separator = options.separator or (declared[1] if declared else _infer_separator(head, expected_names))
    records = _parse_head(head, separator)
    if declared:
        del records[1]
    layout = find_layout(records, expected_names, options.header_line, diagnostics)
    parser = _BlockParser(text, separator, layout, options.skip_bad_lines, diagnostics)
    blocks = parser.read_blocks("".join(head[layout.first_line - 1 :]), get_progress)
    return Source(extract_table(blocks, layout, diagnostics), points_may_group=separator == ";")


def _make_reader(lines: Iterator[str] | list[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":  # Aligned columns: any run of blanks is one separator.
        lines = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _read_records(lines: Iterator[str], separator: str, line: int) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each record with the line it starts on and the lines it spans."""
    record_lines: list[str] = []

    def track_lines() -> Iterator[str]:
        for text in lines:
            record_lines.append(text)
            yield text

    try:
        for record in _make_reader(track_lines(), separator):
            yield line, record, record_lines
            line += len(record_lines)
            record_lines.clear()
    except csv.Error:
        raise _make_quote_error(line) from None


def _make_quote_error(line: int) -> ValueError:
    return ValueError(f"Line {line} opens a quotation mark that is not closed. Close it or remove it.")


def _parse_head(head: list[str], separator: str) -> dict[int, list[str]]:
    return {line: record for line, record, _ in _read_records(iter(head), separator, 1)}


def _infer_separator(head: list[str], expected_names: Sequence[str]) -> str:
    """Return the separator that yields the most numeric cells. Ties exclude the comma, which is also a decimal mark."""

    def count_numbers(separator: str) -> int:
        records = [record for line in head if line.strip() for record in _make_reader([line[:100_000]], separator)]
        split = [record for record in records if len(record) > 1]
        lower_half = records[len(records) // 2 :]  # Titles have no separators.
        if len(split) < min(2, len(records)) or 2 * sum(len(record) > 1 for record in lower_half) < len(lower_half):
            return -1
        is_one_name = bool(records) and (len(records[0]) == 1 or fold_name(head[0]) in map(fold_name, expected_names))
        if is_one_name and 2 * sum(bool(split_unit(line)[1]) for line in head) > len(split):
            return -1  # One column of quantities such as "1,5 kg".
        has_header = any(map(is_word, records[0] if records else []))
        if has_header and not any(is_word(cell) for record in split for cell in record):
            return -1  # One name above lines like "1,5": a single column with decimal commas.
        return sum(is_number(cell) for record in split for cell in record)

    for candidates in ("\t;|,", " "):
        scores = {separator: count_numbers(separator) for separator in candidates}
        best = max(scores, key=scores.__getitem__)
        if scores[best] > 0 or (scores[best] == 0 and best != " "):
            return best
    return _NO_SEPARATOR


class _BlockParser:
    """Splits text into cells: with Arrow if each line of a block is one complete row, and otherwise with ``csv``."""

    def __init__(
        self, text: TextIO, separator: str, layout: Layout, skip_bad_lines: bool, diagnostics: Diagnostics
    ) -> None:
        self.text, self.separator, self.skip_bad_lines, self.diagnostics = text, separator, skip_bad_lines, diagnostics
        self.width = len(layout.header)
        self.named_count = max((index + 1 for index, name in enumerate(layout.header) if name), default=self.width)
        self.line = layout.first_line

    def read_blocks(self, start: str, get_progress: Callable[[], float]) -> Iterator[Rows]:
        """Yield the rows of ``start`` and then of the rest of the file."""
        block = start + self._read_block()
        while True:
            progress = get_progress()
            yield self._parse_with_arrow(block, progress) or self._parse_with_csv(block, progress)
            if not (block := self._read_block()):
                return

    def _read_block(self) -> str:
        return self.text.read(BLOCK_CHARACTERS) + self.text.readline()

    def _parse_with_arrow(self, block: str, progress: float) -> Rows | None:
        ends_in_quote = block[block.rfind("\n", 0, -1) + 1 :].count('"') % 2
        if self.separator == " " or ends_in_quote or ('"' in block and (self.width == 1 or ' "' in block)):
            return None
        names = [str(index) for index in range(self.width)]
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(block.encode()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(cells) != block.count("\n") + (not block.endswith("\n")):
            return None
        self.line += len(cells)
        return Rows(cells, np.arange(self.line - len(cells), self.line), progress)

    def _parse_with_csv(self, block: str, progress: float) -> Rows:
        block_lines = io.StringIO(block).readlines()
        end = self.line + len(block_lines)
        records: list[Sequence[str | None]] = []
        lines = []
        # A quoted cell may run past the end of the block, so the reader may continue into the file.
        for line, record, record_lines in _read_records(chain(block_lines, self.text), self.separator, self.line):
            if self._check_record(line, record, record_lines):
                # A file of one column has "" for a missing cell. As null, it is not skipped as an empty line.
                records.append([None] if self.width == 1 and record_lines[0].strip() == '""' else record)
                lines.append(line)
            self.line = line + len(record_lines)
            if self.line >= end:
                break
        return make_rows(records, lines, self.width, progress)

    def _check_record(self, line: int, record: list[str], record_lines: list[str]) -> bool:
        if len(record_lines) > 1:
            try:
                next(_make_reader(record_lines, self.separator, strict=True))
            except csv.Error:
                raise _make_quote_error(line) from None
        if len(record) != self.width and record_lines[0].startswith("#") and not any(map(is_number, record)):
            self.diagnostics.add_lines("Skipped as a comment", [line])
            return False
        if len(record) > self.width and any(map(str.strip, record[self.width :])):
            if not self.skip_bad_lines:
                raise ValueError(
                    f"Line {line} has {len(record)} cells, but the header has {self.width}. Put cells that hold the "
                    "separator in quotes, or use --separator, --header-line or --skip-bad-lines."
                )
            self.diagnostics.add_lines("Skipped for having more cells than the header", [line])
            return False
        if len(record) < self.named_count and any(map(str.strip, record[1:])):
            self.diagnostics.add_lines("Has fewer cells than the header, so its last columns are read as empty", [line])
        return True
