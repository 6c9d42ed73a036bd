"""Cross-validation folds for independent, grouped and time-ordered rows."""

import numpy as np
lazy from sklearn.model_selection import GroupKFold

from fastkmcc.arrays import FloatArray, IntArray

FOLD_COUNT = 4


def assign_folds(
    row_count: int,
    groups: IntArray | None = None,
    timestamps: FloatArray | None = None,
    seed: int | np.random.Generator = 0,
) -> IntArray:
    """Return each row's fold, numbered from 0 without gaps.

    A group stays in one fold. Without ``groups``, ``timestamps`` give consecutive periods; without either, the folds
    are random.
    """
    rng, folds = np.random.default_rng(seed), np.zeros(row_count, np.intp)
    if groups is not None:
        if (fold_count := min(FOLD_COUNT, len(np.unique(groups)))) > 1:
            for fold, (_, rows) in enumerate(GroupKFold(fold_count).split(folds, groups=groups)):
                folds[rows] = fold
        return folds
    if timestamps is not None:
        ordered = np.sort(timestamps)
        midranks = (ordered.searchsorted(timestamps, "left") + ordered.searchsorted(timestamps, "right")) / 2
        return np.unique((midranks * FOLD_COUNT / row_count).astype(np.intp), return_inverse=True)[1]
    return rng.permutation(row_count) % FOLD_COUNT
