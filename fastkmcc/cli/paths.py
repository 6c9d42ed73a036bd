"""Checks, before any work is done, that every output can be written and that none would overwrite an input."""

import os
import stat
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from fastkmcc.files import find_file_descriptor, find_files, is_stream

_PATH_ARGUMENTS = ("data", "model", "out", "suspects", "plot", "report")
_TABLE_OUTPUTS = ("out", "suspects")
_MODEL_READERS = ("predict", "check")
_REQUIRED_SUFFIXES = {"plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg"), "report": (".html", ".htm")}
_READ_ONLY_SUFFIXES = (".xls", ".xlsm", ".xlsb", ".ods", ".zip", ".tar", ".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".xlsm", ".ods", ".jsonl")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def check_paths(args: Namespace) -> None:
    inputs, outputs = _split_paths(args)
    input_files = [status for path in inputs for status in _stat_input(path) if stat.S_ISREG(status.st_mode)]
    options_by_target: dict[Path, str] = {}
    for option, path in outputs.items():
        if option in _TABLE_OUTPUTS and (is_stream(path) or (option, path) == ("out", "-")):
            if _is_among(1 if path == "-" else path, input_files):
                raise ValueError(f"--{option} {path} is redirected to an input, and would change it.")
            continue
        _check_suffix(option, path)
        target = Path(path).resolve()
        if _is_among(path, input_files) or any(_would_join_directory(target, source) for source in inputs):
            raise ValueError(f"--{option} {path} would change an input. Choose another name.")
        if target in options_by_target:
            raise ValueError(f"--{options_by_target[target]} and --{option} are the same file, {path}.")
        if target.is_dir() or find_file_descriptor(path) is not None:
            raise ValueError(f"--{option} {path} is a directory or a stream. Name a file.")
        if not target.parent.is_dir():
            raise ValueError(f"--{option} {path} cannot be written: the directory {target.parent} does not exist.")
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise ValueError(f"--{option} {path} cannot be written: permission denied.")
        options_by_target[target] = option


def compute_output_mode(args: Namespace) -> int:
    """Return the widest mode that makes a new output no more readable than any input."""
    mode = 0o666
    if os.name != "posix":
        return mode
    for status in (status for path in _split_paths(args)[0] for status in _stat_input(path)):
        if (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)) and not status.st_mode & stat.S_IROTH:
            is_group_readable = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
            mode &= 0o660 if is_group_readable else 0o600
    return mode


def _split_paths(args: Namespace) -> tuple[list[str], dict[str, str]]:
    """Return the input paths, and the output paths by option."""
    paths = {option: path for option in _PATH_ARGUMENTS if (path := getattr(args, option, None))}
    input_options = ("data", "model") if args.command in _MODEL_READERS else ("data",)
    inputs = [paths.pop(option) for option in input_options if option in paths]
    return inputs, paths


def _stat_input(path: str) -> Iterator[os.stat_result]:
    """Yield the status of an input, and of every file in it if it is a directory."""
    if path != "-":
        yield os.stat(path)
        yield from map(os.stat, find_files(Path(path)) if Path(path).is_dir() else ())
        return
    try:
        yield os.fstat(sys.stdin.fileno())
    except OSError, AttributeError:  # Standard input is closed, or is not a file.
        return


def _is_among(path: str | int, files: list[os.stat_result]) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return any(os.path.samestat(status, other) for other in files)


def _would_join_directory(target: Path, source: str) -> bool:
    """Return whether ``target`` would become one of the Parquet files of the input directory ``source``."""
    return target.suffix == ".parquet" and Path(source).is_dir() and target.is_relative_to(Path(source).resolve())


def _check_suffix(option: str, path: str) -> None:
    name = Path(path.lower())
    if path == "-":
        raise ValueError(f"--{option} needs the name of a file, as standard output holds the report.")
    if option in _REQUIRED_SUFFIXES and name.suffix not in _REQUIRED_SUFFIXES[option]:
        raise ValueError(f"--{option} {path} must end in one of {', '.join(_REQUIRED_SUFFIXES[option])}.")
    is_compressed = name.suffix in _COMPRESSION_SUFFIXES
    suffix = Path(name.stem).suffix if is_compressed else name.suffix
    if option == "model" and suffix in _TABLE_SUFFIXES:
        raise ValueError(f"--model {path} has the name of a table. The model is saved there: try model.npz.")
    if option in _TABLE_OUTPUTS and (
        suffix in _READ_ONLY_SUFFIXES or (is_compressed and suffix in (".parquet", ".xlsx"))
    ):
        raise ValueError(f"--{option} {path} must end in .csv, .tsv, .csv.gz, .xlsx or .parquet.")
