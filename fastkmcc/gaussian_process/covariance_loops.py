"""Compiled loops over the entries of a covariance matrix."""

import numpy as np

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.backends.cpu.jit import jit


def get_padded(matrix: FloatArray) -> FloatArray:
    """Return a C-contiguous view of a kernel operator's matrix, whose rows are padded to whole panels."""
    if matrix.flags.c_contiguous:
        return matrix
    return np.lib.stride_tricks.as_strided(matrix, (len(matrix), matrix.strides[0] // matrix.itemsize))


@jit
def accumulate_terms(
    first: FloatArray,
    second: FloatArray,
    variances: FloatArray,
    row_codes: IntArray,
    center_codes: IntArray,
    row_scale: FloatArray,
    center_scale: FloatArray,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Add two kernel matrices and one term per categorical column, weighted by ``variances``, to ``out``."""
    first_amplitude, second_amplitude = variances[0], variances[1]
    for row in range(len(row_scale)):
        for center in range(len(scratch)):
            scratch[center] = first_amplitude * first[row, center] + second_amplitude * second[row, center]
        for column in range(len(center_codes)):
            code, variance = row_codes[row, column], variances[2 + column]
            if code >= 0:
                for center in range(len(scratch)):
                    value = scratch[center]
                    scratch[center] = value + variance if center_codes[column, center] == code else value
        scale = row_scale[row]
        for center in range(len(scratch)):
            out[row, center] += scale * center_scale[center] * scratch[center]


@jit
def sum_by_category(matrix: FloatArray, codes: IntArray, out: FloatArray) -> None:
    """Add to ``out[c, j]`` the entries of column ``j`` whose row has the same code in ``codes[c]``."""
    for column in range(len(codes)):
        for row in range(len(matrix)):
            code = codes[column, row]
            if code >= 0:
                for other in range(len(matrix)):
                    value = out[column, other]
                    out[column, other] = value + matrix[row, other] if codes[column, other] == code else value


@jit
def condition_on_neighbors(
    cross: FloatArray, distances: FloatArray, matrix: FloatArray, nearest: IntArray, work: FloatArray, out: FloatArray
) -> None:
    """Subtract from each prior variance in ``out`` the part that the ``len(nearest)`` closest references explain.

    ``cross`` and ``distances`` relate rows to references; an infinite distance excludes a pair. ``matrix`` is the
    references' covariance with noise. ``work`` is square, with one more row than ``nearest``.
    """
    limit = len(nearest)
    for row in range(len(out)):
        count, worst = 0, np.inf
        for reference in range(cross.shape[1]):
            distance = distances[row, reference]
            if distance < worst:  # Insertion sort.
                index = count if count < limit else limit - 1
                count = index + 1
                while index > 0 and distances[row, nearest[index - 1]] > distance:
                    nearest[index] = nearest[index - 1]
                    index -= 1
                nearest[index] = reference
                if count == limit:
                    worst = distances[row, nearest[limit - 1]]
        for i in range(count + 1):  # Cholesky factorisation, with the row's own covariances as the last row.
            for j in range(i + 1 if i < count else count):
                value = matrix[nearest[i], nearest[j]] if i < count else cross[row, nearest[j]]
                for k in range(j):
                    value -= work[i, k] * work[j, k]
                work[i, j] = value * work[j, j] if j < i else 1 / np.sqrt(value if value > 1e-12 else 1e-12)
        for j in range(count):
            out[row] -= work[count, j] * work[count, j]
