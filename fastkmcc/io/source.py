"""The options of the file readers, and the result that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fastkmcc.preprocessing.parser import ParseOptions, Rows


@dataclass(frozen=True)
class ReadOptions(ParseOptions):
    """The user's settings for reading a file. Those left at ``None`` are inferred from it."""

    separator: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    skip_bad_lines: bool = False


@dataclass(frozen=True)
class Source:
    """An open file as at least one block of rows. ``decimal`` is the decimal mark, if the format fixes it."""

    blocks: Iterator[Rows]
    points_may_group: bool = False
    decimal: str | None = None
    percent_is_format: bool = False


def make_rows(records: Sequence[Sequence[str | None]], lines: list[int], width: int, progress: float = 1.0) -> Rows:
    """Return rows of text, each truncated or padded to ``width`` cells."""
    columns = [[record[index] if index < len(record) else "" for record in records] for index in range(width)]
    cells = pa.table({str(index): pa.array(column, pa.string()) for index, column in enumerate(columns)})
    return Rows(cells, np.array(lines, dtype=np.int64), progress)
