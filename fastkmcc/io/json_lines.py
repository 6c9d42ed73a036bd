"""Reading JSON Lines in blocks. Arrow's reader is not used: it rejects a column with both numbers and text."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from fastkmcc.io.names import deduplicate_names, format_names
from fastkmcc.io.source import ReadOptions, Source
from fastkmcc.preprocessing.cells import format_float
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import normalize_text
from fastkmcc.preprocessing.parser import Rows

BLOCK_CHARACTERS = 1 << 22

type Records = dict[int, dict[str, Any]]  # By line number.


def open_json_lines(
    text: TextIO, get_progress: Callable[[], float], options: ReadOptions, diagnostics: Diagnostics
) -> Source:
    """Open a file of one JSON object per line. The keys in the first block are the columns."""

    def read_blocks() -> Iterator[Rows]:
        keys: dict[str, None] = {}
        for records in _read_records(text, options.skip_bad_lines, diagnostics):
            block_keys = dict.fromkeys(key for record in records.values() for key in record)
            keys = keys or block_keys
            if new_keys := [key for key in block_keys if key not in keys]:
                diagnostics.add(f"Dropped {format_names(new_keys)}: not among the keys in the first 4 MB")
            columns = [[_format_value(record.get(key), options) for record in records.values()] for key in keys]
            names = deduplicate_names([normalize_text(key) for key in keys], diagnostics)
            cells = pa.table([pa.array(column, pa.string()) for column in columns], names=names)
            yield Rows(cells, np.array(list(records), np.int64), get_progress())

    return Source(read_blocks(), decimal=".")


def _read_records(text: TextIO, skip_bad_lines: bool, diagnostics: Diagnostics) -> Iterator[Records]:
    line_count = 0
    while lines := text.readlines(BLOCK_CHARACTERS):
        records = {}
        for number, line in enumerate(lines, start=line_count + 1):
            try:
                record = json.loads(line.removeprefix("\ufeff"))
            except ValueError, RecursionError:
                record = None
            if isinstance(record, dict):
                records[number] = record
            elif line.strip() and skip_bad_lines:
                diagnostics.add_lines("Skipped for not being a JSON object", [number])
            elif line.strip():
                raise ValueError(
                    f"Line {number} is not a JSON object: {line.strip()[:40]!r}. JSON input needs one object per line, "
                    'as from DataFrame.to_json(orient="records", lines=True). See also --skip-bad-lines.'
                )
        line_count += len(lines)
        yield records


def _format_value(value: Any, options: ReadOptions) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return format_float(value) if options.decimal == "," else repr(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)
