"""``load_state`` checks stored values against the annotations of a dataclass."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
import pytest

from fastkmcc.serialization.schema import Array, Bounds, SchemaError, dump_state, load_state


@dataclass
class Dense:
    weights: Annotated[np.ndarray, Array("row", "feature", dtype=None)]


@dataclass
class Sparse:
    indices: Annotated[np.ndarray, Array("row", dtype=np.int64), Bounds(0, 9)]


@dataclass
class State:
    scales: Annotated[np.ndarray, Array("feature")]
    layers: list[Dense | Sparse]
    mode: Literal["fast", "exact"]
    row_count: Annotated[int, Bounds(0)]
    sigma: Annotated[float, Bounds(0, np.inf)]
    offset: float | None
    labels: dict[str, tuple[str, ...]]
    cache: list = field(init=False, default_factory=list)


@pytest.fixture
def tree():
    layers = [Dense(np.ones((3, 2), np.float32)), Sparse(np.arange(5))]
    return dump_state(State(np.ones(2), layers, "fast", 7, np.inf, None, {"site": ("a", "b")}))


def test_round_trip_restores_types_and_skips_derived_fields(tree):
    state = load_state(State, tree)
    assert "cache" not in tree
    assert [type(layer) for layer in state.layers] == [Dense, Sparse]
    assert (state.layers[0].weights.dtype, state.labels) == (np.float32, {"site": ("a", "b")})
    np.testing.assert_equal(dump_state(state), tree)


def test_arrays_are_contiguous_writable_copies(tree):
    tree["scales"] = np.broadcast_to(1.0, 2)
    flags = load_state(State, tree).scales.flags
    assert (flags.c_contiguous, flags.writeable, flags.owndata) == (True, True, True)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("scales", [1.0, 1.0], "State.scales must be an array of float64"),
        ("scales", np.ones((2, 1)), "must have 1 dimensions"),
        ("scales", np.ones(3), "State.layers[0].weights has shape (3, 2), but dimension 'feature' must be 3"),
        ("scales", np.array([1, np.nan]), "contains NaN or infinity"),
        ("layers", [{"class": "Sparse", "indices": np.array([10])}], "indices must be from 0 to 9"),
        ("layers", [{"class": "Sparse", "indices": np.array([0.5])}], "must be an array of int64"),
        ("layers", None, "State.layers must be list"),
        ("mode", "slow", "State.mode must be"),
        ("row_count", -1, "State.row_count must be from 0"),
        ("row_count", True, "must be int"),
        ("row_count", 1.0, "must be int"),
        ("sigma", np.nan, "State.sigma must be from 0 to inf"),
        ("offset", np.inf, "State.offset must be float"),
        ("labels", {"site": [1]}, "State.labels['site'][0] must be str"),
    ],
)
def test_invalid_value_is_refused_with_its_path(tree, key, value, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_state(State, tree | {key: value})


def test_caller_binds_a_dimension(tree):
    with pytest.raises(ValueError, match="dimension 'feature' must be 4"):
        load_state(State, tree, feature=4)


def test_missing_and_unknown_fields_are_named(tree):
    tree["old_mode"] = tree.pop("mode")
    with pytest.raises(SchemaError, match="mode, old_mode"):
        load_state(State, tree)
