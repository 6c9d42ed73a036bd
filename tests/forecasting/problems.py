"""Generated series, contamination and a baseline that the tests and the accuracy script share."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def make_load_series(length, seed=0):
    """Return hourly load and the temperature that drives it through heating and cooling."""
    rng, hours = np.random.default_rng(seed), np.arange(length)
    temperature = 15 + 5 * np.sin(hours * np.pi / 12) + lfilter([1], [1, -0.98], 1.2 * rng.normal(size=length))
    load = 100 + 10 * np.sin(hours * np.pi / 12 + 1) + 3 * np.abs(temperature - 16) + rng.normal(size=length)
    return load, temperature


def add_bursts(values, length, rng):
    """Move about 3% of the values by 3 to 10 standard deviations, ``length`` at a time."""
    offsets = np.zeros(len(values))
    for start in rng.choice(len(values) - length, max(1, round(0.03 * len(values) / length)), replace=False):
        offsets[start : start + length] = rng.choice([-1, 1]) * rng.uniform(3, 10) * np.nanstd(values)
    return values + offsets, (offsets != 0) & ~np.isnan(values)


def apply_hampel_filter(values):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(pd.Series(values).ffill(), 5, "reflect"), 11)
    medians = np.median(windows, axis=1)
    return np.abs(values - medians) > 3 * 1.4826 * np.median(np.abs(windows - medians[:, None]), axis=1)


def compute_f1(is_flagged, is_spike):
    return 2 * (is_flagged & is_spike).sum() / (is_flagged.sum() + is_spike.sum())
