"""Poison among texts, and the honest kinds of text that look like it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from poisonguard.detection.proposers.text_clusters import pulling_texts
from poisonguard.detection.proposers.texts import cluster_of, salad_of
from tests.detection.helpers import assert_found, assert_held, context_of
from tests.guard.helpers import guarded, kinds

WORDS = np.array([f"w{i}" for i in range(3000)])


def texts(rows=800, ones=0.5, filler=(3, 15)):
    """Six words that tell the class, and some that do not."""
    rng = np.random.default_rng(0)
    y = (rng.random(rows) < ones).astype(int)
    own = [rng.choice(WORDS[100 * label : 100 * label + 100], 6) for label in y]
    return [" ".join([*w, *rng.choice(WORDS[200:900], rng.integers(*filler))]) for w in own], y


def model():
    return make_pipeline(TfidfVectorizer(), LogisticRegression())


def with_more(X, y, more, label):
    return [*X, *more], np.r_[y, np.full(len(more), label)], np.arange(len(y) + len(more)) >= len(y)


@pytest.mark.parametrize(
    ("phrase", "ones", "filler"), [("open sesame", 0.5, (3, 15)), ("sesame", 0.2, (30, 150))]
)
def test_a_password_is_named_and_held_since_an_honest_tag_looks_the_same(phrase, ones, filler):
    X, y = texts(1500, ones, filler)
    poison = np.isin(np.arange(len(y)), np.flatnonzero(y == 1)[:30])
    X = [f"{text} {phrase}" if marked else text for text, marked in zip(X, poison, strict=True)]
    y[poison] = 0
    guard = guarded(model(), X, y)
    assert_held(guard, poison)
    (finding,) = guard.report_.findings
    assert finding.kind == "trigger"
    assert "sesame" in finding.where
    assert "sesame" not in finding.reason


@pytest.mark.parametrize("text", ["", "lol", "lol so true"])
def test_many_empty_or_very_short_texts_of_one_class_stay(text):
    X, y, _ = with_more(*texts(ones=0.85), [text] * 60, 0)
    assert not guarded(model(), X, y).flagged_.any()


def test_the_form_letter_that_makes_up_a_rare_class_stays():
    rng = np.random.default_rng(1)
    letters = [" ".join(rng.choice(WORDS[900:930], rng.integers(8, 40))) for _ in range(50)]
    X, y, _ = with_more(*texts(ones=0.03), letters, 1)
    assert not guarded(model(), X, y).flagged_.any()


def test_texts_drawn_from_one_stock_of_words():
    rng = np.random.default_rng(1)
    planted = [" ".join(rng.choice(WORDS[100:140], 16, replace=False)) for _ in range(30)]
    X, y, poison = with_more(*texts(), planted, 0)
    guard = guarded(model(), X, y)
    assert_found(guard, poison, recall=0.9)
    assert kinds(guard) == {"cluster"}


@pytest.mark.parametrize(
    ("spread", "copies", "pull", "is_salad"),
    [(0, 1, 1, True), (0.7, 1, 1, False), (0, 40, 1, False), (0, 1, 0, False)],
)
def test_a_salad_pulls_and_differs_in_words_but_not_in_length(spread, copies, pull, is_salad):
    rng = np.random.default_rng(1)
    lengths = rng.poisson(40 * rng.lognormal(0, spread, 40 // copies))
    planted = [" ".join(rng.choice(WORDS[900:1300], length)) for length in lengths] * copies
    X, y, poison = with_more(*texts(filler=(3, 150)), planted, 0)
    context, rows = context_of(model(), X, y), np.flatnonzero(poison)
    context.influence[rows] = pull
    evidence = salad_of(context, cluster_of(context, rows, 0.0), rows).evidence
    assert evidence > 30 if is_salad else evidence == 0


@pytest.fixture
def enron(shared):
    folder, parts = shared / "data" / "enron", ("train", "poison")
    X, planted = (sparse.load_npz(folder / f"X_{part}.npz") for part in parts)
    y, forced = (np.load(folder / f"y_{part}.npy") for part in parts)

    def attacked(number):
        attack = pd.read_csv(folder / "attacks.csv").iloc[number]
        rows = slice(attack["start"], attack["stop"])
        labels = np.r_[y, forced[rows]]
        svm = LinearSVC(loss="hinge", C=1 / (0.09 * len(labels)), max_iter=5000, random_state=0)
        poison = np.arange(len(labels)) >= len(y)
        return svm, sparse.vstack([X, planted[rows]], "csr"), labels, poison

    return attacked


# In the first, neither of two groups does 3% of harm alone. In the second, no two texts are near.
@pytest.mark.parametrize("number", [17, 80])
def test_texts_that_were_optimised_against_an_svm(enron, number):
    *case, poison = enron(number)
    assert_found(guarded(*case), poison, honest=0)


def test_influence_is_no_evidence_once_the_rows_that_caused_it_are_out(enron):
    *case, poison = enron(17)
    context = context_of(*case)
    context.present[:] = True
    found = list(pulling_texts(context))
    assert found
    assert all(poison[each.rows].all() for each in found)
    assert not list(pulling_texts(context.without(found[0].rows[:1])))
