"""The compiled loop over rows: the mixture's prediction, the row's weight, and the update of every member."""

import math

import numpy as np

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import Record, inline, jit_allocating
from fastkmcc.online.recursive import kalman, outliers
from fastkmcc.online.recursive.features import compute_features, update_columns
from fastkmcc.online.recursive.state import ERROR_SCALE, LEVEL, LOSS, RECENT_LOSS
from fastkmcc.online.weighting import compute_weight

# What the loop does with each row.
PREDICT, SCORE, LEARN = range(3)
# Columns of `out`. PREDICT writes only the first.
PREDICTION, HALF_WIDTH, OUTLIER_PROBABILITY, SIGMA = range(4)
OUTPUT_COUNT = 4
CHECK_INTERVAL = 16  # A requested calibration waits for a multiple of this many rows.

_MEAN, _VARIANCE, _SHARE = range(3)  # Rows of the members' outputs.
_LOSS_RATE, _RECENT_LOSS_RATE, _SCALE_RATE, _VOLATILITY_RATE = 1 / 300, 0.2, 0.02, 0.1
_LOSS_SHARPNESS, _RECENT_LOSS_SHARPNESS = 12.0, 2.0
_HUBER_THRESHOLD, _HUBER_AGREEMENT = 0.6, 0.8  # In units of σ.
_MAX_TARGET = 1e150


@inline
def _mix_members(errors: FloatArray, outputs: FloatArray) -> float:
    """Set each member's share by exponential weights on its relative losses, and return the mixture's mean."""
    best, total, mean = 0, 0.0, 0.0
    for at in range(errors.shape[1]):
        best = at if errors[LOSS, at] < errors[LOSS, best] else best
    for at in range(errors.shape[1]):
        loss_ratio = (errors[LOSS, at] + 1e-300) / (errors[LOSS, best] + 1e-300)
        recent_ratio = max((errors[RECENT_LOSS, at] + 1e-300) / (errors[RECENT_LOSS, best] + 1e-300), 1e-9)
        exponent = _LOSS_SHARPNESS * (loss_ratio - 1.0) + _RECENT_LOSS_SHARPNESS * math.log(recent_ratio)
        outputs[_SHARE, at] = math.exp(-exponent)
        total += outputs[_SHARE, at]
    for at in range(errors.shape[1]):
        outputs[_SHARE, at] /= total
        mean += outputs[_SHARE, at] * (outputs[_MEAN, at] - outputs[_MEAN, best])
    return outputs[_MEAN, best] + mean


@inline
def _clip_prediction(state: Record, prediction: float) -> float:
    """Keep drifting members from overshooting the range of a serially dependent target. Others may be extrapolated."""
    if state.median_change >= 0.5 * state.target_spread:
        return prediction
    margin = max(2.0 * state.median_change, 0.03 * (state.max_target - state.min_target))
    return min(max(prediction, state.min_target - margin), state.max_target + margin)


@inline
def _update_errors(
    state: Record, errors: FloatArray, outputs: FloatArray, at: int, error: float, scale: float, weight: float
) -> None:
    """Update a member's losses and its error scale. One row has bounded influence on each."""
    loss, deviation = min(abs(error), 3.0 * max(state.target_spread, scale)), math.sqrt(outputs[_VARIANCE, at])
    errors[LOSS, at] += weight * max(3.0 / (state.age + 6), _LOSS_RATE) * (loss - errors[LOSS, at])
    if not state.is_static:
        errors[RECENT_LOSS, at] += weight * _RECENT_LOSS_RATE * (loss + 0.02 * scale - errors[RECENT_LOSS, at])
    # The scale tracks a median, which frequent outliers cannot inflate enough to be accepted.
    score, current = abs(error) / deviation, errors[ERROR_SCALE, at] + 1e-7 * state.target_spread + 1e-300
    rate = max(1.0 / (state.age + 4), _SCALE_RATE)
    if state.rejection_rate > 0.6:  # Most recent rows cannot be outliers: the scale is too small.
        rate = 0.4
    errors[ERROR_SCALE, at] = current * (1.0 + rate * (score - current) / (score + current))


@jit_allocating  # It allocates its scratch arrays, so that threads can share a model.
def process_rows(
    states: FloatArray,
    columns: FloatArray,
    is_slot_seen: BoolArray,
    frequencies: FloatArray,
    members: FloatArray,
    coef: FloatArray,
    covariance: FloatArray,
    errors: FloatArray,
    rows: FloatArray,
    out: FloatArray,
    mode: int,
    coverage: float,
    row_count: int,
) -> int:
    """Predict, score or learn ``rows``, which hold the columns, the target and the sample weight.

    Return the number of rows done. Learning stops early when a calibration is due; ``row_count`` is the number of rows
    that the stream has learned, or −1 to never stop.
    """
    features, angles = np.zeros((1, coef.shape[1])), np.zeros((2, frequencies.shape[1]))
    projections, outputs = np.zeros((len(members) + 1, coef.shape[1])), np.zeros((3, len(members)))
    float_mode, state, done = simd.flush_subnormals(), states[0], 0
    for row in range(len(rows)):
        x, sample_weight, done = rows[row], rows[row, len(columns) + 1], row + 1
        imputation_variance = compute_features(state, columns, is_slot_seen, frequencies, x, features, angles)
        for at in range(len(members)):
            outputs[_MEAN, at] = kalman.compute_dot(coef, at, features, 0, members[at].size)
        prediction = _mix_members(errors, outputs)
        out[row, PREDICTION] = prediction = _clip_prediction(state, prediction) if len(members) > 1 else prediction
        if mode == PREDICT:
            continue

        expected_error = 1e-6 * state.target_spread + 1e-14 * abs(prediction) + 1e-300
        for at in range(len(members)):
            variance = kalman.project_covariance(members[at], covariance, features, projections, at)
            outputs[_VARIANCE, at] = variance + members[at].observation_noise + imputation_variance
            expected_error += outputs[_SHARE, at] * errors[ERROR_SCALE, at] * math.sqrt(outputs[_VARIANCE, at])
        uncertainty = outputs[_VARIANCE, 0] - members[0].observation_noise - imputation_variance
        scale = expected_error * math.sqrt(state.volatility)
        target = min(max(rows[row, len(columns)], -_MAX_TARGET), _MAX_TARGET)
        error, sigma = target - prediction, outliers.compute_sigma(state, scale, uncertainty)
        context, weight = outliers.find_context(state, error, sigma), compute_weight(error, sigma)
        if members[-1].is_huber:
            # Correntropy never learns a region whose targets are all far from the rest, but Huber weights do.
            weight = max(weight, compute_weight(target - outputs[_MEAN, len(members) - 1], _HUBER_AGREEMENT * sigma))
        excess, persistence = 1.0 - weight, outliers.get_persistence(state, context)
        out[row, HALF_WIDTH] = scale * outliers.get_interval_multiplier(state, coverage) if coverage else 0.0
        out[row, OUTLIER_PROBABILITY] = probability = excess * (1.0 - persistence)
        out[row, SIGMA] = state.fixed_sigma or sigma
        if mode == SCORE:
            continue

        shift = excess * outliers.compute_acceptance(persistence)
        acceptance, gain = weight + shift, 0.0
        if state.fixed_sigma:
            weight, shift = compute_weight(error, state.fixed_sigma), 0.0
        for at in range(len(members)):
            member, member_error = members[at], target - outputs[_MEAN, at]
            _update_errors(state, errors, outputs, at, member_error, scale, acceptance)
            noise = member.observation_noise + imputation_variance
            model_variance, noise = outputs[_VARIANCE, at] - noise, noise / sample_weight
            if state.age == 0 and state.fixed_sigma == math.inf:
                kalman.initialize_diffuse(member, coef, covariance, features, at, target, noise)
                continue
            precision, forgetting = weight / (model_variance + noise), 0.0 if state.is_static else member.forgetting
            if member.is_huber and not state.fixed_sigma:
                huber_weight = min(_HUBER_THRESHOLD * sigma / (abs(member_error) + 1e-300), 1.0)
                precision = max(weight, huber_weight) / (model_variance + noise)
            gain += outputs[_SHARE, at] * (shift + (1.0 - shift) * precision * model_variance)
            coef[at, LEVEL] += shift * member_error
            member_error *= 1.0 - shift
            kalman.update_member(member, coef, covariance, projections, at, member_error, precision, forgetting)
            kalman.add_level_variance(member, covariance, shift * outputs[_VARIANCE, at])
            if not state.is_static:
                kalman.advance_level(member, coef, covariance, at)

        outliers.update_persistence(state, error)
        outliers.update_histogram(state, abs(error) / scale, 1.0 if probability < 0.5 else 0.0)
        outliers.update_target_statistics(state, target, acceptance)
        update_columns(state, columns, is_slot_seen, x)
        if not state.is_static:
            ratio = min(max(abs(error) / expected_error, 0.01), 6.0)
            state.volatility += _VOLATILITY_RATE * acceptance * (ratio - state.volatility)
        state.rejection_rate += 0.1 * (1.0 - acceptance - state.rejection_rate)
        state.outlier_rate += max(1.0 / (state.age + 20), 0.002) * (probability - state.outlier_rate)
        if state.target_spread:
            state.target_spread = max(state.target_spread, min(expected_error, 1.1 * state.target_spread))
        state.previous_context, state.is_previous_rejected = context, acceptance < 0.5
        state.previous_error, state.previous_gain, state.previous_excess = error, min(gain, 1.0), excess
        state.age += 1
        if row_count >= 0 and state.needs_calibration and (row_count + done) % CHECK_INTERVAL == 0:
            break
    simd.restore_subnormals(float_mode)
    return done


@jit_allocating
def compute_feature_matrix(
    states: FloatArray,
    columns: FloatArray,
    is_slot_seen: BoolArray,
    frequencies: FloatArray,
    rows: FloatArray,
    out: FloatArray,
) -> None:
    """Write each row's feature vector to ``out``."""
    angles = np.zeros((2, frequencies.shape[1]))
    for row in range(len(rows)):
        compute_features(states[0], columns, is_slot_seen, frequencies, rows[row], out[row : row + 1], angles)
