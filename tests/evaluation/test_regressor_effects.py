import numpy as np
import pandas as pd

from fastkmcc import KMCCRegressor
from tests.problems import add_spikes, compute_rmse

TERMS = {
    "wave": lambda x: np.sin(2 * x),
    "parabola": lambda x: 0.5 * x**2,
    "line": lambda x: 0.6 * x,
    "kink": lambda x: np.maximum(x, 0),
    "site": lambda x: x.map({"a": -1.0, "b": 0.0, "c": 0.7}),
}


def test_effects_of_an_additive_problem_are_within_a_tenth_of_the_true_terms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (800, 4)), columns=list(TERMS)[:4]).assign(site=rng.choice(list("abc"), 800))
    y = sum(term(X[name]) for name, term in TERMS.items()).to_numpy() + rng.normal(0, 0.2, len(X))
    effects = KMCCRegressor().fit(X, add_spikes(y, 0.05)[0]).compute_effects(X)
    errors = {}
    for name, curve in effects.groupby("feature"):
        expected = TERMS[name](curve["value"].infer_objects()) - TERMS[name](X[name]).mean()
        errors[name] = compute_rmse(curve["effect"], expected) / compute_rmse(expected, 0)
    assert errors.keys() == TERMS.keys()
    assert max(errors.values()) < 0.1, errors
