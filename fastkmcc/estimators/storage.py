"""``save``, for every estimator."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastkmcc.kernels import Polynomial
from fastkmcc.schedules import Constant, Power, PowerLog
from fastkmcc.serialization import archive

VALUE_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (Polynomial, Constant, Power, PowerLog)}
USER_KERNEL = "user kernel"


class Storable:
    """Saves an estimator's parameters, columns, optional ``metadata_`` and whatever ``_export_state`` returns."""

    def _export_state(self) -> dict[str, Any]:
        """Return the fitted state as nested dicts and lists of JSON scalars and numeric arrays."""
        raise NotImplementedError

    def _import_state(self, state: dict[str, Any]) -> None:
        """Validate and restore that state. The parameters and the columns are already set."""
        raise NotImplementedError

    def save(self, path: archive.Path) -> None:
        """Write the fitted model to one ``.npz`` file, which ``fastkmcc.load`` opens.

        The file holds arrays and JSON, and no pickle. The write is atomic: a failure leaves an existing file unchanged.
        """
        check_is_fitted(self)
        archive.write_archive(path, self, _serialize)


def _serialize_estimator(estimator: Any) -> tuple[str, Any]:
    parameters = estimator.get_params(deep=False)
    content = {"parameters": parameters}
    if callable(parameters.get("kernel")):
        parameters["kernel"] = USER_KERNEL
    if isinstance(parameters.get("random_state"), np.random.RandomState | np.random.Generator):
        parameters["random_state"] = None  # Its draws are in the state.
    if any(name.endswith("_") for name in vars(estimator)):
        names = getattr(estimator, "feature_names_in_", None)
        content |= {
            "n_features": getattr(estimator, "n_features_in_", None),
            "feature_names": None if names is None else names.tolist(),
            "metadata": getattr(estimator, "metadata_", None),
            "state": estimator._export_state(),
        }
    # A user's subclass is saved as the estimator that it extends.
    name = next(cls.__name__ for cls in type(estimator).__mro__ if cls.__module__.startswith("fastkmcc."))
    return name, content


def _serialize(value: Any) -> tuple[str, Any]:
    if isinstance(value, Storable):
        return _serialize_estimator(value)
    if type(value) in VALUE_TYPES.values():
        return type(value).__name__, dataclasses.asdict(value)
    if isinstance(value, np.dtype) or value is np.float32 or value is np.float64 or value is float:
        return "dtype", np.dtype(value).name
    if hasattr(value, "to_numpy") or isinstance(value, range):
        return "tuple", np.asarray(value).tolist()
    raise ValueError(f"Cannot save {value!r}: a model file holds no code. For a step, use one of fastkmcc.schedules.")
