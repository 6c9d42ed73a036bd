"""Conversion between dataclasses of scalars and the numpy records that compiled code updates in place."""

import dataclasses
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np

from fastkmcc.serialization.schema import Bounds

type Count = Annotated[int, Bounds(0, 2**53)]
type Magnitude = Annotated[float, Bounds(0.0)]
type Fraction = Annotated[float, Bounds(0.0, 1.0)]


def _get_field_format(hint: Any) -> tuple[Any, ...]:
    hint = getattr(hint, "__value__", hint)
    kind, *constraints = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    return ("f8", constraints[0].shape) if kind is np.ndarray else ({float: "f8", int: "i8", bool: "?"}[kind],)


def make_record_dtype(*classes: type) -> np.dtype:
    """Return a structured dtype with the annotated fields of all ``classes``: numbers and fixed-shape arrays."""
    hints = [item for cls in classes for item in get_type_hints(cls, include_extras=True).items()]
    return np.dtype([(name, *_get_field_format(hint)) for name, hint in hints], align=True)


def read_record[State](cls: type[State], records: np.ndarray) -> State:
    """Return the fields of the dataclass ``cls`` from an array of one record."""
    values = {field.name: records[field.name][0] for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    return cls(**{name: value.copy() if value.ndim else value.item() for name, value in values.items()})


def write_record(records: np.ndarray, *states: Any) -> None:
    """Copy the fields of each dataclass in ``states`` to an array of one record."""
    for state in states:
        for name, value in vars(state).items():
            records[name] = value
