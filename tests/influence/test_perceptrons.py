from copy import deepcopy

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier, MLPRegressor

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import predictions
from poisonguard.influence import probing
from poisonguard.influence.engine import Fit
from poisonguard.influence.neural import base as network
from poisonguard.influence.neural import ekfac as network_curvature
from poisonguard.influence.neural import engine as networks
from poisonguard.influence.neural import mlp as perceptrons
from tests.influence.nonconvex_cases import MLP
from tests.influence.test_boosting import assert_close, rows
from tests.versions import SKLEARN

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CONVERGED = {"solver": "lbfgs", "tol": 1e-9, "max_iter": 2000, "random_state": 0}

needs_weights = pytest.mark.skipif(SKLEARN < (1, 7), reason="retraining needs sample_weight")


def retrained_changes(model, X, y, weights, new, removed, **settings):
    """(removed, new, outputs) from training on, with and without each row."""

    def without(row):
        further = deepcopy(model).set_params(warm_start=True, **settings)
        further.fit(X, y, sample_weight=weights * (np.arange(len(y)) != row))
        return predictions(further, new)

    return without(-1) - np.array([without(row) for row in removed])


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (MLPRegressor(activation="tanh"), 0),
        *([(MLPRegressor(activation="identity", loss="poisson"), 0)] if SKLEARN >= (1, 7) else []),
        (MLPClassifier(activation="logistic"), 2),
        (MLPClassifier(activation="tanh"), 3),
    ],
    ids=repr,
)
@needs_weights
def test_a_converged_network_agrees_with_retraining(model, classes):
    X, y, weights = rows(300, classes)
    model.set_params(hidden_layer_sizes=(3,), alpha=2, **CONVERGED).fit(X, y, sample_weight=weights)
    engine = perceptrons.build(Fit(model, Dataset.of(X, y, weights)))
    true = retrained_changes(model, X, y, weights, X[:30], range(12))
    assert_close(engine.changes(X[:30])(np.arange(12)), true, 0.1)


@needs_weights
def test_the_longest_steps_of_a_converged_network_are_solved_in_full():
    X, y, _ = rows(150, 3)
    model = MLPClassifier((5,), "tanh", alpha=0.3, **CONVERGED).fit(X, y)
    influence = Influence(model, X, y)
    highest = np.argsort(-influence.scores())[:20]
    true = retrained_changes(model, X, y, 1.0, X[:30], highest)
    errors = np.linalg.norm(influence._engine.changes(X[:30])(highest) - true, axis=(1, 2))
    assert np.median(errors / np.linalg.norm(true, axis=(1, 2))) < 0.05


@needs_weights
def test_a_smooth_network_that_stopped_early_agrees_with_further_training():
    X, y = load_digits(return_X_y=True)
    X, y, new = X[:400] / 16, y[:400], X[400:500] / 16
    model = MLPClassifier((24, 16), "tanh", max_iter=80, learning_rate_init=0.003, random_state=0)
    model.fit(X, y)
    x = new[[model.predict_proba(new).max(axis=1).argmin()]]
    local = Influence(model, X, y).local(x)[0]
    highest = np.argsort(-abs(local))[:40]
    # Adam restarts with full-sized steps, which at the first rate would jolt the weights.
    further = retrained_changes(model, X, y, 1.0, x, highest, max_iter=30, learning_rate_init=0.001)
    true = further[:, 0, model.predict(x)[0]]
    assert np.corrcoef(local[highest], true)[0, 1] > 0.9


@needs_weights
def test_a_relu_network_at_its_minimum_resists_removals_at_its_kinks(monkeypatch):
    X, y, _ = rows(400, 2)
    model = MLPClassifier((6,), alpha=1, **CONVERGED).fit(X, y)
    true = retrained_changes(model, X, y, 1.0, X[:50], range(50))[..., 1].T

    def error():
        return np.linalg.norm(Influence(model, X, y).local(X[:50])[:, :50] - true)

    with_kinks = error()
    monkeypatch.setattr(network, "KINK_BAND", 0)
    assert with_kinks < 0.8 * error()


def test_the_kronecker_form_follows_the_whole_matrix(monkeypatch):
    X, y, _ = rows(300, 3)
    model = MLPClassifier((30, 20), max_iter=60, random_state=0).fit(X, y)
    whole = Influence(model, X, y).local(X[:30])
    monkeypatch.setattr(network_curvature, "DENSE_DIRECTIONS", (200, 200))
    factored = Influence(model, X, y).local(X[:30])
    assert not np.allclose(factored, whole)
    assert_close(factored, whole, 0.1)


@pytest.mark.parametrize("classes", [0, 2])
def test_sampled_scores_follow_the_full_mean(classes, monkeypatch):
    X, y, _ = rows(1000, classes)
    influence = Influence((MLPClassifier if classes else MLPRegressor)(**MLP).fit(X, y), X, y)
    full = np.abs(influence.local(X)).mean(axis=0)
    monkeypatch.setattr(networks, "EXACT_WORK", 0)
    sampled, highest = influence.scores(), probing.top(full, 10)
    assert spearmanr(sampled, full).statistic > 0.99
    np.testing.assert_allclose(sampled[highest], full[highest], rtol=1e-4)


def test_sparse_rows_score_like_dense_ones():
    X, y, _ = rows(classes=2)
    X[X < 0] = 0
    model = MLPClassifier(**MLP).fit(X, y)
    dense, compressed = (Influence(model, each, y).scores() for each in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(compressed, dense, rtol=1e-4)


@needs_weights
def test_several_labels_a_row_agree_with_retraining():
    X, y, weights = rows(300, 2)
    y = np.c_[y, X[:, 2] + X[:, 3] ** 3 > 0]
    model = MLPClassifier((3,), "tanh", alpha=2, **CONVERGED).fit(X, y, sample_weight=weights)
    true = retrained_changes(model, X, y, weights, X[:30], range(8)).swapaxes(0, 1)
    assert_close(Influence(model, X, y, weights).local(X[:30])[:, :8], true, 0.1)


def test_a_subclass_is_declined():
    class Subclass(MLPRegressor):
        pass

    X, y, _ = rows()
    assert perceptrons.build(Fit(Subclass(**MLP).fit(X, y), Dataset.of(X, y))) is None
