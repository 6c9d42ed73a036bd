"""The ``fastkmcc`` command. Each subcommand is the module of its name, imported only when it runs."""

import gc
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from fastkmcc.cli.arguments import build_parser
from fastkmcc.cli.console import print_message
from fastkmcc.cli.paths import check_paths, compute_output_mode
from fastkmcc.files import limit_new_file_mode, name_write_errors


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An input error is one line on standard error."""
    try:
        args = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        check_paths(args)
        with limit_new_file_mode(compute_output_mode(args)):
            _run_command(args)
    except KeyboardInterrupt:
        print_message("Stopped.")
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        _discard_standard_output()
        return 141
    except (ValueError, OSError, MemoryError, OverflowError, ImportError) as error:
        print_message(f"fastkmcc: error: {_format_error(error)}")
        try:
            sys.stdout.flush()
        except OSError:
            _discard_standard_output()
        return 1
    return 0


def _run_command(args: Namespace) -> None:
    gc.disable()  # Imports allocate many objects and no garbage, so collections would only slow them.
    try:
        from fastkmcc.backends.cpu.jit import announce_compilation

        command = import_module(f"fastkmcc.cli.{args.command}")
    finally:
        gc.freeze()
        gc.enable()
    notice = "Compiling for this processor. This is done once; later runs start faster."
    with announce_compilation(lambda: print_message(notice)), _print_plain_warnings(), _interrupt_on_termination():
        command.run(args)
    with name_write_errors("standard output"):
        sys.stdout.flush()


def _discard_standard_output() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return " ".join(str(error).split())


@contextmanager
def _print_plain_warnings() -> Iterator[None]:
    """Show each warning once, as a line with no source code."""
    printed = set()

    def print_warning(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in printed:
            printed.add(str(message))
            print_message(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        yield


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Let ``kill`` act like Ctrl-C, so that temporary output files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
