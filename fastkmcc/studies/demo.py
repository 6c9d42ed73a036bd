"""The demo: fastkmcc and boosted trees on a real table with contaminated training targets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import train_test_split

from fastkmcc.arrays import BoolArray, FloatArray
from fastkmcc.estimators.exact import ExactKMCC
from fastkmcc.estimators.regressor import KMCCRegressor
from fastkmcc.estimators.rff import RFFKMCC
from fastkmcc.evaluation.baselines import create_boosted_trees
from fastkmcc.evaluation.metrics import compute_rmse
from fastkmcc.plotting import plot_predictions
from fastkmcc.studies.timing import time_fit_and_predict

_CONTAMINATION_RATE = 0.15


@dataclass(frozen=True)
class Demo:
    scores: pd.DataFrame  # model, clean_error, spoiled_error, fit_seconds
    regressor: KMCCRegressor  # Fitted on `y_train`.
    y_train: FloatArray
    is_contaminated: BoolArray
    y_test: FloatArray
    plotted_predictions: dict[str, FloatArray]  # Of `y_test`, after training on `y_train`.

    def describe_data(self) -> str:
        return (
            "Diabetes progression after a year, from 10 measurements (scikit-learn's table).\n"
            f"{self.is_contaminated.sum()} of {len(self.y_train)} training targets were multiplied by 10, "
            f"as by a misplaced decimal point.\nThe error is the RMSE on {len(self.y_test)} unmodified test rows."
        )

    def describe_flags(self) -> str:
        is_flagged = self.regressor.outlier_mask_
        return (
            f"KMCCRegressor flagged {np.sum(is_flagged & self.is_contaminated)} of the {self.is_contaminated.sum()} "
            f"contaminated rows, and {np.sum(is_flagged & ~self.is_contaminated)} of the others."
        )


def run_demo(seed: int = 0) -> Demo:
    """Train each model on clean and on contaminated targets, and score both fits on the same test rows."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X_train, X_test, y_clean, y_test = train_test_split(X, y, test_size=0.25, random_state=seed)
    is_contaminated = np.random.default_rng(seed).permutation(len(y_clean)) < _CONTAMINATION_RATE * len(y_clean)
    y_train = np.where(is_contaminated, 10 * y_clean, y_clean)

    regressor, trees = KMCCRegressor(random_state=seed), create_boosted_trees(len(y_train), seed)
    models = {
        "KMCCRegressor": regressor,
        "ExactKMCC": ExactKMCC(random_state=seed),
        "RFFKMCC": RFFKMCC(random_state=seed),
        **trees,
        "ExactKMCC(sigma=inf), not robust": ExactKMCC(sigma=np.inf, random_state=seed),
        "always the median": DummyRegressor(strategy="median"),
    }
    scores, predictions = [], {}
    for name, model in models.items():
        clean_error = compute_rmse(y_test - model.fit(X_train, y_clean).predict(X_test))
        predictions[name], seconds, _ = time_fit_and_predict(model, X_train, y_train, X_test)
        scores.append((name, clean_error, compute_rmse(y_test - predictions[name]), seconds))
    table = pd.DataFrame(scores, columns=["model", "clean_error", "spoiled_error", "fit_seconds"])
    plotted = {name: predictions[name] for name in ("KMCCRegressor", *trees)}
    return Demo(table, regressor, y_train, is_contaminated, y_test, plotted)


def plot_demo(demo: Demo) -> Figure:
    """Draw the flagged training rows, and the test predictions of ``KMCCRegressor`` and the boosted trees."""
    figure = Figure(figsize=(14, 3.9), layout="constrained")
    training_axes, *test_axes = figure.subplots(1, 1 + len(demo.plotted_predictions))
    is_flagged = demo.regressor.outlier_mask_
    for mask, label, color, marker in ((~is_flagged, "inlier", "C0", "."), (is_flagged, "flagged", "tab:red", "x")):
        training_axes.plot(demo.regressor.fitted_[mask], demo.y_train[mask], marker, color=color, ms=5, label=label)
    training_axes.set(title=f"Training rows\n{is_flagged.sum()} flagged by KMCCRegressor")
    training_axes.set(xlabel="predicted, out of fold", ylabel="observed")
    training_axes.legend(loc="upper left")
    for axes, (name, predicted) in zip(test_axes, demo.plotted_predictions.items(), strict=True):
        plot_predictions(demo.y_test, predicted, ax=axes)
        axes.set(
            title=f"{name}\ntest RMSE {compute_rmse(demo.y_test - predicted):.0f}", ylim=(0, 1.1 * demo.y_test.max())
        )
    figure.suptitle(f"Diabetes progression, with {demo.is_contaminated.sum()} training targets 10 times too large")
    return figure
