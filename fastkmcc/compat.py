"""The stream estimators as river regressors. This module requires river."""

from collections.abc import Hashable
from typing import Any, Self

from river import base
from sklearn.base import clone


class RiverRegressor(base.Regressor):
    """Makes ``RecursiveKMCC``, ``RFFKMCC`` or ``ExactKMCC`` usable in river's pipelines and evaluation functions.

    Unlike ``river.compat.convert_sklearn_to_river``, it passes each dict to the estimator's own one-row methods. They
    are faster, and those of ``RecursiveKMCC`` accept missing and new keys.

    Parameters
    ----------
    estimator : RecursiveKMCC, RFFKMCC or ExactKMCC
        It is trained in place, and continues from its current state.
    """

    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "learn_one"):
            raise TypeError(f"estimator must be a RecursiveKMCC, RFFKMCC or ExactKMCC, got {type(estimator).__name__}.")
        self.estimator = estimator

    def learn_one(self, x: dict[Hashable, Any], y: Any) -> None:
        self.estimator.learn_one(x, y)

    def predict_one(self, x: dict[Hashable, Any]) -> float:
        return self.estimator.predict_one(x)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """Return an unfitted copy, as river expects. Its own ``clone`` would copy the estimator's fitted state."""
        replacement = {} if include_attributes else {"estimator": clone(self.estimator)}
        return super().clone(replacement | (new_params or {}), include_attributes)
