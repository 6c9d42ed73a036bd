"""The declared schema of stored state: the annotated ``init`` fields of a dataclass are its keys in a model file.

Compiled code trusts shapes, so ``load_state`` checks every value against its annotation. Put any other invariant in
the dataclass's ``__post_init__``, and raise ``ValueError`` there.

>>> from dataclasses import dataclass
>>> @dataclass
... class Line:
...     weights: Annotated[np.ndarray, Array("feature")]
...     row_count: Annotated[int, Bounds(0)]
>>> load_state(Line, dump_state(Line(np.ones(2), 7)), feature=2)
Line(weights=array([1., 1.]), row_count=7)
"""

import dataclasses
import math
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import DTypeLike

_CLASS_KEY = "class"  # Selects the member of a union of dataclasses.


class SchemaError(ValueError):
    """Stored state has other fields than its dataclass declares."""


class Array:
    """An array's shape and dtype. A dimension is a length, ``None`` for any, or a name that is bound at first use.

    ``dtype=None`` keeps the stored precision, float32 or float64. ``finite=False`` allows NaN and infinity.
    """

    def __init__(self, *shape: int | str | None, dtype: DTypeLike | None = np.float64, finite: bool = True) -> None:
        self.shape, self.dtype, self.finite = shape, dtype, finite

    def load(self, value: Any, path: str, dimensions: dict[str, int]) -> np.ndarray:
        is_single = isinstance(value, np.ndarray) and value.dtype == np.float32
        dtype = np.dtype(self.dtype or (np.float32 if is_single else np.float64))
        if not isinstance(value, np.ndarray) or not np.can_cast(value.dtype, dtype, "same_kind"):
            raise ValueError(f"{path} must be an array of {dtype}")
        if value.ndim != len(self.shape):
            raise ValueError(f"{path} must have {len(self.shape)} dimensions, got shape {value.shape}")
        for declared, length in zip(self.shape, value.shape, strict=True):
            expected = dimensions.setdefault(declared, length) if isinstance(declared, str) else declared
            if expected not in (None, length):
                raise ValueError(f"{path} has shape {value.shape}, but dimension {declared!r} must be {expected}")
        with np.errstate(over="ignore", invalid="ignore"):
            array = np.array(value, dtype, order="C")
        if self.finite and not np.isfinite(array).all():
            raise ValueError(f"{path} contains NaN or infinity")
        return array


class Bounds(NamedTuple):
    """Inclusive limits of a number, or of every element of an array. A float without ``Bounds`` must be finite."""

    lower: float = -1e308
    upper: float = 1e308


@cache
def _get_fields(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}


def dump_state(value: Any) -> Any:
    """Return ``value`` with every dataclass in it replaced by a dict of its ``init`` fields."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {name: dump_state(getattr(value, name)) for name in _get_fields(type(value))}
        return {_CLASS_KEY: type(value).__name__, **fields}
    if isinstance(value, list | tuple):
        return [dump_state(item) for item in value]
    if isinstance(value, dict):
        return {key: dump_state(item) for key, item in value.items()}
    return value


def load_state[State](cls: type[State], tree: Any, /, **dimensions: int) -> State:
    """Check ``tree`` against the annotations of ``cls`` and build it. ``dimensions`` binds names in ``Array`` shapes.

    Nested dataclasses share dimension names. The items of a list or dict bind new names independently.
    """
    return _load(cls, tree, cls.__name__, dimensions)


def _load(hint: Any, value: Any, path: str, dimensions: dict[str, int]) -> Any:
    while isinstance(hint, TypeAliasType):
        hint = hint.__value__
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin is Annotated:
        return _load_annotated(arguments[0], arguments[1:], value, path, dimensions)
    if origin is Union or isinstance(hint, type(int | None)):
        return _load_union(arguments, value, path, dimensions)
    if origin is Literal and isinstance(value, str | int) and value in arguments:
        return value
    if origin in (list, tuple) and isinstance(value, list | tuple):
        return origin(_load(arguments[0], item, f"{path}[{i}]", dict(dimensions)) for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {
            _load(arguments[0], key, path, {}): _load(arguments[1], item, f"{path}[{key!r}]", dict(dimensions))
            for key, item in value.items()
        }
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        fields = _get_fields(hint)
        if mismatched := (value.keys() - {_CLASS_KEY}) ^ fields.keys():
            raise SchemaError(f"{path} has missing or unknown fields: {', '.join(sorted(map(str, mismatched)))}")
        return hint(**{name: _load(kind, value[name], f"{path}.{name}", dimensions) for name, kind in fields.items()})
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if hint in (int, bool, str) and type(value) is hint:
        return value
    raise ValueError(f"{path} must be {getattr(hint, '__name__', hint)}, got {str(value)[:40]}")


def _load_annotated(hint: Any, constraints: tuple[Any, ...], value: Any, path: str, dimensions: dict[str, int]) -> Any:
    array = next((item for item in constraints if isinstance(item, Array)), None)
    bounds = next((item for item in constraints if isinstance(item, Bounds)), None)
    if array:
        value = array.load(value, path, dimensions)
    elif not (bounds and hint is float and isinstance(value, float)):  # The bounds decide whether infinity is valid.
        value = _load(hint, value, path, dimensions)
    if bounds and not np.all((value >= np.float64(bounds.lower)) & (value <= np.float64(bounds.upper))):
        raise ValueError(f"{path} must be from {bounds.lower:g} to {bounds.upper:g}")
    return value


def _load_union(members: tuple[Any, ...], value: Any, path: str, dimensions: dict[str, int]) -> Any:
    """Load ``X | None``, or a union of dataclasses."""
    if value is None and type(None) in members:
        return None
    stored_class = value.get(_CLASS_KEY) if isinstance(value, dict) else None
    matching = [member for member in members if dataclasses.is_dataclass(member) and member.__name__ == stored_class]  # type: ignore[union-attr]
    return _load((matching or members)[0], value, path, dimensions)
