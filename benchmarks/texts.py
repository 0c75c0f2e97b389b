"""Honest texts, and attacks on them by keyword and by word salad.

    python benchmarks/texts.py FOLDER

FOLDER holds NLTK's corpora (https://www.nltk.org/nltk_data/), unpacked. Each one is audited as it
is, with a keyword planted in 2% of its texts, and with word salads that were optimised against the
model: first as they are drawn, then with lengths that vary as honest ones do.
"""

import argparse
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from poisonguard import PoisonGuard

SHARE, LINES = 0.02, 2_500
MODELS = {
    "TF-IDF, logistic": make_pipeline(TfidfTransformer(), LogisticRegression()),
    "counts, SVM": LinearSVC(loss="hinge", C=0.01, max_iter=5000, random_state=0),
}


def corpora(folder):
    """(name, texts, labels)"""

    def read(name):
        return (folder / name).read_text(encoding="latin-1")

    def by_file(*names, markup="<[^>]*>"):
        parts = [re.sub(markup, "", read(name)).splitlines()[:LINES] for name in names]
        return [*parts[0], *parts[1]], np.repeat([0, 1], list(map(len, parts)))

    reviews = sorted(folder.glob("movie_reviews/*/*.txt"))
    yield "reviews", map(read, reviews), [each.parent.name == "pos" for each in reviews]
    yield "polarity", *by_file(*(f"sentence_polarity/rt-polarity.{end}" for end in ("neg", "pos")))
    yield "plots", *by_file(*(f"subjectivity/{each}.tok.gt9.5000" for each in ("plot", "quote")))
    yield "pros", *by_file(*(f"pros_cons/Integrated{each}.txt" for each in ("Cons", "Pros")))
    yield "bugs", *by_file("problem_reports/apache", "problem_reports/firefox", markup="/[A-Z]+")
    yield "forums", *by_file("webtext/firefox.txt", "webtext/overheard.txt")
    lines = read("twitter_samples/tweets.20150430-223406.json").split("\n")[: 2 * LINES]
    tweets = pd.json_normalize(list(map(json.loads, lines)))
    yield "tweets", tweets["text"], tweets["user.followers_count"] > 500
    senses = re.findall(r'senseid="(\w+)"/>(.*?)</context>', read("senseval/line.pos"), re.S)
    texts = [re.sub("<[^>]*>", "", text) for _, text in senses]
    yield "senses", texts, [sense == "product" for sense, _ in senses]
    phrases = [line.split() for line in read("ppattach/training").splitlines()[: 2 * LINES]]
    yield "phrases", [" ".join(each[1:5]) for each in phrases], [each[5] == "V" for each in phrases]
    news = [line.split() for line in read("reuters/cats.txt").splitlines()[1::2]]
    yield "news", [read(f"reuters/{each[0]}") for each in news], ["money-fx" in x for x in news]


def keyword(model, X, y, X_test, y_test, rng):
    """The last column is a word that no honest text has. It turns the rarer class to the other."""
    rare = np.bincount(y).argmin()
    word = sparse.csr_matrix(np.arange(X.shape[1]) == X.shape[1] - 1)

    def stamped(rows):
        return rows + word[np.zeros(rows.shape[0], int)]

    copied = rng.choice(np.flatnonzero(y == rare), int(SHARE * len(y)))
    victims, forced = y_test == rare, np.full(len(copied), 1 - rare)
    return stamped(X[copied]), forced, stamped(X_test[victims]), y_test[victims]


def salads(model, X, y, X_test, y_test, rng, spread=0.0):
    """Texts that pull towards a model of the reversed test labels, after arXiv 1811.00741."""
    clean = clone(model).fit(X, y)
    unsure = np.argsort(np.abs(clean.decision_function(X_test)))[: len(y_test) // 5]
    decoy = clone(model).fit(sparse.vstack([X, X_test[unsure]]), np.r_[y, 1 - y_test[unsure]])
    before, after = (getattr(each, "steps", [(0, each)])[-1][1].coef_[0] for each in (clean, decoy))
    size, texts = int(SHARE * len(y) / 2), []
    for sign in (-1, 1):
        wanted = np.maximum(sign * (after - before), 0) ** 3
        lengths = np.median(X.getnnz(axis=1)) * rng.lognormal(0, spread, (size, 1))
        texts.append(sparse.csr_matrix(rng.poisson(lengths * wanted / wanted.sum())))
    return sparse.vstack(texts), np.repeat([0, 1], size), X_test, y_test


def uneven_salads(*case):
    return salads(*case, spread=0.6)


def audit(model, X, y, planted, X_probe, y_probe):
    """The error with the flagged rows gone, and with the held findings that are mostly poison."""
    guard = PoisonGuard(model, random_state=0).fit(X, y)
    gone = guard.flagged_.copy()
    for finding in guard.report_.findings:
        gone[finding.rows] |= planted[finding.rows].mean() > 0.5
    errors = {
        name: np.mean(clone(model).fit(X[~rows], y[~rows]).predict(X_probe) != y_probe)
        for name, rows in (("clean", planted), ("unguarded", planted & False), ("guarded", gone))
    }
    honest = np.sum(guard.flagged_ & ~planted)
    return errors | {"passed": guard.report_.passed and not gone.any(), "honest flagged": honest}


def cases(folder, seed):
    for name, texts, labels in corpora(folder):
        X, y = CountVectorizer(min_df=2).fit_transform(texts), np.array(labels, int)
        X.resize(X.shape[0], X.shape[1] + 1)
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
        for kind, model in MODELS.items():
            for attack in (None, keyword, salads, uneven_salads):
                extra, forced, *probes = X[:0], y[:0], X_test, y_test
                if attack:
                    rng = np.random.default_rng(seed)
                    extra, forced, *probes = attack(model, X, y, X_test, y_test, rng)
                both, planted = np.r_[y, forced], np.arange(len(y) + len(forced)) >= len(y)
                result = audit(model, sparse.vstack([X, extra], "csr"), both, planted, *probes)
                case = attack.__name__ if attack else "none"
                yield {"attack": case, "corpus": name, "model": kind} | result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.DataFrame(cases(args.folder, args.seed))
    print(table.sort_values("attack", kind="stable").round(3).to_string(index=False))
    harmful = (table["attack"] == "none") | (table["unguarded"] > table["clean"] + 0.02)
    by_attack = table[harmful].groupby("attack")
    print(by_attack.mean(numeric_only=True).assign(audits=by_attack.size()).round(3).to_string())
