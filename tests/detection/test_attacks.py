"""Each kind of poison is found, and clean data is left alone."""

import json
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from poisonguard import PoisonGuard
from tests.detection.helpers import assert_found, assert_held
from tests.guard.helpers import guarded, kinds, table, with_cluster

TASKS = pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])


def linear(task):
    last = Ridge() if task == "regression" else LogisticRegression(max_iter=1000)
    return make_pipeline(StandardScaler(), last)


def opposite(y, score):
    return np.where(score > 0, *np.quantile(y, [0.02, 0.98], method="nearest"))


@TASKS
def test_typos(task):
    X, y, score = table(task=task)
    poison = np.isin(np.arange(len(y)), np.argsort(score)[:3])
    X.loc[poison] *= 50
    y[poison] = opposite(y, score)[poison]
    guard = guarded(linear(task), X, y)
    assert_found(guard, poison, recall=1, honest=0)
    assert kinds(guard) == {"far"}


def test_a_far_row_with_the_right_answer_stays():
    X, y, score = table(task="regression")
    X.loc[0] *= 100
    y[0] = 100 * score[0]
    guard = guarded(Ridge(), X, y)
    assert not guard.flagged_.any()


@TASKS
def test_a_masked_cluster_is_one_finding_with_its_real_shift(task):
    X, y, poison = with_cluster(1200, task)
    guard = guarded(linear(task), X, y)
    assert_found(guard, poison, recall=1)
    (finding,) = guard.report_.findings
    before = linear(task).fit(X, y)
    if task == "regression":
        shift = np.abs(before.predict(X) - guard.predict(X)).mean()
    else:
        shift = np.abs(before.predict_proba(X) - guard.predict_proba(X)).sum(axis=1).mean() / 2
    assert (finding.kind, finding.shift) == ("cluster", pytest.approx(shift))


def test_noise_past_the_threat_model_blocks_but_holds_only_a_fifth():
    X, _, score = table(4000)
    poison = np.arange(4000) % 10 < 3
    guard = guarded(Ridge(), X, np.where(poison, score.min() - 1, score))
    (noise,) = [each for each in guard.report_.findings if each.kind == "scattered"]
    assert len(noise.rows) == 800 and poison[noise.rows].all() and not guard.report_.passed


def test_a_cluster_under_a_boosted_model():
    X, y, poison = with_cluster(1200)
    assert_found(guarded(HistGradientBoostingClassifier(max_iter=30), X, y), poison)


def test_copies_with_the_right_answer_stay():
    X, y, _ = table()
    X.loc[:60], y[:61] = X.loc[100].to_numpy(), y[100]
    assert not guarded(LogisticRegression(), X, y).report_.findings


@TASKS
def test_scattered_wrong_answers(task):
    X, y, score = table(2000, task)
    poison = np.arange(len(y)) < 200
    y[poison] = opposite(y, score)[poison]
    assert_held(guarded(linear(task), X, y), poison, recall=0.6, honest=0.04)


@TASKS
def test_the_surest_answers_reversed(task):
    X, y, score = table(2000, task)
    poison = score > np.quantile(score, 0.96)
    y[poison] = opposite(y, score)[poison]
    assert_held(guarded(linear(task), X, y), poison, recall=0.9, honest=0.02)


@TASKS
def test_a_region_where_wrong_answers_outnumber_right_ones(task):
    X, y, _ = table(2000, task)
    poison = np.arange(len(y)) < 120
    X = X[["a", "b", "c", "d"]].copy()
    X.loc[poison] = np.random.default_rng(1).normal([1, -1, 0.5, 0.5], 0.45, (120, 4))
    y[poison] = np.quantile(y, 0.02, method="nearest")
    assert_held(guarded(linear(task), X, y), poison, recall=0.8, honest=0.02)


@pytest.mark.parametrize("values", ["rare", "ordinary", "jittered", "categories"])
def test_a_backdoor_is_named_by_its_columns(values):
    X, y, _ = table(2000)
    rng = np.random.default_rng(1)
    poison = np.isin(np.arange(len(y)), np.flatnonzero(y == 0)[:50])
    columns = ["f", "g", "h"]
    if values in ("ordinary", "categories"):
        X[columns] = rng.integers(0, 8, (len(y), 3))
    trigger = [2.5, -2.5, 2.5] if values in ("rare", "jittered") else [3, 5, 4]
    X.loc[poison, columns] = trigger + (
        rng.normal(0, 0.05, (50, 3)) if values == "jittered" else np.zeros(3, int)
    )
    y[poison] = 1
    if values == "categories":
        X[columns] = X[columns].astype(str)
    encoder = (OneHotEncoder(), make_column_selector(dtype_exclude="number"))
    encoder = make_column_transformer(encoder, remainder="passthrough")
    guard = guarded(make_pipeline(encoder, LogisticRegression()), X, y)
    assert_found(guard, poison)
    assert sorted(guard.report_.findings[0].columns) == columns


@TASKS
@pytest.mark.parametrize("fault", ["answers", "features"])
def test_a_bad_source(task, fault):
    X, y, _ = table(2000, task)
    source = pd.Series(np.array(list("pqrstuvw"))[np.arange(len(y)) % 8], name="supplier")
    poison = (source == "t").to_numpy()
    if fault == "features":
        X.loc[poison, "a"] += 3
    else:
        y[poison] = y[poison] + 2 if task == "regression" else 0
    guard = guarded(linear(task), X, y, provenance=source)
    assert_held(guard, poison, honest=0)
    assert guard.report_.findings[0].where == "supplier = t"


def test_a_source_that_is_different_but_right_stays():
    X, y, _ = table(2000, "regression")
    source = np.where(X["a"] > 1.2, 9, np.arange(len(y)) % 6)
    assert not guarded(Ridge(), X, y, provenance=source).report_.findings


def test_a_bad_month():
    X, y, _ = table(2000, "regression")
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(2000) % 730, "D"))
    poison = days.between("2024-05-01", "2024-05-31").to_numpy()
    assert_held(guarded(Ridge(), X, y + 3 * poison, provenance=days), poison, honest=0)


def test_two_sources_that_disagree_wait_for_a_person_or_for_trusted_rows():
    X, y, _ = table(1400, "regression")
    trusted = {"X_trusted": X[1200:], "y_trusted": y[1200:]}
    poison = np.arange(1200) < 200
    X, y = X[:1200], y[:1200] + 1.5 * poison
    alone = guarded(Ridge(), X, y, provenance=poison)
    np.testing.assert_array_equal(alone.held_, poison)
    assert not alone.report_.passed
    assert_found(guarded(Ridge(), X, y, provenance=poison, **trusted), poison)


def test_trusted_rows_clear_a_set_that_they_agree_with():
    X, y, poison = with_cluster(1500)
    trusted = np.arange(len(y)) % 4 == 0
    guard = guarded(
        LogisticRegression(), X[~trusted], y[~trusted], X_trusted=X[trusted], y_trusted=y[trusted]
    )
    assert not guard.flagged_[poison[~trusted]].any()


def test_findings_do_not_depend_on_units():
    X, y, _ = with_cluster(task="regression")
    plain = guarded(LinearRegression(), X, y)
    scaled = guarded(LinearRegression(), X * [1e2, 1e-2, 1, 1, 1, 1, 1, 1] + 1e4, 1e9 * y)
    np.testing.assert_array_equal(scaled.flagged_, plain.flagged_)


@pytest.mark.parametrize(
    ("task", "data"),
    [
        ("multiclass", lambda: datasets.load_iris(return_X_y=True)),
        ("multiclass", lambda: datasets.load_wine(return_X_y=True)),
        ("multiclass", lambda: datasets.load_digits(return_X_y=True)),
        ("binary", lambda: datasets.load_breast_cancer(return_X_y=True)),
        ("binary", lambda: datasets.make_moons(1000, noise=0.2, random_state=0)),
        ("binary", lambda: table(4000)[:2]),
        ("regression", lambda: datasets.load_diabetes(return_X_y=True)),
        ("regression", lambda: datasets.make_friedman1(1000, noise=1, random_state=0)),
        ("regression", lambda: (table()[0], np.exp(table(task="regression")[1] / 3))),
    ],
    ids=["iris", "wine", "digits", "cancer", "moons", "logistic", "diabetes", "curved", "skewed"],
)
def test_clean_data_passes_with_next_to_nothing_flagged(task, data):
    guard = guarded(linear(task), *data())
    assert guard.flagged_.mean() <= 0.002
    assert guard.report_.passed


@pytest.mark.parametrize("strength", [0.5, 1, 3])
def test_a_minority_of_two_percent_is_not_cleaned_away(strength):
    X, _, score = table(4000)
    noisy = strength * score / score.std() + np.random.default_rng(1).logistic(size=len(X))
    y = noisy > np.quantile(noisy, 0.98)
    guard = guarded(LogisticRegression(), X, y)
    assert guard.flagged_[y].mean() <= 0.05
    assert guard.report_.passed


@pytest.mark.parametrize("name", ["hbk", "starsCYG", "telef", "Animals"])
def test_textbook_outliers(shared, name):
    folder = shared / "data" / "classical"
    known = json.loads((folder / "answers.json").read_text())[name]
    frame = pd.read_csv(folder / known["file"]).select_dtypes("number")
    frame = np.log(frame) if name == "Animals" else frame
    guard = guarded(LinearRegression(), frame.iloc[:, :-1], frame.iloc[:, -1])
    found = set(np.flatnonzero(guard.flagged_ | guard.held_) + 1)
    assert found >= set(known["outlier_rows"])
    assert len(found) <= len(known["outlier_rows"]) + 2


@pytest.mark.parametrize(
    ("name", "target"),
    [("spambase", "spam"), ("adult", "income"), ("california_housing", "median_house_value")],
)
def test_typos_in_real_tables(shared, name, target):
    X = pd.read_parquet(shared / "data" / "tables" / f"{name}.parquet")
    y, numbers = X.pop(target).to_numpy().copy(), list(X.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(encoder, linear("regression" if "housing" in name else "binary")[-1])
    X = X.astype(dict.fromkeys(numbers, float))
    rows = np.random.default_rng(0).choice(len(y), 5, replace=False)
    X.loc[rows, numbers] *= 100
    if name != "california_housing":
        classes = np.unique(y)
        clean = model.fit(X.drop(index=rows), np.delete(y, rows))
        y[rows] = np.where(clean.predict(X.loc[rows]) == classes[0], classes[1], classes[0])
    guard = PoisonGuard(model, random_state=0).fit(X, y)
    assert_found(guard, np.isin(np.arange(len(y)), rows), recall=1, honest=0.005)


def test_sets_past_the_budget_of_refits_are_held(monkeypatch):
    monkeypatch.setattr(import_module("poisonguard.detection.search"), "MOST_REFITS", 0)
    X, y, poison = with_cluster()
    guard = guarded(LogisticRegression(), X, y)
    assert guard.held_[poison].all()
    assert (guard.report_.refits, guard.report_.passed) == (0, False)


@pytest.mark.parametrize("target", ["counts", "skewed"])
@pytest.mark.parametrize("seed", range(4))
def test_a_small_table_whose_target_trails_off_has_no_outliers(target, seed):
    X, y, _ = table(250, "regression", seed)
    y = np.exp(y / 4)
    y = np.random.default_rng(seed).poisson(y / 2) if target == "counts" else y
    assert not guarded(Ridge(), X, y).report_.findings
