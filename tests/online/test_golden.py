"""Another toolbox's outputs (the Kernel Adaptive Filtering Toolbox, by Steven Van Vaerenbergh)."""

import json

import numpy as np
import pytest

import fastkmcc
from fastkmcc.schedules import Power


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
@pytest.mark.parametrize("name", ["airfoil", "mackey_glass", "parabola"])
def test_golden_cases(shared, name, dtype, tolerance):
    golden = json.loads((shared / "golden" / f"{name}.json").read_text())
    assert golden["cases"]
    for label, case in golden["cases"].items():
        parameters = dict(case["params"], sigma=float(case["params"]["sigma"]), dtype=dtype)
        if "step_power" in parameters:
            parameters["step"] = Power(parameters["step"], parameters.pop("step_power"))
        model = getattr(fastkmcc, case["estimator"])(**parameters, fit_intercept=False, average="last")
        tolerances = {"rtol": 0, "atol": tolerance, "err_msg": label}

        np.testing.assert_allclose(model.run(golden["X"], golden["y"]), case["prior"], **tolerances)
        np.testing.assert_allclose(model.predict(golden["X_test"]), case["test"], **tolerances)
        np.testing.assert_allclose(
            model.fit(golden["X"], golden["y"]).predict(golden["X_test"]), case["test"], **tolerances
        )
        assert getattr(model, "n_centers_", None) == case.get("n_centers")
