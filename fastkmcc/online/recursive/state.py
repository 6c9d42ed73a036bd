"""The settings and the stored state of the recursive filter."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.online.records import Count, Fraction, Magnitude, make_record_dtype
from fastkmcc.serialization.schema import Array, Bounds

# A feature vector is: the constant 1, a 0 for the slope state, the linear terms, then the Fourier features.
# A slot is a numeric column or a category label. Slots share a linear term only if there are over MAX_LINEAR_COUNT.
LEVEL, SLOPE, FIRST_SLOT = range(3)
MAX_LINEAR_COUNT = 512
PADDING = 32  # Rows of arrays are padded to a multiple of the longest SIMD strip.
HISTORY_LENGTH = 512
CONTEXT_COUNT = 15
HISTOGRAM_SIZE = 64

COLUMN_DTYPE = np.dtype(
    [
        ("slot", "f8"),  # −1 if the column's values are the slots of labels.
        ("center", "f8"),
        ("inverse_bandwidth", "f8"),  # 0 until the column has varied.
        ("limit", "f8"),  # Of the scaled value.
        # Running statistics of the scaled values, for imputation.
        ("mean", "f8"),
        ("variance", "f8"),
        ("change_variance", "f8"),
        ("last_value", "f8"),
        ("presence", "f8"),
    ]
)
COLUMN_FIELD_COUNT = COLUMN_DTYPE.itemsize // 8
MEMBER_DTYPE = np.dtype(
    [
        ("size", "i8"),  # The member uses this many leading features.
        ("first_row", "i8"),  # In `covariance`.
        ("observation_noise", "f8"),  # Variances are relative to the prior variance of a coefficient.
        ("forgetting", "f8"),
        ("level_noise", "f8"),
        ("slope_noise", "f8"),
        ("is_huber", "i8"),  # Only the last member can be.
    ]
)
# Rows of `member_errors`: the long-run and the recent absolute error, and the error per unit of model deviation.
LOSS, RECENT_LOSS, ERROR_SCALE = range(3)


@dataclass(frozen=True, eq=False)
class RecursiveSettings:
    """The validated parameters of ``RecursiveKMCC``, with ``None`` for "auto"."""

    smoothness: float
    bandwidths: FloatArray | None  # Zero-dimensional if one value applies to every column.
    sigma: float | None
    n_components: int
    forgetting: float | None
    ridge: float


@dataclass
class LoopSettings:
    component_count: int
    fixed_sigma: float  # 0 if σ is automatic.
    is_static: bool  # Whether the rows are known to be exchangeable, so that nothing drifts.
    needs_calibration: bool  # Set by the loop when a column or the target without a scale varies.


@dataclass
class Scalars:
    age: Count  # Rows learned since the coefficients were last reset.
    distance_scale: Fraction  # Proportional to 1 / √(number of columns).
    target_center: float
    target_spread: Magnitude  # 0 until the target has varied.
    min_target: float  # The range of the accepted targets.
    max_target: float
    last_target: float
    median_change: Magnitude
    tie_rate: Fraction  # Of rows that repeat the previous target.
    volatility: Annotated[float, Bounds(1e-3, 1e3)]  # Recent errors relative to their predicted scale.
    rejection_rate: Fraction
    outlier_rate: Fraction
    # The previous row, until the next one shows whether its error persists.
    previous_error: float
    previous_gain: Fraction
    previous_excess: Fraction  # 1 − its correntropy weight.
    previous_context: Annotated[int, Bounds(0, CONTEXT_COUNT - 1)]
    is_previous_rejected: bool
    persistence: Annotated[np.ndarray, Array(CONTEXT_COUNT), Bounds(0.0, 1.0)]
    persistence_counts: Annotated[np.ndarray, Array(CONTEXT_COUNT), Bounds(1.0)]
    error_histogram: Annotated[np.ndarray, Array(HISTOGRAM_SIZE), Bounds(0.0)]


SCALARS_DTYPE = make_record_dtype(LoopSettings, Scalars)


@dataclass
class BankState:
    scalars: Scalars
    columns: Annotated[np.ndarray, Array("column", COLUMN_FIELD_COUNT)]
    is_slot_seen: Annotated[np.ndarray, Array("slot", dtype=bool)]
    frequencies: Annotated[np.ndarray, Array("slot", None), Bounds(-1e9, 1e9)]
    coef: Annotated[np.ndarray, Array("member", "feature"), Bounds(-1e200, 1e200)]
    covariance: Annotated[np.ndarray, Array(None, "feature")]  # The members' lower triangles, stacked.
    member_errors: Annotated[np.ndarray, Array(3, "member"), Bounds(0.0, 1e200)]


@dataclass
class RecursiveState:
    bank: BankState
    seed: Annotated[int, Bounds(0, 2**62)]
    row_count: Count
    next_shrink_index: Count
    # The latest rows, as a ring buffer: the columns, then the target and the sample weight.
    history: Annotated[np.ndarray, Array(HISTORY_LENGTH, None, finite=False)]


def pad_length(length: int) -> int:
    return -(-length // PADDING) * PADDING
