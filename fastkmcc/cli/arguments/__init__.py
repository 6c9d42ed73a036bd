"""The argument parser: one module per command. They import only the standard library, so ``--help`` is fast."""

import argparse
import pkgutil
from importlib import import_module
from typing import NoReturn

from fastkmcc import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastkmcc: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastkmcc", description="Outlier-robust kernel regression and forecasting.")
    parser.add_argument("--version", action="version", version=f"fastkmcc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        command = import_module(f"{__name__}.{module.name}")
        description = f"{command.SUMMARY[0].upper()}{command.SUMMARY[1:]}."
        command.add_arguments(commands.add_parser(module.name, help=command.SUMMARY, description=description))
    return parser
