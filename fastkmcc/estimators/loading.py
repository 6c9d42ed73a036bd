"""``load``, for every estimator."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import fastkmcc
from fastkmcc.backends.cpu.user_kernels import KernelFunction
from fastkmcc.estimators.storage import USER_KERNEL, VALUE_TYPES, Storable
from fastkmcc.estimators.validation import set_input_columns
from fastkmcc.serialization import archive
from fastkmcc.serialization.migrations import migrate_estimator
from fastkmcc.serialization.schema import Bounds, load_state

_ESTIMATORS = ("ExactKMCC", "RFFKMCC", "RecursiveKMCC", "KMCCRegressor", "KMCCForecaster")


@dataclass(frozen=True)
class _InputColumns:
    n_features: Annotated[int, Bounds(0, 2**24)] | None
    feature_names: list[str] | None

    def __post_init__(self) -> None:
        if self.feature_names is not None and len(self.feature_names) != self.n_features:
            raise ValueError(f"it has {len(self.feature_names)} feature names for {self.n_features} features")


def _deserialize(kernel: KernelFunction | None, version: int, tag: str, content: Any) -> Any:
    if tag == "dtype":
        return content
    if tag in VALUE_TYPES:
        return VALUE_TYPES[tag](**content)
    if tag not in _ESTIMATORS:
        raise ValueError(f"it holds an unknown {tag!r}")
    content = migrate_estimator(version, tag, content)
    parameters = content["parameters"]
    if parameters.get("kernel") == USER_KERNEL:
        if not callable(kernel):
            raise archive.ModelFileError(
                "This model has its own kernel function. Pass it again: load(path, kernel=...)."
            )
        parameters["kernel"] = kernel
    estimator = getattr(fastkmcc, tag)(**parameters)
    if "state" in content:
        columns = load_state(_InputColumns, {key: content[key] for key in ("n_features", "feature_names")})
        if columns.n_features is not None:
            set_input_columns(estimator, columns.n_features, columns.feature_names)
        if content["metadata"] is not None:
            estimator.metadata_ = dict(content["metadata"])
        estimator._import_state(content["state"])
    return estimator


def load(path: archive.Path, kernel: KernelFunction | None = None) -> Any:
    """Load a model that ``save`` wrote, with all the state needed to predict and to continue training.

    Parameters
    ----------
    path : str or path
    kernel : callable, optional
        The model's own kernel function, if it had one. A file never holds or runs code.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or has a newer format version.
    """
    model = archive.read_archive(path, partial(_deserialize, kernel))
    if not isinstance(model, Storable) or not any(name.endswith("_") for name in vars(model)):
        raise archive.ModelFileError(f"{path} is damaged: it holds no fitted model.")
    return model
