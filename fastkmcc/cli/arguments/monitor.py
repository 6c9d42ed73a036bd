"""Arguments of ``fastkmcc monitor``."""

import argparse
import math

from fastkmcc.cli.options import (
    add_column_arguments,
    add_data_argument,
    add_format_arguments,
    add_output_argument,
    parse_coverage,
)

SUMMARY = "predict, score and learn each row of a log or of an open pipe"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    add_column_arguments(parser)
    parser.add_argument("--model", metavar="FILE", help="save the model here; if the file exists, resume from it")
    parser.add_argument(
        "--interval", type=parse_coverage, default=0.9, metavar="SHARE", help="coverage of the bounds (default: 0.9)"
    )
    parser.add_argument(
        "--save-interval",
        type=_parse_seconds,
        default=2.0,
        metavar="SECONDS",
        help="minimum time between saves of a changed model (default: 2)",
    )
    add_output_argument(parser)
    add_format_arguments(parser)


def _parse_seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of seconds, at least 0, got {text!r}")
