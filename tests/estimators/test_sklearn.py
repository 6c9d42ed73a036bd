import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from fastkmcc import RFFKMCC, ExactKMCC, RecursiveKMCC


@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC, RecursiveKMCC])
def test_estimator_checks(estimator_class):
    expected = {"check_sample_weight_equivalence_on_dense_data": "the order of rows matters"}
    check_estimator(estimator_class(), expected_failed_checks=expected, on_skip=None)
    check_dataframe_column_names_consistency(estimator_class.__name__, estimator_class())


@pytest.mark.parametrize("estimator_class", [ExactKMCC, RFFKMCC])
def test_search_over_a_pipeline_in_two_processes(estimator_class):
    X, y = make_friedman1(400, random_state=0)
    pipeline = make_pipeline(StandardScaler(), estimator_class())
    name = f"{estimator_class.__name__.lower()}__step"
    search = GridSearchCV(pipeline, {name: [1e-4, 1.0]}, n_jobs=2, cv=2).fit(X, y)
    assert search.best_params_ == {name: 1.0}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    np.testing.assert_array_equal(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))
