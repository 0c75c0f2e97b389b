"""Fit parameters reach every fit and follow the rows. The truth is a plain fit on those kept."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LassoCV, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard import Influence, PoisonGuard
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.fitting import fresh
from tests.guard.boosters import LIBRARIES, booster

ROWS, TYPOS = 120, [0, 41, 77]
KEPT = np.delete(np.arange(ROWS), TYPOS)
GROUPS = np.arange(ROWS) // 10


def table(rows=ROWS, seed=0, typos=TYPOS):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, size=(rows, 3)), columns=list("abc"))
    y = X.to_numpy() @ [3, 2, 1] + rng.normal(0, 0.3, rows) + 20
    y[typos] *= 100
    return X, y


def with_towns(X):
    return X.assign(town=pd.Categorical(np.resize(["u", "v", "w"], len(X))))


def cleaned(model, X, y, **params):
    guard = PoisonGuard(model, random_state=0).fit(X, y, **params)
    assert np.flatnonzero(guard.flagged_).tolist() == TYPOS
    return guard


class Offset(RegressorMixin, BaseEstimator):
    """Fails unless it gets its rows' own offsets, and its validation rows whole."""

    def fit(self, X, y, offset=None, X_val=None, sample_weight=None):
        assert X_val is None or len(X_val) == ROWS
        np.testing.assert_array_equal(offset, np.asarray(X)[:, 0])
        self.line_ = Ridge().fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.line_.predict(X)


def passthrough():
    return StandardScaler(with_mean=False, with_std=False)


@pytest.mark.parametrize("convert", [pd.Series, np.asarray, list])
def test_values_by_row_follow_the_rows_and_others_stay_whole(convert):
    X, y = table()
    cleaned(Offset(), X, y, offset=convert(X["a"]), X_val=X.copy())


def test_step_prefixed_names_inside_and_outside_the_guard():
    X, y = table()
    weights = np.linspace(1, 2, ROWS)
    params = {"offset__offset": X["a"], "offset__X_val": X, "offset__sample_weight": weights}
    guard = cleaned(make_pipeline(passthrough(), Offset()), X, y, **params)
    plain = Ridge().fit(X.iloc[KEPT], y[KEPT], weights[KEPT])
    np.testing.assert_allclose(guard.predict(X), plain.predict(X))
    with pytest.raises(InputError, match="weights once"):
        guard.fit(X, y, weights, **params)
    outer = make_pipeline(passthrough(), PoisonGuard(Offset()))
    outer.fit(X, y, poisonguard__offset=X["a"], poisonguard__X_val=X)
    assert outer[-1].flagged_[TYPOS].all()


def test_with_metadata_routing():
    X, y = table()
    with sklearn.config_context(enable_metadata_routing=True):
        model = Offset().set_fit_request(offset="first", X_val=True)
        cleaned(model, X, y, first=X["a"], X_val=X, sample_weight=np.ones(ROWS))
        cleaned(make_pipeline(passthrough(), model), X, y, first=X["a"], X_val=X)
        outer = make_pipeline("passthrough", PoisonGuard(model))
        outer.fit(X, y, first=X["a"], X_val=X, provenance=GROUPS % 2, sample_weight=np.ones(ROWS))
        assert outer[-1].flagged_[TYPOS].all()
        cleaned(GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=GroupKFold(3)), X, y, groups=GROUPS)


def test_groups_reach_a_search_but_not_its_best_model():
    X, y = table()
    inner = make_pipeline(passthrough(), Offset())
    search = GridSearchCV(inner, {}, cv=GroupKFold(3), error_score="raise")
    guard = cleaned(search, X, y, offset__offset=X["a"], groups=GROUPS)
    assert "real refits" in guard.report_.engine


SPLITS = list(GroupKFold(3).split(GROUPS, groups=GROUPS))


@pytest.mark.parametrize(
    "cv", [lambda: SPLITS, lambda: iter(SPLITS), lambda: PredefinedSplit(GROUPS % 3)]
)
def test_splits_by_position_keep_their_rows(cv):
    X, y = table()
    guard = cleaned(make_pipeline(StandardScaler(), LassoCV(cv=cv())), X, y)
    given, used = check_cv(cv()), guard.estimator_[-1].cv
    for before, after in zip(given.split(), check_cv(used).split(), strict=True):
        for old, new in zip(before, after, strict=True):
            assert KEPT[new].tolist() == [row for row in old if row not in TYPOS]


@pytest.mark.parametrize("library", LIBRARIES)
def test_boosters_stop_early_and_read_categories(library, capsys):
    (X, y), (X_valid, y_valid) = table(), table(seed=1, typos=[])
    X, X_valid = with_towns(X), with_towns(X_valid)
    model, params = booster(library, X_valid, y_valid, random_state=0, learning_rate=0.6)
    guard = PoisonGuard(model).fit(X, y, **params)
    assert guard.flagged_[TYPOS].all()
    printed = capsys.readouterr().out
    plain = fresh(model).fit(X[~guard.flagged_], y[~guard.flagged_], **params)
    np.testing.assert_array_equal(guard.predict(X_valid), plain.predict(X_valid))
    assert 0 < (plain.best_iteration if library == "xgboost" else plain.best_iteration_) < 36
    assert len(printed) < 3 * len(capsys.readouterr().out)


def test_the_training_rows_among_the_evaluation_sets_follow_too():
    xgboost = pytest.importorskip("xgboost")
    (X, y), weights = table(), np.linspace(1, 2, ROWS)
    stopping = [xgboost.callback.EarlyStopping(rounds=2)]
    model = xgboost.XGBRegressor(n_estimators=30, n_jobs=1, callbacks=stopping)
    valid = table(seed=1, typos=[])

    def params(X, y, weights):
        sets = {"eval_set": [(X, y), valid], "sample_weight_eval_set": [weights, np.ones(ROWS)]}
        return sets | {"verbose": False}

    guard = cleaned(model, X, y, **params(X, y, weights))
    kept = X.iloc[KEPT], y[KEPT]
    assert not guard.estimator_.callbacks[0].stopping_history
    plain = clone(model).fit(*kept, **params(*kept, weights[KEPT]))
    assert guard.estimator_.evals_result() == plain.evals_result()


def test_a_callback_ends_with_the_final_model_s_record():
    lightgbm = pytest.importorskip("lightgbm")
    record = {}
    model, params = booster("lightgbm", *table(seed=1, typos=[]))
    params["callbacks"].append(lightgbm.record_evaluation(record))
    guard = cleaned(model, *table(), **params)
    guard.report_.evidence.influence.groups(GROUPS % 2)
    assert record == guard.estimator_.evals_result_


@pytest.mark.parametrize(("name", "order"), [("init_score", "F"), ("base_margin", "C")])
def test_flat_offsets_of_several_classes_follow_their_rows(name, order):
    offsets = np.arange(12).reshape(4, 3)
    data = Dataset.of(np.eye(4), np.arange(4), **{name: offsets.ravel(order)})
    assert (data.take(np.array([1, 3])).fit_params.named(name) == offsets[[1, 3]]).all()


@pytest.mark.parametrize(
    ("library", "name"),
    [("lightgbm", "init_score"), ("xgboost", "base_margin"), ("catboost", "baseline")],
)
def test_influence_takes_an_offset_and_refuses_to_go_without(library, name):
    X, y = table(60, typos=[])
    offset = 20 + 8 * X["a"].to_numpy()
    model = booster(library, X, y, categories=False, n_estimators=8, max_depth=1)[0]
    model = model.set_params(early_stopping_rounds=None) if library == "xgboost" else model
    fitted = fresh(model).fit(X, y, **{name: offset})
    from_zero = {"base_score": 0} if library == "xgboost" else {"boost_from_average": False}
    same = fresh(model).set_params(**from_zero).fit(X, y - offset)
    scores = Influence(fitted, X, y, **{name: offset}).scores()
    np.testing.assert_allclose(scores, Influence(same, X, y - offset).scores(), rtol=1e-3)
    with pytest.raises(InputError, match="init_score or base_margin"):
        Influence(fitted, X, y)


@pytest.mark.parametrize(
    "model", [Ridge(), SGDRegressor(), GradientBoostingRegressor(n_estimators=20, subsample=0.8)]
)
def test_influence_refuses_a_model_whose_weights_it_lacks(model):
    X, y = table(typos=[])
    y += 4 * X["a"] ** 2
    weights = np.exp(3 * X["a"]) / 3
    assert Influence(model.fit(X, y, sample_weight=weights), X, y, weights).engine
    with pytest.raises(InputError, match="same sample_weight"):
        Influence(model, X, y)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_without_the_evaluation_set_refits_stop_where_the_model_did(library):
    X, y = table(typos=[])
    model, params = booster(library, *table(seed=1, typos=[]), learning_rate=0.8)
    influence = Influence(model.fit(X, y, **params), X, y)
    np.testing.assert_allclose(influence._fit.refitter(0).baseline.predict(X), model.predict(X))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_booster_may_lose_a_class_in_a_refit(library):
    X, y = table(typos=[])
    y = np.where(np.arange(ROWS) < 4, 1, 2 * (y > 20))
    model, params = booster(library, X.copy(), y.copy(), "Classifier", False, n_estimators=10)
    refitter = Influence(model.fit(X, y, **params), X, y, **params)._fit.refitter(0)
    change = refitter.changes([np.arange(4)], X[:4])[0]
    assert np.isfinite(change).all() and (change[:, 1] > 0).all()


@pytest.mark.parametrize("setting", [{"refit": "no"}, {"log_rows": "false"}, {"verbose": "no"}])
def test_a_word_is_not_taken_for_true(setting):
    with pytest.raises(InputError, match="must be True"):
        PoisonGuard(Ridge(), **setting).fit(*table())


def test_originals_follow_the_rows_and_are_no_part_of_them():
    X, y = table()
    texts = [f"text {row}" for row in range(ROWS)]
    data, bare = Dataset.of(X, y, originals=texts), Dataset.of(X, y)
    assert data.take(KEPT).originals[:2].tolist() == ["text 1", "text 2"]
    assert data.digest() == bare.digest()
    with pytest.raises(InputError, match="originals has 5"):
        PoisonGuard(Ridge()).fit(X, y, originals=texts[:5])
