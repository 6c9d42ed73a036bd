"""``ExactKMCC`` against ``RFFKMCC`` on one table, with ``RecursiveKMCC`` and ``KMCCRegressor`` for reference."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import train_test_split
from sklearn.utils import check_X_y
lazy from matplotlib.figure import Figure

from fastkmcc.estimators.exact import ExactKMCC
from fastkmcc.estimators.recursive import RecursiveKMCC
from fastkmcc.estimators.regressor import KMCCRegressor
from fastkmcc.estimators.rff import RFFKMCC
from fastkmcc.evaluation.held_out import score_held_out
from fastkmcc.evaluation.metrics import compute_outlier_threshold as gross_error_size  # noqa: F401 (for cluster_fit)
from fastkmcc.evaluation.metrics import compute_rmse
from fastkmcc.studies.timing import time_fit_and_predict


def compare(
    X: ArrayLike,
    y: ArrayLike,
    n_components: int | Sequence[int] = (16, 64, 256, 1024),
    *,
    test_size: float = 0.25,
    random_state: int | None = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Fit ``ExactKMCC``, and ``RFFKMCC`` at several sizes, with the same settings and the same shuffled split.

    ``RecursiveKMCC()`` and ``KMCCRegressor()`` are fitted on the same rows, for reference.

    Parameters
    ----------
    X, y : arrays or data frames of finite numbers
    n_components : int or sequence of int, default=(16, 64, 256, 1024)
        The RFF sizes to try.
    test_size : float, default=0.25
        The share of rows held out.
    random_state : int, default=0
        Seeds the split and the random features.
    **settings
        Parameters for ``ExactKMCC`` and ``RFFKMCC`` only, such as ``kernel``, ``bandwidth`` and ``sigma``.

    Returns
    -------
    DataFrame
        A row per model. ``model`` is "exact", then "rff" for each ``n_components``, "recursive" and "regressor".
        ``test_error`` is the RMSE on the held-out rows, without those that every model misses grossly.
        ``gap_to_exact`` is the RMS difference from the exact model's predictions. ``fit_seconds`` and
        ``predict_seconds`` exclude compilation. ``model_bytes`` is the size of the saved file.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    >>> table = compare(X, np.sin(X).sum(axis=1), n_components=(8, 256))
    >>> bool(table["gap_to_exact"][2] < table["gap_to_exact"][1])
    True
    """
    sizes = np.atleast_1d(n_components).tolist()
    shared = (ExactKMCC().get_params().keys() & RFFKMCC().get_params().keys()) - {"random_state"}
    if unknown := sorted(settings.keys() - shared):
        raise ValueError(f"compare takes only settings that both models have, {sorted(shared)}; got {unknown}.")
    if not sizes:
        raise ValueError("n_components is empty. Pass the RFF sizes to try, such as (64, 256).")
    X, y = check_X_y(X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=4)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=test_size, random_state=random_state)

    settings["random_state"] = random_state
    models = [ExactKMCC(**settings), *(RFFKMCC(n_components=size, **settings) for size in sizes)]
    for model in models[1:]:  # Report an invalid size or kernel before the slow fits.
        model.fit(X_train[:2], y_train[:2])
    recursive = RecursiveKMCC(random_state=random_state)
    models += [recursive, KMCCRegressor(random_state=random_state)]
    runs = [time_fit_and_predict(model, X_train, y_train, X_test) for model in models]
    predictions, fit_seconds, predict_seconds = zip(*runs, strict=True)
    errors = score_held_out(y_test, {str(index): values for index, values in enumerate(predictions)}).errors
    return pd.DataFrame(
        {
            "model": ["exact", *["rff"] * len(sizes), "recursive", "regressor"],
            "n_components": pd.array([None, *sizes, recursive.n_components, None], dtype="Int64"),
            "test_error": [errors[str(index)].trimmed_rmse for index in range(len(models))],
            "gap_to_exact": [compute_rmse(other - predictions[0]) for other in predictions],
            "fit_seconds": fit_seconds,
            "predict_seconds": predict_seconds,
            "model_bytes": [_measure_file_size(model) for model in models],
        }
    )


def _measure_file_size(model: Any) -> int:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.npz"
        model.save(path)
        return path.stat().st_size


def plot_comparison(table: pd.DataFrame) -> Figure:
    """Draw the result of ``compare``: error, gap, time and size against the number of features."""
    exact = table[table["model"] == "exact"].iloc[0]
    rff = table[table["model"] == "rff"].sort_values("n_components")
    sizes = rff["n_components"].to_numpy(int)
    titles = {
        "test_error": "Test error (RMSE without gross outliers)",
        "gap_to_exact": "Gap to the exact model (RMS)",
        "fit_seconds": "Seconds to fit",
        "model_bytes": "Bytes of the saved model",
    }
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    for axes, (column, title) in zip(figure.subplots(2, 2).flat, titles.items(), strict=True):
        axes.plot(sizes, rff[column], "o-", label="RFF")
        if column == "gap_to_exact":
            axes.plot(sizes, rff[column].iloc[0] * np.sqrt(sizes[0] / sizes), ":", color="gray", label="1 / √features")
        else:
            axes.axhline(exact[column], color="black", linestyle="--", label="exact")
            for name, color in (("recursive", "tab:orange"), ("regressor", "tab:green")):
                for value in table.loc[table["model"] == name, column]:
                    axes.axhline(value, color=color, linestyle="-.", label=name)
        axes.set(title=title, xlabel="Fourier features", xscale="log")
        axes.set_xticks(sizes, labels=[str(size) for size in sizes])
        axes.set_xticks([], minor=True)
        if column != "test_error" and (rff[column] > 0).all():
            axes.set_yscale("log")
        axes.legend()
    return figure
