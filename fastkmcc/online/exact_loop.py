"""The compiled recursion on a dictionary of centers.

Centers before ``first`` are the *prefix*: the caller has evaluated them at every row, in parallel, and only forgetting
and averaging change their coefficients. The others are evaluated here, one small block of rows at a time.
"""

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import jit
from fastkmcc.backends.cpu.simd import fma, load, store, width
from fastkmcc.backends.cpu.tiles import GROUP, PANEL, fill_kernel_values, scale_rows, store_center
from fastkmcc.backends.cpu.vector_math import dot
from fastkmcc.backends.formulas import MATERN
from fastkmcc.online.averaging import LAST, MEAN, blend_outputs, store_iterate
from fastkmcc.online.dictionary import BUDGET, DIAGONAL, LAST_USED, choose_slot
from fastkmcc.online.update import NOT_FINITE, OK, PREDICTION, UNSTABLE, take_step

MAX_BLOCK_SIZE = 5 * GROUP


@jit
def learn_rows(
    states: FloatArray,
    dictionaries: FloatArray,
    kernels: FloatArray,
    scaling: FloatArray,
    panels: FloatArray,
    centers: FloatArray,
    coef: FloatArray,
    usage: FloatArray | None,
    rows: FloatArray,
    block_panel: FloatArray,
    values: FloatArray,
    first: int,
    prefix_values: FloatArray,
    X: FloatArray,
    records: FloatArray,
    is_predicting: bool,
) -> int:
    """Take a step for each row until the status is not ``OK``, and return the status.

    ``rows``, ``block_panel`` and ``values`` are scratch; a block is one row shorter than ``values``.
    ``usage`` is ``None`` if every row becomes a center. ``prefix_values`` has the mean's column if that is needed.
    """
    mode, state, dictionary, kernel, status = simd.flush_subnormals(), states[0], dictionaries[0], kernels[0], OK
    block_kernel = simd.stack_matrix(panels, MAX_BLOCK_SIZE, PANEL)  # Kernel values among the block's own rows.
    inserted = simd.stack_matrix(records, MAX_BLOCK_SIZE, 2)  # The rows that became centers, and their columns.
    stationary = kernel.kind <= MATERN
    # The prefix of the iterate is `decay` times its initial value; that of the mean is a combination of both.
    decay, mean_of_mean, mean_of_last = 1.0, 1.0, 0.0
    for start in range(0, len(X), len(values) - 1):
        block = X[start : start + len(values) - 1]
        if not scale_rows(block, scaling, rows):
            status = NOT_FINITE
            break
        fill_kernel_values(kernel, rows[: len(block)], panels, first, dictionary.count, values)
        inserted_count, has_block_kernel = 0, False
        for row in range(len(block)):
            if not has_block_kernel and (
                inserted_count or not stationary
            ):  # In most blocks, a full budget takes no new center.
                for member in range(len(block)):
                    store_center(rows, member, block_panel, member)
                fill_kernel_values(kernel, rows[: len(block)], block_panel, np.intp(0), len(block), block_kernel)
                has_block_kernel = True
            diagonal = kernel.constant if stationary else np.float64(block_kernel[row, row])
            for earlier in range(inserted_count):
                values[row, np.intp(inserted[earlier, 1])] = block_kernel[row, np.intp(inserted[earlier, 0])]
            old_last = prefix_values[start + row, LAST] if first else 0.0
            value = decay * old_last + dot(values, row, coef, np.intp(LAST), first, dictionary.count)
            mean = 0.0
            if state.is_adaptive or (is_predicting and state.is_averaged):
                old_mean = prefix_values[start + row, MEAN] if first else 0.0
                mean = mean_of_mean * old_mean + mean_of_last * old_last
                mean += dot(values, row, coef, np.intp(MEAN), first, dictionary.count)
            records[start + row, PREDICTION] = blend_outputs(state, value, mean)
            status, influence, step, rate = take_step(state, records, start + row, value, mean, diagonal)
            if status >= UNSTABLE:
                break

            if usage is None:  # Resolved at compile time, which removes the other branch from the plain recursion.
                slot, share, is_new = dictionary.count, 1.0, True
                dictionary.count += 1
            else:
                arrays = kernel, scaling, panels, centers, coef, usage
                slot, share, is_new = choose_slot(dictionary, arrays, block[row], rows, row, values, state.row_count)
                if dictionary.policy == BUDGET:
                    usage[LAST_USED, slot] = state.row_count
                    if is_new:
                        usage[DIAGONAL, slot] = diagonal
            if is_new:
                store_center(rows, row, panels, slot)
                for feature in range(X.shape[1]):
                    centers[slot, feature] = block[row, feature]
                inserted[inserted_count, 0], inserted[inserted_count, 1] = row, slot - first
                inserted_count += 1

            retention, gain = state.retention, share * step * influence
            if retention < 1.0 or rate > 0.0:
                for column in range(first, dictionary.count, width(coef)):
                    store_iterate(coef, column, load(coef, (LAST, column)) * retention, rate)
            coef[LAST, slot] += gain
            coef[MEAN, slot] += rate * gain
            decay *= retention
            mean_of_mean, mean_of_last = mean_of_mean * (1.0 - rate), mean_of_last + rate * (decay - mean_of_last)
            if status != OK:
                break
        if status != OK:
            break
    if decay < 1.0 or mean_of_mean < 1.0:
        for column in range(0, first, width(coef)):
            last, mean = load(coef, (LAST, column)), load(coef, (MEAN, column))
            store(coef, (LAST, column), last * decay)
            store(coef, (MEAN, column), fma(last, mean_of_last, fma(mean, mean_of_mean - 1.0, mean)))
    simd.restore_subnormals(mode)
    return status
