"""Reading delimited text or JSON Lines from a pipe that stays open. No row waits for a later one."""

import codecs
import csv
import io
import json
import os
import queue
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain

from fastkmcc.io.layout import HEAD_LINES
from fastkmcc.io.names import deduplicate_names, fold_name
from fastkmcc.io.reader import Table, open_table
from fastkmcc.io.source import ReadOptions, Source, make_rows
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.frames import format_cell
from fastkmcc.preprocessing.labels import normalize_text
from fastkmcc.preprocessing.parser import Rows

_POLL_SECONDS = 0.25
_READ_BYTES = 1 << 16
_MAX_LINE_LENGTH = 1 << 17  # The default cell limit of `csv`.
_SEPARATORS = "\t;|, "

type Lines = list[tuple[int, str]]  # Each with its line number.
type RecordParser = Callable[[int, str], list[str] | None]


def is_live(path: str) -> bool:
    """Return whether ``path``, or standard input for ``-``, is a pipe, a socket or a terminal."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode if path == "-" else os.stat(path).st_mode
    except OSError, AttributeError:  # Standard input is closed, or is not a file.
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


@contextmanager
def open_stream(path: str, target: str, options: ReadOptions) -> Iterator[Table]:
    """Open a file as ``open_table`` does, or a pipe whose header has the column ``target``.

    A block of a pipe holds the lines that have arrived. While none arrive, empty blocks are yielded at intervals.
    """
    with ExitStack() as stack:
        if not is_live(path):
            yield stack.enter_context(open_table(path, [target], options))
            return
        descriptor = sys.stdin.fileno() if path == "-" else stack.enter_context(open(path, "rb", 0)).fileno()
        diagnostics = Diagnostics()
        batches = _read_lines(descriptor, options.encoding or "utf-8-sig")
        yield Table(_open_lines(batches, target, options, diagnostics), options, diagnostics)


def _read_lines(descriptor: int, encoding: str) -> Iterator[Lines]:
    """Yield the complete, non-blank lines of each read. A thread reads, since only a queue has a portable timeout."""
    chunks: queue.Queue[bytes | OSError] = queue.Queue(maxsize=4)

    def read_chunks() -> None:
        try:
            while chunk := os.read(descriptor, _READ_BYTES):
                chunks.put(chunk)
            chunks.put(b"")
        except OSError as error:
            chunks.put(error)

    threading.Thread(target=read_chunks, daemon=True).start()
    # One corrupted byte makes a cell invalid, and must not stop a long-running reader.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
    pending, line_count = "", 0
    while True:
        try:
            chunk = chunks.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            yield []
            continue
        if isinstance(chunk, OSError):
            raise chunk
        *lines, pending = (pending + decoder.decode(chunk, final=not chunk) + ("" if chunk else "\n")).split("\n")
        if max(map(len, [pending, *lines])) > _MAX_LINE_LENGTH:
            raise ValueError(f"A line after line {line_count} exceeds the limit of {_MAX_LINE_LENGTH:,} characters.")
        yield [(number, line) for number, line in enumerate(lines, line_count + 1) if line.strip()]
        line_count += len(lines)
        if not chunk:
            return


def _open_lines(batches: Iterator[Lines], target: str, options: ReadOptions, diagnostics: Diagnostics) -> Source:
    """Wait for the first JSON object, or for the header."""
    first_line = ""
    for lines in batches:
        for index, (number, line) in enumerate(lines):
            first_line = first_line or line
            if line.lstrip().startswith("{"):
                names = list(_parse_object(number, line))
                names += [] if fold_name(target) in map(fold_name, names) else [target]
                parse_record = _make_json_parser(names, diagnostics)
                return Source(_make_blocks(chain([lines[index:]], batches), parse_record, names), decimal=".")
            separator, header = _split_header(line, target, options.separator)
            if options.header_line == 0:
                header = [f"column_{position + 1}" for position in range(len(header))]
            elif number != options.header_line and (options.header_line or not _has_name(header, target)):
                diagnostics.add_lines("Skipped above the header (see --header-line)", [number])
                if number < max(HEAD_LINES, options.header_line or 0):
                    continue
                raise _make_header_error(target, first_line)
            names = [normalize_text(name) or f"column_{position + 1}" for position, name in enumerate(header)]
            parse_record = _make_delimited_parser(header, separator, options.skip_bad_lines, diagnostics)
            remaining = chain([lines[index + (options.header_line != 0) :]], batches)
            blocks = _make_blocks(remaining, parse_record, deduplicate_names(names, diagnostics))
            return Source(blocks, points_may_group=separator == ";")
    raise _make_header_error(target, first_line) if first_line else ValueError("The input is empty.")


def _make_header_error(target: str, first_line: str) -> ValueError:
    return ValueError(
        f'No line names the column "{target}". The input starts with {first_line[:80]!r}. A pipe must hold '
        "uncompressed text, in UTF-8 unless --encoding is given."
    )


def _has_name(header: list[str], name: str) -> bool:
    return fold_name(name) in map(fold_name, header)


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))


def _split_header(line: str, target: str, separator: str | None) -> tuple[str, list[str]]:
    """Return the first separator that splits ``line`` into cells, preferably with ``target`` among them, and those."""
    splits = [(candidate, _split_line(line, candidate)) for candidate in separator or _SEPARATORS]
    return max(splits, key=lambda split: (_has_name(split[1], target), len(split[1]) > 1))


def _make_delimited_parser(
    header: list[str], separator: str, skip_bad_lines: bool, diagnostics: Diagnostics
) -> RecordParser:
    def parse_record(number: int, line: str) -> list[str] | None:
        record = _split_line(line, separator)
        if line.count('"') % 2:
            diagnostics.add_lines("Has an unclosed quotation mark, but a pipe takes one record per line", [number])
        if not any(map(str.strip, record)):
            diagnostics.add_lines("Skipped as empty", [number])
            return None
        if record == header or (len(record) != len(header) and line.startswith("#")):
            diagnostics.add_lines("Skipped as a comment or a repeat of the header", [number])
            return None
        if any(map(str.strip, record[len(header) :])):
            if not skip_bad_lines:
                raise ValueError(
                    f"Line {number} has {len(record)} cells, but the header has {len(header)}. Put cells that hold "
                    "the separator in quotes, or use --separator or --skip-bad-lines."
                )
            diagnostics.add_lines("Skipped for having more cells than the header", [number])
            return None
        return record

    return parse_record


def _parse_object(number: int, line: str) -> dict[str, object]:
    try:
        if isinstance(record := json.loads(line), dict):
            return record
    except ValueError, RecursionError:
        pass
    raise ValueError(f"Line {number} is not a JSON object: {line[:80]!r}.")


def _make_json_parser(names: list[str], diagnostics: Diagnostics) -> RecordParser:
    def parse_record(number: int, line: str) -> list[str]:
        record = _parse_object(number, line)
        if record.keys() - names:
            diagnostics.add_lines("Ignored a key that the first line lacks", [number])
        return ["" if record.get(name) is None else format_cell(record[name]) for name in names]

    return parse_record


def _make_blocks(batches: Iterator[Lines], parse_record: RecordParser, names: list[str]) -> Iterator[Rows]:
    """Yield one block per batch. The rows before an invalid line are yielded before its error is raised."""
    for lines in batches:
        records, numbers, failure = [], [], None
        try:
            for number, line in lines:
                if (record := parse_record(number, line)) is not None:
                    records.append(record)
                    numbers.append(number)
        except ValueError as error:
            failure = error
        rows = make_rows(records, numbers, len(names))
        yield replace(rows, cells=rows.cells.rename_columns(names))
        if failure:
            raise failure
