"""Numbers that stand for a missing value, such as −999."""

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray

_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01)]
_CONVENTIONAL_CODES = np.array(
    [*_NINES, *np.negative(_NINES), -100, -200, -500, -1000, -7777, -8888, -32768, -32767, 32767, 65535]
)
_MIN_GAP_RATIO = 4.0  # Over the widest gap between the other values.
_MIN_DISTINCT_COUNT = 2


def is_conventional_code(values: FloatArray) -> BoolArray:
    """Return which values are spelled like a missing-value code, in single or double precision."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), _CONVENTIONAL_CODES.astype(np.float32))


def find_missing_codes(values: FloatArray) -> list[float]:
    """Return the conventional codes in a column that lie apart from all its other values. NaN is ignored.

    A code is apart if its distance from the others' range exceeds that range, or, if it is repeated, any gap within
    that range several times over.
    """
    if not is_conventional_code(np.array([np.fmin.reduce(values), np.fmax.reduce(values)])).any():
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_code = is_conventional_code(distinct)
    others = distinct[~is_code]
    if len(others) < _MIN_DISTINCT_COUNT:
        return []
    distances = np.maximum(others[0] - distinct, distinct - others[-1])
    nearby = np.where(distinct < others[0], np.diff(others[:20]).max(), np.diff(others[-20:]).max())
    is_apart = (distances > others[-1] - others[0]) | ((counts > 2) & (distances > _MIN_GAP_RATIO * nearby))
    return distinct[is_code & is_apart].tolist()
