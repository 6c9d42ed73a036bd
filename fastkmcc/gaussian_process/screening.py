"""The user's rows, and which of them the fit learns from."""

from typing import NamedTuple

from fastkmcc.arrays import BoolArray, FloatArray, IntArray


class Screening(NamedTuple):
    table: FloatArray
    y: FloatArray
    weights: FloatArray
    is_used: BoolArray
    representatives: IntArray  # The first copy of a duplicated row, and otherwise the row itself.
    is_stuck: BoolArray
