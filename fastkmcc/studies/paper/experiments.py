"""Each experiment takes a number of seeds and returns its table: medians and quartiles over the seeds."""

import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fastkmcc.arrays import FloatArray
from fastkmcc.datasets import NOISES, make_paper_problem, paper_curve
from fastkmcc.estimators.exact import ExactKMCC
from fastkmcc.estimators.online import OnlineKMCC
from fastkmcc.estimators.rff import RFFKMCC
from fastkmcc.evaluation.metrics import compute_rmse
from fastkmcc.online.optimizers import OPTIMIZERS
from fastkmcc.schedules import Constant, Power, PowerLog

EQUATION_4: dict[str, Any] = {"bandwidth": 1.0, "fit_intercept": False, "average": "last"}
PRINTED_SIGMA = 0.1
RATE_SIGMA = 2.0  # The corollary's schedules start at η = 1, which is stable only for σ above 1.
SKEWED_NOISE = stats.lognorm(0.8, scale=0.3)
SKEWED_MODE = 0.3 * np.exp(-(0.8**2))

_GRID = (np.arange(60)[:, None] + 0.5) / 20 - 1


@cache
def _make_population(noise: str) -> tuple[FloatArray, FloatArray]:
    """Return rows that represent the distribution: a grid of x, each with the same symmetric quantiles of the noise.

    On a random sample the best function would not be the true curve, and the gradient would have a floor.
    """
    sizes = np.quantile(np.abs(NOISES[noise](np.random.default_rng(0), 200_000)), (np.arange(12) + 0.5) / 12)
    X = np.repeat(_GRID[1::3], 2 * len(sizes), axis=0)
    return X, paper_curve(X) + np.tile(np.append(sizes, -sizes), len(_GRID) // 3)


def _compute_curve_rmse(model: OnlineKMCC) -> float:
    return compute_rmse(model.predict(_GRID) - paper_curve(_GRID))


def _make_checkpoints(last: int, count: int) -> FloatArray:
    return np.unique(np.geomspace(1, last, count).round().astype(int))


def _run_courses(model: OnlineKMCC, noise: str, sigma: float, at: FloatArray, seed_count: int) -> pd.DataFrame:
    """Return each seed's course, with ``gap = E(f*) − E(f_t)`` and the RMSE to the true curve."""
    X_test, y_test = _make_population(noise)
    errors = y_test - paper_curve(X_test)
    problems = (make_paper_problem(at[-1], noise, seed) for seed in range(seed_count))
    table = pd.concat(model.course(X, y, X_test, y_test, at, sigma) for X, y in problems)
    table["gap"] = np.exp(-((errors / sigma) ** 2)).mean() - table.pop("correntropy")
    table["rmse"] = np.sqrt(table["rmse"] ** 2 - np.mean(errors**2))  # Exact, as the noise sums to 0 at each x.
    return table


def _compute_quartiles(runs: Iterable[pd.DataFrame], by: list[str]) -> pd.DataFrame:
    groups = pd.concat(runs).groupby(by, sort=False)
    parts = (groups.quantile(level).add_suffix(suffix) for level, suffix in ((0.5, ""), (0.25, "_q25"), (0.75, "_q75")))
    return pd.concat(parts, axis=1).sort_index(axis=1).reset_index()


def measure_samples(seed_count: int) -> pd.DataFrame:
    """Figure 1: the first seed's samples, with the fit of all defaults."""
    tables = []
    for noise in NOISES:
        X, y = make_paper_problem(1000, noise, 0)
        fits = [ExactKMCC().fit(*make_paper_problem(1000, noise, seed)) for seed in range(seed_count)]
        low, middle, high = np.quantile([fit.predict(X) for fit in fits], [0.25, 0.5, 0.75], axis=0)
        columns = {"x": X[:, 0], "y": y, "curve": paper_curve(X), "fit": middle, "fit_q25": low, "fit_q75": high}
        tables.append(
            pd.DataFrame({"noise": noise, **columns, "rmse": np.median(list(map(_compute_curve_rmse, fits)))})
        )
    return pd.concat(tables)


def measure_convergence(seed_count: int) -> pd.DataFrame:
    """Figure 2, with the printed settings and with stable ones. The gap is always for the printed σ."""
    models = {
        "printed: η = 0.1, σ = 0.1": ExactKMCC(eta=0.1, sigma=PRINTED_SIGMA, **EQUATION_4),
        "stable: η = σ²/4, σ = 0.1": ExactKMCC(step=0.5, sigma=PRINTED_SIGMA, **EQUATION_4),
        "stable: η = σ²/4, σ = 1": ExactKMCC(step=0.5, sigma=1.0, **EQUATION_4),
        "kernel LMS, step 0.5": ExactKMCC(step=0.5, sigma=np.inf, **EQUATION_4),
        "all defaults": ExactKMCC(),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*stable limit")  # That the printed step is unstable is the finding.
        runs = [
            _run_courses(model, noise, PRINTED_SIGMA, _make_checkpoints(1000, 13), seed_count).assign(
                noise=noise, model=name
            )
            for noise in NOISES
            for name, model in models.items()
        ]
    return _compute_quartiles(runs, ["noise", "model", "t"])


def measure_rates(seed_count: int) -> pd.DataFrame:
    """The theorems bound the least mean gradient so far. Its exponent is fitted over the last two decades of t."""
    at, tables = _make_checkpoints(10_000, 17), []
    late = at >= 100

    def fit_exponent(values: Any) -> float:
        return float(np.polyfit(np.log(at[late]), np.log(np.asarray(values)[late]), 1)[0])

    claims: dict[str, tuple[Any, FloatArray]] = {
        f"t^(−1+ε), ε = {epsilon}": (Power(1.0, 1 - epsilon), at ** (epsilon - 1.0)) for epsilon in (0.1, 0.25, 0.4)
    }
    claims["t^(−½) log t"] = (PowerLog(1.0, 0.5), at**-0.5 * np.log(at))
    for name, (schedule, claimed) in claims.items():
        runs = _run_courses(
            ExactKMCC(eta=schedule, sigma=RATE_SIGMA, **EQUATION_4), "gaussian", RATE_SIGMA, at, seed_count
        )
        table = _compute_quartiles([runs.assign(schedule=name)], ["schedule", "t"])
        table["least_mean_gradient"] = runs.groupby("t")["gradient_norm"].mean().cummin().to_numpy()
        table["sum_of_eta"] = schedule(np.arange(1, at[-1] + 1)).cumsum()[at - 1]
        table["claimed_rate"] = claimed
        table["measured_exponent"] = fit_exponent(table["least_mean_gradient"])
        table["claimed_exponent"], table["theorem_1_exponent"] = (
            fit_exponent(claimed),
            -fit_exponent(table["sum_of_eta"]),
        )
        tables.append(table)
    return pd.concat(tables)


def measure_linear_phase(seed_count: int) -> pd.DataFrame:
    """Theorem 2c: a constant η of σ²/4, and of a fifth of that."""
    at, runs = np.unique(np.append(_make_checkpoints(10_000, 13), np.arange(10, 101, 15))), []
    for divisor in (4, 20):
        model = ExactKMCC(eta=Constant(RATE_SIGMA**2 / divisor), sigma=RATE_SIGMA, **EQUATION_4)
        runs.append(_run_courses(model, "skewed", RATE_SIGMA, at, seed_count).assign(eta=f"η = σ²/{divisor}"))
    return _compute_quartiles(runs, ["eta", "t"])


def measure_averages(seed_count: int) -> pd.DataFrame:
    """The three outputs. The suffix depends on the length of the run, so each length is a fit of its own."""
    rows = []
    for seed in range(seed_count):
        X, y = make_paper_problem(10_000, "outlier", seed)
        for average in ("last", "uniform", "suffix"):
            for t in (10, 30, 100, 300, 1000, 3000, 10_000):
                rows.append((average, t, _compute_curve_rmse(ExactKMCC(average=average).fit(X[:t], y[:t]))))
    return _compute_quartiles([pd.DataFrame(rows, columns=["average", "t", "rmse"])], ["average", "t"])


def measure_sigma_sweep(seed_count: int) -> pd.DataFrame:
    """The offset of the fit under skewed noise, beside the offset that maximises the population's correntropy."""
    rows = []
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 2, (50_000, 1))
        y = paper_curve(X) + SKEWED_NOISE.rvs(len(X), random_state=rng)
        for setting in (0.1, 0.15, 0.25, 0.4, 0.7, 1.2, 2.5, 5.0, "auto"):
            model = ExactKMCC(sigma=setting, step=0.15).fit(X, y)
            rows.append((str(setting), model.sigma_, np.median(model.predict(_GRID) - paper_curve(_GRID))))
    table = _compute_quartiles([pd.DataFrame(rows, columns=["setting", "sigma", "offset"])], ["setting"])
    offsets, noise = np.linspace(0, 0.5, 501), SKEWED_NOISE.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    table["best_offset"] = [
        offsets[np.exp(-(((noise - offsets) / size) ** 2)).sum(axis=0).argmax()] for size in table["sigma"]
    ]
    return table.assign(mode=SKEWED_MODE, mean=SKEWED_NOISE.mean())


def measure_optimizers(seed_count: int) -> pd.DataFrame:
    """The five optimisers, each with its default step."""
    models = {name: RFFKMCC(optimizer=name, n_components=256) for name in OPTIMIZERS}
    at = _make_checkpoints(5000, 12)
    runs = (
        _run_courses(model, "outlier", PRINTED_SIGMA, at, seed_count).assign(optimizer=name)
        for name, model in models.items()
    )
    return _compute_quartiles(runs, ["optimizer", "t"])
