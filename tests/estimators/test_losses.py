"""The loss of each row is the estimator's own, by scikit-learn's metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import linear_model as linear
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.losses import row_losses, row_weights
from poisonguard.estimators.predictions import predictions
from tests.guard.helpers import table


def mean_loss(model, X, y, weights=None):
    data = Dataset.of(X, y, weights)
    losses = row_losses(model, data, predictions(model, X))
    return np.average(losses, weights=row_weights(model, data, y))


@pytest.mark.parametrize(
    ("model", "metric", "factor"),
    [
        (linear.Ridge(), metrics.mean_squared_error, 1),
        (linear.PoissonRegressor(), metrics.mean_poisson_deviance, 2),
        (linear.GammaRegressor(), metrics.mean_gamma_deviance, 2),
        (linear.TweedieRegressor(power=1.3), partial(metrics.mean_tweedie_deviance, power=1.3), 2),
        (linear.HuberRegressor(), metrics.mean_absolute_error, 2),
        (
            HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=5),
            partial(metrics.mean_pinball_loss, alpha=0.9),
            1,
        ),
        (
            TransformedTargetRegressor(linear.Ridge(), func=np.log1p, inverse_func=np.expm1),
            metrics.mean_squared_log_error,
            1,
        ),
    ],
)
def test_regressors(model, metric, factor):
    X, y, _ = table(200, "regression")
    y = np.exp(y / 4)
    model = make_pipeline(model).fit(X, y)
    assert factor * mean_loss(model, X, y) == pytest.approx(metric(y, model.predict(X)))


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_class_and_sample_weights_enter_the_log_loss():
    X, _, score = table(300)
    y, weights = np.where(score + 3 * X["h"] > 3, "rare", "usual"), np.linspace(1, 3, 300)
    model = linear.LogisticRegression(class_weight="balanced", C=0.01).fit(X, y, weights)
    both = weights * compute_sample_weight("balanced", y)
    expected = metrics.log_loss(y, model.predict_proba(X), sample_weight=both)
    assert mean_loss(model, X, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_decision_function_has_the_hinge_loss(task):
    X, y, _ = table(300, task)
    model = LinearSVC().fit(X, y)
    assert mean_loss(model, X, y) == pytest.approx(
        metrics.hinge_loss(y, model.decision_function(X))
    )
