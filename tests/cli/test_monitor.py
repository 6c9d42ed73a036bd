"""``fastkmcc monitor`` on files and on open pipes."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastkmcc import RFFKMCC, RecursiveKMCC, load
from fastkmcc.cli import main
from tests.problems import make_smooth_data

OUTPUT_NAMES = ["prediction", "lower", "upper", "outlier_probability"]
TIMEOUT_SECONDS = 120


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = make_smooth_data(400)
    frame = pd.DataFrame({"time": pd.date_range("2024", periods=400, freq="h"), "flow": X[:, 0], "load": X[:, 1]})
    frame = frame.assign(valve=np.where(X[:, 2] > 0, "open", "shut"), power=y + (X[:, 2] > 0)).round(
        {"flow": 4, "load": 4, "power": 4}
    )
    frame.loc[350, "power"] += 20
    frame.loc[[0, 360], "power"] = frame.loc[[1, 370], "load"] = np.nan
    frame.to_csv("log.csv", index=False)
    return frame


@pytest.fixture
def run_monitor(capsys):
    def run_monitor(arguments, expected_status=0):
        status, (out, err) = main(["monitor", *arguments.split()]), capsys.readouterr()
        assert status == expected_status, err
        return pd.read_csv(io.StringIO(out)) if out else None, err

    return run_monitor


def start_fifo_writer(content):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()


def test_output_equals_the_library_and_predict_reads_the_model(log, run_monitor, capsys):
    output, messages = run_monitor("log.csv --target power --model model.npz")
    X, model = log[["flow", "load", "valve"]], RecursiveKMCC()
    assert output.columns.tolist() == [*log.columns, *OUTPUT_NAMES]
    np.testing.assert_allclose(output["prediction"], model.run(X, log["power"]), atol=1e-9)
    assert (output["outlier_probability"][100:] > 0.7).to_numpy().nonzero()[0].tolist() == [250]
    assert output["outlier_probability"].isna().tolist() == log["power"].isna().tolist()
    assert 0.85 < output["power"].between(output["lower"], output["upper"])[100:].mean() < 0.97
    assert 'Left out "time"' in messages
    assert main(["predict", "model.npz", "log.csv", "--interval", "0.9"]) == 0
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(capsys.readouterr().out))["prediction"], model.predict(X), atol=1e-9
    )


def test_resumed_run_equals_an_unbroken_one(log, run_monitor):
    expected, _ = run_monitor("log.csv --target power")
    log[:130].to_csv("first.csv", index=False)
    log[130:].iloc[:, ::-1].to_csv("second.csv", index=False, sep=";", decimal=",")
    run_monitor("first.csv --target power --model model.npz")
    actual, messages = run_monitor("second.csv --target power --model model.npz")
    np.testing.assert_allclose(actual[OUTPUT_NAMES], expected[OUTPUT_NAMES][130:], atol=1e-9)
    assert "after 129 rows" in messages


@pytest.mark.parametrize("text_format", ["csv", "semicolons", "json"])
def test_pipe_gives_the_result_of_the_file(log, run_monitor, text_format):
    expected, _ = run_monitor("log.csv --target power")
    content = {
        "csv": log.to_csv(index=False).rstrip(),
        "semicolons": "\ufeffPlant 4\r\n\r\n" + log.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        "json": log.astype({"time": str}).to_json(orient="records", lines=True),
    }[text_format]
    start_fifo_writer(content.encode())
    np.testing.assert_allclose(run_monitor("pipe --target power")[0][OUTPUT_NAMES], expected[OUTPUT_NAMES], atol=1e-9)


def test_rows_before_an_invalid_line_are_written_and_saved(log, run_monitor):
    start_fifo_writer(b"x,y\n1,2\n2,oops\n3,5\n4,5,6\n5,6\n")
    output, messages = run_monitor("pipe --target y --model model.npz", expected_status=1)
    assert len(output) == 3
    assert load("model.npz").n_samples_seen_ == 2
    assert "line 3 ('oops')" in messages
    assert "Line 5 has 3 cells" in messages


def test_incompatible_model_is_left_unchanged(log, run_monitor):
    RFFKMCC().fit(log[["flow"]], log["flow"]).save("rff.npz")
    run_monitor("log.csv --target power --model model.npz")
    for arguments, message in [
        ("--target power --model rff.npz", "holds a RFFKMCC"),
        ("--target load --model model.npz", 'predicts "power", not "load"'),
        ("--target power --categorical load --model model.npz", '--categorical "load" differs'),
    ]:
        path = Path(arguments.split()[-1])
        content = path.read_bytes()
        assert message in run_monitor(f"log.csv {arguments}", expected_status=1)[1]
        assert path.read_bytes() == content
    assert 'No row has a number in "valve"' in run_monitor("log.csv --target valve", expected_status=1)[1]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_line_is_answered_and_a_killed_process_resumes(log):
    header, *lines = Path("log.csv").read_text().splitlines(keepends=True)
    command = [sys.executable, "-m", "fastkmcc", "monitor", "-", "--target", "power", "--model", "model.npz"]

    def run_until_signal(lines, save_interval, signal_number, expected_count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([*command, "--save-interval", save_interval], **pipes) as process:
            watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
            watchdog.start()
            try:
                for line in [header, *lines]:
                    process.stdin.write(line)
                    assert process.stdout.readline().startswith(line.rstrip())
                if signal_number == signal.SIGKILL:
                    wait_until(
                        lambda: Path("model.npz").exists() and load("model.npz").n_samples_seen_ == expected_count
                    )
                process.send_signal(signal_number)
                process.wait()
            finally:
                watchdog.cancel()
        assert load("model.npz").n_samples_seen_ == expected_count

    run_until_signal(lines[:40], "0.2", signal.SIGKILL, 39)
    run_until_signal(lines[40:60], "1000", signal.SIGTERM, 59)
    X = log[["flow", "load", "valve"]]
    expected = RecursiveKMCC().partial_fit(X[:60], log["power"][:60]).predict(X)
    np.testing.assert_allclose(load("model.npz").predict(X), expected, atol=1e-9)


def test_spreadsheet_day_numbers_are_left_out_like_dates(log, run_monitor):
    log.drop(columns="time").assign(date=45292 + np.arange(400) / 24).to_csv("serial.csv", index=False)
    expected, actual = (run_monitor(f"{name}.csv --target power")[0] for name in ("log", "serial"))
    pd.testing.assert_frame_equal(actual[OUTPUT_NAMES], expected[OUTPUT_NAMES])


def test_a_target_of_dates_is_refused(log, run_monitor):
    _, error = run_monitor("log.csv --target time", expected_status=1)
    assert '"time" must hold numbers, but holds dates such as "2024-01-01 00:00:00"' in error
