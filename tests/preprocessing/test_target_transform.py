"""The target transform and the detection of missing-value codes."""

import numpy as np
import pytest

from fastkmcc.preprocessing.missing_codes import find_missing_codes
from fastkmcc.preprocessing.target_transform import TargetTransform


def test_the_transform_is_invertible_beyond_its_training_range():
    transform, values = TargetTransform.fit(np.geomspace(1, 100, 50), offset=1.0), np.linspace(-50, 500, 200)
    transformed = transform.apply(values)
    np.testing.assert_allclose(transform.invert(transformed), values, atol=1e-10)
    slopes = (transform.invert(transformed + 1e-7) - values) / 1e-7
    np.testing.assert_allclose(transform.compute_slopes(values), slopes, rtol=1e-4)
    assert np.ptp(np.diff(transform.apply(np.geomspace(1, 100, 9)))) < 1e-12  # This offset gives the plain logarithm.


def test_the_reflected_transform_mirrors_the_plain_one():
    inliers, values = np.geomspace(1, 100, 50), np.linspace(-50, 500, 200)
    plain, reflected = TargetTransform.fit(inliers, 1.0), TargetTransform.fit(-inliers, 1.0, direction=-1)
    np.testing.assert_allclose(reflected.apply(-values), -plain.apply(values))
    np.testing.assert_allclose(reflected.invert(reflected.apply(-values)), -values, atol=1e-10)
    np.testing.assert_allclose(reflected.compute_slopes(-values), plain.compute_slopes(values))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(50), -999], [-999]),
        ([*range(50), 9999, 9999, -200, np.nan], [-200, 9999]),
        ([*range(300, 2000, 10), -200, -200, -200], [-200]),
        (range(100), []),
        (range(-200, 200), []),
        ([*range(50), 1234], []),
        ([np.nan] * 3, []),
    ],
)
def test_only_separated_conventional_values_are_codes(values, expected):
    assert find_missing_codes(np.array(values, float)) == expected
