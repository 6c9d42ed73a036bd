"""Timing of a fit and a prediction, without compilation."""

import time
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import announce_compilation

_LONG_RUN_SECONDS = 3.0  # Loading cached machine code is negligible in a run this long.


class TimedRun(NamedTuple):
    predictions: FloatArray
    fit_seconds: float
    predict_seconds: float


def time_fit_and_predict(model: Any, X_train: ArrayLike, y_train: ArrayLike, X_test: ArrayLike) -> TimedRun:
    """Fit ``model`` and predict ``X_test``. The run is repeated if compilation or loading may have affected it."""

    def run_once() -> TimedRun:
        start = time.perf_counter()
        model.fit(X_train, y_train)
        fit_end = time.perf_counter()
        return TimedRun(model.predict(X_test), fit_end - start, time.perf_counter() - fit_end)

    compilations: list[bool] = []
    with announce_compilation(lambda: compilations.append(True)):
        first = run_once()
    return run_once() if compilations or first.fit_seconds + first.predict_seconds < _LONG_RUN_SECONDS else first
