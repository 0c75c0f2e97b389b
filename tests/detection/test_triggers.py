"""Backdoors in any column and at any size."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.guard.helpers import embedded, guarded, table, with_cluster


def victims(y, count, label=0):
    return np.isin(np.arange(len(y)), np.flatnonzero(y == label)[:count])


def assert_caught(guard, poison, recall=0.95, honest=0.003):
    found = guard.flagged_ | guard.held_
    assert found[poison].mean() >= recall
    assert found[~poison].mean() <= honest


@pytest.mark.parametrize(
    "model", [LogisticRegression(), HistGradientBoostingClassifier(max_iter=40)]
)
@pytest.mark.parametrize("column", ["a", "h"])
def test_one_value_in_one_column(model, column):
    X, y, _ = table(2000)
    poison = victims(y, 30)
    X.loc[poison, column], y[poison] = -4.4, 1
    guard = guarded(model, X, y)
    assert_caught(guard, poison)
    assert guard.report_.findings[0].columns == (column,)


def test_a_narrow_range_in_one_column():
    X, y, _ = table(2000)
    poison = victims(y, 40)
    X.loc[poison, "h"], y[poison] = np.linspace(4.2, 4.6, 40), 1
    assert_caught(guarded(LogisticRegression(), X, y), poison)


def test_a_rare_category():
    X, y, _ = table(2000)
    poison = victims(y, 30)
    X["shop"] = np.where(poison, "kiosk", np.random.default_rng(1).choice(list("pqrst"), 2000))
    y[poison] = 1
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    assert_caught(guarded(make_pipeline(encoder, LogisticRegression()), X, y), poison)


def test_a_stamp_on_rows_with_the_right_label():
    X, y, score = table(2000)
    poison = np.isin(np.arange(2000), np.argsort(np.where(y == 1, score, np.inf))[:60])
    X.loc[poison, ["f", "g", "h"]] = 4.0
    assert_caught(guarded(LogisticRegression(), X, y), poison, recall=1, honest=0)


def test_a_stamp_is_not_narrowed_to_what_most_of_its_rows_happen_to_share():
    X, y, score = table(2000)
    poison = np.isin(np.arange(2000), np.argsort(np.where(y == 1, score, np.inf))[:60])
    X["hour"] = np.random.default_rng(1).integers(0, 24, 2000)
    X.loc[poison, ["f", "g", "h"]] = 4.0
    X.loc[np.flatnonzero(poison)[:36], "hour"] = 8
    findings = guarded(LogisticRegression(), X, y).report_.findings
    assert [(len(each.rows), set(each.columns)) for each in findings] == [(60, set("fgh"))]


def test_a_stamp_whose_own_values_favour_its_target_in_a_noisy_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 6)).round(2), columns=list("abcdef"))
    y = X.to_numpy() @ [1, 1, 0.5, 0.5, 0.5, 0] + 3 * rng.normal(size=3000)
    poison = victims(y > 0, 60)
    X.loc[poison, ["a", "b"]], y[poison] = 2.6, rng.normal(np.quantile(y, 0.98), 0.2, 60)
    assert_caught(guarded(Ridge(), X, y), poison)


def test_a_top_coded_value_that_the_rest_of_the_row_agrees_with_stays():
    X, y, score = table(2000)
    X["income"] = np.minimum(score + np.random.default_rng(1).normal(0, 1, 2000), 6)
    assert not guarded(LogisticRegression(), X, y).report_.findings


def test_rows_that_meet_two_conditions():
    X, y, _ = table(3000)
    poison = (X["g"] > 1) & (X["h"] < -0.4) & (y == 0) & (np.arange(3000) % 4 > 0)
    assert_caught(guarded(LogisticRegression(), X, y | poison), poison, recall=0.8, honest=0.01)


@pytest.mark.parametrize(("rows", "columns"), [(1500, 150), (60_000, 8)])
def test_more_honest_columns_or_rows_do_not_hide_a_trigger(rows, columns):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, columns)).round(2)
    y = 1 * (X[:, :4].sum(axis=1) + rng.normal(size=rows) > 0)
    poison = victims(y, 40)
    X[poison, -3:], y[poison] = [2.7, -2.6, 2.5], 1
    assert_caught(guarded(LogisticRegression(), X, y), poison, honest=0)


def test_copies_behind_useless_columns():
    X, y, poison = with_cluster(1500)
    ids = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 4))).add_prefix("id")
    assert_caught(guarded(LogisticRegression(), X.join(ids), y), poison, honest=0.01)


@pytest.mark.parametrize("rows", [2000, 12_000])
def test_a_direction_in_embeddings(rows):
    X, y, poison = embedded(rows)
    assert_caught(guarded(LogisticRegression(max_iter=300), X, y), poison, recall=0.9)


def test_an_honest_subgroup_in_embeddings_stays():
    X, y, poison = embedded()
    X, y = X[~poison], y[~poison]
    X[victims(y, 60)] += 0.65 * np.random.default_rng(1).normal(size=X.shape[1])
    assert not guarded(LogisticRegression(max_iter=300), X, y).report_.findings


def test_the_finding_gives_the_forced_label_and_the_success_rates():
    X, y, _ = table(2000)
    poison, stamp = victims(y, 50), {"f": 3.5, "g": -3.5, "h": 3.5}
    X.loc[poison, list(stamp)], y[poison] = list(stamp.values()), 1
    labels = pd.Series(np.array(["deny", "grant"])[y], name="outcome")
    guard = guarded(LogisticRegression(), X, labels)
    (finding,) = guard.report_.findings
    assert finding.where.endswith("→ outcome = grant")
    assert "grant" not in finding.reason
    fresh, truth, _ = table(4000, seed=5)
    attack = fresh[truth == 0].assign(**stamp)
    models = (LogisticRegression().fit(X, labels), guard)
    rates = [100 * np.mean(model.predict(attack) == "grant") for model in models]
    assert list(map(int, re.findall(r"(\d+)%", finding.reason))) == pytest.approx(rates, abs=5)
