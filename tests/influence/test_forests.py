import numpy as np
import pytest
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import predictions
from poisonguard.influence.engine import Fit
from poisonguard.influence.trees import forest as forests
from tests.influence.nonconvex_cases import FEW
from tests.influence.test_boosting import rows


def build(model, X, y, weights=None, norm=None):
    return forests.build(Fit(model, Dataset.of(X, y, weights), norm))


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (DecisionTreeRegressor(), 0),
        (DecisionTreeClassifier(class_weight={0: 3, 1: 1, 2: 1}), 3),
        (ExtraTreesClassifier(**FEW), 2),
    ],
    ids=repr,
)
def test_large_leaves_equal_real_refits_that_keep_the_splits(model, classes):
    X, y, weights = rows(300, classes)
    X = (X[:, 2:] > 0).astype(float)

    def without(row):
        kept = np.arange(len(y)) != row
        return predictions(clone(model).fit(X[kept], y[kept], sample_weight=weights[kept]), X[:20])

    engine = build(model.fit(X, y, sample_weight=weights), X, y, weights)
    true = [without(-1) - without(row) for row in range(8)]
    np.testing.assert_allclose(engine.changes(X[:20])(np.arange(8)), true, atol=1e-8)


def test_a_forest_equals_its_trees_refitted_on_their_bags_less_the_row():
    X, y, _ = rows(300)
    X, y = (X[:, 2:] > 0).astype(float), np.c_[y, X[:, 0]]
    model = RandomForestRegressor(**FEW).fit(X, y)

    def without(row):
        bags = [bag[bag != row] for bag in model.estimators_samples_]
        return np.mean([DecisionTreeRegressor().fit(X[b], y[b]).predict(X[:20]) for b in bags], 0)

    true = np.stack([model.predict(X[:20]) - without(row) for row in range(8)], axis=1)
    np.testing.assert_allclose(Influence(model, X, y).local(X[:20])[:, :8], true, atol=1e-8)


def test_removing_the_strongest_rows_moves_a_fully_grown_forest_most():
    X, y = load_breast_cancer(return_X_y=True)
    X, y, new = X[::2], y[::2], X[1::2]
    model = ExtraTreesClassifier(30, random_state=0).fit(X, y)
    new = new[np.argsort(abs(model.predict_proba(new)[:, 1] - 0.5))[:4]]

    def fall(gone, x):
        refitted = clone(model).fit(np.delete(X, gone, axis=0), np.delete(y, gone))
        return (model.predict_proba(x) - refitted.predict_proba(x))[:, 1]

    local, rng = Influence(model, X, y).local(new), np.random.default_rng(0)
    aimed = [fall(np.argsort(-each)[:10], [x]) for each, x in zip(local, new, strict=True)]
    chance = [fall(rng.choice(len(y), 10, replace=False), new) for _ in range(4)]
    assert np.mean(aimed) > 3 * np.abs(chance).mean()


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(class_weight="balanced"),
        DecisionTreeRegressor(criterion="poisson", ccp_alpha=0.002),
        RandomForestClassifier(**FEW, class_weight="balanced"),
        RandomForestClassifier(**FEW, class_weight="balanced_subsample"),
        RandomForestRegressor(**FEW, max_samples=0.5),
        ExtraTreesClassifier(**FEW, class_weight="balanced"),
    ],
    ids=repr,
)
def test_a_row_with_no_weight_scores_zero_under_each_setting(model):
    X, y, weights = rows(classes=3 * is_classifier(model))
    weights[:3], X[5, 0] = 0, np.nan
    scores = build(model.fit(X, y, sample_weight=weights), X, y, weights).scores(X)
    assert not scores[:3].any()
    assert (scores[3:] > 0).mean() > 0.8


class Subclass(DecisionTreeRegressor):
    pass


@pytest.mark.parametrize(
    "model",
    [
        Subclass(),
        DecisionTreeRegressor(criterion="absolute_error", max_depth=2),
    ],
    ids=repr,
)
def test_a_model_whose_leaves_are_not_means_is_declined(model):
    X, y, _ = rows()
    assert build(model.fit(X, y), X, y) is None


def test_other_rows_than_the_models_own_are_declined():
    X, y, _ = rows()
    model = RandomForestRegressor(**FEW).fit(X, y)
    assert build(model, X, y[::-1]) is None
    assert build(model, X[:100], y[:100]) is None


@pytest.mark.parametrize("norm", [None, 2])
def test_multiclass_scores_are_the_mean_distance(norm):
    X, y, _ = rows(classes=3)
    X = sparse.csr_array(X.clip(min=0))
    engine = build(RandomForestClassifier(**FEW).fit(X, y), X, y, norm=norm)
    changes = engine.changes(X)(np.arange(len(y)))
    distances = np.linalg.norm(changes, axis=2) if norm else np.abs(changes).sum(axis=2) / 2
    np.testing.assert_allclose(engine.scores(X), distances.mean(axis=1))


def test_sampled_scores_follow_the_full_mean(monkeypatch):
    X, y, _ = rows(1500)
    influence = Influence(RandomForestRegressor(**FEW, max_depth=4).fit(X, y), X, y)
    full = np.abs(influence.local(X)).mean(axis=0)
    monkeypatch.setattr(forests, "EXACT_WORK", 0)
    sampled = influence.scores()
    assert not np.allclose(sampled, full, rtol=1e-6)
    assert spearmanr(sampled, full).statistic > 0.99
    assert np.linalg.norm(sampled - full) < 0.05 * np.linalg.norm(full)
