"""What holds for every engine."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from poisonguard import Influence
from tests.influence import nonconvex_cases
from tests.influence.brute_force import fitted, make

CASES = {
    "least squares": (lm.LinearRegression, "exact"),
    "ridge": (lm.Ridge, "exact"),
    "ridge classifier": (lm.RidgeClassifier, "exact"),
    "kernel ridge": (lambda: KernelRidge(kernel="rbf"), "exact"),
    "neighbours classifier": (KNeighborsClassifier, "exact"),
    "neighbours regressor": (KNeighborsRegressor, "exact"),
    "logistic": (lm.LogisticRegression, "Newton"),
    "elastic net": (lambda: lm.ElasticNet(0.02), "Newton"),
    "Poisson": (lm.PoissonRegressor, "Newton"),
    "Huber": (lm.HuberRegressor, "Newton"),
    "squared hinge": (svm.LinearSVC, "Newton"),
    "hinge": (lambda: svm.LinearSVC(loss="hinge", max_iter=10**5, random_state=0), "support"),
    "LinearSVR": (lambda: svm.LinearSVR(max_iter=10**5, random_state=0), "support"),
    "SVC": (svm.SVC, "support"),
    "SVR": (svm.SVR, "support"),
    "one-vs-rest": (lambda: OneVsRestClassifier(lm.LogisticRegression()), "Newton"),
    "search": (lambda: GridSearchCV(lm.Ridge(), {"alpha": [1, 9]}, cv=2), "tuning held fixed"),
    "log target": (lambda: TransformedTargetRegressor(func=np.log, inverse_func=np.exp), "exact"),
    "refits": (GaussianNB, "refits"),
} | nonconvex_cases.CASES


@pytest.fixture(params=CASES, scope="module")
def case(request):
    """The estimator, a word of its engine's name, rows with two classes, and their analysis."""
    factory, word = CASES[request.param]
    X, y, _ = make(2 if is_classifier(factory()) else "number", rows=30)
    X.flags.writeable = y.flags.writeable = False
    return factory(), word, X, y, Influence(factory().fit(X, y), X, y)


def test_the_engine_is_named_and_scores_every_row(case):
    _, word, _, y, influence = case
    scores = influence.scores()
    assert word in influence.engine
    assert scores.shape == y.shape
    assert np.isfinite(scores).all() and scores.min() >= 0 and scores.max() > 0


def test_global_scores_are_the_mean_of_local_ones(case):
    _, _, X, y, influence = case
    for on, scores in [(X, influence.scores()), (X[:7] + 0.3, influence.scores(X[:7] + 0.3))]:
        local = influence.local(on)
        assert local.shape == (len(on), len(y))
        np.testing.assert_allclose(np.abs(local).mean(axis=0), scores, rtol=1e-3, atol=1e-7)


def test_a_local_score_does_not_depend_on_the_other_rows_asked_about(case):
    _, _, X, _, influence = case
    np.testing.assert_allclose(influence.local(X[3:4]), influence.local(X)[3:4], atol=1e-6)


def test_the_same_model_gives_the_same_scores_and_is_left_as_it_was(case):
    _, _, X, y, influence = case
    model = copy.deepcopy(influence.model)
    expected, before = model.predict(X), set(vars(model))
    np.testing.assert_array_equal(Influence(model, X, y).scores(), influence.scores())
    np.testing.assert_array_equal(model.predict(X), expected)
    assert set(vars(model)) == before


def test_an_analysis_can_be_pickled(case):
    _, _, X, _, influence = case
    restored = pickle.loads(pickle.dumps(influence))
    np.testing.assert_allclose(restored.local(X[:2]), influence.local(X[:2]))


def test_a_frame_through_a_pipeline_scores_like_the_array(case):
    estimator, word, X, y, influence = case
    frame = pd.DataFrame(X / 2, columns=list("abcd"), index=np.arange(len(y))[::-1])
    model = make_pipeline(FunctionTransformer(lambda f: f.to_numpy() * 2), estimator)
    piped = Influence(fitted(model, frame, y), frame, pd.Series(y, index=frame.index))
    assert word in piped.engine
    np.testing.assert_allclose(piped.scores(), influence.scores(), rtol=1e-3, atol=1e-7)


def test_three_named_classes(case):
    estimator, word, *_ = case
    if not is_classifier(estimator):
        pytest.skip("a regressor")
    X, y, _ = make(3, rows=30)
    y = y if "XGB" in type(estimator).__name__ else np.array(["ham", "jam", "spam"])[y]
    influence = Influence(fitted(estimator, X, y), X, y, norm=np.inf)
    local, scores = np.abs(influence.local(X[:1])[0]), influence.scores(X[:1])
    assert word in influence.engine
    assert scores.max() > 0 and (local <= scores * (1 + 1e-3) + 1e-7).all()


def test_a_row_of_no_weight_has_no_influence(case):
    estimator, word, X, y, _ = case
    if not has_fit_parameter(estimator, "sample_weight"):
        pytest.skip("takes no weights")
    weights = make(2, rows=30)[2] * (np.arange(30) != 4)
    influence = Influence(fitted(estimator, X, y, weights), X, y, weights)
    assert word in influence.engine
    assert influence.scores()[4] <= 1e-9 < influence.scores().max()


def test_sparse_rows_score_like_dense_ones(case):
    estimator, word, X, y, influence = case
    if not get_tags(estimator).input_tags.sparse or "XGB" in type(estimator).__name__:
        pytest.skip("takes no sparse rows, or reads them as missing values")
    X = sparse.csr_matrix(X)
    other = Influence(fitted(estimator, X, y), X, y)
    assert word in other.engine
    if np.allclose(other.model.predict(X), influence.model.predict(X.toarray()), atol=1e-3):
        np.testing.assert_allclose(other.scores(), influence.scores(), rtol=0.02, atol=1e-4)
