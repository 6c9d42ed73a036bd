"""Model files: round trips, atomic writes, and the rejection of damaged files."""

import io
import itertools
import json
import signal
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import fastkmcc
from fastkmcc import RFFKMCC, ExactKMCC, KMCCForecaster, kernels, load
from fastkmcc.schedules import PowerLog
from fastkmcc.serialization import archive
from fastkmcc.serialization.schema import load_state
from tests.problems import laplacian, make_contaminated_data

SAVED = Path(__file__).parents[1] / "saved_models"
DAMAGED_FILE_COUNT = 100
ESTIMATORS = ["ExactKMCC", "RFFKMCC", "KMCCRegressor", "KMCCForecaster"]


def compute_outputs(model, X, y):
    """Return a model's outputs before and after it learns more rows."""
    if isinstance(model, KMCCForecaster):
        return np.concatenate([model.forecast(3), model.run(y)])
    if isinstance(model, fastkmcc.KMCCRegressor):
        return np.concatenate([model.predict(X), *model.predict_interval(X), model.fitted_, model.feature_importances_])
    return np.concatenate([model.predict(X), model.run(X, y)])


@pytest.mark.parametrize("name", ESTIMATORS[:3])  # A migrated forecaster is tested in tests/forecasting.
def test_format_1_file_gives_the_saved_outputs(name):
    """Never regenerate these files. A later format adds its own beside them."""
    with np.load(SAVED / "format_1" / "expected.npz") as expected:
        actual = compute_outputs(load(SAVED / "format_1" / f"{name}.npz"), expected["X"], expected["y"])
        np.testing.assert_allclose(actual, expected[name], atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        ExactKMCC(kernels.Polynomial(3, 0.5), step=PowerLog(0.001, 0.5), sigma=np.inf, bandwidth=[1, 2, 3]),
        ExactKMCC(average="suffix", dtype=np.float32, bandwidth=np.ones(3), window=np.int64(20)),
        RFFKMCC(features=(np.eye(3), np.ones(3)), bandwidth=(1.0, 2.0, 3.0)),
    ],
)
def test_parameters_and_names_survive_a_round_trip(model, tmp_path):
    X, y = make_contaminated_data(50)
    X = pd.DataFrame(X, columns=["débit", "$", "c"])
    model.fit(X, y).metadata_ = {"$": [1, None], "units": {3: "m"}}
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_equal(loaded.get_params() | {"dtype": 0}, model.get_params() | {"dtype": 0})
    assert loaded.metadata_ == model.metadata_
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_kernel_function_is_passed_again(tmp_path):
    X, y = make_contaminated_data(50)
    model = ExactKMCC(laplacian).fit(X, y)
    model.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="Pass it again"):
        load(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz", kernel=laplacian).predict(X), model.predict(X))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        ExactKMCC().save(path)
    with pytest.raises(ValueError, match="holds no code"):
        ExactKMCC(step=lambda t: 1 / t).fit(*make_contaminated_data(20)).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_killed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    script = f"""
import os, numpy, fastkmcc
model = fastkmcc.load({str(SAVED / "format_1" / "RFFKMCC.npz")!r})
numpy.savez = lambda file, **arrays: (file.write(b"half"), file.flush(), os.kill(os.getpid(), 9))
model.save({str(path)!r})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


def read_members(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("model").item()), arrays


def test_foreign_truncated_and_newer_files(tmp_path):
    path, (index, arrays) = tmp_path / "model.npz", read_members(SAVED / "format_1" / "ExactKMCC.npz")
    for content in (b"", b"a,b\n1,2\n", (SAVED / "format_1" / "ExactKMCC.npz").read_bytes()[:-40]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, truncated or not a fastkmcc model"):
            load(path)
    np.savez(path, weights=np.ones(3))
    with pytest.raises(ValueError, match="is not a fastkmcc model file"):
        load(path)
    np.savez(path, model=json.dumps(index | {"format_version": 3}), **arrays)
    with pytest.raises(ValueError, match=r"format version 3, newer.*Upgrade"):
        load(path)


def test_file_of_an_interim_layout_gets_a_clear_error(tmp_path):
    @dataclass
    class State:
        new_name: int

    archive.write_archive(tmp_path / "model.npz", object(), lambda _: ("State", {"old_name": 1}))
    with pytest.raises(
        ValueError, match=r"format 2 \(.*new_name, old_name\).*development version.*Fit the model again"
    ):
        archive.read_archive(tmp_path / "model.npz", lambda version, tag, content: load_state(State, content))


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_inside_is_never_run(tmp_path):
    index, arrays = read_members(SAVED / "format_1" / "ExactKMCC.npz")
    arrays["array_0"] = np.array([PicklePayload(tmp_path / "ran")], dtype=object)
    np.savez(tmp_path / "model.npz", model=json.dumps(index), **arrays)
    with pytest.raises(ValueError, match="not an array of numbers"):
        load(tmp_path / "model.npz")
    assert not (tmp_path / "ran").exists()


def test_a_corrupt_header_allocates_nothing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "model.npz", "w") as archive:
        archive.writestr("model.npy", header.getvalue())
    with pytest.raises(ValueError, match="cannot reshape"):
        load(tmp_path / "model.npz")


def iterate_nodes(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from iterate_nodes(value)


def corrupt_members(path, rng):
    """Return a file's members with one value replaced, and whether the new value is near the float64 limit.

    Such a value is valid state, since targets may be that large, but sums of it overflow.
    """
    index, arrays = read_members(path)
    if rng.random() < 0.5:
        options = list(iterate_nodes(index))
        parent, key = options[rng.integers(len(options))]
        replacements = [None, -1, 0, 1, 3, 10**9, 10**30, 1e308, "", "auto", "array_1", [], {}, True, [[1]]]
        parent[key] = value = replacements[rng.integers(len(replacements))]
    else:
        key = rng.choice(list(arrays))
        array = arrays[key]
        rows = np.atleast_1d(array)
        replacements = [
            rows[:-1],
            rows[..., :-1],
            rows[:0],
            rows[None],
            rows.T,
            np.concatenate([rows, rows]),
            array * np.nan,
        ]
        replacements += [np.full(array.shape, value) for value in (0, -1, 10**9, 2**62, 1e300)]
        arrays[key] = value = replacements[rng.integers(len(replacements))]
    return {"model": json.dumps(index), **arrays}, np.isin(value, [1e300, 1e308]).any()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "format_version"), [*itertools.product(ESTIMATORS, [1, 2]), ("RecursiveKMCC", 2)])
def test_damaged_file_is_refused_or_gives_finite_outputs(name, format_version, tmp_path):
    source, path = SAVED / "format_1" / f"{name}.npz", tmp_path / "model.npz"
    if name == "RecursiveKMCC":
        fastkmcc.RecursiveKMCC(n_components=16).fit(*make_contaminated_data(400)).save(
            source := tmp_path / "source.npz"
        )
    elif format_version == 2:
        load(source).save(source := tmp_path / "source.npz")
    rng, (X, y), refused_count = np.random.default_rng(0), make_contaminated_data(40), 0
    for _ in range(DAMAGED_FILE_COUNT):
        members, can_overflow = corrupt_members(source, rng)
        np.savez(path, **members)
        try:
            outputs = compute_outputs(load(path), X, y)
        except ValueError:
            refused_count += 1
        else:
            assert can_overflow or np.isfinite(outputs).all()
    assert refused_count > DAMAGED_FILE_COUNT / 3


def test_flipped_bytes_never_change_the_model(tmp_path):
    source, path, (X, _) = SAVED / "format_1" / "ExactKMCC.npz", tmp_path / "model.npz", make_contaminated_data(5)
    rng, expected = np.random.default_rng(0), load(source).predict(X)
    for _ in range(200):
        content = bytearray(source.read_bytes())
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(content)
        try:
            model = load(path)
        except ValueError:
            continue
        np.testing.assert_array_equal(model.predict(X), expected)
