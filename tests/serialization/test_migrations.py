"""Models saved by release 0.1 open, give the outputs that it gave, and survive another save.

A migrated forecaster is retrained on its stored history, so ``tests/forecasting`` tests its accuracy instead.
"""

from pathlib import Path

import numpy as np
import pytest

from fastkmcc import load
from tests.serialization import format_1_cases as cases

FORMAT_1 = Path(__file__).parents[1] / "saved_models" / "format_1"


def assert_outputs_match(name, actual):
    with np.load(FORMAT_1 / "expected_cases.npz") as file:
        expected = {key.removeprefix(f"{name}."): file[key] for key in file if key.startswith(f"{name}.")}
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, rtol=1e-6, atol=1e-4, err_msg=key)


def get_model_path(name, is_resaved, directory):
    if not is_resaved:
        return FORMAT_1 / f"{name}.npz"
    load(FORMAT_1 / f"{name}.npz").save(directory / "resaved.npz")
    return directory / "resaved.npz"


@pytest.mark.parametrize("is_resaved", [False, True], ids=["original", "resaved"])
@pytest.mark.parametrize("name", [name for name in cases.LIBRARY_CASES if name != "forecaster_regressor"])
def test_library_model_of_format_1(name, is_resaved, tmp_path):
    model = load(get_model_path(name, is_resaved, tmp_path))
    assert_outputs_match(name, cases.compute_library_outputs(name, model))


@pytest.mark.parametrize("is_resaved", [False, True], ids=["original", "resaved"])
@pytest.mark.parametrize("method", cases.COMMAND_LINE_METHODS)
def test_command_line_model_of_format_1(method, is_resaved, tmp_path):
    path = get_model_path(f"cli_{method}", is_resaved, tmp_path)
    assert_outputs_match(f"cli_{method}", cases.compute_command_line_outputs(method, path, tmp_path))
