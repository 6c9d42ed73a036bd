"""Category labels: their spelling, their order, and matching across letter case and dtype."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from fastkmcc.preprocessing.cells import parse_number

UNSEEN_CODE = -3.0
_INVISIBLE_CHARACTERS = re.compile("[\0\u200b\ufeff]")
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)[.,]0")
_BOOLEAN_KEYS = {"true": "1", "false": "0"}
_MIN_DISTINCT_COUNT = 10  # A spelling that occurs this often is never merged into another.
_MERGE_RATIO = 5  # A rarer one is merged into a spelling that is this many times as frequent.


def normalize_text(text: str) -> str:
    """Return ``text`` with composed accents and single spaces, and without invisible characters."""
    if not text.isascii() or "\0" in text:
        text = _INVISIBLE_CHARACTERS.sub("", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def fold_text(text: str) -> str:
    """Return ``text`` without letter case, character width, extra spaces and a trailing full stop."""
    return normalize_text(unicodedata.normalize("NFKC", text)).casefold().removesuffix(".")


def format_label(cell: Any) -> str:
    """Return the label of a cell of any type. 1, 1.0 and "1.0" agree, since one NaN turns integers into floats."""
    if isinstance(cell, str):
        label = normalize_text(cell)
        return match[1] if (match := _INTEGRAL_DECIMAL.fullmatch(label)) else label
    if isinstance(cell, numbers.Real | Decimal) and not isinstance(cell, numbers.Integral) and float(cell).is_integer():
        return str(int(float(cell)))
    return str(cell)


def rank_labels(counts: Counter[str]) -> list[str]:
    """Return the labels by falling frequency, then alphabetically. Rare misspellings count as their frequent form."""
    merged: Counter[str] = Counter()
    dominant: dict[str, str] = {}
    for label, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        other = dominant.setdefault(fold_text(label), label)
        is_misspelling = count < _MIN_DISTINCT_COUNT and _MERGE_RATIO * count <= counts[other]
        merged[other if is_misspelling else label] += count
    return sorted(merged, key=lambda label: (-merged[label], label))


class LabelIndex:
    """Maps text to the code of the equal label, or else of the only label that matches it in case or in value."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._exact = {label: code for code, label in enumerate(labels)}

    def get_code(self, text: str) -> float:
        """Return the code, NaN for blank text, or ``UNSEEN_CODE``."""
        if (code := self._exact.get(text)) is not None:
            return code
        if not (label := format_label(text)):
            return float("nan")
        if (code := self._exact.get(label)) is not None:
            return code
        if (folded := fold_text(label)) in self._by_folded_text:
            return self._by_folded_text[folded]
        return self._by_value.get(_get_value_key(label), UNSEEN_CODE)

    @cached_property
    def _by_folded_text(self) -> dict[str, float]:
        return _index_unique_keys(map(fold_text, self._labels))

    @cached_property
    def _by_value(self) -> dict[str, float]:
        return _index_unique_keys(map(_get_value_key, self._labels))


def _index_unique_keys(keys: Iterable[str]) -> dict[str, float]:
    index: dict[str, float] = {}
    for code, key in enumerate(keys):
        index[key] = UNSEEN_CODE if key in index else code
    return index


def _get_value_key(label: str) -> str:
    """Return one key for "01", "1.00" and "True", and one for 0.1 in single and in double precision."""
    folded = fold_text(label)
    if folded.isdecimal():
        return folded.lstrip("0") or "0"
    if folded[-1:].isdecimal() and (values := parse_number(folded)):
        value = min(values.values(), key=abs)
        return str(int(value)) if value.is_integer() else f"{value:.6g}"
    return _BOOLEAN_KEYS.get(folded, folded.removesuffix(" 00:00:00"))
