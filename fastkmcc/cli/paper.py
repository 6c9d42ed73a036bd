"""``fastkmcc paper``."""

from argparse import Namespace
from pathlib import Path

from fastkmcc.cli.console import print_result
from fastkmcc.studies.paper import reproduce_paper


def run(args: Namespace) -> None:
    for path in reproduce_paper(Path(args.output_directory), args.seeds):
        print_result(str(path))
