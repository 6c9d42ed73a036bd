"""Arguments of ``fastkmcc check``."""

import argparse

from fastkmcc.cli.options import (
    COLUMN_LIST_OPTIONS,
    add_data_argument,
    add_format_arguments,
    add_output_argument,
    parse_coverage,
)

SUMMARY = "check new rows against a saved model, worst first, and report whether the model has gone stale"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a KMCCRegressor saved by fit, or from Python")
    add_data_argument(parser)
    parser.add_argument("--target", metavar="COLUMN", help="the observed values (default: the model's target)")
    parser.add_argument(
        "--interval", type=parse_coverage, default=0.9, metavar="SHARE", help="coverage of the interval (default: 0.9)"
    )
    parser.add_argument(
        "--keep-order", action="store_true", help="keep the input order, and stream the rows in constant memory"
    )
    parser.add_argument(
        "--features", **COLUMN_LIST_OPTIONS, help="the columns, in order, for a model fitted without names"
    )
    add_output_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the summary as JSON, and the rows only to --out")
    add_format_arguments(parser)
