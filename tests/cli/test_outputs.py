"""Output files: streams, permissions and write errors."""

import errno
import os
import stat
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd and file modes")


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_descriptor_opened_for_appending_is_appended_to(run):
    Path("log.csv").write_text("earlier\n")
    with open("log.csv", "a") as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        assert run("predict MODEL plant.csv --out stdout").status == 0
        assert "stream" in run("fit plant.csv --target power --model stdout").err
    assert Path("log.csv").read_text() == "earlier\n" + run("predict MODEL plant.csv").out


def test_a_descriptor_that_is_the_input_is_refused(run):
    with open("plant.csv", "a") as data:
        assert "input" in run(f"predict MODEL plant.csv --out /dev/fd/{data.fileno()}").err


@pytest.mark.parametrize(("input_mode", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
def test_new_outputs_are_no_more_readable_than_the_input(run, input_mode, expected):
    previous_umask = os.umask(0o022)
    try:
        os.chmod("plant.csv", input_mode)
        assert run("fit plant.csv --target power --method rff --model m --suspects s.csv --plot p.svg").status == 0
        assert run("predict m plant.csv --out o.parquet").status == 0
    finally:
        os.umask(previous_umask)
    assert {get_mode(path) for path in ("m", "s.csv", "p.svg", "o.parquet")} == {expected}


@pytest.mark.parametrize("name", ["o.csv", "o.csv.gz", "o.xlsx", "o.parquet"])
def test_a_failed_write_names_the_path_and_keeps_the_old_file(run, monkeypatch, name):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path(name).write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run(f"predict MODEL plant.csv --out {name}").err == f"fastkmcc: error: {name}: No space left on device.\n"
    assert Path(name).read_text() == "old"
    assert sorted(os.listdir()) == [name, "plant.csv"]
