"""The Python loop around a first-order filter: configuration, chunks of rows, and the compiled loop's statuses."""

import math
import warnings

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import as_read_only
from fastkmcc.kernels import UserKernel
from fastkmcc.online import update
from fastkmcc.online.averaging import STREAM_HORIZON
from fastkmcc.online.exact import PARALLEL_BLOCK_SIZE, SERIAL_CHUNK_SIZE
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.recovery import recover_from_drift

_INTERCEPT_SHARE = 0.3


def configure_filter(model: FirstOrderFilter, row_count: int | None = None) -> None:
    """Write the settings to the state record: for a ``fit`` of ``row_count`` rows, or else for a stream."""
    settings, state = model.settings, model.state[0]
    average = settings.average
    if average == "auto" and settings.window:  # An evicted center leaves the mean too, so the horizon must be short.
        average = min(STREAM_HORIZON, max(1, settings.window / 40))
    elif average == "auto":
        average = "suffix" if row_count else STREAM_HORIZON
    state["is_averaged"] = average not in ("last", 1)
    state["is_adaptive"] = settings.average == "auto" and state["is_averaged"] and not row_count
    state["burn_in_count"] = row_count // 2 if row_count and average == "suffix" else 0
    state["min_averaging_rate"] = 0.0 if isinstance(average, str) else 1 / average
    state["retention"] = 1 - settings.forgetting
    state["max_gain"] = 1e302 if settings.dtype == np.float64 else 1e32
    state["has_auto_sigma"] = settings.sigma is None
    if settings.sigma is not None:
        state["sigma"] = settings.sigma

    is_sgd, has_default_step = settings.optimizer == "sgd", settings.step is None
    is_scaled = has_default_step and not is_sgd
    state["step_scale"] = state["target_unit"] / math.sqrt(model.operator.count) if is_scaled else 1.0
    state["intercept_share"] = _INTERCEPT_SHARE if has_default_step and settings.fit_intercept else 0.0
    state["is_normalized"] = has_default_step and not settings.kernel.stationary
    # With automatic scales a typical K(x, x) exceeds 1. The bound limits the step of a row near the origin.
    state["min_diagonal"] = settings.bandwidths is None and not isinstance(settings.kernel, UserKernel)
    state["stability_limit"] = math.nextafter(2.0, 0) if is_sgd and not state["has_warned"] else math.inf


def handle_status(model: FirstOrderFilter, status: int, is_stream: bool) -> bool:
    """Handle the status that stopped a compiled loop, and return whether it was a change other than a level shift."""
    settings = model.settings
    if status == update.DRIFT_DETECTED:
        with np.errstate(all="ignore"):
            return not recover_from_drift(model, is_stream)
    if status == update.UNSTABLE:
        name = "step" if settings.step_factor == 1 else "eta, which is step · σ² / 2,"
        message = f"{name} exceeds the stable limit, step < 2 / K(x, x), so the model may diverge. Use a smaller value."
        warnings.warn(message, stacklevel=2)
        model.state[["has_warned", "stability_limit"]] = True, math.inf
    elif status != update.OK:
        cause = f"the step is too large, or y is too large for {settings.dtype}"
        if isinstance(settings.kernel, UserKernel):
            cause = f"the kernel function raised or returned NaN, {cause}"
        raise ValueError(f"The model diverged at row {model.row_count} of its stream: {cause}.")
    return False


def fit_chunks(
    model: FirstOrderFilter,
    X: FloatArray,
    y: FloatArray,
    weights: FloatArray | None,
    out: FloatArray | None,
    n_threads: int,
    is_stream: bool = True,
    stop_at_change: bool = False,
    order: IntArray | None = None,
) -> int | None:
    """Learn every row, in ``order`` if it is given. Chunks bound the memory and the latency of Ctrl-C.

    With ``stop_at_change``, stop after a change other than a level shift, and return the number of rows learned.
    """
    # A small chunk stays in cache and touches no new pages; a large one amortises starting threads.
    max_rows, max_values = (SERIAL_CHUNK_SIZE, 2**17) if n_threads == 1 else (76_800, 2**22)
    size = max(1, min(max_rows, max_values // (X.shape[1] + update.COLUMN_COUNT)))
    size = size // PARALLEL_BLOCK_SIZE * PARALLEL_BLOCK_SIZE or size  # A partial block also reads every center.
    for start in range(0, len(X), size):
        rows = slice(start, start + size) if order is None else order[start : start + size]
        chunk = as_read_only(X[rows])
        records = np.empty((len(chunk), update.COLUMN_COUNT))
        records[:, update.TARGET], records[:, update.STEP] = y[rows], model.compute_steps(len(chunk))
        records[:, update.WEIGHT] = 1.0 if weights is None else weights[rows]
        initial_count, learned, has_changed = model.row_count, 0, False
        while learned < len(chunk) and not has_changed:
            status = model.learn_chunk(chunk[learned:], records[learned:], out is not None, n_threads)
            has_changed = status != update.OK and handle_status(model, status, is_stream) and stop_at_change
            learned = model.row_count - initial_count
        if out is not None:
            out[start : start + learned] = records[:learned, update.PREDICTION]
        if has_changed:
            return start + learned
    return None
