"""Results to standard output, and messages to standard error."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # Cells must not inject terminal escape codes.


def print_message(*messages: str) -> None:
    """Print each message to standard error."""
    for message in messages:
        print(_CONTROL_CODES.sub(" ", message), file=sys.stderr, flush=True)


def print_result(text: str) -> None:
    """Print a result, with an escape for any character that the terminal lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_CONTROL_CODES.sub(" ", text).encode(encoding, "backslashreplace").decode(encoding))


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def format_table(rows: Sequence[Sequence[str | float | None]], indent: str = "") -> str:
    """Return the rows as text, with the first column left-aligned and the others right-aligned."""
    cells = [[format_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in cells]
    return "\n".join(indent + "  ".join(row).rstrip() for row in padded)


def format_cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else value or ""
