import numpy as np
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import close, regression

from jaxmetrics import sklearn as ours


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet", "QuantileRegressor", "NeuralNet"])
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("state", [None, np.random.RandomState(0)])
def test_any_random_state_that_scikit_learn_takes(rng, state):
    X, y = regression(rng, 100, 3, constant=False)
    assert ours.NeuralNet(2, random_state=state).fit(X, y).score(X, y) > 0.5


def test_a_grid_search_over_a_pipeline_equals_scikit_learns(rng):
    X, y = regression(rng, 100, 6, constant=False)
    mine = GridSearchCV(make_pipeline(StandardScaler(), ours.Lasso()), {"lasso__lam": [0.01, 0.1, 1]}).fit(
        X, y
    )
    peer = make_pipeline(StandardScaler(), linear_model.Lasso(tol=1e-12))
    theirs = GridSearchCV(peer, {"lasso__alpha": [0.01, 0.1, 1]}).fit(X, y)
    close(mine.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], 1e-7)
    close(
        ours.QuantileRegressor(0.3).fit(X, y).coef_,
        linear_model.QuantileRegressor(quantile=0.3, alpha=0).fit(X, y).coef_,
        1e-7,
    )
