"""The compiled recursion on Fourier features.

A feature is ``z_j = amplitude_j · cos_j``. ``coef`` holds the weights of the unscaled cosines.
"""

import math

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import Record, inline, jit
from fastkmcc.backends.cpu.simd import fma, load, store, width
from fastkmcc.backends.cpu.tiles import GROUP, fill_kernel_values, scale_rows
from fastkmcc.backends.cpu.vector_math import dot
from fastkmcc.backends.cpu.work_queue import OUTCOME, THREADS, claim_rows, pass_turn, wait_for_turn
from fastkmcc.online.averaging import LAST, MEAN, blend_outputs, store_iterate
from fastkmcc.online.optimizers import MOMENTUM_DECAY, SGD, SQUARES_DECAY, compute_direction
from fastkmcc.online.update import NOT_FINITE, OK, PREDICTION, UNSTABLE, take_step

AMPLITUDE = 2  # A row of `coef`; 0 in the padding.


@inline
def _update_weights(
    state: Record,
    optimizer: int,
    coef: FloatArray,
    count: int,
    cosines: FloatArray,
    row: int,
    next_row: int,
    influence: float,
    step: float,
    rate: float,
    needs_mean: bool,
) -> tuple[float, float]:
    """Update the weights for ``row``, and return the values of the new iterate and of the mean at ``next_row``."""
    sums, mean_sums, bias_corrections = simd.zeros(coef), simd.zeros(coef), (1.0, 1.0)
    if optimizer != SGD:
        bias_corrections = (
            1.0 - math.pow(MOMENTUM_DECAY, state.row_count),
            1.0 - math.pow(SQUARES_DECAY, state.row_count),
        )
    for column in range(0, count, width(coef)):
        amplitude, cosine = load(coef, (AMPLITUDE, column)), load(cosines, (row, column))
        if optimizer == SGD:
            iterate = fma(cosine * (amplitude * amplitude), step * influence, load(coef, (LAST, column)))
        else:
            term = compute_direction(
                optimizer, coef, column, cosine * amplitude * (influence / state.target_unit), *bias_corrections
            )
            iterate = fma(term * amplitude, step, load(coef, (LAST, column)))
        next_cosine = load(cosines, (next_row, column))
        sums = fma(next_cosine, iterate, sums)
        mean = store_iterate(coef, column, iterate, rate)
        if needs_mean:
            mean_sums = fma(next_cosine, mean, mean_sums)
    return np.float64(simd.reduce_sum(sums)), np.float64(simd.reduce_sum(mean_sums)) if needs_mean else 0.0


@jit
def learn_cosines(
    states: FloatArray,
    optimizer: int,
    coef: FloatArray,
    count: int,
    cosines: FloatArray,
    records: FloatArray,
    is_predicting: bool,
) -> int:
    """Take a step for each record, given its row's cosines, until the status is not ``OK``. Return the status."""
    mode, state, status, first = simd.flush_subnormals(), states[0], OK, np.intp(0)
    value = np.float64(dot(cosines, first, coef, np.intp(LAST), first, count))
    needs_mean = state.is_adaptive or (is_predicting and state.is_averaged)  # Either implies a positive averaging rate.
    mean = np.float64(dot(cosines, first, coef, np.intp(MEAN), first, count)) if needs_mean else 0.0
    for row in range(len(records)):  # Sequential: each error depends on the update before it.
        records[row, PREDICTION] = blend_outputs(state, value, mean)
        status, influence, step, rate = take_step(state, records, row, value, mean, 1.0)
        if status >= UNSTABLE:
            break
        retention = state.retention
        if retention < 1.0:
            for column in range(0, count, width(coef)):
                store(coef, (LAST, column), load(coef, (LAST, column)) * retention)
        next_row = min(row + 1, len(records) - 1)
        # With constant arguments, each common case compiles to a sweep that has no branch and fits the registers.
        sgd, sweep = np.intp(SGD), (coef, count, cosines, row, next_row, influence, step)
        if optimizer != SGD:
            value, mean = _update_weights(state, optimizer, *sweep, rate, needs_mean)
        elif needs_mean and rate > 0.0:
            value, mean = _update_weights(state, sgd, *sweep, rate, np.bool_(True))
        elif rate > 0.0:
            value, mean = _update_weights(state, sgd, *sweep, rate, np.bool_(False))
        else:
            value, mean = _update_weights(state, sgd, *sweep, 0.0, np.bool_(False))
        if status != OK:
            break
    simd.restore_subnormals(mode)
    return status


@jit
def learn_rows(
    queue: FloatArray,
    rows: FloatArray,
    cosines: FloatArray,
    states: FloatArray,
    optimizer: int,
    coef: FloatArray,
    count: int,
    kernels: FloatArray,
    scaling: FloatArray,
    panels: FloatArray,
    X: FloatArray,
    records: FloatArray,
    is_predicting: bool,
) -> int:
    """Learn ``X`` in blocks that fill the scratch arrays ``rows`` and ``cosines``. Return the final status.

    Threads that share a queue each compute a block's cosines and then learn it in turn, so only the weights move
    between cores. A thread whose wait times out leaves its block and all later ones unlearned.
    """
    is_shared, start, size, waited, status = queue[THREADS] > 1, 0, len(rows), False, OK
    while status == OK:
        if is_shared:
            start = claim_rows(queue, size)
        if start >= len(X):
            break
        block = X[start : start + size]
        status = OK if scale_rows(block, scaling, rows) else NOT_FINITE
        fill_kernel_values(kernels[0], rows[: len(block)], panels, np.intp(0), count, cosines)
        if is_shared:
            has_turn, waited = wait_for_turn(queue, start)
            if not has_turn:
                return OK
            status = status if queue[OUTCOME] == OK else queue[OUTCOME]
        if status == OK:
            status = learn_cosines(
                states, optimizer, coef, count, cosines, records[start : start + len(block)], is_predicting
            )
        start += size
        if is_shared:
            queue[OUTCOME] = status
            awaited = pass_turn(queue, size)
            # Turns come in order, so a slower core limits all threads unless it takes fewer rows.
            size = min(max(size + GROUP * (waited - awaited), len(rows) // (3 * GROUP) * GROUP, GROUP), len(rows))
    return status
