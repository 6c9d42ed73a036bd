"""The stream estimators in river's pipelines."""

import numpy as np
import pytest
from river import compat, compose, evaluate, metrics, preprocessing

from fastkmcc import RFFKMCC, ExactKMCC, RecursiveKMCC
from fastkmcc.compat import RiverRegressor
from tests.problems import make_smooth_data


@pytest.mark.parametrize("adapter", [RiverRegressor, compat.convert_sklearn_to_river])
@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC, RecursiveKMCC])
def test_progressive_score_equals_that_of_run(estimator_class, adapter):
    X, y, _ = make_smooth_data(150)
    dataset = [({"a": a, "b": b, "c": c}, target) for (a, b, c), target in zip(X.tolist(), y.tolist(), strict=True)]
    pipeline = compose.FuncTransformer(dict) | adapter(estimator_class())
    score = evaluate.progressive_val_score(dataset, pipeline, metrics.MAE())
    assert score.get() == pytest.approx(np.abs(estimator_class().run(X, y) - y).mean())


def test_pipeline_with_new_keys_learns_and_clones_unfitted():
    X, y, _ = make_smooth_data(600)
    dataset = [({"a": a, "b": b, "sign": str(c > 0)}, target + (c > 0)) for (a, b, c), target in zip(X, y, strict=True)]
    encoder = (compose.Select("a", "b") | preprocessing.StandardScaler()) + (
        compose.Select("sign") | preprocessing.OneHotEncoder()
    )
    pipeline = encoder | RiverRegressor(RecursiveKMCC())
    assert evaluate.progressive_val_score(dataset, pipeline, metrics.MAE()).get() < 0.15
    assert pipeline.clone().predict_one(dataset[0][0]) == 0
