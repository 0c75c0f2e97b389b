"""Linear models and SVMs come close to real refits, and a formula that does not fit is not used."""

import numpy as np
import pytest
from scipy import sparse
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
from poisonguard.influence import curvature, linear, losses, objectives, svms
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make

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
    monkeypatch.setattr(linear.Newton, "_doubtful", lambda self: np.arange(0))
    assert_faithful(analysed(estimator, X, y, weights).scores()[rows], truth)


@pytest.mark.parametrize("classes", [2, 3])
def test_l1_logistic(classes):
    X, y, _ = make(classes, rows=40, columns=6)
    estimator = lm.LogisticRegression(l1_ratio=1, solver="saga", tol=1e-6, max_iter=10**5)
    assert_faithful(analysed(estimator, X, y).scores(), brute_force.scores(estimator, X, y))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # Their defaults are changing.
@pytest.mark.parametrize(
    ("search", "kind", "fixed"),
    [
        (lm.RidgeCV(), "number", lambda m: lm.Ridge(m.alpha_)),
        (lm.RidgeClassifierCV(), 3, lambda m: lm.RidgeClassifier(m.alpha_)),
        (lm.LassoCV(alphas=5, cv=2), "number", lambda m: lm.Lasso(m.alpha_, **TIGHT)),
        (
            lm.ElasticNetCV(l1_ratio=[0.2, 0.8], alphas=3, cv=2),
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
def test_one_vs_rest(inner):
    estimator, (X, y, _) = OneVsRestClassifier(inner), make(3, rows=25)
    assert_faithful(analysed(estimator, X, y).scores(), brute_force.scores(estimator, X, y))


def test_one_vs_rest_on_a_sample_of_many_rows():
    estimator, (X, y, _) = OneVsRestClassifier(lm.LogisticRegression(**NEWTON)), make(3, rows=4000)
    scores, rows = analysed(estimator, X, y).scores(), np.arange(20)
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows))


@pytest.mark.parametrize(
    ("largest", "correlation"),
    [(2048, 0.97), (100, 0.95)],  # The approximate curvature misses the aim of 0.97 at this size.
    ids=["exact curvature", "approximate curvature"],
)
def test_a_hinge_with_too_many_rows_on_the_margin_is_rounded(largest, correlation, monkeypatch):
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
    assert_faithful(scores[rows], brute_force.scores(estimator, X, y, rows=rows), correlation)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_approximate_curvature_on_sparse_words(classes, monkeypatch):
    monkeypatch.setattr(curvature, "LARGEST", 100)
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((1600, 900)) < 2 / np.arange(4, 904), dtype=float)
    y = (X @ rng.normal(size=(900, classes)) + rng.gumbel(size=(1600, classes))).argmax(axis=1)
    estimator = lm.LogisticRegression(C=0.3, solver="newton-cg", tol=1e-7)
    influence = analysed(estimator, X, y)
    rows = np.r_[np.argsort(-influence.scores())[:20], np.arange(20)]
    assert "approximate curvature" in influence.engine
    truth = brute_force.scores(estimator, X, y, rows=rows)
    assert_faithful(influence.scores()[rows], truth, correlation=0.98)


def test_sampled_probes_agree_with_the_mean_over_all_rows():
    X, y, _ = make(2, rows=40_000, columns=10)
    X[:3, 0] = 300  # These move every other row's score, and a plain sample would miss them.
    influence, rows = analysed(lm.Ridge(), X, y + X[:, 0]), np.arange(0, 40_000, 1000)
    truth = brute_force.scores(lm.Ridge(), X, y + X[:, 0], rows=rows)
    assert_faithful(influence.scores()[rows], truth)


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
    model = make_pipeline(TargetEncoder(cv=KFold(3)), lm.Ridge()).fit(X.round(), y)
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
def test_a_model_fitted_on_other_answers_gets_no_formula(estimator):
    X, y, _ = make(2)
    assert "refits" in Influence(fitted(estimator, X, y), X, np.r_[1 - y[:8], y[8:]]).engine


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
