"""Arguments of ``fastkmcc forecast``."""

import argparse

from fastkmcc.cli.options import (
    COLUMN_LIST_OPTIONS,
    add_data_argument,
    add_format_arguments,
    add_output_argument,
    add_result_arguments,
    make_integer_parser,
    parse_coverage,
)

SUMMARY = "clean a series of its spikes, and forecast it with intervals"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument("--column", metavar="NAME", help="the series; not needed if no other column could be")
    time = parser.add_mutually_exclusive_group()
    time.add_argument("--time", metavar="COLUMN", help="dates or numbers that order the rows (default: found)")
    time.add_argument("--no-time", action="store_true", help="take the rows as evenly spaced, oldest first")
    parser.add_argument("--by", **COLUMN_LIST_OPTIONS, help="forecast one series for each label of these columns")
    parser.add_argument(
        "--exog", **COLUMN_LIST_OPTIONS, help="inputs that explain the series; future rows have them, and no value"
    )
    parser.add_argument(
        "--steps", type=make_integer_parser(0), metavar="N", help="future values (default: 10, or --exog's future rows)"
    )
    parser.add_argument(
        "--interval",
        type=parse_coverage,
        nargs="?",
        const=0.9,
        default=0.9,
        metavar="COVERAGE",
        help="coverage of the prediction interval (default: 0.9)",
    )
    parser.add_argument(
        "--seasons",
        type=make_integer_parser(1),
        nargs="+",
        metavar="N",
        help="season lengths in steps (default: found)",
    )
    parser.add_argument("--lags", type=make_integer_parser(1), metavar="N", help="past values for the kernel learners")
    add_output_argument(parser)
    add_result_arguments(parser, seed=False)
    add_format_arguments(parser)
