"""Adaptive optimizers for the weights of the Fourier features."""

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu.jit import inline
from fastkmcc.backends.cpu.simd import Vector, fma, load, maximum, sqrt, store

SGD, ADAGRAD, RMSPROP, ADAM, AMSGRAD = range(5)
OPTIMIZERS = {"sgd": SGD, "adagrad": ADAGRAD, "rmsprop": RMSPROP, "adam": ADAM, "amsgrad": AMSGRAD}
# SGD's is divided by K(x, x). The others are in units of the targets' spread divided by √n_components.
DEFAULT_STEPS = {"sgd": 1.0, "adagrad": 7.0, "rmsprop": 0.3, "adam": 0.45, "amsgrad": 0.5}

# Rows of `coef`, after LAST, MEAN and AMPLITUDE.
_SQUARES, _MOMENTUM, _MAX_SQUARES = 3, 4, 5
COEF_ROW_COUNT = 6

MOMENTUM_DECAY, SQUARES_DECAY = 0.9, 0.999
_RMSPROP_DECAY = 0.99
_EPSILON = 1e-8


@inline
def compute_direction(
    optimizer: int,
    coef: FloatArray,
    column: int,
    gradient: Vector,
    momentum_correction: float,
    squares_correction: float,
) -> Vector:
    """Update a vector of moments, and return the step direction. The corrections are Adam's ``1 − βᵗ``."""
    squares, squared = load(coef, (_SQUARES, column)), gradient * gradient
    if optimizer == ADAGRAD:
        squares = squares + squared
    else:
        squares = fma(squared - squares, 1.0 - (_RMSPROP_DECAY if optimizer == RMSPROP else SQUARES_DECAY), squares)
    store(coef, (_SQUARES, column), squares)
    if optimizer >= ADAM:
        momentum = load(coef, (_MOMENTUM, column))
        momentum = fma(gradient - momentum, 1.0 - MOMENTUM_DECAY, momentum)
        store(coef, (_MOMENTUM, column), momentum)
        if optimizer == AMSGRAD:
            squares = maximum(squares, load(coef, (_MAX_SQUARES, column)))
            store(coef, (_MAX_SQUARES, column), squares)
        gradient, squares = momentum * (1.0 / momentum_correction), squares * (1.0 / squares_correction)
    return gradient / (sqrt(squares) + _EPSILON)
