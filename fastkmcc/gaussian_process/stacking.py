"""Stacked regression (Breiman, 1996): one estimate of the mean from the out-of-fold predictions of the components."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import ndtr

from fastkmcc.arrays import FloatArray, IntArray
from fastkmcc.preprocessing.target_transform import TargetTransform
from fastkmcc.serialization.schema import Array, Bounds

_MAX_ROWS = 100_000
_TREE_PRIOR_STD, _SLOPE_PRIOR_STD, _CORRECTION_PRIOR_STD = 0.15, 0.2, 0.3
_MIN_TREE_WEIGHT = 0.04
_MIN_DISAGREEMENT = 0.75  # In standard deviations of the target. The limit guards only against gross failures.
# Quantiles of the disagreement at which to limit it, and the factor on each one's loss. The looser needs more
# evidence: the failures that a limit prevents are too rare to occur in validation.
_DISAGREEMENT_LEVELS, _LOSS_FACTORS = (0.995, 0.9995), (1.0, 1.1)


class Components(NamedTuple):
    process: FloatArray  # The Gaussian process's global function, of the transformed target.
    correction: FloatArray  # Its local experts'.
    noise: FloatArray  # The variance of an observation about the process.
    trees: FloatArray | None = None  # Of the target before the transform.

    def take(self, rows: slice | IntArray) -> Components:
        return Components._make(None if field is None else field[rows] for field in self)


class Prediction(NamedTuple):
    """On the transformed scale."""

    centers: FloatArray  # The transform of the estimated mean.
    noise: FloatArray
    corrections: FloatArray
    disagreements: FloatArray  # Between the process and the trees.

    def take(self, rows: slice | IntArray) -> Prediction:
        return Prediction._make(field[rows] for field in self)


@dataclass(frozen=True)
class Stack:
    # Of 1, `process`, `correction` and `noise`, on the transformed scale. The last undoes the bias of a logarithm.
    link_weights: Annotated[FloatArray, Array(4)]
    max_noise: float = 0.0
    # Of 1, the process's mean, and the trees' difference from it.
    blend_weights: Annotated[FloatArray, Array(3)] | None = None
    # Trees have errors of one absolute size, so their weight falls where the transform's slope is below this.
    typical_slope: Annotated[float, Bounds(1e-300)] = 1.0
    # Beyond this difference the process is outside what was validated, and its influence redescends.
    max_disagreement: Annotated[float, Bounds(0, np.inf)] = np.inf

    @classmethod
    def create_identity(cls) -> Stack:
        return cls(np.array([0.0, 1, 1, 0]))

    def compute_link_design(self, components: Components, transform: TargetTransform) -> FloatArray:
        process, correction, noise, _ = components
        return np.array(
            [np.ones(len(noise)), process, correction, transform.direction * np.minimum(noise, self.max_noise)]
        )

    def compute_blend_design(self, means: FloatArray, trees: FloatArray, transform: TargetTransform) -> FloatArray:
        gaps = (trees - means) / np.maximum(np.abs(trees - means) / (self.max_disagreement + 1e-12), 1) ** 2
        shares = np.minimum(transform.compute_slopes(means) / self.typical_slope, 1)
        return np.array([shares, trees - gaps, shares * gaps])

    def combine(self, components: Components, transform: TargetTransform) -> Prediction:
        centers = self.link_weights @ self.compute_link_design(components, transform)
        disagreements = np.zeros(len(centers))
        if self.blend_weights is not None and components.trees is not None:
            means = transform.invert(centers)
            design = self.compute_blend_design(means, components.trees, transform)
            disagreements = (components.trees - means) / np.maximum(transform.compute_slopes(means), self.typical_slope)
            centers = transform.apply(self.blend_weights @ design)
        return Prediction(centers, components.noise, components.correction, disagreements)


def _subsample(
    components: Components, target: FloatArray, weights: FloatArray
) -> tuple[Components, FloatArray, FloatArray]:
    rows = slice(None, None, -(-len(target) // _MAX_ROWS))
    return components.take(rows), target[rows], weights[rows]


def fit_link(components: Components, target: FloatArray, weights: FloatArray, transform: TargetTransform) -> Stack:
    """Maximise a penalised quasi-likelihood with the transform as its link, so that the weighted total is unbiased."""
    components, target, weights = _subsample(components, target, weights)
    stack = replace(Stack.create_identity(), max_noise=float(np.quantile(components.noise, 0.98)))
    design, solution = stack.compute_link_design(components, transform), stack.link_weights
    smearing = 0.0 if transform.is_identity else transform.scale / 2  # Exact for log-normal noise.
    # Each contrast has a normal prior.
    contrasts, prior_means = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, -1, 1, 0], [0, -smearing, 0, 1]]), np.eye(4)[1]
    precisions = np.array([10, _SLOPE_PRIOR_STD, _CORRECTION_PRIOR_STD, smearing / 2 + 1e-6]) ** -2.0
    is_free = np.array([True, True, True, smearing > 0])
    for _ in range(4 if transform.is_identity else 10):  # Fisher scoring, with an active set for the signs.
        means = transform.invert(solution @ design)
        slopes = transform.compute_slopes(means)
        dispersion = float(np.average((target - means) ** 2 / slopes, weights=weights)) + 1e-18
        scores = (
            design @ (weights * (target - means)) / dispersion
            + precisions * (prior_means - contrasts @ solution) @ contrasts
        )
        information = (design * (weights * slopes)) @ design.T / dispersion + contrasts.T * precisions @ contrasts
        change = np.zeros(4)
        change[is_free] = np.linalg.lstsq(information[np.ix_(is_free, is_free)], scores[is_free], rcond=1e-15)[0]
        solution = solution + change / max(1.0, 2 * np.abs(change @ design).mean())
        is_free[1:] &= solution[1:] >= 0
        solution *= is_free
    return replace(stack, link_weights=solution)


def fit_blend(
    stack: Stack,
    components: Components,
    target: FloatArray,
    weights: FloatArray,
    transform: TargetTransform,
    limits_disagreement: bool,
) -> Stack:
    """Add the trees to ``stack``, by penalised least squares."""
    components, target, weights = _subsample(components, target, weights)
    trees, means = components.trees, transform.invert(stack.combine(components, transform).centers)
    assert trees is not None
    stack = replace(stack, typical_slope=float(transform.compute_slopes(means).mean()))

    is_inlier = weights >= np.median(weights) / 2
    limits = np.quantile(np.abs(trees - means)[is_inlier], _DISAGREEMENT_LEVELS)
    limits = np.maximum(limits, _MIN_DISAGREEMENT * target[is_inlier].std()).tolist()

    def fit_weights(limit: float) -> tuple[float, Stack]:
        limited = replace(stack, max_disagreement=limit)
        shares, base, gaps = design = limited.compute_blend_design(means, trees, transform)
        errors = target - base
        # The prior mean of the trees' weight follows a paired test of the two losses.
        gains = errors**2 - (errors - gaps) ** 2
        prior_mean = 0.8 * float(ndtr(weights @ gains / (2 * np.sqrt(weights @ gains**2) + 1e-300)))
        penalty = np.average(errors**2, weights=weights) / _TREE_PRIOR_STD**2 + 1e-18
        weight = float(
            np.clip((weights @ (gaps * errors) + penalty * prior_mean) / (weights @ gaps**2 + penalty), 0, 1)
        )
        weight *= weight >= _MIN_TREE_WEIGHT
        solution = np.array([weights @ (errors - weight * gaps) / (weights @ shares), 1, weight])
        return float(weights @ (target - solution @ design) ** 2), replace(limited, blend_weights=solution)

    if not limits_disagreement:
        return fit_weights(np.inf)[1]
    losses, stacks = zip(*map(fit_weights, limits), strict=True)
    return stacks[np.argmin(np.multiply(losses, _LOSS_FACTORS))]
