"""Reading a Parquet file or a directory of them, as fragments that Dask workers can read independently."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastkmcc.files import find_files
from fastkmcc.io.compression import read_prefix
from fastkmcc.io.names import deduplicate_names
from fastkmcc.io.source import Source
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.labels import normalize_text
from fastkmcc.preprocessing.parser import Rows

_BLOCK_CELLS = 1 << 21
_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_TYPES = {pa.large_string(): pa.string(), pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}

type Partition = dict[str, str | None]  # The values of the key=value directories above a file.


@dataclass(frozen=True)
class Fragment:
    """Consecutive row groups of one file. ``first_row`` counts from 1 through all files of the table."""

    file: str | BinaryIO
    row_groups: list[int]
    partition: Partition
    schema: pa.Schema
    first_row: int
    table_row_count: int

    def read_blocks(self, names: Sequence[str] | None = None) -> Iterator[Rows]:
        """Yield the rows in blocks of bounded size. ``names`` selects columns."""
        schema = self.schema if names is None else pa.schema([self.schema.field(name) for name in names])
        if not self.row_groups:
            yield Rows(pa.Table.from_batches([], schema), np.empty(0, np.int64))
            return
        with _open_file(self.file) as file:
            stored_names = file.schema_arrow.names
            is_selectable = names is not None and _get_names(stored_names) == stored_names
            batches = file.iter_batches(
                max(1, _BLOCK_CELLS // len(self.schema)),
                self.row_groups,
                [name for name in stored_names if name in schema.names] if is_selectable else None,
                use_threads=False,
            )
            row = self.first_row
            for batch in batches:
                stored = dict(zip(_get_names(batch.schema.names), batch.columns, strict=True))
                columns = [self._get_column(stored, field, len(batch)) for field in schema]
                row += len(batch)
                progress = (row - 1) / self.table_row_count
                yield Rows(pa.table(columns, schema=schema), np.arange(row - len(batch), row), progress)

    def _get_column(self, stored: dict[str, pa.Array], field: pa.Field, row_count: int) -> pa.Array:
        if field.name in stored:
            return stored[field.name].cast(field.type)
        if (value := self.partition.get(field.name)) is None:
            return pa.nulls(row_count, field.type)
        return pa.repeat(value, row_count).cast(field.type)


def find_fragments(directory: Path) -> list[Fragment]:
    """Return the fragments of the Parquet files under ``directory``, in Dask's order: part.2 before part.10."""
    directory = directory.resolve()  # Workers have their own working directory.
    paths = [path.relative_to(directory) for path in find_files(directory)]
    paths = [path for path in paths if not any(part.startswith((".", "_")) for part in path.parts)]
    paths = sorted((path for path in paths if _is_parquet(directory / path)), key=_get_natural_sort_key)
    if not paths:
        raise ValueError("This directory holds no .parquet files. Name a file, or a directory of Parquet files.")
    return _make_fragments([str(directory / path) for path in paths], [_parse_partition(path) for path in paths])


def open_fragments(fragments: list[Fragment]) -> Source:
    return Source(rows for fragment in fragments for rows in fragment.read_blocks())


def open_parquet(file: BinaryIO) -> Source:
    return open_fragments(_make_fragments([file], [{}]))


def _open_file(file: str | BinaryIO) -> pq.ParquetFile:
    try:  # Nanoseconds would wrap INT96 times outside the years 1677 to 2262.
        return pq.ParquetFile(file, coerce_int96_timestamp_unit="us", arrow_extensions_enabled=True)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{file if isinstance(file, str) else 'This'} is not a valid Parquet file: {error}") from None


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return True
    with path.open("rb") as file:
        return read_prefix(file, 4) == b"PAR1"


def _get_natural_sort_key(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.as_posix()))]


def _parse_partition(path: Path) -> Partition:
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _get_names(stored_names: list[str]) -> list[str]:
    return deduplicate_names([normalize_text(name) for name in stored_names], Diagnostics())


def _get_plain_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return _get_plain_type(data_type.value_type)
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.list_(_get_plain_type(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_get_plain_type(field.type)) for field in data_type])
    return data_type if isinstance(data_type, pa.BaseExtensionType) else _PLAIN_TYPES.get(data_type, data_type)


def _get_plain_schema(schema: pa.Schema) -> pa.Schema:
    """Return ``schema`` with unique names, no dictionary or view types, and without Dask's placeholder index."""
    fields = [
        (name, _get_plain_type(data_type))
        for name, data_type in zip(_get_names(schema.names), schema.types, strict=True)
        if not (name == "__null_dask_index__" and pa.types.is_integer(data_type))
    ]
    has_unnamed_index = any(name.startswith("__") for name, _ in fields)  # pandas restores it from the metadata.
    return pa.schema(fields, schema.metadata if has_unnamed_index else None)


def _unify_schemas(schemas: list[pa.Schema], partitions: list[Partition]) -> pa.Schema:
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"The Parquet files have incompatible columns: {error}") from None
    for key in dict.fromkeys(key for partition in partitions for key in partition if key not in schema.names):
        is_integer = all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", partition.get(key) or "0") for partition in partitions)
        schema = schema.append(pa.field(key, pa.int32() if is_integer else pa.string()))
    return schema


def _make_fragments(files: Sequence[str | BinaryIO], partitions: list[Partition]) -> list[Fragment]:
    schemas, group_sizes = [], []
    for file in files:
        with _open_file(file) as opened:
            schemas.append(_get_plain_schema(opened.schema_arrow))
            group_sizes.append([opened.metadata.row_group(index).num_rows for index in range(opened.num_row_groups)])
    schema, table_row_count = _unify_schemas(schemas, partitions), sum(map(sum, group_sizes))

    fragments, first_row = [], 1
    for file, partition, sizes in zip(files, partitions, group_sizes, strict=True):
        row_groups, row_count = [], 0
        for index, size in enumerate(sizes):
            row_groups.append(index)
            row_count += size
            if row_count and (row_count * len(schema) >= _BLOCK_CELLS or index == len(sizes) - 1):
                fragments.append(Fragment(file, row_groups, partition, schema, first_row, table_row_count))
                first_row, row_groups, row_count = first_row + row_count, [], 0
    return fragments or [Fragment(files[0], [], {}, schema, 1, 0)]
