"""File system access. Output is atomic: a failed or killed write leaves the previous file intact."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]

_MAX_SYMLINK_DEPTH = 40
_new_file_mode = ContextVar("new_file_mode", default=0o666)


@contextmanager
def limit_new_file_mode(mode: int) -> Iterator[None]:
    """Make ``atomic_write`` create files with no permission beyond ``mode``. A replaced file keeps its own mode."""
    with _new_file_mode.set(mode):
        yield


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` once the block has ended without an error."""
    target = Path(path).resolve()  # Replace a symlink's target, not the symlink.
    if find_file_descriptor(path) is not None or (target.exists() and not target.is_file()):
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    temporary_path = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    mode = 0o600 if target.exists() else _new_file_mode.get()
    with name_write_errors(path, temporary_path):
        try:
            with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def open_in_place(path: FilePath) -> BinaryIO:
    """Open ``path`` for writing, not atomically. A new file gets the mode that ``atomic_write`` would give it."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, _new_file_mode.get()))


@contextmanager
def name_write_errors(path: FilePath, temporary_path: Path | None = None) -> Iterator[None]:
    """Set ``path`` as the file name of a system error that has none, or that names ``temporary_path``."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and str(error.filename) in ("None", str(temporary_path)):
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise


def find_file_descriptor(path: FilePath) -> int | None:
    """Return the open descriptor that a path such as /dev/stdout or /dev/fd/3 refers to, or ``None``."""
    link, descriptor_directory = Path(path).absolute(), Path("/dev/fd").resolve()
    for _ in range(_MAX_SYMLINK_DEPTH):
        if link.name.isdecimal() and link.parent.resolve() == descriptor_directory:
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: FilePath) -> bool:
    """Return whether ``path`` is an open descriptor, a device or a pipe, which is written in place."""
    return find_file_descriptor(path) is not None or Path(path).is_char_device() or Path(path).is_fifo()


def find_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files under ``directory``. Symlinks are followed, except those that form a cycle."""
    if (resolved := directory.resolve()) not in ancestors:
        for path in directory.iterdir():
            if path.is_dir():
                yield from find_files(path, (*ancestors, resolved))
            elif path.is_file():
                yield path
