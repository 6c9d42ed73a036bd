import numpy as np
import pandas as pd
import pytest

from fastkmcc.evaluation.staleness import CheckStatistics

NOISE = np.random.default_rng(0).normal(size=1000)
ROW = np.arange(1000)


def accumulate(y, block_size=300):
    """Return the statistics of a model that predicts a standard normal target."""
    statistics = CheckStatistics(0.9)
    for block in np.array_split(y, range(block_size, len(y), block_size)):
        checks = pd.DataFrame({"is_outlier": np.abs(block) > 4, "prediction": 0.0, "lower": -1.645, "upper": 1.645})
        statistics.update(checks.assign(suspect_column=None), block)
    return statistics


@pytest.mark.parametrize(
    ("y", "is_stale", "reason"),
    [
        (NOISE, False, "cover the inliers"),
        (NOISE + 50 * (ROW % 4 == 0), False, "cover the inliers"),
        (NOISE + 1.5, True, "90% intervals cover 5"),
        (NOISE + 50, True, "100% of the targets are outliers"),
        (NOISE + 50 * (ROW >= 850), True, "in the last 250 rows, 60% of the targets"),
        (NOISE[:5] + 50, None, "at least 10 rows"),
        (NOISE * np.nan, None, "at least 10 rows"),
    ],
    ids=["clean", "contaminated", "drifted", "shifted", "recently shifted", "few rows", "no targets"],
)
def test_staleness(y, is_stale, reason):
    actual, actual_reason = accumulate(y).assess_staleness()
    assert actual is is_stale
    assert reason in actual_reason


@pytest.mark.parametrize("block_size", [7, 1000])
def test_errors_do_not_depend_on_the_block_size(block_size):
    y = np.where(ROW % 10 == 0, 50, np.where(ROW % 10 == 1, np.nan, NOISE))
    present, inliers = y[ROW % 10 != 1], y[ROW % 10 > 1]
    assert accumulate(y, block_size).compute_errors() == pytest.approx(
        {
            "rmse": np.sqrt(np.mean(present**2)),
            "coverage": np.mean(np.abs(present) <= 1.645),
            "inlier_rmse": np.sqrt(np.mean(inliers**2)),
            "inlier_coverage": np.mean(np.abs(inliers) <= 1.645),
        }
    )


def test_features_out_of_range_are_stale_unless_they_are_times():
    statistics = CheckStatistics(0.9)
    statistics.update(pd.DataFrame({"suspect_column": ["day"] * 15 + [None] * 5}), None)
    assert statistics.assess_staleness() == (True, "75% of the rows have a suspect feature value")
    assert statistics.assess_staleness(["day"])[0] is None
