"""Writing blocks of rows as CSV, TSV, xlsx or Parquet. A file is written atomically."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow.parquet import ParquetWriter

from fastkmcc.files import atomic_write, find_file_descriptor, is_stream, name_write_errors, open_in_place
from fastkmcc.io.compression import CODECS
from fastkmcc.preprocessing.frames import cast_to_text, is_numeric_type
lazy from fastkmcc.io.workbook_writer import write_workbook

_FORMULA_START = r"^\s*[=+@-]"
_SIGNED_NUMBER = r"^\s*[+-][-\d.,' \x{a0}\x{202f}]*([eE][+-]?\d+)?%?\s*$"


def write_table(path: str, blocks: Iterable[pa.Table], is_live: bool = False) -> None:
    """Write the blocks in the format and compression that ``path`` ends in, or as CSV to standard output for ``-``.

    With ``is_live``, delimited text is written in place and flushed after each block, for readers such as ``tail -f``.
    """
    name, remaining = Path(path.lower()), iter(blocks)
    blocks = chain([next(remaining)], remaining)  # An error in the first block leaves even a live output untouched.
    is_live = is_live and name.suffix not in (".parquet", ".xlsx")
    with ExitStack() as stack:
        stack.enter_context(name_write_errors("standard output" if path == "-" else path))
        file = stack.enter_context(_open_output(path, is_live))
        if codec := CODECS.get(name.suffix):
            file, name = stack.enter_context(codec.open(file, "wb")), Path(name.stem)
        if name.suffix == ".parquet":
            _write_parquet(file, blocks)
        elif name.suffix == ".xlsx":
            write_workbook(file, blocks)
        else:
            _write_delimited(file, blocks, "\t" if name.suffix == ".tsv" else ",", is_live)
        file.flush()


def _open_output(path: str, is_live: bool) -> AbstractContextManager[BinaryIO]:
    if path == "-":  # Under `python -u` the buffer is a raw file, whose `write` may be partial.
        output = sys.stdout.buffer
        return open(output.fileno(), "wb", closefd=False) if isinstance(output, io.FileIO) else nullcontext(output)
    if (descriptor := find_file_descriptor(path)) is not None:  # Reopening it would truncate a redirected file.
        return open(os.dup(descriptor), "wb")
    return open_in_place(path) if is_live or is_stream(path) else atomic_write(path)


def _write_parquet(file: BinaryIO, blocks: Iterable[pa.Table]) -> None:
    remaining = iter(blocks)
    first = next(remaining)
    with ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for block in remaining:
            writer.write_table(block)


def _write_delimited(file: BinaryIO, blocks: Iterable[pa.Table], separator: str, is_live: bool) -> None:
    # Arrow's own writer would quote every cell of text, which is every cell that came from a CSV file.
    for index, block in enumerate(blocks):
        if index == 0:
            header = _escape_text(pa.array(block.column_names), separator).to_pylist()
            file.write(f"{separator.join(header)}\n".encode())
        columns = [
            cast_to_text(column) if is_numeric_type(column.type) else _escape_text(cast_to_text(column), separator)
            for column in block.columns
        ]
        columns[-1] = pc.binary_join_element_wise(columns[-1], "", "\n")
        file.write(_get_bytes(pc.binary_join_element_wise(*columns, separator)))
        if is_live:
            file.flush()


def _escape_text(text: pa.Array, separator: str) -> pa.Array:
    """Put an apostrophe before what a spreadsheet would run as a formula, and quotes where CSV needs them."""
    content = _get_bytes(text)  # A byte search avoids the regular expressions for most columns.
    if not content.translate(None, b"0123456789.-"):
        return text

    def replace_where(text: pa.Array, mask: pa.Array, transform: Callable[[pa.Array], pa.Array]) -> pa.Array:
        return pc.replace_with_mask(text, mask, transform(text.filter(mask)))

    if any(start in content for start in b"=+@-"):
        is_formula = pc.match_substring_regex(text, _FORMULA_START)
        is_formula = replace_where(is_formula, is_formula, lambda _: _find_non_numbers(text.filter(is_formula)))
        text = replace_where(text, is_formula, lambda cells: pc.binary_join_element_wise("'", cells, ""))
    # Semicolons and tabs too: a spreadsheet that splits on them would find a new cell, perhaps a formula, after one.
    special = f'"\r\n;\t{separator}'
    if any(character in content for character in special.encode()):
        text = replace_where(text, pc.match_substring_regex(text, f"[{special}]"), _quote_text)
    return text


def _find_non_numbers(cells: pa.Array) -> pa.Array:
    return pc.invert(pc.match_substring_regex(cells, _SIGNED_NUMBER))


def _quote_text(cells: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")


def _get_bytes(text: pa.Array) -> bytes:
    """Return the concatenated bytes of the cells."""
    if len(text) == 0:
        return b""
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return data[start:end].to_pybytes() if end > start else b""
