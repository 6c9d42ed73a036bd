"""Arguments of ``fastkmcc compare``."""

import argparse

from fastkmcc.cli.options import (
    add_column_arguments,
    add_data_argument,
    add_format_arguments,
    add_result_arguments,
    make_integer_parser,
)

SUMMARY = "compare the error, time and size of the regression estimators on a table"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    add_column_arguments(parser)
    parser.add_argument(
        "--components", type=make_integer_parser(1), nargs="+", metavar="N", help="RFF sizes (default: 16 64 256 1024)"
    )
    add_result_arguments(parser)
    add_format_arguments(parser)
