"""Compressed streams and archives, opened by the standard library."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from fastkmcc.io.names import format_names

ZIP_SIGNATURE = b"PK\x03\x04"
DECOMPRESSION_ERRORS = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


class Codec(NamedTuple):
    signatures: tuple[bytes, ...]
    open: Callable[..., Any]


CODECS = {
    ".gz": Codec((b"\x1f\x8b",), lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0)),
    ".bz2": Codec(tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), bz2.open),
    ".xz": Codec((b"\xfd7zXZ\x00",), lzma.open),
    ".zst": Codec((b"\x28\xb5\x2f\xfd",), zstd.open),
}


def read_prefix(file: BinaryIO, size: int = 512) -> bytes:
    """Return the first bytes of a seekable file, and rewind it."""
    file.seek(0)
    prefix = file.read(size)
    file.seek(0)
    return prefix


def open_decompressed(file: BinaryIO, stack: ExitStack) -> Any:
    """Return the content of a compressed file or of an archive with one table. Any other file is returned as is."""
    for codec in CODECS.values():
        if read_prefix(file).startswith(codec.signatures):
            file = stack.enter_context(codec.open(file, "rb"))
    prefix = read_prefix(file)
    if prefix[257:263] in (b"ustar\0", b"ustar "):
        tar_archive = stack.enter_context(tarfile.TarFile(fileobj=file))
        return tar_archive.extractfile(_select_member([member.name for member in tar_archive if member.isfile()]))
    if prefix.startswith(ZIP_SIGNATURE) and zipfile.is_zipfile(file):
        archive = stack.enter_context(zipfile.ZipFile(file))
        if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
            name = _select_member([member.filename for member in archive.infolist() if not member.is_dir()])
            try:
                return stack.enter_context(archive.open(name))
            except RuntimeError as error:  # Encrypted, or compressed with an unsupported method.
                raise ValueError(f'Cannot read "{name}" in the zip archive ({error}). Extract it first.') from None
    return file


def _select_member(names: list[str]) -> str:
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    names = [name for name in names if name.lower().endswith(_TABLE_SUFFIXES)] or names
    if len(names) != 1:
        raise ValueError(
            f"This is not a workbook or an archive of one table: it has {len(names)} files, "
            f"{format_names(names, 3)}. Extract the table first."
        )
    return names[0]
