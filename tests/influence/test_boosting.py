import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.influence.engine import Fit
from poisonguard.influence.trees import boosting
from tests.influence.nonconvex_cases import FEW, HIST, lightgbm, xgboost


def rows(n=200, classes=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    signal = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=n)
    cuts = np.quantile(signal, np.linspace(0, 1, classes + 2)[2:-1])
    return X, np.digitize(signal, cuts) if classes else np.exp(signal / 3), rng.uniform(0.5, 2, n)


def accepts(model, X, y, weights=None):
    return boosting.build(Fit(model, Dataset.of(X, y, weights))) is not None


def assert_close(estimated, true, within):
    assert np.linalg.norm(estimated - true) < within * np.linalg.norm(true)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_local_scores_match_xgboosts_own_leaf_refresh(classes):
    native = pytest.importorskip("xgboost")
    X, y, weights = rows(classes=classes)
    model = xgboost("Classifier" if classes else "Regressor", n_estimators=15, max_depth=3)
    model.set_params(base_score=0.5).fit(X, y, sample_weight=weights)
    settings = {k: v for k, v in model.get_xgb_params().items() if v is not None}
    settings |= {
        "process_type": "update",
        "updater": "refresh",
        "verbosity": 0,
        "min_child_weight": 0,
    }

    def without(row):
        kept = np.arange(len(y)) != row
        data = native.DMatrix(X[kept], y[kept], weight=weights[kept])
        refreshed = native.train(settings, data, 15, xgb_model=model.get_booster().copy())
        values = refreshed.predict(native.DMatrix(X[:50]))
        return values[np.arange(50), model.predict(X[:50])] if classes > 2 else values

    true = np.transpose([without(-1) - without(row) for row in range(20)])
    assert_close(Influence(model, X, y, weights).local(X[:50])[:, :20], true, 0.1)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(max_depth=1, n_estimators=40),
        HistGradientBoostingRegressor(max_iter=40, l2_regularization=3),
        HistGradientBoostingRegressor(max_iter=40, loss="poisson"),
        HistGradientBoostingClassifier(max_iter=40),
    ],
    ids=repr,
)
def test_local_scores_match_real_refits_where_only_one_split_is_possible(model):
    X, y, weights = rows(classes=2 * is_classifier(model))
    X, ends = (X[:, :1] > 0).astype(float), [[0.0], [1.0]]

    def without(row):
        kept = np.arange(len(y)) != row
        fitted = clone(model).fit(X[kept], y[kept], sample_weight=weights[kept])
        return fitted.predict_proba(ends)[:, 1] if is_classifier(model) else fitted.predict(ends)

    base = without(-1)
    true = np.transpose([base - without(row) for row in range(5)])
    influence = Influence(model.fit(X, y, sample_weight=weights), X, y, weights)
    assert_close(influence.local(ends)[:, :5], true, 0.05)


SETTINGS = [
    lambda: HistGradientBoostingClassifier(**HIST, class_weight="balanced", l2_regularization=2),
    lambda: HistGradientBoostingClassifier(**HIST, early_stopping=True),
    lambda: HistGradientBoostingRegressor(**HIST, loss="gamma"),
    lambda: GradientBoostingClassifier(**FEW, loss="exponential"),
    lambda: GradientBoostingClassifier(**FEW, subsample=0.5),
    lambda: GradientBoostingClassifier(**FEW, n_iter_no_change=2),
    lambda: GradientBoostingRegressor(**FEW, init="zero"),
    lambda: lightgbm("Classifier", class_weight="balanced", reg_alpha=0.5, lambda_l2=2),
    lambda: lightgbm("Classifier", is_unbalance=True),
    lambda: lightgbm("Classifier", scale_pos_weight=3, boost_from_average=False),
    lambda: lightgbm("Classifier", subsample=0.5, subsample_freq=1),
    lambda: lightgbm("Regressor", objective="poisson"),
    lambda: lightgbm("Regressor", objective="tweedie", tweedie_variance_power=1.2),
    lambda: xgboost("Classifier", reg_alpha=1, max_delta_step=0.5, scale_pos_weight=2),
    lambda: xgboost("Classifier", subsample=0.5),
    lambda: xgboost("Regressor", objective="count:poisson"),
    lambda: xgboost("Regressor", objective="reg:tweedie", tweedie_variance_power=1.2),
]


@pytest.mark.parametrize("make", SETTINGS)
def test_the_leaves_are_rebuilt_under_each_setting(make):
    model = make()
    X, y, weights = rows(classes=2 * is_classifier(model))
    assert accepts(model.fit(X, y, sample_weight=weights), X, y, weights)


class Subclass(HistGradientBoostingRegressor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: Subclass(**HIST),
        lambda: HistGradientBoostingRegressor(**HIST, loss="absolute_error"),
        lambda: HistGradientBoostingRegressor(**HIST, monotonic_cst=[0, 1, 0, 0]),
        lambda: GradientBoostingRegressor(**FEW, loss="huber"),
        lambda: GradientBoostingRegressor(**FEW, init=Subclass(**HIST)),
        lambda: lightgbm("Regressor", boosting_type="dart"),
        lambda: lightgbm("Regressor", linear_tree=True),
        lambda: lightgbm("Regressor", path_smooth=20),
        lambda: lightgbm("Regressor", reg_sqrt=True),
        lambda: lightgbm("Regressor", objective=lambda y, f: (f - y, np.full(len(y), 2.0))),
        lambda: xgboost("Regressor", booster="gblinear"),
        lambda: xgboost("Regressor", num_parallel_tree=2),
        lambda: xgboost("Regressor", objective="reg:pseudohubererror"),
    ],
)
def test_a_model_that_the_formula_does_not_describe_is_declined(make):
    X, y, _ = rows()
    assert not accepts(make().fit(X, y), X, y)


@pytest.mark.parametrize("subsample", [1.0, 0.5])
def test_answers_that_the_model_was_not_fitted_on_are_declined(subsample):
    X, y, _ = rows()
    assert not accepts(GradientBoostingRegressor(**FEW, subsample=subsample).fit(X, y), X, y[::-1])


def test_weights_that_were_not_passed_on_are_declined():
    X, y, weights = rows()
    assert not accepts(HistGradientBoostingRegressor(**HIST).fit(X, y, sample_weight=weights), X, y)


@pytest.mark.parametrize(
    "make",
    [
        lambda: HistGradientBoostingRegressor(**HIST),
        lambda: lightgbm("Regressor", min_data_per_group=5),
        lambda: xgboost("Regressor", enable_categorical=True),
    ],
)
def test_a_typo_scores_highest_among_categories_and_missing_values(make):
    X, y, _ = rows()
    frame = pd.DataFrame({"number": np.where(X[:, 2] > 1, np.nan, X[:, 0])})
    frame["kind"] = pd.Categorical(np.round(2 * X[:, 1]).astype(int).astype(str))
    y[7] *= 30
    influence = Influence(make().fit(frame, y), frame, y)
    assert "boosting" in influence.engine
    assert influence.scores().argmax() == 7


@pytest.mark.parametrize("make", [lightgbm, xgboost])
def test_only_the_trees_kept_by_early_stopping_count(make):
    X, y, _ = rows()
    model = make("Regressor", n_estimators=60, learning_rate=0.5, early_stopping_rounds=3)
    if make is xgboost:
        model.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False)
    else:
        model.fit(X[:150], y[:150], eval_X=X[150:], eval_y=y[150:])
    assert accepts(model, X[:150], y[:150])


def test_sparse_rows_score_like_dense_ones():
    X, y, _ = rows()
    X[X < 0] = 0
    model = GradientBoostingRegressor(**FEW).fit(X, y)
    dense, compressed = (Influence(model, each, y).scores() for each in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(compressed, dense)


@pytest.mark.parametrize("answers", [np.arange(10.0), np.ones(10)])
def test_a_model_with_no_split_is_its_mean(answers):
    X = np.arange(10.0)[:, None]
    influence = Influence(HistGradientBoostingRegressor(max_iter=3).fit(X, answers), X, answers)
    assert "boosting" in influence.engine
    np.testing.assert_allclose(influence.scores(), abs(answers - answers.mean()) / 9, atol=0.02)


def test_passes_by_row_and_by_point_agree():
    X, y, _ = rows(classes=3)
    engine = boosting.build(Fit(GradientBoostingClassifier(**FEW).fit(X, y), Dataset.of(X, y)))
    by_point = engine.changes(X[:30])(np.arange(200))[:5]
    np.testing.assert_allclose(engine.changes(X[:30])(np.arange(5)), by_point, atol=1e-7)


@pytest.mark.parametrize("classes", [0, 2])
def test_sampled_scores_follow_the_full_mean(classes, monkeypatch):
    X, y, _ = rows(1200, classes)
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    influence = Influence(kind(max_iter=20).fit(X, y), X, y)
    full = np.abs(influence.local(X)).mean(axis=0)
    monkeypatch.setattr(boosting, "EXACT_WORK", 0)
    sampled = influence.scores()
    highest = np.argsort(-sampled)[:3]
    assert spearmanr(sampled, full).statistic > 0.97
    np.testing.assert_allclose(sampled[highest], np.sort(full)[:-4:-1], rtol=1e-4)


def test_catboost_s_local_scores_match_its_leaves_fitted_again():
    catboost = pytest.importorskip("catboost")
    X, y, _ = rows()
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostRegressor(15, learning_rate=0.2, depth=3, **quiet).fit(X, y)
    leaves = model.calc_leaf_indexes(X).T

    def without(row):
        kept = np.arange(len(y)) != row
        raw = np.full(len(y), y[kept].mean())
        for leaf in leaves:
            raw += 0.2 * (np.bincount(leaf, (y - raw) * kept) / (np.bincount(leaf, kept) + 3))[leaf]
        return raw

    np.testing.assert_allclose(without(-1), model.predict(X), atol=1e-5)
    true = np.transpose([without(-1) - without(row) for row in range(20)])
    assert_close(Influence(model, X, y).local(X)[:, :20], true, 0.1)
