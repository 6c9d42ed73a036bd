import io
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fastkmcc.cli import main

OUTLIER_ROWS = [7, 60, 111]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="module")
def plant():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 3, (150, 3)).round(3), columns=["débit", "load", "noise"])
    frame["site"] = rng.choice(["north", "south"], len(frame))
    power = (
        3 * np.sin(frame["débit"] * 1.5) + frame["load"] + (frame["site"] == "north") + rng.normal(0, 0.1, len(frame))
    )
    power[OUTLIER_ROWS] += [40, -30, 20]
    return frame.assign(power=power.round(3))


@pytest.fixture(scope="module")
def model(plant, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fitted")
    plant.to_csv(directory / "plant.csv", index=False)
    path = str(directory / "model.npz")
    assert main(["fit", str(directory / "plant.csv"), "--target", "power", "--model", path, "--missing", "-200"]) == 0
    return path


@pytest.fixture
def run(plant, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plant.to_csv("plant.csv", index=False)

    def run(command):
        capsys.readouterr()
        return Result(main([model if word == "MODEL" else word for word in command.split()]), *capsys.readouterr())

    return run
