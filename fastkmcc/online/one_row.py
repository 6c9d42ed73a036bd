"""The prediction for one row, in one compiled call."""

import math

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import jit_allocating
from fastkmcc.backends.cpu.tiles import evaluate, scale_rows
from fastkmcc.online.averaging import LAST, MEAN, blend_outputs


@jit_allocating  # It allocates its scratch arrays, so that threads can share a model.
def predict_row(
    states: FloatArray,
    kernels: FloatArray,
    scaling: FloatArray,
    panels: FloatArray,
    count: int,
    coef: FloatArray,
    x: bytes,
) -> float:
    """Return the prediction at a row of packed float64 values, or NaN if one of them is not finite."""
    rows, out = np.empty((1, panels.shape[1]), panels.dtype), np.empty((1, 2))
    # Without a blend, only one row of `coef` is evaluated.
    is_blended = states[0].is_averaged and states[0].drift_weight > 0.0
    first = MEAN if states[0].is_averaged and not is_blended else LAST
    out = out if is_blended else out.reshape((2, 1))[:1]
    if not scale_rows(np.frombuffer(x, np.float64).reshape((1, scaling.shape[1])), scaling, rows):
        return math.nan
    out[0, 0] = out[0, -1] = 0.0
    evaluate(rows, out, kernels, panels, count, coef[first:])
    return blend_outputs(states[0], out[0, 0], out[0, -1])
