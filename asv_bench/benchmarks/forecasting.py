"""The speed of ``KMCCForecaster``: against statsforecast, and as the lags and the stream grow."""

import json
import os
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from .common import is_smoke_test, limit_rows, measure_best_seconds, measure_speedup, unit

SERIES_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data" / "suite" / "series"
SEASONS_AND_HORIZONS = {
    "beijing_pm25": ([24], 24),
    "chicago_ridership": ([7], 14),
    "machine_temperature": ([1], 48),
    "nyc_taxi": ([48, 336], 48),
    "tweets_aapl": ([288], 48),
    "tweets_cvs": ([288], 48),
    "uk_demand": ([48, 336], 48),
}
# It reads one case per line, and prints the best of two times.
BASELINE_SCRIPT = """
import json, sys, timeit
import pandas as pd
from statsforecast.models import MSTL, AutoETS
for line in sys.stdin:
    path, seasons, horizon = json.loads(line)
    values = pd.read_csv(path)["value"].ffill().to_numpy(float)[-3000:]
    model = AutoETS() if seasons == [1] else MSTL(seasons)
    print(min(timeit.repeat(lambda: model.forecast(values, horizon), number=1, repeat=2)), flush=True)
"""


class AgainstStatsforecast:
    """``fit`` and ``forecast`` on 6,000 values, against MSTL or AutoETS on the last 3,000 with the seasons given.

    statsforecast runs in the interpreter that ``STATSFORECAST_PYTHON`` names, as it needs Python 3.13.
    """

    params = (list(SEASONS_AND_HORIZONS), ["milliseconds", "speedup"])
    param_names = ("series", "measure")

    def setup_cache(self):
        import pandas as pd

        from fastkmcc import KMCCForecaster

        def forecast(values, horizon):
            return KMCCForecaster().fit(values).forecast(horizon)

        results, interpreter = {}, None if is_smoke_test() else os.environ.get("STATSFORECAST_PYTHON")
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [interpreter, "-I", "-c", BASELINE_SCRIPT]
        with subprocess.Popen(command, **options) if interpreter else nullcontext() as baseline:
            for name, (seasons, horizon) in SEASONS_AND_HORIZONS.items():
                path = SERIES_DIRECTORY / f"{name}.csv.gz"
                if not path.exists():
                    continue
                values = pd.read_csv(path)["value"].to_numpy(float)[-limit_rows(6000) :]
                if baseline:
                    print(json.dumps([str(path), seasons, horizon]), file=baseline.stdin, flush=True)
                    baseline_seconds = float(baseline.stdout.readline())
                seconds = measure_best_seconds(partial(forecast, values, horizon), budget=0.3)[0]
                results[name, "milliseconds"] = 1000 * seconds
                if baseline:
                    results[name, "speedup"] = baseline_seconds / seconds
        return results

    def setup(self, results, *case):
        if case not in results:
            raise NotImplementedError("STATSFORECAST_PYTHON or the public series are missing")

    @unit("ms, or times faster")
    def track_fit_and_forecast(self, results, *case):
        return results[case]


def make_series(length):
    time = np.arange(limit_rows(length))
    return np.sin(time / 4) + np.sin(time / 17) + 0.1 * np.random.default_rng(0).normal(size=len(time))


@unit("ratio")
def track_time_of_1024_lags_over_120():
    from fastkmcc import KMCCForecaster

    series = make_series(6000)
    return measure_speedup(lambda: KMCCForecaster(120).run(series), lambda: KMCCForecaster(1024).run(series))


@unit("µs per value")
def track_update():
    from fastkmcc import KMCCForecaster

    series = make_series(20_000)
    model, values = KMCCForecaster().fit(series), series[:4096].tolist()
    return 1e6 * measure_best_seconds(lambda: [model.update(value) for value in values])[0] / len(values)
