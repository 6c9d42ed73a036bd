"""Kernel maximum correntropy learners on the last few values, at three bandwidths that share their Fourier features."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import aligned_copy, aligned_zeros, jit
from fastkmcc.backends.cpu.vector_math import cos_and_sin, dot
from fastkmcc.serialization.schema import Array, Bounds
lazy from fastkmcc.online import spectra

_BANDWIDTHS = (0.22, 0.5, 1.1)  # In standardized units, times √lags.
OUTPUT_COUNT = 2 * len(_BANDWIDTHS)  # Each learner's last iterate, then its running mean.
_FREQUENCY_COUNT = 512  # Each has a cosine and a sine.
_MATERN_SMOOTHNESS = 1.5
_SIGMA = 4.0
_AVERAGING_HORIZON = 100
MAX_STANDARDIZED = 1e6


@dataclass
class KernelLearners:
    """The inputs and outputs are standardized by the owner."""

    frequencies: Annotated[FloatArray, Array("lag", _FREQUENCY_COUNT), Bounds(-1e100, 1e100)]  # In turns.
    coefficients: Annotated[FloatArray, Array(OUTPUT_COUNT, 2 * _FREQUENCY_COUNT), Bounds(-1e50, 1e50)]
    features: FloatArray = field(init=False)

    def __post_init__(self) -> None:
        self.frequencies, self.coefficients = aligned_copy(self.frequencies), aligned_copy(self.coefficients)
        self.features = aligned_zeros((len(_BANDWIDTHS), 2 * _FREQUENCY_COUNT), np.float64)

    @classmethod
    def create(cls, lag_count: int, seed: int) -> Self:
        frequencies, phases, _ = spectra.draw_fourier_features(
            _MATERN_SMOOTHNESS, 2 * _FREQUENCY_COUNT, lag_count, seed
        )
        turns = frequencies[phases == 0].T / (2 * math.pi * math.sqrt(lag_count))
        return cls(turns, np.zeros((OUTPUT_COUNT, 2 * _FREQUENCY_COUNT)))

    def learn_series(self, values: FloatArray, is_target: BoolArray, outputs: FloatArray) -> None:
        """Learn the values after the first window in order, and write the outputs from before each one."""
        _learn_series(self.frequencies, self.coefficients, self.features, values, is_target, outputs)

    def predict(self, windows: FloatArray) -> FloatArray:
        outputs = np.empty((len(windows), OUTPUT_COUNT))
        features = np.empty_like(self.features)  # Not the shared scratch array: several threads may predict.
        for window, row in zip(np.ascontiguousarray(windows), outputs, strict=True):
            compute_outputs(self.frequencies, self.coefficients, features, window, row)
        return outputs


@jit
def compute_outputs(
    frequencies: FloatArray, coefficients: FloatArray, features: FloatArray, window: FloatArray, outputs: FloatArray
) -> None:
    """Write the Fourier features of ``window``, oldest value first, and the learners' predictions."""
    for column in range(0, _FREQUENCY_COUNT, simd.width(frequencies)):
        turns = simd.zeros(frequencies)
        for lag in range(len(window)):
            turns = simd.fma(simd.load(frequencies, (lag, column)), window[lag], turns)
        for learner in range(len(features)):
            cosine, sine = cos_and_sin(turns * (1.0 / _BANDWIDTHS[learner]))
            simd.store(features, (learner, column), cosine)
            simd.store(features, (learner, _FREQUENCY_COUNT + column), sine)
    for output in range(len(outputs)):
        outputs[output] = dot(features, output // 2, coefficients, output, np.intp(0), features.shape[1])


@jit
def learn_target(coefficients: FloatArray, features: FloatArray, outputs: FloatArray, target: float) -> None:
    """Take one correntropy step for each learner, from the features and outputs of the latest window."""
    for learner in range(len(features)):
        error = target - outputs[2 * learner]
        gain = error * math.exp(-((error / _SIGMA) ** 2)) / _FREQUENCY_COUNT
        for column in range(0, features.shape[1], simd.width(features)):
            iterate = simd.load(coefficients, (2 * learner, column))
            iterate = simd.fma(simd.load(features, (learner, column)), gain, iterate)
            mean = simd.load(coefficients, (2 * learner + 1, column))
            simd.store(coefficients, (2 * learner, column), iterate)
            simd.store(coefficients, (2 * learner + 1, column), simd.fma(iterate - mean, 1 / _AVERAGING_HORIZON, mean))


@jit
def _learn_series(
    frequencies: FloatArray,
    coefficients: FloatArray,
    features: FloatArray,
    values: FloatArray,
    is_target: BoolArray,
    outputs: FloatArray,
) -> None:
    for index in range(len(frequencies), len(values)):
        compute_outputs(frequencies, coefficients, features, values[index - len(frequencies) : index], outputs[index])
        if is_target[index]:
            learn_target(coefficients, features, outputs[index], values[index])
