"""The paper's problem, its two quantities, and the study that tests its claims."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.kernel_approximation import RBFSampler

from fastkmcc import RFFKMCC, ExactKMCC
from fastkmcc.cli import main
from fastkmcc.datasets import NOISES, make_paper_problem, paper_curve
from tests.problems import compute_rmse, make_contaminated_data, make_smooth_data

GRID = np.linspace(-1, 2, 300)[:, None]


@pytest.mark.parametrize(
    ("noise", "variance"), [("gaussian", 0.01), ("outlier", 0.009 + 0.1 / 3), ("skewed", 0.08), ("gmm", 0.035)]
)
def test_noises(noise, variance):
    X, y = make_paper_problem(200_000, noise, 0)
    assert np.mean((y - X[:, 0] * (1 - X[:, 0])) ** 2) == pytest.approx(variance, rel=0.02)
    assert (X.min(), X.max()) == pytest.approx((-1, 2), abs=1e-3)


@pytest.mark.parametrize("outlier_rate", [0, 0.1])
@pytest.mark.parametrize("noise", NOISES)
def test_defaults_find_the_curve(noise, outlier_rate):
    errors = []
    for seed in range(20):
        X, y = make_paper_problem(1000, noise, seed)
        rng = np.random.default_rng(seed + 99)
        y += (rng.random(1000) < outlier_rate) * rng.choice([-1, 1], 1000) * rng.uniform(5, 20, 1000)
        errors.append(compute_rmse(ExactKMCC().fit(X, y).predict(GRID), paper_curve(GRID)))
    assert np.median(errors) <= (0.05 if noise == "skewed" else 0.04)


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop", "adam", "amsgrad"])
def test_default_steps_work_in_any_units(optimizer):
    X, y = make_paper_problem(2000, "outlier")
    plain, scaled = (RFFKMCC(optimizer=optimizer).fit(X, y * unit).predict(GRID) / unit for unit in (1, 1e-7))
    assert compute_rmse(plain, paper_curve(GRID)) < 0.05
    np.testing.assert_allclose(scaled, plain, atol=1e-6)


@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_rff_gap_to_exact(n_features):
    X, y, _ = make_smooth_data(600, n_features)
    options = {"bandwidth": 1.0, "sigma": 2.0, "step": 0.5}
    exact = ExactKMCC(**options).fit(X, y).predict(X)

    def compute_gap(models):
        return np.mean([compute_rmse(model.fit(X, y).predict(X), exact) for model in models])

    gaps = {
        size: compute_gap(RFFKMCC(n_components=size, random_state=s, **options) for s in range(12))
        for size in (64, 256, 1024)
    }
    assert gaps[1024] <= gaps[64] / 4
    for size, gap in gaps.items():
        samplers = (RBFSampler(gamma=0.5, n_components=size, random_state=s).fit(X) for s in range(12))
        assert gap <= 0.7 * compute_gap(
            RFFKMCC(features=(s.random_weights_.T, s.random_offset_), **options) for s in samplers
        )


@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC])
def test_gradient_norm_is_a_finite_difference_of_correntropy(estimator_class):
    X, y = make_contaminated_data(300)
    model = estimator_class(bandwidth=1.0, sigma=0.7).fit(X[:100], y[:100])
    if estimator_class is ExactKMCC:
        gram = np.exp(-cdist(X, X, "sqeuclidean") / 2)
    else:
        z = np.cos(X @ model.frequencies_.T + model.phases_) * model.amplitudes_
        gram = z @ z.T
    errors = y - model.predict(X)
    assert model.correntropy(X, y) == pytest.approx(np.exp(-(errors**2) / 0.49).mean())
    # Moving f along its gradient is moving y the other way.
    gradient = gram @ (2 / 0.49 * errors * np.exp(-(errors**2) / 0.49)) / len(y)
    slope = (model.correntropy(X, y - 1e-5 * gradient) - model.correntropy(X, y + 1e-5 * gradient)) / 2e-5
    assert model.gradient_norm(X, y) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("model", [ExactKMCC(), RFFKMCC(sigma=1.0)])
def test_course_equals_learning_each_prefix(model):
    X, y = make_contaminated_data(400)
    for t, correntropy, gradient_norm, _ in model.course(X, y, X[:50], y[:50], at=[3, 100, 400]).itertuples(
        index=False
    ):
        prefix = clone(model).partial_fit(X[:t], y[:t])
        assert correntropy == pytest.approx(prefix.correntropy(X[:50], y[:50]))
        assert gradient_norm == pytest.approx(prefix.gradient_norm(X[:50], y[:50]))


def test_command_writes_every_figure_with_its_numbers(tmp_path):
    main(["paper", "--out", str(tmp_path), "--seeds", "2"])
    assert len(list(tmp_path.glob("*.png"))) == len(list(tmp_path.glob("*.csv"))) == 7
    last = pd.read_csv(tmp_path / "figure2_convergence.csv").query("t == 1000").groupby("model")["rmse"].mean()
    assert last["all defaults"] < last["kernel LMS, step 0.5"] < 0.5 < last["printed: η = 0.1, σ = 0.1"]
    offsets = pd.read_csv(tmp_path / "sigma.csv", index_col="setting")["offset"]
    assert offsets["0.15"] < 0.22 < offsets["auto"] < offsets["5.0"] == pytest.approx(0.3 * np.exp(0.32), abs=0.02)
