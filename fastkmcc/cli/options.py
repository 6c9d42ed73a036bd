"""Arguments and value parsers that several commands share."""

import argparse
import io
import re
from collections.abc import Callable
lazy from zoneinfo import ZoneInfo

COLUMN_LIST_OPTIONS: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="CSV, TSV, JSON Lines, xlsx or Parquet file (may be compressed), Parquet directory, or - for stdin",
    )


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the column to predict")
    parser.add_argument(
        "--features", **COLUMN_LIST_OPTIONS, help="learn from these columns only (spaces or commas between them)"
    )
    parser.add_argument("--ignore", **COLUMN_LIST_OPTIONS, help="leave these columns out")
    parser.add_argument("--categorical", **COLUMN_LIST_OPTIONS, help="read these columns as categories")


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        default="-",
        metavar="FILE",
        help="write here (.csv, .tsv, .csv.gz, .xlsx or .parquet), not to standard output",
    )


def add_result_arguments(parser: argparse.ArgumentParser, plot: str | None = None, seed: bool = True) -> None:
    default = f" (default: {plot})" if plot else ""
    parser.add_argument("--plot", default=plot, metavar="FILE", help=f"draw the result as .png, .svg or .pdf{default}")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if seed:
        parser.add_argument(
            "--seed", type=make_integer_parser(0, 2**32 - 1), default=0, metavar="N", help="random seed (default: 0)"
        )


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("format of DATA (inferred if not given)")
    group.add_argument(
        "--missing", action="append", default=[], metavar="VALUE", help="a missing-value code, such as -200; repeatable"
    )
    group.add_argument("--separator", type=_parse_separator, metavar="CHAR", help="one character, tab or space")
    group.add_argument(
        "--decimal", type=_parse_decimal_mark, metavar="MARK", help="point or comma: for numbers like 1,234"
    )
    group.add_argument("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates like 01/02/2024")
    group.add_argument(
        "--time-zone", type=_parse_time_zone, metavar="ZONE", help="of times that have none, such as Europe/Berlin"
    )
    group.add_argument("--encoding", type=_parse_encoding, metavar="NAME", help="if not UTF-8, UTF-16 or Windows-1252")
    group.add_argument(
        "--header-line", type=make_integer_parser(0), metavar="N", help="line of the column names; 0 for none"
    )
    group.add_argument("--sheet", metavar="NAME", help="the workbook's sheet")
    group.add_argument("--skip-bad-lines", action="store_true", help="skip lines with more cells than the header")


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Dask, for a directory of Parquet files").add_mutually_exclusive_group()
    group.add_argument(
        "--workers", type=make_integer_parser(1), metavar="N", help="start this many workers on this machine"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="use a running cluster whose workers can read DATA")


def make_integer_parser(minimum: int, maximum: int | None = None) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}, got {text!r}")
        if maximum is not None and int(text) > maximum:
            raise argparse.ArgumentTypeError(f"must be at most {maximum}, got {text}")
        return int(text)

    return parse


def parse_coverage(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.9, got {text!r}")


def _parse_separator(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one ASCII character, tab or space, got {text!r}")
    return character


def _parse_decimal_mark(text: str) -> str:
    mark = {"point": ".", "comma": ","}.get(text, text)
    if mark not in (".", ","):
        raise argparse.ArgumentTypeError(f"must be point or comma, got {text!r}")
    return mark


def _parse_time_zone(name: str) -> str:
    try:
        return name if re.fullmatch(r"[+-][01]\d:[0-5]\d", name) else ZoneInfo(name).key
    except LookupError, ValueError, OSError:
        raise argparse.ArgumentTypeError(f"must be a zone such as Europe/Berlin or +09:00, got {name!r}") from None


def _parse_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known encoding, such as cp1251 or shift_jis") from None
    return name
