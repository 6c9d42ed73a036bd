"""The command line, as whole processes with the compiled code on disk. Peak memory needs Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .common import is_smoke_test, limit_rows, unit

PARTITION_ROWS = 10_000


def compute_signal(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2


def make_rows(row_count, feature_count, seed):
    """Return rows of which a tenth are gross outliers. Columns past the third are noisy copies."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (row_count, 3))[:, np.arange(feature_count) % 3] + rng.uniform(
        -0.01, 0.01, (row_count, feature_count)
    )
    noise = rng.normal(0, 0.1, row_count) + (rng.random(row_count) < 0.1) * rng.uniform(5, 20, row_count)
    return X, compute_signal(X) + noise


def write_csv(path, row_count, feature_count=8):
    import pyarrow as pa
    import pyarrow.csv

    with path.open("wb") as file:
        for start in range(0, row_count, PARTITION_ROWS):  # In blocks, as a child's peak memory starts at its parent's.
            X, y = make_rows(min(PARTITION_ROWS, row_count - start), feature_count, start)
            table = pa.table({**{f"x{index}": column for index, column in enumerate(X.T.round(4))}, "y": y.round(4)})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=start == 0))


def measure_command(arguments, directory):
    """Run ``fastkmcc`` with ``arguments`` in ``directory``, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "fastkmcc", *arguments.split()]
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(log.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


COMMANDS = {
    "--help": "--help",
    "fit, 1,000 rows": "fit small.csv --target y --model model.npz",
    "fit --report, 1,000 rows": "fit small.csv --target y --report report.html",
    "predict, 1,000 rows": "predict model.npz small.csv",
    "check, 1,000 rows": "check model.npz small.csv",
    "check --keep-order, 200,000 rows": "check model.npz large.csv --keep-order",
}


class Commands:
    """CSV files of 8 features. The model is the default one, fitted on 1,000 rows."""

    params = (list(COMMANDS),)
    param_names = ("command",)

    def setup_cache(self):
        results = {}
        with tempfile.TemporaryDirectory() as directory:
            write_csv(Path(directory, "small.csv"), limit_rows(1000))
            write_csv(Path(directory, "large.csv"), limit_rows(200_000))
            for name, arguments in COMMANDS.items():
                repeats = 1 if is_smoke_test() or "large" in arguments or "report" in arguments else 3
                results[name] = min(measure_command(arguments, directory) for _ in range(repeats))
        return results

    @unit("seconds")
    def track_seconds(self, results, name):
        return results[name][0]

    @unit("MB")
    def track_peak_memory(self, results, name):
        return results[name][1]
