"""Linear models come close to real refits, and a formula that does not fit is not used."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from poisonguard import Influence
from poisonguard.errors import InputError
from poisonguard.influence import losses
from poisonguard.influence.linear import exact_loo as full_solves
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make
from tests.versions import SKLEARN

NEWTON, TIGHT = {"solver": "newton-cholesky", "tol": 1e-10}, {"tol": 1e-8, "max_iter": 10**6}
SMOOTH = [
    (lm.LogisticRegression(**NEWTON), 2),
    (lm.LogisticRegression(class_weight="balanced", **NEWTON), 2),
    (lm.LogisticRegression(class_weight={0: 3}, fit_intercept=False, **NEWTON), 3),
    (lm.LogisticRegression(class_weight="balanced", **NEWTON), 4),
    (lm.Lasso(0.03, **TIGHT), "number"),
    (lm.ElasticNet(0.05, **TIGHT), "numbers"),
    (lm.PoissonRegressor(**NEWTON), "number"),
    (lm.GammaRegressor(alpha=0.1, **NEWTON), "number"),
    (lm.TweedieRegressor(power=1.5, **NEWTON), "number"),
    (lm.TweedieRegressor(power=0, **NEWTON), "number"),
    (lm.HuberRegressor(**TIGHT), "number"),
]


def assert_faithful(scores, truth, correlation=0.99):
    highest = np.argsort(-truth)[:20]
    assert spearmanr(scores, truth).statistic >= correlation
    assert np.median(np.abs(scores[highest] / truth[highest] - 1)) <= 0.05


def analysed(estimator, X, y, weights=None):
    influence = Influence(fitted(estimator, X, y, weights), X, y, weights)
    assert "refits" not in influence.engine
    return influence


@pytest.mark.parametrize(("estimator", "kind"), SMOOTH, ids=str)
def test_smooth_losses_with_and_without_full_solves(estimator, kind, monkeypatch):
    X, y, weights = make(kind, rows=200)
    rows = np.arange(40)
    truth = brute_force.scores(estimator, X, y, weights, rows=rows)
    assert_faithful(analysed(estimator, X, y, weights).scores()[rows], truth)
    # On large data, most rows get the one Newton step alone.
    monkeypatch.setattr(full_solves.FullSolves, "_doubtful", lambda self: np.arange(0))
    assert_faithful(analysed(estimator, X, y, weights).scores()[rows], truth)


@pytest.mark.parametrize("classes", [2, 3])
def test_l1_logistic(classes):
    X, y, _ = make(classes, rows=40, columns=6)
    l1 = {"l1_ratio": 1} if SKLEARN >= (1, 8) else {"penalty": "l1"}
    estimator = lm.LogisticRegression(**l1, solver="saga", tol=1e-6, max_iter=10**5)
    assert_faithful(analysed(estimator, X, y).scores(), brute_force.scores(estimator, X, y))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # Their defaults are changing.
@pytest.mark.parametrize(
    ("search", "kind", "fixed"),
    [
        (lm.RidgeCV(), "number", lambda m: lm.Ridge(m.alpha_)),
        (lm.RidgeClassifierCV(), 3, lambda m: lm.RidgeClassifier(m.alpha_)),
        (lm.LassoCV(alphas=[0.3, 0.03], cv=2), "number", lambda m: lm.Lasso(m.alpha_, **TIGHT)),
        (
            lm.ElasticNetCV(l1_ratio=[0.2, 0.8], alphas=[0.3, 0.03], cv=2),
            "number",
            lambda m: lm.ElasticNet(m.alpha_, l1_ratio=m.l1_ratio_, **TIGHT),
        ),
        (
            lm.LogisticRegressionCV(Cs=[0.3], cv=2),
            3,
            lambda m: lm.LogisticRegression(C=0.3, **NEWTON),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_cross_validated_models_hold_their_tuning(search, kind, fixed):
    X, y, _ = make(kind)
    influence = analysed(search, X, y)
    assert "tuning held fixed" in influence.engine
    assert_faithful(influence.scores(), brute_force.scores(fixed(influence.model), X, y))


@pytest.mark.parametrize(
    "inner",
    [
        lm.LogisticRegression(**NEWTON),
        lm.LogisticRegression(class_weight="balanced", **NEWTON),
        lm.LogisticRegression(class_weight={1: 3}, solver="liblinear", tol=1e-8),
        svm.LinearSVC(**TIGHT),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated")
def test_one_vs_rest(inner):
    estimator, (X, y, _) = OneVsRestClassifier(inner), make(3, rows=25)
    assert_faithful(analysed(estimator, X, y).scores(), brute_force.scores(estimator, X, y))


def test_one_vs_rest_on_a_sample_of_many_rows():
    estimator, (X, y, _) = OneVsRestClassifier(lm.LogisticRegression(**NEWTON)), make(3, rows=4000)
    scores, rows = analysed(estimator, X, y).scores(), np.arange(20)
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows))


def test_sampled_probes_agree_with_the_mean_over_all_rows():
    X, y, _ = make(2, rows=40_000, columns=10)
    X[:3, 0] = 300  # These move every other row's score, and a plain sample would miss them.
    influence, rows = analysed(lm.Ridge(), X, y + X[:, 0]), np.arange(0, 40_000, 1000)
    truth = brute_force.scores(lm.Ridge(), X, y + X[:, 0], rows=rows)
    assert_faithful(influence.scores()[rows], truth)


@pytest.mark.parametrize("classes", [2, 6])
def test_nearly_equal_scores_keep_their_order_on_a_sample(classes):
    X = make(2, rows=12_000, columns=30)[0]
    X = np.c_[X, X[:, :10] > 2]
    y = np.arange(len(X)) % classes  # Every row is as wrong as every other.
    influence, rows = analysed(lm.LogisticRegression(), X, y), np.arange(0, 12_000, 60)
    full = np.abs(influence._engine.changes(X)(rows)).sum(axis=2).mean(axis=1) / 2
    assert_faithful(influence.scores()[rows], full)


def test_a_typo_that_sets_a_scalers_spread_is_refitted():
    X, y, _ = make(2, rows=200)
    X[5, np.argmax(np.abs(lm.Ridge().fit(X, y).coef_))] = 1e4
    estimator = make_pipeline(StandardScaler(), lm.LogisticRegression())
    influence = analysed(estimator, X, y)
    truth = brute_force.changes(estimator, X, y, rows=[5])[0, :, 1]
    np.testing.assert_allclose(influence.local(X)[:, 5], truth, atol=1e-9)
    assert influence.scores()[5] == pytest.approx(np.abs(truth).mean())


class Shrunk(lm.Ridge):
    def predict(self, X):
        return super().predict(X) / 2


@pytest.mark.parametrize(
    "estimator",
    [
        Shrunk(),
        lm.Ridge(positive=True),
        lm.SGDRegressor(random_state=0, tol=None, max_iter=5),
        svm.SVR(kernel="sigmoid"),
        svm.SVR(kernel="poly", coef0=-1),
        svm.SVR(kernel=lambda A, B: np.tanh(A @ B.T)),
        KNeighborsRegressor(weights=np.ones_like),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_other_objectives_are_really_refitted(estimator):
    X, y, _ = make("number", rows=15)
    influence = Influence(fitted(estimator, X, y), X, y)
    assert "refits" in influence.engine
    np.testing.assert_allclose(influence.scores(), brute_force.scores(estimator, X, y), atol=1e-9)


def test_a_target_encoder_is_really_refitted():
    X, y, _ = make("number", rows=15)
    folds = {"cv": KFold(3)} if SKLEARN >= (1, 9) else {"cv": 3, "shuffle": False}
    model = make_pipeline(TargetEncoder(**folds), lm.Ridge()).fit(X.round(), y)
    assert "refits" in Influence(model, X.round(), y).engine


@pytest.mark.parametrize(
    "estimator",
    [
        lm.LogisticRegression(max_iter=1),
        lm.HuberRegressor(max_iter=1),
        svm.SVC(max_iter=3),
        svm.LinearSVC(loss="hinge", max_iter=1, random_state=0),
    ],
    ids=str,
)
def test_an_unconverged_fit_gets_no_formula(estimator):
    X, y, _ = make(2)
    with pytest.warns(ConvergenceWarning):
        model = fitted(estimator, X, y)
    assert "refits" in Influence(model, X, y).engine


@pytest.mark.parametrize(
    "estimator",
    [lm.Ridge(), lm.LogisticRegression(), svm.SVC(), svm.LinearSVC(), KernelRidge()],
    ids=str,
)
def test_a_model_fitted_on_other_answers_is_refused(estimator):
    X, y, _ = make(2)
    with pytest.raises(InputError, match="predicts otherwise"):
        Influence(fitted(estimator, X, y), X, np.r_[1 - y[:8], y[8:]])


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (losses.squared, 1),
        (losses.logistic, 1),
        (losses.multinomial, 3),
        (losses.squared_hinge, 2),
        (lambda f, y: losses.tweedie(f, y, 1.5), 1),
        (lambda f, y: losses.huber(f, y[:1], 1.35), 2),
        (lambda f, y: losses.squared_tube(f, y, 0.3), 1),
    ],
)
def test_curvature_is_the_slope_of_the_gradient(loss, outputs):
    rng = np.random.default_rng(0)
    f, step = rng.uniform(0.2, 2, (2, outputs, 50))
    y = np.ones((outputs, 50))
    slope = (loss(f + 1e-7 * step, y).gradient - loss(f, y).gradient) / 1e-7
    np.testing.assert_allclose(loss(f, y).along(step), (slope * step).sum(axis=0), atol=1e-4)
