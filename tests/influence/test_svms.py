"""Support vector machines come close to real refits."""

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from poisonguard import Influence
from poisonguard.influence import sampling
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make
from tests.influence.test_newton import TIGHT, analysed, assert_faithful

MARGINS = [
    (svm.SVC(gamma=0.2, tol=1e-7), 2),
    (svm.SVC(kernel="poly", gamma=0.2, coef0=1, class_weight="balanced", tol=1e-7), 2),
    (svm.SVC(gamma=0.2, class_weight={2: 2}, tol=1e-7), 3),
    (svm.SVC(kernel="linear", decision_function_shape="ovo", tol=1e-7), 4),
    (svm.SVR(gamma=0.2, tol=1e-7), "number"),
    (svm.LinearSVC(**TIGHT), 2),
    (svm.LinearSVC(penalty="l1", intercept_scaling=3, **TIGHT), 2),
    (svm.LinearSVC(class_weight={0: 2}, **TIGHT), 3),
    (svm.LinearSVC(loss="hinge", intercept_scaling=2, **TIGHT), 2),
    (svm.LinearSVC(loss="hinge", class_weight="balanced", **TIGHT), 3),
    (svm.LinearSVR(epsilon=0.1, **TIGHT), "number"),
    (svm.LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive", **TIGHT), "number"),
]


@pytest.mark.parametrize(("estimator", "kind"), MARGINS, ids=str)
def test_support_vector_machines(estimator, kind):
    X, y, weights = make(kind, rows=60)
    scores = analysed(estimator, X, y, weights).scores()
    truth = brute_force.scores(estimator, X, y, weights)
    assert_faithful(scores[scores > 0], truth[scores > 0], correlation=0.97)
    if getattr(estimator, "class_weight", None) != "balanced":
        idle = truth < 1e-5 * truth.max()  # A few support vectors are, too: others take over.
        assert idle[scores == 0].all() and (scores[idle] < 1e-2 * truth.max()).all()


@pytest.mark.parametrize(
    "estimator", [svm.SVC(gamma=0.2, tol=1e-6), svm.LinearSVC(loss="hinge", **TIGHT)], ids=str
)
def test_support_vectors_far_from_the_margin(estimator):
    X, y, _ = make(2, rows=600, columns=6)
    scores = analysed(estimator, X, y).scores()
    rows = np.flatnonzero(scores)[:30]
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows), 0.97)
    if hasattr(estimator, "kernel"):
        assert set(np.flatnonzero(scores)) <= set(fitted(estimator, X, y).support_)


@pytest.mark.parametrize(
    ("estimator", "columns"),
    [(svm.SVR(gamma=0.05, tol=1e-6), 20), (svm.SVR(gamma=0.3, tol=1e-6), 3)],
    ids=["most rows on the margin", "few rows on the margin"],
)
def test_many_support_vectors_are_solved_only_as_closely_as_needed(estimator, columns):
    X, y, _ = make("number", rows=700, columns=columns)
    scores = analysed(estimator, X, y).scores()
    rows = np.r_[np.argsort(-scores)[:20], np.flatnonzero(scores)[:20]]
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows), 0.97)


@pytest.mark.parametrize("rows", [60, 61])
@pytest.mark.parametrize("kind", [svm.SVC, svm.SVR])
def test_a_machine_with_no_row_on_its_margin_takes_the_middle_intercept(kind, rows):
    X, y, _ = make("number", rows=rows)
    y = y > np.median(y) if kind is svm.SVC else 100 * y
    estimator = kind(C=0.01, gamma=0.2, tol=1e-9)
    scores, truth = analysed(estimator, X, y).scores(), brute_force.scores(estimator, X, y)
    np.testing.assert_allclose(scores[scores > 0], truth[scores > 0], rtol=0.05)


def test_a_linear_svr_that_stopped_short_is_scored_at_its_minimum():
    X, y, _ = make("number", rows=1500, columns=3)
    with pytest.warns(ConvergenceWarning):
        model = svm.LinearSVR(epsilon=0.05, max_iter=100, random_state=0).fit(X, y)
    influence, rows = Influence(model, X, y), np.arange(40)
    assert "dual" in influence.engine
    estimator = svm.LinearSVR(epsilon=0.05, random_state=0, **TIGHT)
    truth = brute_force.scores(estimator, X, y, rows=rows)
    assert_faithful(influence.scores()[rows], truth, correlation=0.97)


def test_a_linear_svr_that_fits_many_rows_perfectly_leans_on_none():
    X, y = make("number", rows=1500)[0], np.zeros(1500)
    assert not analysed(svm.LinearSVR(), X, y).scores().any()


def assert_highest_are_right(estimator, X, y):
    scores = analysed(estimator, X, y).scores()
    rows = np.argsort(-scores)[:10]
    np.testing.assert_allclose(scores[rows], brute_force.scores(estimator, X, y, rows=rows), 0.1)


def test_a_smooth_kernel_with_a_large_c_and_many_copies_of_one_row(shared):
    frame = pd.read_parquet(shared / "data/tables/mammography.parquet").sample(3000, random_state=0)
    y = frame.pop("calcification").to_numpy(str)
    assert_highest_are_right(svm.SVC(C=10, gamma=0.01, tol=1e-6), scale(frame), y)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_rare_categories_that_scaling_has_made_large(kernel):
    X, y, _ = make(2, rows=600)
    X = scale(np.c_[X, np.arange(600)[:, None] // 3 == np.arange(20)])
    assert_highest_are_right(svm.SVC(C=0.1, kernel=kernel, gamma=0.05, tol=1e-6), X, y)


def test_votes_among_many_rows_are_sampled_where_they_turn(monkeypatch):
    X, y, _ = make(4, rows=1500)
    influence = analysed(svm.SVC(gamma=0.2), X, y)
    full = influence.scores()
    monkeypatch.setattr(sampling, "count_probes", lambda cells: 200)
    monkeypatch.setattr(sampling, "MOST_GROWTH", 1)
    by_importance = np.abs(influence.scores(X.copy()) - full).sum()
    evenly = sampling.mean_shift(influence._engine, influence._fit, X, np.flatnonzero(full))
    assert 0 < by_importance < np.abs(evenly - full).sum() / 2
