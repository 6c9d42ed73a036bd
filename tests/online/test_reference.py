"""The compiled recursions against their numpy references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from fastkmcc import RFFKMCC, ExactKMCC, datasets, kernels, reference
from fastkmcc.backends.cpu import work_queue
from fastkmcc.schedules import Constant, Power, PowerLog
from tests.problems import laplacian, make_contaminated_data

SEEDED = settings(max_examples=60, deadline=None, derandomize=True, database=None)
TOLERANCES = {"float64": 1e-10, "float32": 1e-3}
STATIONARY = ["gaussian", "exponential", "matern32", "matern52"]
SHARED_OPTIONS = {
    "sigma": st.sampled_from([2.0, np.inf]),
    "average": st.sampled_from(["last", "uniform", "suffix", 7.5]),
    "forgetting": st.sampled_from([0.0, 0.01]),
}
RUNS = {
    "row_count": st.sampled_from([1, 5, 31, 65, 259, 613]),
    "n_features": st.sampled_from([1, 2, 8, 9, 67]),
    "dtype": st.sampled_from(list(TOLERANCES)),
    "n_jobs": st.sampled_from([1, 2]),
    "is_weighted": st.booleans(),
    "schedule": st.sampled_from([float, Constant, Power, PowerLog]),
}


def assert_matches(model, expected, X, y, weights):
    tolerances = {"rtol": 0, "atol": TOLERANCES[model.dtype] * max(1, np.abs(expected.prior).max())}
    if model.average != "suffix":
        np.testing.assert_allclose(model.run(X, y, weights), expected.prior, **tolerances)
        np.testing.assert_allclose(model.coef_, expected.coef, **tolerances)
    np.testing.assert_allclose(model.fit(X, y, weights).coef_, expected.coef, **tolerances)
    np.testing.assert_allclose(model.predict(X[::3] + 0.1), expected.predict(X[::3] + 0.1), **tolerances)


def make_problem(row_count, n_features, is_weighted):
    X, y = make_contaminated_data(max(row_count, 2), n_features, seed=row_count)
    weights = np.random.default_rng(0).uniform(0.1, 3, row_count) if is_weighted else None
    return X[:row_count], y[:row_count], weights, np.sqrt(n_features) * np.linspace(1, 2, n_features)


@SEEDED
@given(
    kernel=st.sampled_from([*STATIONARY, "linear", "polynomial"]),
    options=st.fixed_dictionaries(
        {**SHARED_OPTIONS, "merge_radius": st.sampled_from([None, 0.6]), "window": st.sampled_from([None, 1, 70])}
    ),
    **RUNS,
)
def test_exact_matches_reference(kernel, options, row_count, n_features, dtype, n_jobs, is_weighted, schedule):
    X, y, weights, bandwidth = make_problem(row_count, n_features, is_weighted)
    options |= {"bandwidth": bandwidth, "step": schedule(0.4 if kernel in STATIONARY else 0.03)}
    compiled_kernel, reference_kernel = (
        (kernels.Polynomial(2, 0.5), reference.polynomial(2, 0.5)) if kernel == "polynomial" else [kernel] * 2
    )
    model = ExactKMCC(compiled_kernel, **options, fit_intercept=False, dtype=dtype, n_jobs=n_jobs)
    assert_matches(
        model, reference.exact(X, y, kernel=reference_kernel, sample_weight=weights, **options), X, y, weights
    )


@SEEDED
@given(
    kernel=st.sampled_from(STATIONARY),
    n_components=st.sampled_from([7, 64, 131, 300]),
    options=st.fixed_dictionaries(SHARED_OPTIONS),
    **RUNS,
)
def test_rff_matches_reference(
    kernel, n_components, options, row_count, n_features, dtype, n_jobs, is_weighted, schedule
):
    X, y, weights, bandwidth = make_problem(row_count, n_features, is_weighted)
    options |= {"bandwidth": bandwidth, "step": schedule(0.4)}
    model = RFFKMCC(kernel, n_components=n_components, **options, fit_intercept=False, dtype=dtype, n_jobs=n_jobs)
    options |= {"features": (model.fit(X, y).frequencies_, model.phases_), "amplitudes": model.amplitudes_}
    model = RFFKMCC(**model.get_params())
    assert_matches(model, reference.rff(X, y, sample_weight=weights, **options), X, y, weights)


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop", "adam", "amsgrad"])
def test_optimizers_match_reference(optimizer):
    X, y = make_contaminated_data(300)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(77, 3)), rng.uniform(0, 7, 77)
    options = {"features": features, "optimizer": optimizer, "bandwidth": 1.5, "sigma": 30.0, "step": 0.01}
    expected = reference.rff(X, y, **options)
    # The implementations differ only in ε, which here is relative to the targets' spread.
    np.testing.assert_allclose(
        RFFKMCC(**options, fit_intercept=False, average="last").fit(X, y).coef_, expected.coef, atol=1e-5
    )


def compute_uncompilable_kernel(x, u):
    return np.exp(-cdist([x], [u], "cityblock").item())


@pytest.mark.parametrize("function", [laplacian, compute_uncompilable_kernel])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_user_kernel_matches_reference(function, dtype):
    X, y = make_contaminated_data(140)
    options = {"bandwidth": 2.0, "sigma": 2.0, "step": 0.5, "average": "uniform"}
    expected = reference.exact(X, y, kernel=lambda U, x: np.exp(-np.abs(U - x).sum(axis=1)), **options)
    assert_matches(ExactKMCC(function, **options, fit_intercept=False, dtype=dtype), expected, X, y, None)


@pytest.mark.parametrize("n_features", [3, 40])
def test_thread_count_does_not_change_the_model(n_features, parallel_loops):
    X, y = make_contaminated_data(2503, n_features)
    for estimator_class in (ExactKMCC, RFFKMCC):
        parallel_loops.clear()
        np.testing.assert_array_equal(*(estimator_class(n_jobs=n_jobs).fit(X, y).predict(X) for n_jobs in (1, 2)))
        assert parallel_loops


def test_thread_timeout_loses_no_row(monkeypatch, parallel_loops):
    X, y = make_contaminated_data(20_000)
    create_queue = work_queue.create_queue
    monkeypatch.setattr(work_queue, "create_queue", lambda thread_count, work=0: create_queue(thread_count, -(10**10)))
    np.testing.assert_array_equal(*(RFFKMCC(n_jobs=n_jobs).fit(X, y).coef_ for n_jobs in (1, 2)))
    assert parallel_loops


def test_threads_stop_at_a_change_and_at_divergence(parallel_loops):
    X, y = make_contaminated_data(20_000)
    y[7001:] += 30
    np.testing.assert_array_equal(*(RFFKMCC(n_jobs=n_jobs).run(X, y) for n_jobs in (1, 2)))
    assert parallel_loops
    messages = set()
    for n_jobs in (1, 2):
        with pytest.warns(UserWarning, match="stable limit"), pytest.raises(ValueError, match="diverged") as failure:
            RFFKMCC(step=5.0, sigma=np.inf, n_jobs=n_jobs).fit(X, y)
        messages.add(str(failure.value))
    assert len(messages) == 1


@pytest.mark.parametrize("options", [{}, {"average": 40, "forgetting": 0.001}, {"average": "last", "sigma": 1.0}])
def test_one_feature_surrogate_gives_the_exact_coefficients(options):
    X, y = make_contaminated_data(3000, 1)
    surrogate_model = ExactKMCC(bandwidth=0.3, **options).fit(X, y)
    exact_model = ExactKMCC(bandwidth=0.3, **options).fit(np.column_stack([X, np.zeros(len(X))]), y)
    np.testing.assert_allclose(surrogate_model.coef_, exact_model.coef_, rtol=0, atol=1e-11)
    np.testing.assert_array_equal(surrogate_model.centers_, X)


def test_one_feature_surrogate_is_exempt_from_the_work_limit():
    X, y = make_contaminated_data(3_000_000, 1)
    assert ExactKMCC().fit(X, y).predict([[1.0]]) == pytest.approx(np.sin(1) + 0.5, abs=0.01)


def test_equation_4_term_for_term():
    X, y = datasets.make_paper_problem(12, random_state=3)
    X, y, eta, sigma = X / 4, y / 10, 0.1, 0.1
    coef = []
    for t in range(len(y)):
        error = y[t] - sum(c * np.exp(-((X[t, 0] - X[j, 0]) ** 2) / 2) for j, c in enumerate(coef))
        coef.append(eta * 2 / sigma**2 * np.exp(-(error**2) / sigma**2) * error)
    model = ExactKMCC(eta=eta, sigma=sigma, bandwidth=1, fit_intercept=False, average="last")
    with pytest.warns(UserWarning, match="stable limit"):
        model.fit(X, y)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-9, atol=1e-300)
