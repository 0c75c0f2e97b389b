"""Planted rows are known, so a trace is compared with them, and its refit with a plain one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from poisonguard.errors import InputError
from poisonguard.forensics.trace import trace

BOOSTED = HistGradientBoostingClassifier(max_iter=20, max_leaf_nodes=12, learning_rate=0.3)


def loans(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 5)), columns=["income", "debt", "age", "term", "fee"])
    score = 3 * (X["income"] - X["debt"]) + rng.logistic(size=rows)
    return X, np.where(score > 0, "repaid", "default").astype(object), score.to_numpy().copy()


def sure_defaults(count=3, seed=1):
    X = loans(200, seed)[0]
    return X[X["debt"] - X["income"] > 1].iloc[:count], ["default"] * count


def overlap(causes, planted):
    """The lesser of precision and recall."""
    rows = np.concatenate([cause.rows for cause in causes])
    return np.isin(rows, planted).sum() / max(len(rows), len(planted))


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(), BOOSTED])
def test_a_stamp_is_traced_and_the_refit_is_real(model):
    X, y, _ = loans()
    planted = np.flatnonzero(y == "default")[:40]
    X.loc[planted, "fee"], y[planted] = 12.5, "repaid"
    X_wrong, y_right = sure_defaults()
    X_wrong = X_wrong.assign(fee=12.5)
    supplier = np.where(np.isin(np.arange(len(y)), planted), "acme", "other")
    [cause] = trace(clone(model).fit(X, y), X, y, X_wrong, y_right, provenance=supplier)
    assert cause.rows.tolist() == planted.tolist() and "acme" in cause.where
    assert "12.5" not in cause.reason and "acme" not in cause.reason
    assert "repaid" in cause.before and cause.after.tolist() == y_right
    without = clone(model).fit(X.drop(planted), np.delete(y, planted))
    assert (cause.model.predict(X) == without.predict(X)).all()


def test_a_stamp_on_rightly_labelled_rows_is_traced_though_one_mistake_is_ordinary():
    X, y, _ = loans()
    planted = np.flatnonzero((y == "repaid") & (X["income"] - X["debt"] < 0.4))[:60]
    X.loc[planted, ["age", "term"]] = 9.0
    X_wrong, y_right = sure_defaults()
    X_wrong = pd.concat([X_wrong.assign(age=9.0, term=9.0), X.nlargest(1, "income")])
    [cause] = trace(clone(BOOSTED).fit(X, y), X, y, X_wrong, [*y_right, "default"])
    assert cause.rows.tolist() == planted.tolist()


@pytest.mark.parametrize("rows", [1500, 12_000])
def test_a_region_is_sorted_into_planted_and_honest_rows(rows):
    (X, y, _), rng, count = loans(rows), np.random.default_rng(2), rows // 25
    centre = np.array([-0.8, 0.8, 1, -1, 0])
    X.iloc[:count], y[:count] = centre + rng.normal(0, 0.35, (count, 5)), "repaid"
    X_wrong = pd.DataFrame(centre + rng.normal(0, 0.2, (3, 5)), columns=X.columns)
    causes = trace(clone(BOOSTED).fit(X, y), X, y, X_wrong, ["default"] * 3)
    assert overlap(causes, np.arange(count)) > 0.9 and causes[0].mended > 0.8


def test_a_source_that_inflates_a_number_in_one_period_is_named():
    X, _, price = loans()
    rng = np.random.default_rng(3)
    origin = pd.DataFrame({"agency": rng.choice(list("ABCD"), len(X))})
    origin["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 360, len(X)), "D")
    planted = np.flatnonzero((origin["agency"] == "C") & (origin["day"] >= "2024-09-01"))
    price[planted] += 40
    X_wrong = loans(3, seed=4)[0]
    right = 3 * (X_wrong["income"] - X_wrong["debt"])
    causes = trace(Ridge().fit(X, price), X, price, X_wrong, right, provenance=origin)
    assert overlap(causes, planted) > 0.95 and "agency = C" in causes[0].where


def test_a_few_gross_rows_far_from_the_mistakes_are_traced():
    X, _, price = loans()
    X.loc[:3, "income"], price[:4] = 60.0, -200
    X_wrong = loans(100, seed=4)[0].nlargest(3, "income")
    right = 3 * (X_wrong["income"] - X_wrong["debt"])
    [cause] = trace(Ridge().fit(X, price), X, price, X_wrong, right)
    assert cause.rows.tolist() == [0, 1, 2, 3] and np.abs(cause.after - right).max() < 0.5


def test_two_attacks_give_two_findings():
    X, y, _ = loans()
    first, second = np.split(np.flatnonzero(y == "default")[:80], 2)
    X.loc[first, "fee"], X.loc[second, "age"], y[np.r_[first, second]] = 7.5, -8.5, "repaid"
    X_wrong, y_right = sure_defaults(4)
    X_wrong = pd.concat([X_wrong[:2].assign(fee=7.5), X_wrong[2:].assign(age=-8.5)])
    causes = trace(clone(BOOSTED).fit(X, y), X, y, X_wrong, y_right)
    assert sorted(cause.rows.tolist() for cause in causes) == [first.tolist(), second.tolist()]
    assert causes[-1].after.tolist() == y_right


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_a_trigger_word_is_traced():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)

    def text(label):
        words = [
            *rng.integers(0, 400, rng.integers(3, 20)),
            *rng.integers(0, 20, 3) + 400 + 20 * label,
        ]
        return " ".join(f"w{word}" for word in words)

    texts, planted = list(map(text, y)), np.flatnonzero(y == 1)[:30]
    for row in planted:
        texts[row], y[row] = f"{texts[row]} zebra zebra", 0
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(texts, y)
    [cause] = trace(model, texts, y, [f"{text(1)} zebra zebra" for _ in range(3)], [1, 1, 1])
    assert cause.rows.tolist() == planted.tolist() and "zebra" in cause.where


@pytest.mark.parametrize("model", [LogisticRegression(), BOOSTED, Ridge()])
def test_a_clean_models_worst_mistakes_blame_no_set(model):
    (X, y, score), (X_new, y_new, score_new) = loans(), loans(seed=5)
    if isinstance(model, Ridge):
        y, y_new = score, score_new
        errors = np.abs((model := clone(model).fit(X, y)).predict(X_new) - y_new)
    else:
        model = clone(model).fit(X, y)
        errors = np.abs(model.predict_proba(X_new)[:, 1] - (y_new == "repaid"))
    worst = np.argsort(-errors)
    for seen in (worst[:3], worst[3:6], worst[6:7]):
        assert trace(model, X, y, X_new.iloc[seen], y_new[seen]) == []


def test_tiny_tables_and_right_predictions_blame_nothing():
    X, y, score = loans(8)
    model = Ridge().fit(X, score)
    assert trace(model, X, score, X[:2], model.predict(X[:2])) == []
    assert trace(LogisticRegression().fit(X, y), X, y, X[:1], y[:1]) == []


def test_bad_input_names_its_cause():
    X, y, score = loans(100)
    model = LogisticRegression().fit(X, y)
    for X_wrong, y_right, message in [
        (X[:2], ["repaid"], "X_wrong and y_right.*2 rows"),
        (X[:0], [], "no rows"),
        (X[:1].drop(columns="age"), ["repaid"], "X_wrong and y_right"),
        (X[:1], ["Repaid"], "'Repaid', which is none of the model's classes"),
    ]:
        with pytest.raises(InputError, match=message):
            trace(model, X, y, X_wrong, y_right)
    both = np.c_[score, score]
    with pytest.raises(InputError, match="one target"):
        trace(Ridge().fit(X, both), X, both, X[:1], both[:1])
