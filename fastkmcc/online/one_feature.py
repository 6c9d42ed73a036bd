"""The exact Gaussian recursion on one feature, in linear time.

On a bounded range the kernel equals a short Fourier sum to rounding error, so the Fourier loop on those terms computes
the same errors and gains as the exact loop. The gains give the exact coefficients.
"""

import math
from dataclasses import replace

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import jit
from fastkmcc.online.averaging import LAST, MEAN
from fastkmcc.online.exact import ExactFilter
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.fourier import FourierFilter
from fastkmcc.online.spectra import make_cosine_sine_pairs
from fastkmcc.online.update import GAIN, RATE

_SUPPORT_RADIUS = 8.6  # In bandwidths; the kernel and its spectrum are both below 1e-16 beyond this.
_MAX_TERM_COUNT = 2**14
_MIN_ROWS_PER_TERM = 8


@jit
def _convert_to_coefficients(coef: FloatArray, retention: float) -> None:
    """Convert each row's gain and averaging rate, in place, into its coefficients in the last iterate and the mean."""
    decay, remaining_weight, share = 1.0, 1.0, 0.0
    for row in range(coef.shape[1] - 1, -1, -1):
        gain, rate = coef[LAST, row], coef[MEAN, row]
        share = rate * remaining_weight + retention * share  # This term is in every later iterate.
        coef[LAST, row], coef[MEAN, row] = gain * decay, gain * share
        decay, remaining_weight = decay * retention, remaining_weight * (1.0 - rate)


class FourierSurrogate(FourierFilter):
    """Learns instead of an empty ``ExactFilter``, and records each row's gain and rate."""

    def __init__(self, exact: ExactFilter, frequencies: FloatArray, row_count: int) -> None:
        density = frequencies[1] * np.exp(-(frequencies**2) / 2) / math.sqrt(2 * math.pi)
        amplitudes = np.sqrt(np.where(frequencies > 0, 2, 1) * density)
        order, phases = make_cosine_sine_pairs(frequencies)
        settings = replace(exact.settings, dtype=np.dtype(np.float64))
        super().__init__(settings, frequencies[order, None], phases, amplitudes[order])
        self.state, self.operator.scaling = exact.state, exact.operator.scaling
        self.steps = np.empty((2, row_count))

    def learn_chunk(self, X: FloatArray, records: FloatArray, is_predicting: bool, n_threads: int) -> int:
        initial_count = self.row_count
        status = super().learn_chunk(X, records, is_predicting, n_threads)
        self.steps[:, initial_count : self.row_count] = records[: self.row_count - initial_count, [GAIN, RATE]].T
        return status

    def transfer_coefficients(self, exact: ExactFilter, X: FloatArray) -> None:
        _convert_to_coefficients(self.steps, self.state["retention"][0])
        exact.set_coefficients(X, self.steps, self.operator.scaling)


def create_surrogate(model: FirstOrderFilter, X: FloatArray) -> FourierSurrogate | None:
    """Return a surrogate that learns all of ``X``, if one applies and is faster."""
    if not (isinstance(model, ExactFilter) and model.is_append_only and X.shape[1] == 1):
        return None
    span = (float(X.max()) - float(X.min())) * float(model.operator.scaling[1, 0])
    term_count = _SUPPORT_RADIUS * (span + _SUPPORT_RADIUS) / math.pi
    if model.settings.kernel.name != "gaussian" or not term_count <= min(_MAX_TERM_COUNT, len(X) / _MIN_ROWS_PER_TERM):
        return None
    spacing = 2 * math.pi / (span + _SUPPORT_RADIUS)
    return FourierSurrogate(model, np.arange(0, _SUPPORT_RADIUS + spacing, spacing), len(X))
