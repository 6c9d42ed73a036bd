"""Arguments of ``fastkmcc predict``."""

import argparse

from fastkmcc.cli.options import (
    COLUMN_LIST_OPTIONS,
    add_cluster_arguments,
    add_data_argument,
    add_format_arguments,
    add_output_argument,
    parse_coverage,
)

SUMMARY = "add a saved model's predictions to a table's rows"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model saved by fit, or from Python")
    add_data_argument(parser)
    parser.add_argument(
        "--interval",
        type=parse_coverage,
        metavar="SHARE",
        help="add lower and upper bounds for this share, such as 0.9",
    )
    parser.add_argument(
        "--features", **COLUMN_LIST_OPTIONS, help="the columns, in order, for a model fitted without names"
    )
    add_output_argument(parser)
    add_format_arguments(parser)
    add_cluster_arguments(parser)
