"""Estimates for models that combine others, where `threshold="auto"` allows estimates."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard import Influence, PoisonGuard
from poisonguard.data.dataset import Dataset
from poisonguard.estimators import removal
from poisonguard.estimators.predictions import distance, predictions
from tests.guard.helpers import table

TIGHT = LogisticRegression(solver="newton-cholesky", tol=1e-10)
LINES = [("ridge", Ridge(30)), ("line", LinearRegression())]
VOTERS = [("logistic", TIGHT), ("near", KNeighborsClassifier()), ("ridge", RidgeClassifier())]


def quick(model, X, y):
    return Influence.of(model.fit(X, y), Dataset.of(X, y), quick=True)


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (ensemble.VotingRegressor(LINES, weights=[3, 1]), "regression"),
        (ensemble.VotingClassifier(VOTERS[:2], voting="soft"), "multiclass"),
        (ensemble.VotingClassifier(VOTERS), "binary"),
        (TunedThresholdClassifierCV(TIGHT, cv=2, thresholds=3), "binary"),
    ],
)
def test_where_the_wrapper_learns_nothing_the_estimate_is_the_refit(model, task):
    X, y, _ = table(40, task)
    y = y if task == "regression" else np.array(list("cab"))[y]
    influence = quick(model, X := X.to_numpy(), y)
    assert "refits" not in influence.engine
    refits = (clone(model).fit(np.delete(X, row, axis=0), np.delete(y, row)) for row in range(40))
    changes = np.array([predictions(model, X) - predictions(each, X) for each in refits])
    truth = distance(changes, influence.output).mean(axis=1)
    np.testing.assert_allclose(influence.scores(), truth, atol=0.02 * truth.max())


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_calibrated_model_follows_its_folds_refitted_under_the_same_curves(task):
    X, y, _ = table(90, task)
    model = CalibratedClassifierCV(TIGHT, cv=KFold(3))
    scores, before, truth = quick(model, X, y).scores(), model.predict_proba(X), []
    for row in range(0, 90, 6):
        for fold, (train, _) in zip(model.calibrated_classifiers_, model.cv.split(X), strict=True):
            fold.estimator.fit(X.iloc[train[train != row]], y[train[train != row]])
        truth.append(np.abs(before - model.predict_proba(X)).sum(axis=1).mean() / 2)
    np.testing.assert_allclose(scores[::6], truth, atol=0.02 * max(truth))


@pytest.mark.parametrize("passthrough", [False, True])
def test_a_stack_ranks_rows_as_its_members_refitted_do(passthrough):
    X, y, _ = table(60)
    members = [("logistic", make_pipeline(StandardScaler(), TIGHT)), ("bayes", GaussianNB())]
    model = ensemble.StackingClassifier(members, passthrough=passthrough, cv=2)
    influence = quick(model, X, y)
    scores, before, truth = influence.scores(), predictions(model, X), []
    assert "from the members" in influence.engine and "20 real refits" in influence.engine
    for row in range(60):
        for member in model.estimators_:
            member.fit(X.drop(index=row), np.delete(y, row))
        truth.append(np.abs(before - predictions(model, X)).mean())
    assert spearmanr(scores, truth).statistic > 0.8


def test_only_auto_takes_estimates():
    X, y, _ = table(210, "regression")
    model = ensemble.VotingRegressor(LINES)
    assert "from the members" in PoisonGuard(model).fit(X, y).report_.engine
    assert "60 real refits" in PoisonGuard(GaussianNB()).fit(X, y > 0).report_.engine
    assert "one for each row" in PoisonGuard(model, threshold=9).fit(X[:20], y[:20]).report_.engine


@pytest.mark.parametrize("verbose", [None, False])
def test_long_refits_are_announced_once_before_they_start(verbose, monkeypatch, capsys):
    monkeypatch.setattr(removal, "LONG_SECONDS", 0)
    X, y, _ = table(20)
    influence = Influence(GaussianNB().fit(X, y), X, y, verbose=verbose)
    influence.scores(), influence.local(X[:1])
    said = capsys.readouterr().err.count("20 refits of GaussianNB will take about")
    assert said == (verbose is None)
