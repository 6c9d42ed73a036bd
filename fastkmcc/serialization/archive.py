"""The model file: a tree of plain values as JSON, with its arrays beside it in one ``.npz``. Nothing is pickled."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastkmcc.files import atomic_write
from fastkmcc.serialization.schema import SchemaError

FORMAT_VERSION = 2
_INDEX = "model"  # The member that holds the JSON.
_TAG = "$"  # The key that marks a JSON object as something other than a dict.
_MAX_COMPRESSION_RATIO = 50  # `write_archive` does not compress, but a user may have.

type Path = str | os.PathLike[str]


def write_archive(path: Path, tree: Any, serialize: Callable[[Any], tuple[str, Any]]) -> None:
    """Write ``tree`` atomically. ``serialize`` turns any other object in it into a tag and plain content."""
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {_TAG: "float", "content": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, dict) and _TAG not in value and all(isinstance(key, str) for key in value):
            return {key: encode(item) for key, item in value.items()}
        content: Any
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            tag, content = "array", f"array_{len(arrays)}"
            arrays[content] = value
        elif isinstance(value, dict):
            tag, content = "dict", [list(pair) for pair in value.items()]
        else:
            tag, content = ("tuple", list(value)) if isinstance(value, tuple) else serialize(value)
        return {_TAG: tag, "content": encode(content)}

    index = json.dumps({"format": "fastkmcc", "format_version": FORMAT_VERSION, "model": encode(tree)})
    arrays[_INDEX] = np.array(index)
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """Read a member as a view of its bytes, so that a corrupt header cannot cause a large allocation."""
    data = archive.read(f"{name}.npy")
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "fiubU":
        raise ValueError(f"{name} is not an array of numbers")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran_order else "C")


def _decode(archive: zipfile.ZipFile, tree: Any, deserialize: Callable[[str, Any], Any]) -> Any:
    unread = set(archive.namelist())

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if _TAG not in value:
            return {key: decode(item) for key, item in value.items()}
        tag, content = value[_TAG], decode(value["content"])
        if tag == "array":
            unread.remove(f"{content}.npy")  # Repeated references could exhaust memory.
            return _read_array(archive, content).copy()
        plain: Any = {"float": float, "dict": dict, "tuple": tuple}.get(tag)
        return plain(content) if plain else deserialize(tag, content)

    return decode(tree)


class ModelFileError(ValueError):
    """A file cannot be opened as a model."""


def read_archive(path: Path, deserialize: Callable[[int, str, Any], Any]) -> Any:
    """Return the tree in a file. ``deserialize(version, tag, content)`` inverts ``write_archive``'s ``serialize``."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_COMPRESSION_RATIO * os.path.getsize(
                    path
                ):
                    raise ValueError("its compression ratio is implausibly high")
                has_index = f"{_INDEX}.npy" in archive.namelist()
                index = json.loads(_read_array(archive, _INDEX).item()) if has_index else {}
                if index.get("format") != "fastkmcc":
                    raise ModelFileError(f"{path} is not a fastkmcc model file.")
                version = index["format_version"]
                if version > FORMAT_VERSION:
                    raise ModelFileError(
                        f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}. "
                        "Upgrade fastkmcc."
                    )
                if version not in range(1, FORMAT_VERSION + 1):
                    raise ValueError(f"there is no format version {version}")
                try:
                    return _decode(archive, index["model"], partial(deserialize, version))
                except SchemaError as error:
                    if version < FORMAT_VERSION:
                        raise
                    raise ModelFileError(
                        f"{path} does not match this release's layout of format {version} ({error}). "
                        "It was saved by a development version of fastkmcc, or is damaged. Fit the model again."
                    ) from error
        except ModelFileError:
            raise
        except Exception as error:  # Damage can surface as nearly any error of zipfile, json or NumPy.
            raise ModelFileError(f"{path} is damaged, truncated or not a fastkmcc model file ({error}).") from error
