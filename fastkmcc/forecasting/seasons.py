"""Season lengths, found by a harmonic comb test on the whitened periodogram."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu.jit import jit
from fastkmcc.forecasting.statistics import compute_quantiles, fill_linearly, fit_line

MAX_SEASON_COUNT = 3
_MAX_HARMONICS = 40
_OVERSAMPLING = 4
_BACKGROUND_BINS = 21
_LEAKAGE_BINS = 16
_FEW_CYCLES = 6
# Cycles of common sampling rates. They win when the data cannot tell them from a neighbouring length.
_COMMON_LENGTHS = (7, 12, 24, 48, 52, 60, 96, 144, 168, 288, 336, 364, 672, 720, 1008, 1440, 2016)
_NULL_MEAN, _NULL_STD = 0.596, 0.42  # Of log(1 + R), where R is a standard exponential variable.
_CALENDAR_THRESHOLD = 2.0  # In standard deviations of the score under the null hypothesis.


def find_season_lengths(values: FloatArray, calendar_lengths: Sequence[int] = ()) -> list[int]:
    """Return the significant season lengths of standardized ``values``, in increasing order.

    ``calendar_lengths`` are the lengths that the timestamps suggest. They need less evidence, and win near ties.
    """
    count = len(values)
    if np.isfinite(values).sum() < 8:
        return []
    is_observed, values = ~np.isnan(values), fill_linearly(values)
    lower, upper = compute_quantiles(values[is_observed], [0.05, 0.95])
    margin = 0.25 * (upper - lower) or np.inf
    values = values.clip(lower - margin, upper + margin)
    values -= fit_line(values)
    residuals = _prewhiten(values, is_observed)
    if residuals is None:
        return []
    size = fft.next_fast_len(_OVERSAMPLING * count, real=True)
    power = np.abs(fft.rfft(residuals, size)) ** 2
    evidence = (np.log1p(power / _estimate_background(power)) - _NULL_MEAN) / _NULL_STD

    calendar = np.array([length for length in calendar_lengths if 2 <= length <= count / 2], np.intp)
    lengths = np.arange(2, count // 2 + 1)
    # The threshold grows with the number of lengths tested. Few cycles are easily confused with a trend.
    thresholds = 2.6 + 0.28 * math.log(count) + 1.5 * np.maximum(5 - count / lengths, 0) * (count > 200)
    thresholds[calendar - 2] = _CALENDAR_THRESHOLD
    bonus = np.ones(len(lengths))
    bonus[calendar - 2] = 1.15

    preferred = [*calendar.tolist(), *_COMMON_LENGTHS]
    found: list[int] = []
    is_free = np.ones(len(power), bool)
    while len(found) < MAX_SEASON_COUNT:
        scores = np.empty(len(lengths))
        _score_combs(evidence, is_free, size, scores)
        scores[scores < thresholds] = 0
        if not scores.any():
            break
        length = int(lengths[np.argmax(scores * bonus)])
        _mask_harmonics(is_free, length, size, count)
        if length not in preferred:
            length = _refine_length(values, length, preferred)
        if length in found:
            continue
        found.append(length)
        if (divisor := _find_dominant_divisor(values, length)) and divisor not in found:
            found.append(divisor)
        _mask_harmonics(is_free, length, size, count)
        # A further season must be much clearer, unless the calendar or a found season suggests it.
        is_expected = np.isin(lengths, calendar) | (lengths % min(found) == 0)
        thresholds = np.where(is_expected, thresholds, 9.0)
        bonus = np.where(is_expected, 1.5, 1.0) * np.where(np.isin(lengths, calendar), 1.15, 1.0)
    if all(_FEW_CYCLES * length > count for length in found):
        repeated = _find_repeated_cycle(values, preferred)
        if repeated and not any(abs(length / repeated[0] - 1) < 0.1 for length in found):
            found = repeated
    return sorted(found[:MAX_SEASON_COUNT])


def _find_repeated_cycle(values: FloatArray, lengths: Sequence[int]) -> list[int]:
    """Return the one of ``lengths`` at which the changes clearly repeat. Few cycles leave no distinct spectral line."""
    correlations = {}
    for length in lengths:
        if 2 * length <= len(values) < _FEW_CYCLES * length:
            lag = max(length // 6, 1)
            changes = values[lag:] - values[:-lag]
            earlier, later = changes[:-length], changes[length:]
            correlations[length] = 2 * (earlier @ later) / (earlier @ earlier + later @ later + 1e-300)
    required = max(0.8, max(correlations.values(), default=0) - 0.05)
    return sorted(length for length, correlation in correlations.items() if correlation > required)[:1]


def _prewhiten(detrended: FloatArray, is_observed: BoolArray) -> FloatArray | None:
    """Return the winsorized innovations of an AR(1) model, or ``None`` if there are none."""
    variance = detrended @ detrended
    if variance <= 1e-18 * len(detrended):
        return None
    innovations = detrended[1:] - max(detrended[1:] @ detrended[:-1] / variance, 0) * detrended[:-1]
    limit = 2 * compute_quantiles(np.abs(innovations[is_observed[1:]]), [0.95])[0]
    innovations = innovations.clip(-limit, limit)
    return innovations - innovations.mean()


def _estimate_background(power: FloatArray) -> FloatArray:
    """Return the mean power without spectral lines, from a running quantile, or else the lines' leakage."""
    independent = power[::_OVERSAMPLING]
    narrow, wide = (
        ndimage.percentile_filter(independent, 40, min(width, len(independent) | 1), mode="mirror")
        for width in (_BACKGROUND_BINS, 3 * _BACKGROUND_BINS)
    )
    background = np.maximum(narrow, wide) / -math.log(0.6)
    reach = min(_LEAKAGE_BINS * _OVERSAMPLING, len(power) - 1)
    distances = np.abs(np.arange(-reach, reach + 1)) / _OVERSAMPLING
    envelope = (distances > 1) / (math.pi * np.maximum(distances, 1)) ** 2 / _OVERSAMPLING
    leakage = np.convolve(np.pad(power, reach, "reflect"), envelope, "valid")
    return np.maximum(np.repeat(background, _OVERSAMPLING)[: len(power)], leakage) + 1e-12 * power.max() + 1e-300


@jit
def _score_combs(evidence: FloatArray, is_free: BoolArray, size: int, scores: FloatArray) -> None:
    """Write, for each length from 2 on, the largest standardized sum of evidence over its first free harmonics."""
    for index in range(len(scores)):
        total, count, best, spacing = 0.0, 0.0, 0.0, size / (index + 2)
        for order in range(1, min(_MAX_HARMONICS, (index + 2) // 2) + 1):
            position = min(int(order * spacing + 0.5), len(evidence) - 1)
            if is_free[position]:
                total += evidence[position]
                count += 1.0
                best = max(best, total * abs(total) / count)
        scores[index] = math.sqrt(best)


def _mask_harmonics(is_free: BoolArray, length: int, size: int, count: int) -> None:
    """Exclude the harmonics of ``length``, with the side bands that a changing amplitude gives them."""
    positions = np.arange(len(is_free)) * (length / size)
    is_free &= np.abs(positions - np.rint(positions)) * (count / length) > 2.5


def _refine_length(values: FloatArray, length: int, preferred: Sequence[int]) -> int:
    """Return the length, among those that the periodogram cannot resolve from ``length``, with the best smooth fit."""
    count = len(values)
    reach = round(0.4 * length**2 / count)
    if reach == 0:
        return length
    nearby = {round(length + offset) for offset in np.linspace(-reach, reach, 9)}
    nearby |= {other for other in preferred if abs(other - length) <= reach}
    time = np.arange(count)

    def compute_loss(candidate: int) -> float:
        phases = time % candidate
        harmonics = fft.rfft(np.bincount(phases, values) / np.bincount(phases))[: 1 + max(length // 4, 3)]
        residuals = values - fft.irfft(harmonics, candidate)[phases]
        residuals -= fit_line(residuals)
        return float(residuals @ residuals) * (1 - (0.02 + 3 / count) * (candidate in preferred))

    return int(min((other for other in sorted(nearby) if 2 <= other <= count / 2), key=compute_loss))


def _find_dominant_divisor(values: FloatArray, length: int) -> int | None:
    """Return the divisor of ``length`` whose profile holds most of the seasonal variance, as a day does in a week."""
    cycles = values[len(values) % length :].reshape(-1, length)[-15:]
    profile = np.sort(cycles - np.sort(cycles)[:, [length // 2]], axis=0)[len(cycles) // 2]
    shares = {
        divisor: profile.reshape(-1, divisor).mean(axis=0).var() / (profile.var() + 1e-300) - divisor / length
        for divisor in range(2, length // 4 + 1)
        if length % divisor == 0
    }
    best = max(shares, key=shares.__getitem__, default=None)
    return best if best is not None and shares[best] > 0.3 else None
