"""Real refits: bounded, shown, repeatable, and never a silent zero."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from poisonguard import Influence
from poisonguard.errors import RefitError
from poisonguard.estimators import removal as refitter
from poisonguard.influence import refit as refits
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make


class Line(RegressorMixin, BaseEstimator):
    """Least squares that no engine knows, with a seeded jitter, and a row it cannot do without."""

    fits: ClassVar[list] = []

    def __init__(self, needs=None, fault="raise", random_state=None):
        self.needs, self.fault, self.random_state = needs, fault, random_state

    def fit(self, X, y):
        self.fits.append(len(y))
        self.coef_ = np.linalg.lstsq(X, y)[0] + np.random.default_rng(self.random_state).random()
        if self.needs is not None and self.needs not in y:
            if self.fault == "raise":
                raise ValueError("the anchor is gone")
            self.coef_ *= np.nan
        return self

    def predict(self, X):
        return X @ self.coef_


class Votes(RidgeClassifier):
    pass


def test_each_row_is_refitted_once_whatever_is_asked_and_chance_cancels():
    X, y, _ = make("number", rows=20)
    influence = Influence(Line().fit(X, y), X, y)
    Line.fits.clear()
    scores, _ = influence.scores(), influence.local(X[:2])
    assert sorted(Line.fits) == [19] * 20 + [20]
    assert influence.errors() is None
    np.testing.assert_allclose(scores, brute_force.scores(Line(random_state=1), X, y))


def test_models_too_large_to_keep_give_the_same_answers(monkeypatch):
    X, y, weights = make(3, rows=20)
    monkeypatch.setattr(refitter, "KEPT_BYTES", 0)
    influence = Influence(fitted(GaussianNB(), X, y, weights), X, y, weights)
    for on in (X, X[:3]):
        truth = brute_force.scores(GaussianNB(), X, y, weights, on)
        np.testing.assert_allclose(influence.scores(on), truth)


def test_sampled_refits_keep_to_the_budget_and_their_error_bars_hold():
    X, y, _ = make("number", rows=4000)
    y[17] += 50
    influence = Influence(Line(random_state=0).fit(X, y), X, y)
    Line.fits.clear()
    scores, errors = influence.scores(), influence.errors()
    truth = Influence(Ridge(1e-9, fit_intercept=False).fit(X, y), X, y).scores()
    assert len(Line.fits) == refits.budget(4000) + 1 == 251
    assert "250 real refits, sampled" in influence.engine
    assert scores.argmax() == 17 and errors[17] == 0
    np.testing.assert_allclose(scores[errors == 0], truth[errors == 0], rtol=1e-4)
    assert 0.5 < np.mean(np.abs(scores - truth) <= errors) < 0.85
    np.testing.assert_allclose(np.abs(influence.local(X[:5])).mean(axis=0), influence.scores(X[:5]))


def test_workers_give_the_same_scores():
    X, y, _ = make(2, rows=20)
    model = GaussianNB().fit(X, y)
    with parallel_config("threading"):
        scores = Influence(model, X, y, n_jobs=2).scores()
    np.testing.assert_array_equal(scores, Influence(model, X, y).scores())


@pytest.mark.parametrize(("fault", "cause"), [("raise", "anchor is gone"), ("nan", "not numbers")])
def test_a_failed_refit_is_reported_with_its_row(fault, cause):
    X, y, _ = make("number", rows=10)
    with pytest.raises(RefitError, match=rf"\[6\].*{cause}"):
        Influence(Line(y[6], fault).fit(X, y), X, y).scores()


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("estimator", [Votes(), LinearDiscriminantAnalysis()], ids=str)
def test_the_only_row_of_a_class(estimator, classes):
    X, y, _ = make(classes, rows=20)
    y[3], X[3] = 7, 6
    influence = Influence(fitted(estimator, X, y), X, y)
    assert "refits" in influence.engine
    assert np.isfinite(influence.scores()).all()
    assert influence.local(X[3:4])[0].argmax() == 3


def test_the_only_row_of_a_category():
    X, y = pd.DataFrame({"town": list("aabbaabbc")}), np.array([0, 0, 1, 1, 0, 1, 1, 0, 1])
    model = make_pipeline(OneHotEncoder(sparse_output=False), Votes()).fit(X, y)
    assert Influence(model, X, y).local(X[8:])[0].argmax() == 8


@pytest.mark.parametrize("verbose", [True, None, False])
def test_progress_is_shown_when_asked_for(verbose, capsys):
    X, y, _ = make(2, rows=10)
    Influence(GaussianNB().fit(X, y), X, y, verbose=verbose).scores()
    assert ("10/10" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.parametrize("terminal", ["1", "0"])
def test_long_work_shows_progress_only_on_a_terminal(terminal, capsys, monkeypatch):
    monkeypatch.setattr("poisonguard.utils.progress.PATIENCE", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    X, y, _ = make(2, rows=10)
    Influence(GaussianNB().fit(X, y), X, y).scores()
    assert ("Refitting" in capsys.readouterr().err) == (terminal == "1")
