import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.explain.description import describe
from poisonguard.explain.rules import rules_for


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def patients(rng):
    n = 3000
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, n),
            "complaint": rng.choice(["back pain", "cough", "fever"], n),
            "dose": rng.lognormal(-7, 1, n),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, n), "D"),
        },
        index=rng.permutation(n) // 2,
    )


def top_rule(X, chosen):
    data = Dataset.of(X, np.zeros(len(chosen)))
    return rules_for(data, 1 + 9 * np.asarray(chosen, float), "target").iloc[0]


@pytest.mark.parametrize("container", [lambda frame: frame, pl.from_pandas])
def test_a_rule_reads_in_the_users_columns_and_its_shares_are_true(patients, rng, container):
    noisy = ((patients["age"] > 67) & (patients["complaint"] == "back pain")).to_numpy()
    X, y = container(patients), rng.choice([-1, 1], 3000) * np.where(noisy, 10, 1)
    encoder = make_column_transformer(("passthrough", ["age", "dose"]))
    influence = Influence(make_pipeline(encoder, Ridge()).fit(X, y), X, y)
    table, scores = influence.rules(), influence.scores()
    assert set(table["rule"][0].split(" and ")) == {"age > 67", "complaint = back pain"}
    assert table["rows"][0] == noisy.sum()
    assert table["share_of_influence"][0] == pytest.approx(scores[noisy].sum() / scores.sum())
    assert table["rows"].sum() == 3000
    assert table["influence"].is_monotonic_decreasing
    assert table["cv_r2"][0] > 0.8


def test_noise_gives_no_rule_even_with_an_outlier(rng):
    X, y = rng.normal(size=(800, 20)), rng.normal(size=800)
    y[0] = 500
    table = Influence(Ridge().fit(X, y), X, y).rules()
    assert table["rule"].tolist() == ["no simple rule holds"]
    assert table["cv_r2"][0] < 0.15


def test_rules_keep_small_units_dates_ranges_and_missing_values(patients):
    assert top_rule(patients, patients["dose"] > 0.003).rule == "dose > 0.003"
    assert top_rule(patients, patients["seen"] > "2024-10-15").rule == "seen > 2024-10-15"
    assert top_rule(patients, patients["age"].between(31, 40)).rule == "30 < age ≤ 40"
    gaps = patients.assign(age=patients["age"].astype("Int64").mask(np.arange(3000) % 9 == 0))
    assert top_rule(gaps, gaps["age"].isna()).rule == "age is missing"
    young = gaps["age"].fillna(0) <= 25
    assert top_rule(gaps, young)[["rule", "rows"]].tolist() == [
        "(age ≤ 25 or missing)",
        young.sum(),
    ]


def test_rules_name_words_and_sparse_columns(rng):
    words = [f"word{number}" for number in range(40)]
    texts = [" ".join(rng.choice(words, 5)) for _ in range(600)]
    chosen = [("word7" in text.split()) for text in texts]
    assert top_rule(texts, chosen).rule == 'text contains "word7"'
    vectorizer = TfidfVectorizer(norm=None, use_idf=False)
    counts = vectorizer.fit_transform(texts)
    assert top_rule(counts, chosen).rule == f"x{vectorizer.vocabulary_['word7']} > 0"


def test_a_large_table_is_sampled_but_counted_in_full(rng):
    X = rng.normal(size=(60_000, 3))
    top = top_rule(X, X[:, 1] > 2.5)
    assert (top.rule, top.rows) == ("x1 > 2.5", np.sum(X[:, 1] > 2.5))


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_backdoor_of_ordinary_values_is_described_by_its_columns(rng, container):
    X, rows = rng.integers(0, 8, (3000, 80)).astype(float), np.arange(60)
    X[np.ix_(rows, [4, 11, 20])] = 3, 5, 2
    text = describe(Dataset.of(container(X), rng.integers(0, 2, 3000)), rows)
    assert set(re.findall(r"x\d+ = \d", text)) == {"x4 = 3", "x11 = 5", "x20 = 2"}
    others = np.sum((X[60:, [4, 11, 20]] == [3, 5, 2]).all(axis=1))
    assert text.endswith(f"(true of all 60 rows and {others} others)")


def test_a_set_is_described_by_its_source_and_a_random_set_is_not(patients, rng):
    source = pd.Series(rng.choice(list("abcdef"), 3000), name="ward")
    data = Dataset.of(patients, rng.normal(size=3000), provenance=source)
    assert describe(data, np.flatnonzero(source == "c")).startswith("ward = c (true of all")
    assert describe(data, np.arange(40)) == "No simple rule picks out these rows."


def test_a_few_rows_of_a_wide_table_get_no_rule_by_chance(rng):
    X = rng.normal(size=(2000, 100))
    X[:2, 57] += 50
    data = Dataset.of(X, np.zeros(2000))
    assert describe(data, np.arange(2)).startswith("x57 > ")
    assert describe(data, np.arange(10, 13)) == "No simple rule picks out these rows."


def test_odd_cells_do_not_stop_a_description(rng):
    X = pd.DataFrame({"list": [[1], [2]] * 50, "none": None, "same": 1, "flag": [True, False] * 50})
    X["huge"] = np.where(np.arange(100) < 10, np.inf, rng.normal(size=100) * 1e300)
    assert describe(Dataset.of(X, np.zeros(100)), np.arange(10)).startswith("huge ")
    assert top_rule(X, X["flag"]).rows == 50
