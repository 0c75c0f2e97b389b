"""Many rows and many columns, where the curvature is approximate."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier

from poisonguard.influence.linear import hessian as curvature
from poisonguard.influence.linear import objectives
from poisonguard.influence.svm import engine as svms
from tests.influence import brute_force
from tests.influence.test_boosting import assert_close
from tests.influence.test_newton import TIGHT, analysed, assert_faithful

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")
LOGISTIC = lm.LogisticRegression(solver="newton-cg", tol=1e-7)


@pytest.fixture(autouse=True)
def _nothing_is_factored(monkeypatch):
    monkeypatch.setattr(curvature, "LARGEST", 100)


def words(classes, rows=1700, columns=900):
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((rows, columns)) < 2 / np.arange(4, columns + 4), dtype=float)
    leaning = X @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))
    return X * 0.3**0.5, leaning.argmax(axis=1)


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [(LOGISTIC, 2), (LOGISTIC, 3), (OneVsRestClassifier(LOGISTIC), 3), (svm.LinearSVC(**TIGHT), 2)],
    ids=str,
)
def test_scores_on_the_training_rows(estimator, classes):
    X, y = words(classes)
    influence = analysed(estimator, X, y)
    scores = influence.scores()
    rows = np.r_[np.argsort(-scores)[:20], np.flatnonzero(scores)[:20]]
    assert "approximate curvature" in influence.engine
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows))


def test_local_and_global_scores_on_new_rows():
    X, y = words(2, rows=3000)
    X, y, new, rows = X[:1500], y[:1500], X[1500:], np.arange(20)
    influence = analysed(LOGISTIC, X, y)
    true = brute_force.changes(LOGISTIC, X, y, on=new, rows=rows)[..., 1]
    assert_close(influence.local(new[:100])[:, rows], true[:, :100].T, 0.1)
    assert_faithful(influence.scores(new)[rows], np.abs(true).mean(axis=1))


def test_local_scores_never_make_all_their_rows_dense():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(sparse.random_array((300, 40_000), density=0.005, random_state=rng))
    influence, new = analysed(LOGISTIC, X, np.arange(300) % 2), sparse.vstack([X] * 4)
    tracemalloc.start()
    influence.local(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(new.shape) / 2


@pytest.mark.parametrize("largest", [2048, 100], ids=["exact", "approximate"])
def test_a_hinge_with_too_many_rows_on_the_margin_is_rounded(largest, monkeypatch):
    monkeypatch.setattr(curvature, "LARGEST", largest)
    for module in (objectives, svms):
        monkeypatch.setattr(module, "MOST_ON_MARGIN", 100)
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((800, 3000)) < 8 / np.arange(20, 3020), dtype=float)
    y = X @ rng.normal(size=3000) + rng.logistic(size=800) > 0
    estimator = svm.LinearSVC(loss="hinge", C=0.03, tol=1e-7, max_iter=10**5, random_state=0)
    influence = analysed(estimator, X, y)
    scores, margins = influence.scores(), np.where(y, 1, -1) * influence.model.decision_function(X)
    assert "rounded hinge" in influence.engine
    assert ("approximate" in influence.engine) == (largest == 100)
    assert (margins > 1.05).any() and not scores[margins > 1.05].any()
    rows = np.r_[np.argsort(-scores)[:20], np.flatnonzero(scores)[:40]]
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows), 0.97)
