"""Compare each engine's scores with real leave-one-out refits, on public tables.

python benchmarks/influence_fidelity.py [WORD ...] [--shared FOLDER]

Only the cases whose name holds one of the words are run. The rank correlation is over 100 random
rows that score above zero, and the error is the median over the 20 rows that score highest. The
refits use tight tolerances, since at the defaults their own noise is larger than either figure.
"""

import argparse
import json
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from influence_speed import classes, numbers, text
from scipy import sparse, stats
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from poisonguard import Influence
from poisonguard.estimators.predictions import distance, predictions


def load(shared, name, rows):
    if name == "enron":
        folder = shared / "data" / "enron"
        return sparse.load_npz(folder / "X_train.npz"), np.load(folder / "y_train.npy")
    if name == "generated numbers":
        return numbers(rows, seed=7)
    if name == "generated classes":
        return classes(rows, seed=7, n_classes=10)
    if name.startswith("generated text"):
        return text(rows, seed=7, n_classes=5 if name.endswith("5") else 2)
    folder = shared / "data" / "tables"
    entry = next(e for e in json.loads((folder / "manifest.json").read_text()) if e["name"] == name)
    frame = pd.read_parquet(folder / entry["file"]).dropna().sample(rows, random_state=0)
    y = frame.pop(entry["target"]).to_numpy(float if entry["task"] == "regression" else str)
    if name == "youtube_spam":
        return TfidfVectorizer().fit_transform(frame.filter(regex="(?i)content").iloc[:, 0]), y
    X = pd.get_dummies(frame.select_dtypes(exclude="datetime")).to_numpy(float)
    return (X / 255 if name == "mnist_5k" else scale(X)), y


Logistic = partial(lm.LogisticRegression, solver="newton-cg", tol=1e-10)
NEWTON, TIGHT = {"solver": "newton-cholesky", "tol": 1e-10}, {"tol": 1e-8, "max_iter": 10**6}
CASES = [
    ("ridge", lm.Ridge(), "california_housing", 20_000),
    ("ridge classifier", lm.RidgeClassifier(tol=1e-12), "youtube_spam", 1500),
    ("kernel ridge", KernelRidge(kernel="rbf"), "concrete", 600),
    ("neighbours", KNeighborsRegressor(weights="distance"), "california_housing", 1000),
    ("logistic", Logistic(**NEWTON), "spambase", 4000),
    ("logistic", Logistic(**NEWTON), "adult", 5000),
    ("logistic, balanced", Logistic(class_weight="balanced", **NEWTON), "mammography", 10_000),
    ("logistic, L1", Logistic(l1_ratio=1, solver="liblinear", tol=1e-7), "spambase", 1000),
    ("multinomial", Logistic(**NEWTON), "pendigits", 4000),
    ("multinomial", Logistic(), "generated classes", 20_000),
    ("one-vs-rest", OneVsRestClassifier(Logistic(**NEWTON)), "pendigits", 4000),
    ("multinomial, wide", Logistic(tol=1e-7), "mnist_5k", 1000),
    ("logistic, sparse", Logistic(), "youtube_spam", 1500),
    ("logistic, wide", Logistic(C=0.1), "enron", None),
    ("logistic, wide", Logistic(), "generated text", 20_000),
    ("logistic, wide", Logistic(), "generated text", 100_000),
    ("multinomial, wide", Logistic(tol=1e-9), "generated text 5", 5000),
    ("multinomial, wide", Logistic(tol=1e-9), "generated text 5", 20_000),
    ("lasso", lm.Lasso(0.1, **TIGHT), "concrete", 1000),
    ("elastic net", lm.ElasticNet(0.01, **TIGHT), "wine_quality", 4000),
    ("Poisson", lm.PoissonRegressor(**NEWTON), "bike_sharing_hourly", 4000),
    ("gamma", lm.GammaRegressor(**NEWTON), "california_housing", 4000),
    ("Tweedie", lm.TweedieRegressor(power=1.5, **NEWTON), "concrete", 1000),
    ("Huber", lm.HuberRegressor(**TIGHT), "concrete", 1000),
    ("SVC", svm.SVC(gamma=0.02, tol=1e-6), "spambase", 2000),
    ("SVC, multiclass", svm.SVC(gamma=0.05, tol=1e-6), "segment", 1500),
    ("SVC, smooth kernel", svm.SVC(gamma=0.01, C=10, tol=1e-6), "mammography", 3000),
    ("SVR, small C", svm.SVR(gamma=0.05, C=0.01, tol=1e-6), "concrete", 1000),
    ("SVR", svm.SVR(gamma=0.1, C=10, tol=1e-6), "concrete", 1000),
    ("SVR, wide margin", svm.SVR(gamma=0.02, tol=1e-6), "generated numbers", 1500),
    ("LinearSVC", svm.LinearSVC(C=0.1, **TIGHT), "spambase", 4000),
    ("LinearSVC, multiclass", svm.LinearSVC(C=0.1, **TIGHT), "pendigits", 2000),
    ("LinearSVC, wide", svm.LinearSVC(**TIGHT), "generated text", 10_000),
    ("LinearSVC, hinge", svm.LinearSVC(loss="hinge", C=0.003, **TIGHT), "enron", None),
    ("LinearSVC, rounded", svm.LinearSVC(loss="hinge", **TIGHT), "generated text", 12_000),
    ("LinearSVR", svm.LinearSVR(**TIGHT), "concrete", 1000),
    ("Pipeline, logistic", make_pipeline(StandardScaler(), Logistic(**NEWTON)), "spambase", 4000),
    ("sampled refits", GaussianNB(), "pendigits", 4000),
]


def tied(values):
    """To five digits, so that rounding does not put the copies of one row in an order."""
    return [float(f"{value:.4e}") for value in values]


def compare(estimator, X, y):
    model = clone(estimator).fit(X, y)
    influence = Influence(model, X, y)
    scores, base = influence.scores(), predictions(model, X)

    def truth(row):
        keep = np.arange(len(y)) != row
        fresh = clone(estimator)
        if getattr(estimator, "solver", "") == "newton-cg":  # The same minimum, found sooner.
            fresh = deepcopy(model).set_params(warm_start=True)
        change = base - predictions(fresh.fit(X[keep], y[keep]), X)
        return distance(change, influence.output).mean()

    random = np.random.default_rng(0).permutation(np.flatnonzero(scores))[:100]
    highest = np.argsort(-scores)[:20]
    correlation = stats.spearmanr(tied(scores[random]), tied(map(truth, random))).statistic
    error = np.median(np.abs(scores[highest] / [truth(row) for row in highest] - 1))
    return correlation, error, influence.engine


def cells(correlation, error, engine):
    return f"{correlation:.4f} | {100 * error:.2g}% | {engine}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Model | Data | Spearman | Top-20 error | Engine |")
    for name, estimator, table, rows in CASES:
        if any(word in name for word in options.words):
            X, y = load(options.shared, table, rows)
            size = f"{X.shape[0]:,} × {X.shape[1]:,}"
            print(f"| {name} | {table}, {size} | {cells(*compare(estimator, X, y))} |", flush=True)


if __name__ == "__main__":
    main()
