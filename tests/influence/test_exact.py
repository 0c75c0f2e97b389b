"""The families whose scores equal real refits, and published values."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit
from sklearn import linear_model as lm
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from poisonguard import Influence
from poisonguard.influence.linear.exact_loo import FullSolves
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make
from tests.versions import SKLEARN

WEIGHTED = [
    (lm.LinearRegression(), "number", 4),
    (lm.LinearRegression(), "numbers", 50),
    (lm.LinearRegression(fit_intercept=False), "number", 50),
    (lm.Ridge(3), "numbers", 4),
    (lm.Ridge(np.array([0.1, 30])), "numbers", 4),
    (lm.Ridge(fit_intercept=False), "number", 4),
    (lm.Ridge(1e-6), "number", 50),
    (lm.Ridge(), "numbers", 600),
    (lm.RidgeClassifier(class_weight={1: 3}), 2, 4),
    (lm.RidgeClassifier(class_weight="balanced"), 3, 4),
    (KernelRidge(0.3, kernel="rbf"), "numbers", 4),
    (KernelRidge(kernel="poly", degree=2), "number", 4),
    (TransformedTargetRegressor(lm.Ridge(), func=np.log, inverse_func=np.exp), "number", 4),
    (MultiOutputRegressor(lm.Ridge()), "numbers", 4),
]
UNWEIGHTED = [
    (KNeighborsClassifier(3), 3, 4),
    (KNeighborsClassifier(weights="distance"), 2, 4),
    (KNeighborsRegressor(1), "number", 4),
    (KNeighborsRegressor(weights="distance", p=1), "numbers", 4),
    (OneVsRestClassifier(lm.RidgeClassifier()), 3, 4),
]


def assert_equals_refits(estimator, X, y, weights=None, tolerance=1e-6):
    influence = Influence(fitted(estimator, X, y, weights), X, y, weights)
    truth = brute_force.scores(estimator, X, y, weights)
    assert "refits" not in influence.engine
    np.testing.assert_allclose(influence.scores(), truth, rtol=tolerance, atol=1e-9)
    return influence


@pytest.mark.parametrize(("estimator", "kind", "columns"), WEIGHTED + UNWEIGHTED, ids=str)
def test_scores_and_signed_changes_equal_refits(estimator, kind, columns):
    X, y, weights = make(kind, rows=25, columns=columns)
    weights = weights if (estimator, kind, columns) in WEIGHTED else None
    influence = assert_equals_refits(estimator, X, y, weights, tolerance=1e-5)

    new = make(kind, rows=3, columns=columns, seed=1)[0]
    truth = brute_force.changes(estimator, X, y, weights, new).swapaxes(0, 1)
    if kind != "numbers":
        column = influence.model.predict(new) if kind == 3 else -1
        truth = truth[np.arange(3), :, column]
    np.testing.assert_allclose(influence.local(new), truth, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("kind", ["number", "numbers"])
@pytest.mark.parametrize("estimator", [lm.Ridge(), lm.Ridge(fit_intercept=False)], ids=str)
def test_thousands_of_rows_still_equal_refits(estimator, kind):
    X, y, weights = make(kind, rows=3000)
    X[:, 1], X[7, 2] = 1e3 * X[:, 0] + X[:, 1], 1e4
    rows, model = np.r_[:10, 2990:3000], fitted(estimator, X, y, weights)
    truth = brute_force.scores(estimator, X, y, weights, rows=rows)
    np.testing.assert_allclose(Influence(model, X, y, weights).scores()[rows], truth, rtol=1e-5)


def test_wide_sparse_rows():
    X = sparse.random(30, 9000, density=0.02, format="csr", random_state=0)
    assert_equals_refits(lm.Ridge(0.5, tol=1e-12), X, make("number", rows=30)[1])


@pytest.mark.parametrize("estimator", [lm.LinearRegression(), lm.Ridge()], ids=str)
def test_constant_repeated_and_lone_columns(estimator):
    X, y, _ = make("number", rows=25)
    lone = np.arange(25) == 7
    assert_equals_refits(estimator, np.column_stack([X, X[:, 0], np.full(25, 0.1), lone]), y)


def test_columns_far_from_zero_and_in_very_different_units():
    X, y, _ = make("number", rows=25)
    odd = X * [1e4, 1e-3, 1, 1] + [1.7e9, 0, 2020, 0]
    expected = Influence(lm.LinearRegression().fit(X, y), X, y).scores()
    model = lm.LinearRegression(**{"tol": 1e-15} if SKLEARN >= (1, 7) else {}).fit(odd, y)
    np.testing.assert_allclose(Influence(model, odd, y).scores(), expected, rtol=1e-6)


def test_a_row_of_leverage_one_scores_highest():
    """Anscombe's fourth set."""
    X = np.array([8, 8, 8, 8, 8, 8, 8, 19, 8, 8, 8.0])[:, None]
    y = np.array([6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89])
    assert assert_equals_refits(lm.LinearRegression(), X, y).scores().argmax() == 7


@pytest.mark.parametrize("norm", [1, 3, np.inf])
def test_other_norms(norm):
    X, y, _ = make("numbers", rows=15)
    truth = np.linalg.norm(brute_force.changes(lm.Ridge(), X, y), norm, axis=2).mean(axis=1)
    np.testing.assert_allclose(Influence(lm.Ridge().fit(X, y), X, y, norm=norm).scores(), truth)


@pytest.mark.parametrize("estimator", [lm.Ridge(), lm.LogisticRegression(tol=1e-10)], ids=str)
def test_row_order_does_not_matter_even_where_the_mean_is_sampled(estimator):
    X, y, _ = make(2, rows=26_000)
    order = np.random.default_rng(0).permutation(len(y))
    model = fitted(estimator, X, y)
    shuffled = Influence(model, X[order], y[order]).scores()
    np.testing.assert_allclose(shuffled, Influence(model, X, y).scores()[order], rtol=1e-4)


def test_least_squares_matches_r(shared):
    folder = shared / "data" / "oracles"
    data, r = (
        pd.read_csv(folder / "macro_input.csv"),
        pd.read_csv(folder / "influence_measures_R.csv"),
    )
    sigma = json.loads((folder / "influence_lsdiag_R.json").read_text())["std.dev"]
    X, y = data[["ggdp", "lint"]], data["ginv"]
    local = Influence(lm.LinearRegression().fit(X, y), X, y).local(X)
    np.testing.assert_allclose((local**2).sum(axis=0) / (3 * sigma**2), r["cook.d"], rtol=1e-9)

    residual = y - lm.LinearRegression().fit(X, y).predict(X)
    deleted = np.sqrt(((residual**2).sum() - residual**2 / (1 - r["hat"])) / (len(y) - 4))
    np.testing.assert_allclose(np.diag(local) / deleted / r["hat"] ** 0.5, r["dffit"], rtol=1e-9)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_logistic_newton_step_matches_sas(shared, monkeypatch):
    """SAS's C-bar is the one-step change in a row's own logit, times its residual."""
    monkeypatch.setattr(FullSolves, "_doubtful", lambda self: np.arange(0))
    folder = shared / "data" / "oracles"
    data = pd.read_csv(folder / "binary_constrict.csv")
    published = pd.read_csv(folder / "results_influence_logit.csv")["Cooks Cbar"]
    X, y = data[["log_rate", "log_volumne"]].to_numpy(), data["constrict"].to_numpy()
    model = lm.LogisticRegression(C=1e10, tol=1e-10).fit(X, y)
    p, own = model.predict_proba(X)[:, 1], np.diag(Influence(model, X, y).local(X))
    np.testing.assert_allclose((logit(p) - logit(p - own)) * (y - p), published, 5e-3, 1e-6)
