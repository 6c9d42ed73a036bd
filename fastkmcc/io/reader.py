"""Opening a table file of any supported format, which is told from its content."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import pyarrow as pa

from fastkmcc.io.compression import DECOMPRESSION_ERRORS, ZIP_SIGNATURE, open_decompressed, read_prefix
from fastkmcc.io.delimited import open_delimited
from fastkmcc.io.json_lines import open_json_lines
from fastkmcc.io.memory import require_memory
from fastkmcc.io.source import ReadOptions, Source
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.parser import ColumnParser, Rows, concatenate_rows
lazy from fastkmcc.io.parquet import find_fragments, open_fragments, open_parquet
lazy from fastkmcc.io.workbook import open_workbook

_WORKING_BYTES_PER_CELL = 48  # The parsed number, and the copies that encoding, splitting and fitting make of it.
_WORKBOOK_EXPANSION = 40  # Bytes of memory per byte of file.
_ENCODING_SAMPLE_BYTES = 1 << 24
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(r'\ufeff?((//|```).*\n)*\s*(\[\s*)?\{\s*"[^"]*"\s*:')


class Table:
    """A table that is read once, in order: streamed through ``blocks``, or whole through ``read_all``."""

    def __init__(self, source: Source, options: ReadOptions, diagnostics: Diagnostics) -> None:
        first = next(source.blocks)
        self.names: list[str] = first.cells.column_names
        if not self.names:
            raise ValueError("The file has no columns.")
        self.blocks: Iterator[Rows] = chain([first], source.blocks)
        self.diagnostics = diagnostics
        options = replace(options, decimal=options.decimal or source.decimal)
        self.parser = ColumnParser(options, diagnostics, source.points_may_group, source.percent_is_format)

    def read_all(self) -> Rows:
        """Return every row, or raise after the first block if the whole table cannot be fitted in memory."""
        blocks: list[Rows] = []
        byte_count = 0
        for rows in self.blocks:
            blocks.append(rows)
            byte_count += rows.cells.nbytes + _WORKING_BYTES_PER_CELL * len(rows) * len(self.names)
            advice = "Use fewer rows, or save them as a directory of Parquet files and use fit --workers."
            require_memory(byte_count / rows.progress, "A table of this size", advice)
        if not any(map(len, blocks)):
            raise ValueError("There are column names, but no rows of data.")
        return concatenate_rows(blocks)


@contextmanager
def open_table(path: str, expected_names: Sequence[str] = (), options: ReadOptions | None = None) -> Iterator[Table]:
    """Open delimited text, JSON Lines, a workbook, a Parquet file or directory, or ``-`` for standard input.

    A file may be compressed. ``expected_names`` are column names that help to find the header.
    """
    options, diagnostics = options or ReadOptions(), Diagnostics()
    try:
        with ExitStack() as stack:
            yield Table(_open_source(path, expected_names, options, diagnostics, stack), options, diagnostics)
    except UnicodeError as error:
        message = f"{path} is not in the expected encoding ({error}). Name it, as in --encoding cp1252."
        raise ValueError(message) from None
    except DECOMPRESSION_ERRORS as error:
        raise ValueError(f"{path} is truncated or damaged, and cannot be decompressed ({error}).") from None
    except pa.ArrowException as error:
        if isinstance(error, MemoryError):
            raise
        raise ValueError(f"{path} has data that cannot be converted ({error}).") from None


def _open_source(
    path: str, expected_names: Sequence[str], options: ReadOptions, diagnostics: Diagnostics, stack: ExitStack
) -> Source:
    if path != "-" and Path(path).is_dir():
        diagnostics.unit = "row"
        return open_fragments(find_fragments(Path(path)))
    stored = _open_seekable(path, stack)
    size = stored.seek(0, io.SEEK_END)
    file = open_decompressed(stored, stack)
    signature = read_prefix(file, 4)
    if signature == b"PAR1":
        diagnostics.unit = "row"
        return open_parquet(file)
    if signature in (ZIP_SIGNATURE, _XLS_SIGNATURE):
        diagnostics.unit = "row"
        require_memory(_WORKBOOK_EXPANSION * size, "A workbook of this size", "Save the sheet as CSV.")
        return open_workbook(file, expected_names, options, diagnostics)

    def get_progress() -> float:
        return min(1.0, max(stored.tell(), 1) / max(size, 1))

    encoding = options.encoding or _detect_encoding(file)
    is_json = _JSON_START.match(read_prefix(file).decode(encoding, "ignore"))
    text = io.TextIOWrapper(file, encoding)
    if is_json:
        return open_json_lines(text, get_progress, options, diagnostics)
    return open_delimited(text, get_progress, expected_names, options, diagnostics)


def _detect_encoding(file: BinaryIO) -> str:
    sample = read_prefix(file, _ENCODING_SAMPLE_BYTES)
    if len(sample) == _ENCODING_SAMPLE_BYTES and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        sample = sample.rpartition(b"\n")[0]  # Do not end inside a multi-byte character.
    # Scoring one character leaves validity as the only criterion, so the first encoding that decodes wins.
    match = charset_normalizer.from_bytes(
        sample,
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise ValueError("This is not a CSV, xlsx or Parquet file. If it is text, name its encoding with --encoding.")
    return match.encoding


def _open_seekable(path: str, stack: ExitStack) -> BinaryIO:
    """Open the file. A pipe is copied to a temporary file, since format detection reads ahead."""
    stream = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    if path != "-" and stream.seekable():
        return stream
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy
