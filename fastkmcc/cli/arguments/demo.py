"""Arguments of ``fastkmcc demo``."""

import argparse

from fastkmcc.cli.options import add_result_arguments

SUMMARY = "contaminate a real table's targets, and compare fastkmcc with boosted trees"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result_arguments(parser, plot="demo.png")
