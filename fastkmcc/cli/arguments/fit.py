"""Arguments of ``fastkmcc fit``."""

import argparse

from fastkmcc.cli.options import (
    add_cluster_arguments,
    add_column_arguments,
    add_data_argument,
    add_format_arguments,
    add_result_arguments,
    make_integer_parser,
)

SUMMARY = "learn a column of a table from the others, and list the suspect rows"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    add_column_arguments(parser)
    parser.add_argument("--model", metavar="FILE", help="save the model here, for predict and check")
    parser.add_argument("--suspects", metavar="FILE", help="write every suspect row to this table file")
    parser.add_argument("--report", metavar="FILE", help="write a self-contained .html report")
    rows = parser.add_argument_group("columns that describe the rows (not features, unless in --features)")
    rows.add_argument(
        "--group", metavar="COLUMN", help="labels rows that belong together, if the model is for new groups"
    )
    time = rows.add_mutually_exclusive_group()
    time.add_argument(
        "--time",
        metavar="COLUMN",
        help="dates or numbers, if the model is for later rows (default: a sole date column)",
    )
    time.add_argument("--no-time", action="store_true", help="do not take a sole date column as --time")
    rows.add_argument("--weight", metavar="COLUMN", help="each row's relative precision; 0 skips the row")
    parser.add_argument(
        "--method",
        choices=("auto", "exact", "rff"),
        default="auto",
        help="auto is the self-tuning KMCCRegressor, or rff on Dask; the others make one pass (default: auto)",
    )
    parser.add_argument(
        "--components", type=make_integer_parser(1), metavar="N", help="number of Fourier features for rff"
    )
    add_result_arguments(parser)
    add_format_arguments(parser)
    add_cluster_arguments(parser)
