"""Outlier-robust kernel regression and forecasting."""

# Lazy, so that `fastkmcc --help` imports neither Numba nor scikit-learn.
lazy from fastkmcc import datasets, distributed, kernels, plotting, reference, schedules  # noqa: F401
lazy from fastkmcc.estimators.exact import ExactKMCC
lazy from fastkmcc.estimators.forecaster import KMCCForecaster
lazy from fastkmcc.estimators.loading import load
lazy from fastkmcc.estimators.recursive import RecursiveKMCC
lazy from fastkmcc.estimators.regressor import KMCCRegressor
lazy from fastkmcc.estimators.rff import RFFKMCC
lazy from fastkmcc.estimators.series_cleaning import clean_series
lazy from fastkmcc.studies.comparison import compare, plot_comparison

__version__ = "0.2.0"
__all__ = [
    "RFFKMCC",
    "ExactKMCC",
    "KMCCForecaster",
    "KMCCRegressor",
    "RecursiveKMCC",
    "clean_series",
    "compare",
    "datasets",
    "kernels",
    "load",
    "plot_comparison",
    "plotting",
    "reference",
    "schedules",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]  # Not `distributed`, so that `help` works without Dask.
