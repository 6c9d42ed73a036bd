"""Frequencies and phases of Fourier features that approximate a stationary kernel."""

import math
from functools import lru_cache

import numpy as np
from scipy import special
from scipy.stats import qmc

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.tiles import PANEL

_MAX_SOBOL_FEATURES = 64  # Above this, Sobol points are no better than independent draws.
_GOLDEN, _PLASTIC = 1.618033988749895, 1.324717957244746  # Low-discrepancy generators in one and two dimensions.


def make_cosine_sine_pairs(frequencies: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each frequency's index twice, with the phases of a cosine and a sine; a panel of one, then the other."""
    groups = np.split(np.arange(len(frequencies)), range(PANEL, len(frequencies), PANEL))
    order = np.concatenate([np.tile(group, 2) for group in groups])
    return order, np.concatenate([np.repeat([0.0, -math.pi / 2], len(group)) for group in groups])


def compute_matern_radii(smoothness: float, quantiles: FloatArray) -> FloatArray:
    """Return the factors that turn normal frequencies into the Student t spectrum of a Matérn kernel."""
    if smoothness == math.inf:
        return np.ones(len(quantiles))
    return np.sqrt(smoothness / special.gammaincinv(smoothness, quantiles))


def _draw_spiral(
    rng: np.random.Generator, smoothness: float, count: int, n_features: int
) -> tuple[FloatArray, FloatArray]:
    """Return frequencies on a golden-angle spiral, and their quadrature weights."""
    index = np.arange(count)
    # Importance sampling: with many frequencies, oversample the Gaussian's tail and reduce its weights.
    warp = min(max(count ** (1 / n_features) / 3.6, 1.0), 2.5) if smoothness == math.inf else 1.0
    quantiles = (count - index - rng.uniform(0.4, 0.6)) / count
    if smoothness == math.inf:
        radii = np.sqrt(2 * special.gammainccinv(n_features / 2, quantiles**warp))
    else:
        radii = np.sqrt(2 * smoothness * (1 / special.betaincinv(smoothness, n_features / 2, quantiles) - 1))
    # A cosine-sine pair covers a frequency and its negative, so half of all directions suffices.
    if n_features == 3:
        height, angle = (index / _PLASTIC + rng.random()) % 1, 2 * math.pi * index / _PLASTIC**2
    else:
        height, angle = np.zeros(count), math.pi * index / _GOLDEN * (n_features - 1)
    width = np.sqrt(1 - height**2)
    directions = np.column_stack([width * np.cos(angle), width * np.sin(angle), height])[:, :n_features]
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    return radii[:, None] * directions @ rotation, quantiles ** (warp - 1)


def _draw_quasi_random(
    rng: np.random.Generator, smoothness: float, count: int, n_features: int
) -> tuple[FloatArray, FloatArray]:
    """Return frequencies of equal weight, from scrambled Sobol points or independent draws."""
    if n_features <= _MAX_SOBOL_FEATURES:
        points = qmc.Sobol(n_features + 1, rng=rng).random_base2(math.ceil(math.log2(count)))[:count] + 2.0**-31
        points[:, 0] = (1 + points[:, 0]) / 2  # Half of all directions, as in the spiral.
        frequencies, quantiles = special.ndtri(points[:, :-1]), points[:, -1]
    else:
        frequencies, quantiles = rng.standard_normal((count, n_features)), rng.uniform(2.0**-31, 1, count)
    return frequencies * compute_matern_radii(smoothness, quantiles)[:, None], np.ones(count)


@lru_cache(maxsize=2)  # A parameter search repeats the same draw.
def draw_fourier_features(
    smoothness: float, n_components: int, n_features: int, seed: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return read-only frequencies, phases and amplitudes for a Matérn kernel; infinite smoothness is the Gaussian."""
    rng, count = np.random.default_rng(seed), -(-n_components // 2)
    frequencies, weights = (_draw_spiral if n_features <= 3 else _draw_quasi_random)(rng, smoothness, count, n_features)
    order, phases = make_cosine_sine_pairs(frequencies[: n_components // 2])
    weights /= weights.sum()
    if n_components % 2:  # An unpaired cosine is unbiased with a random phase, at twice the weight.
        order, phases = np.append(order, count - 1), np.append(phases, rng.uniform(0, 2 * math.pi))
        weights[-1] *= 2
    features = frequencies[order], phases, np.sqrt(weights[order])
    for array in features:
        array.flags.writeable = False
    return features
