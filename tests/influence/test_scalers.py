"""A linear model behind a scaler comes close to refits of the whole Pipeline."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from poisonguard import Influence
from poisonguard.influence.linear import exact_loo as full_solves
from poisonguard.influence.scalers import stretches
from tests.influence import brute_force
from tests.influence.brute_force import fitted, make
from tests.influence.test_newton import NEWTON, TIGHT, analysed, assert_faithful

pytestmark = pytest.mark.filterwarnings(
    "ignore:'C' was deprecated", "ignore:The solver 'liblinear' was deprecated"
)
SCALERS = [
    pre.StandardScaler(),
    pre.StandardScaler(with_mean=False),
    pre.MinMaxScaler((-1, 2)),
    pre.MaxAbsScaler(),
    pre.RobustScaler(quantile_range=(10, 75)),
]


@pytest.mark.parametrize("scaler", SCALERS, ids=repr)
def test_each_scale_is_that_of_a_scaler_fitted_without_the_row(scaler):
    X = make(2, rows=23)[0]
    X[:, 1] = X[:, 1].round()  # Ties.
    X[:, 2] = np.arange(23) == 5  # Constant without one row.
    X = np.c_[X, np.ones(23)]
    scaler = clone(scaler).fit(X)
    found = stretches(scaler, scaler.transform(X))
    ratios = np.array([clone(scaler).fit(np.delete(X, i, 0)).scale_ for i in range(23)])
    ratios = (ratios / scaler.scale_) ** (-1 if isinstance(scaler, pre.MinMaxScaler) else 1)
    ratios[5, 2] = 1  # A column that is left constant is not scaled.
    assert {0, 1, 3} <= set(found.columns)
    np.testing.assert_allclose(found.scales(np.arange(23)), ratios[:, found.columns])


@pytest.mark.parametrize("solver", ["newton-cholesky", "liblinear"])
@pytest.mark.parametrize("scaler", SCALERS, ids=repr)
def test_logistic_on_rows_that_are_mostly_fitted_very_well(scaler, solver):
    X, y = load_breast_cancer(return_X_y=True)
    model, rows = lm.LogisticRegression(solver=solver, tol=1e-10), np.arange(0, 569, 9)
    estimator = make_pipeline(scaler, model)
    influence = analysed(estimator, X, y)
    assert "scales refitted" in influence.engine
    assert_faithful(influence.scores()[rows], brute_force.scores(estimator, X, y, rows=rows))


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (lm.LogisticRegression(C=0.1, class_weight="balanced", **NEWTON), 3),
        (lm.ElasticNet(0.1, **TIGHT), "number"),
        (lm.PoissonRegressor(**NEWTON), "number"),
    ],
    ids=str,
)
def test_one_newton_step_follows_the_scaler(model, kind, monkeypatch):
    monkeypatch.setattr(full_solves.FullSolves, "_doubtful", lambda self: np.arange(0))
    (X, y, _), rows = make(kind, rows=300), np.arange(20)
    estimator = make_pipeline(pre.StandardScaler(), model)
    truth = brute_force.changes(estimator, X, y, on=X[:30], rows=rows)
    found = analysed(estimator, X, y)._engine.changes(X[:30])(rows)
    assert np.linalg.norm(found - truth) < 0.03 * np.linalg.norm(truth)


@pytest.mark.parametrize(("rows", "within"), [(40, 1e-7), (2000, 5 / 2000)])
def test_ridge_equals_refits_of_the_whole_pipeline(rows, within):
    """Few rows are all solved in full. For more, the scaler's part errs by a row's leverage."""
    (X, y, _), some = make("number", rows=rows), np.arange(0, rows, rows // 40)
    estimator = make_pipeline(pre.StandardScaler(), lm.Ridge(30))
    truth = brute_force.scores(estimator, X, y, rows=some)
    np.testing.assert_allclose(analysed(estimator, X, y).scores()[some], truth, rtol=within)


@pytest.mark.parametrize("threshold", [0, 1], ids=["dense", "sparse"])
def test_a_scaler_inside_a_column_transformer(threshold):
    X, y, _ = make("number", rows=60)
    frame = pd.DataFrame({"kind": np.arange(60) % 12, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})
    columns = make_column_transformer(
        (pre.OneHotEncoder(), ["kind"]),
        (make_pipeline(SimpleImputer(), pre.StandardScaler()), ["a", "b"]),
        (pre.MinMaxScaler(), ["c"]),
        sparse_threshold=threshold,
    )
    estimator = make_pipeline(columns, lm.Ridge(10, tol=1e-12))
    truth = brute_force.scores(estimator, frame, y)
    np.testing.assert_allclose(analysed(estimator, frame, y).scores(), truth, rtol=1e-6)


def test_a_scaler_fitted_on_other_rows_is_held_fixed():
    X, y, _ = make("number", rows=60)
    scaler = pre.StandardScaler().fit(X[:30])
    scaled = scaler.transform(X)
    ridge = lm.Ridge(10).fit(scaled, y)
    for step in (scaler, FrozenEstimator(scaler)):
        influence = Influence(make_pipeline(step, ridge), X, y)
        assert influence.engine == "exact leave-one-out, preprocessing held fixed"
        np.testing.assert_allclose(influence.scores(), brute_force.scores(ridge, scaled, y))


def test_scaled_words_are_not_made_dense():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((2000, 3000), density=0.002, random_state=rng), rng.normal(size=2000)
    model = make_pipeline(pre.MaxAbsScaler(), lm.Ridge(tol=1e-8)).fit(X.tocsr(), y)
    assert Influence(model, X.tocsr(), y).engine == "exact leave-one-out, preprocessing held fixed"


def test_a_support_vector_machine_holds_its_scaler_fixed():
    X, y, _ = make(2, rows=60)
    model = fitted(make_pipeline(pre.StandardScaler(), LinearSVC(**TIGHT)), X, y)
    outside = (2 * y - 1) * model.decision_function(X) > 1
    assert outside.any() and not Influence(model, X, y).scores()[outside].any()
