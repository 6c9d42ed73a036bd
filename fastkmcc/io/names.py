"""Matching of column names, ignoring letter case, accents and word separators."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import fold_text, normalize_text


@lru_cache(maxsize=65_536)
def fold_name(name: str) -> str:
    """Return ``name`` without letter case, accents and word separators."""
    return re.sub("[\u0300-\u036f _-]", "", unicodedata.normalize("NFD", fold_text(name))) or name.strip()


def find_column(query: str, names: Sequence[str]) -> str:
    """Return the element of ``names`` that matches ``query``, or raise an error that suggests the nearest."""
    if normalize_text(query) in names:
        return normalize_text(query)
    keys = [fold_name(name) for name in names]
    matches = [name for name, key in zip(names, keys, strict=True) if key == fold_name(query)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f'"{query}" matches the columns {format_names(matches)}. Spell it as the file does.')
    nearest = difflib.get_close_matches(fold_name(query), keys, n=1, cutoff=0.5)
    suggestion = f' Did you mean "{names[keys.index(nearest[0])]}"?' if nearest else ""
    raise ValueError(f'There is no column "{query}".{suggestion} The columns are {format_names(names)}.')


def make_unique_name(name: str, existing: Collection[str]) -> str:
    """Return the first of ``name``, ``name_2``, ``name_3``, ... that is not in ``existing``."""
    candidate, number = name, 1
    while candidate in existing:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def deduplicate_names(header: Sequence[str], diagnostics: Diagnostics) -> list[str]:
    """Return ``header`` with a number appended to each repetition of a name."""
    names: dict[str, None] = {}
    for name in header:
        names[unique_name := make_unique_name(name, names)] = None
        if unique_name != name:
            diagnostics.add(f'Another column is also named "{name}", and is called "{unique_name}" here')
    return list(names)


def format_names(names: Sequence[str], limit: int = 20) -> str:
    """Return the first ``limit`` names, quoted, for a message."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(f'"{name[:60]}"' for name in names[:limit]) + remainder
