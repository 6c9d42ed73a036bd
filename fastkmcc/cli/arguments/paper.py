"""Arguments of ``fastkmcc paper``."""

import argparse

from fastkmcc.cli.options import make_integer_parser

SUMMARY = "reproduce the paper's figures and test its claims"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", dest="output_directory", required=True, metavar="DIR", help="directory for the figures and numbers"
    )
    parser.add_argument(
        "--seeds", type=make_integer_parser(1), default=20, metavar="N", help="runs for each curve (default: 20)"
    )
