"""Messages about cells that were skipped, dropped or assumed, grouped so that each cause is reported once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastkmcc.arrays import IntArray

MAX_LINES_SHOWN = 10


class CellError(ValueError):
    """The cell at ``index`` of a column cannot be parsed. ``problem`` is a predicate that names the remedy."""

    def __init__(self, index: int, cell: str, problem: str) -> None:
        super().__init__(index, cell, problem)
        self.index, self.cell, self.problem = index, cell, problem

    def format_message(self, column_name: str, location: str) -> str:
        return f'"{self.cell[:40]}" in "{column_name}", {location}, {self.problem}'


@dataclass
class Diagnostics:
    """Messages, each with the number of lines it applies to and the first of them. ``unit`` is "line" or "row"."""

    unit: str = "line"
    _entries: dict[str, tuple[int, list[str]]] = field(default_factory=dict)

    def add(self, message: str) -> None:
        """Record a message about the whole table."""
        self._entries.setdefault(message, (0, []))

    def add_lines(self, message: str, lines: IntArray | list[int], cells: Sequence[str] | None = None) -> None:
        """Record that ``message`` applies to ``lines``, if there are any. ``cells`` are quoted beside them."""
        locations = [str(line) for line in lines[:MAX_LINES_SHOWN]]
        if cells is not None:
            locations = [f"{location} ({cell[:40]!r})" for location, cell in zip(locations, cells, strict=False)]
        if locations:
            self._record(message, len(lines), locations)

    def merge(self, other: Diagnostics) -> None:
        """Add the messages recorded for another part of the same table."""
        for message, (count, locations) in other._entries.items():
            self._record(message, count, locations)

    def clear_lines(self) -> None:
        """Keep only the messages about the whole table."""
        self._entries = {message: entry for message, entry in self._entries.items() if entry[0] == 0}

    def get_messages(self) -> list[str]:
        """Return one sentence per cause."""
        return [self._format_entry(message, *entry) for message, entry in self._entries.items()]

    def _record(self, message: str, count: int, locations: list[str]) -> None:
        previous_count, previous_locations = self._entries.get(message, (0, []))
        self._entries[message] = (previous_count + count, (previous_locations + locations)[:MAX_LINES_SHOWN])

    def _format_entry(self, message: str, count: int, locations: list[str]) -> str:
        if count == 0:
            return f"{message}."
        if count == 1:
            return f"{message}: {self.unit} {locations[0]}."
        ellipsis = ", ..." if count > len(locations) else ""
        return f"{message}: {count:,} {self.unit}s: {', '.join(locations)}{ellipsis}"
