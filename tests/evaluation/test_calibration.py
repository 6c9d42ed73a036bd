"""Folds and error quantiles."""

import numpy as np
from scipy.stats import expon

from fastkmcc.evaluation.calibration import ErrorQuantiles
from fastkmcc.evaluation.folds import assign_folds


def test_quantiles_match_a_known_distribution_and_ignore_rows_of_no_weight():
    errors = np.append(expon.ppf((np.arange(5000) + 0.5) / 5000) - 1, np.full(500, 100.0))
    quantiles, levels = ErrorQuantiles.fit(errors, np.where(errors < 100, 1, 1e-12)), np.array([0.05, 0.5, 0.95])
    np.testing.assert_allclose(quantiles.evaluate(levels), expon.ppf(levels) - 1, atol=0.01)
    assert (np.diff(quantiles.evaluate(np.array([1e-9, 1e-5, 0.5, 1 - 1e-5, 1 - 1e-9]))) > 0).all()


def test_folds_keep_groups_and_equal_times_together():
    labels = np.random.default_rng(0).integers(9, size=200)
    for folds in (assign_folds(200, groups=labels), assign_folds(200, timestamps=labels * 1.0)):
        assert len(set(zip(labels, folds, strict=True))) == 9
        assert set(folds) == {0, 1, 2, 3}
    assert (np.diff(assign_folds(200, timestamps=labels * 1.0)[np.argsort(labels)]) >= 0).all()
