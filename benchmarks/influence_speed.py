"""Time all global scores, through `Influence` and `PoisonGuard`, in plain fits of the same model.

python benchmarks/influence_speed.py [WORD ...] [--auto] [--seed N]

Only the cases whose name holds one of the words are run. "peer" is the race with pyinfluence.
"""

import argparse
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.kernel_ridge import KernelRidge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from poisonguard import Influence, PoisonGuard


def classes(rows, seed, columns=50, n_classes=2):
    X, y = make_classification(
        rows,
        columns,
        n_informative=columns // 2,
        n_redundant=columns // 10,
        n_classes=n_classes,
        random_state=seed,
    )
    return scale(X), y


def numbers(rows, seed, columns=50):
    """Positive answers with heavy-tailed noise."""
    rng, X = np.random.default_rng(seed), classes(rows, seed, columns)[0]
    signal = X @ (rng.normal(size=columns) * (rng.random(columns) < 0.5)) / columns**0.5
    return X, np.abs(5 + signal + rng.standard_t(4, rows) / 2)


def text(rows, seed, columns=50_000, n_classes=2):
    """TF-IDF of documents of about 80 words, half from a Zipf law and half from 40 topics."""
    rng = np.random.default_rng(seed)
    topic, lengths = rng.integers(40, size=rows), rng.poisson(80, rows)
    document = np.repeat(np.arange(rows), lengths)
    rank = (columns ** rng.random(len(document))).astype(int) - 1
    vocabularies = np.argsort(rng.random((40, columns)) * np.arange(1, columns + 1), axis=1)
    word = np.where(rng.random(len(rank)) < 0.5, rank, vocabularies[topic[document], rank])
    counts = sparse.csr_matrix((np.ones(len(word)), (document, word)), shape=(rows, columns))
    X = TfidfTransformer().fit_transform(counts)
    leaning = scale(X @ rng.normal(size=(columns, n_classes)))
    return X, (leaning + rng.gumbel(size=leaning.shape) / 2).argmax(axis=1)


LOGISTIC, SIZES = lm.LogisticRegression(max_iter=1000), (1_000, 20_000)
CASES = {
    "logistic": (LOGISTIC, classes, (*SIZES, 1_000_000)),
    "scaled logistic": (make_pipeline(StandardScaler(), LOGISTIC), classes, (*SIZES, 1_000_000)),
    "5 classes": (LOGISTIC, partial(classes, n_classes=5), SIZES),
    "10 classes": (LOGISTIC, partial(classes, n_classes=10), SIZES),
    "one-vs-rest": (OneVsRestClassifier(LOGISTIC), partial(classes, n_classes=5), SIZES),
    "text": (LOGISTIC, text, (2_000, 100_000)),
    "text, LinearSVC": (svm.LinearSVC(), text, (2_000, 100_000)),
    "text, 5 topics": (LOGISTIC, partial(text, n_classes=5), (2_000, 100_000)),
    "ridge": (lm.Ridge(), numbers, (*SIZES, 1_000_000)),
    "lasso": (lm.Lasso(0.01), numbers, SIZES),
    "Poisson": (lm.PoissonRegressor(), numbers, SIZES),
    "Huber": (lm.HuberRegressor(), numbers, SIZES),
    "SVC, RBF": (svm.SVC(), classes, SIZES),
    "SVC, 5 labels": (svm.SVC(), partial(classes, n_classes=5), SIZES),
    "SVR, RBF": (svm.SVR(), numbers, SIZES),
    "LinearSVC": (svm.LinearSVC(), classes, SIZES),
    "LinearSVC, hinge": (svm.LinearSVC(loss="hinge", max_iter=100_000), classes, SIZES),
    "LinearSVR": (svm.LinearSVR(max_iter=100_000), numbers, SIZES),
    "LinearSVR, default": (svm.LinearSVR(), numbers, (20_000,)),
    "kernel": (KernelRidge(kernel="rbf"), numbers, (1_000, 5_000)),
    "neighbours": (KNeighborsClassifier(), classes, SIZES),
    "naive Bayes": (GaussianNB(), classes, SIZES),
}


def seconds(work):
    """The best of three runs, or of fewer where they take seconds."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(name, estimator, X, y, thresholds):
    model = clone(estimator)
    fit = seconds(lambda: model.fit(X, y))
    alone = seconds(lambda: Influence(model, X, y).scores())
    guards = [PoisonGuard(estimator, threshold=t, track=False, random_state=0) for t in thresholds]
    times = [alone, *(seconds(partial(guard.fit, X, y)) for guard in guards)]
    cells = " | ".join(f"{each:.3f} s ({each / fit:.1f})" for each in times)
    print(f"| {name} | {len(y):,} | {fit:.3f} s | {cells} |", flush=True)
    if len(y) >= 1_000_000:
        peak = peak_bytes(lambda: Influence(model, X, y).scores())
        print(f"Peak memory, the data included: {1 + peak / X.nbytes:.1f} times the data")


def race(seed):
    from pyinfluence import InfluenceFunctions

    X, y = classes(20_000, seed)
    model = clone(LOGISTIC).fit(X, y)

    def peer():
        pairs = InfluenceFunctions(mode="prediction").fit(model, X, y).explain(X)
        return np.abs(pairs, out=pairs).mean(axis=0)

    theirs, ours = seconds(peer), seconds(lambda: Influence(model, X, y).scores())
    print(f"pyinfluence {theirs:.2f} s, Influence {ours:.3f} s: {theirs / ours:.0f} times faster")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--auto", action="store_true", help='also time threshold="auto"')
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print('| Model | Rows | Plain fit | Influence | Guard, numeric | Guard, "auto" |')
    for name, (estimator, make, sizes) in CASES.items():
        for rows in sizes if any(word in name for word in options.words) else ():
            thresholds = [np.inf, "auto"] if options.auto else [np.inf]
            measure(name, estimator, *make(rows, options.seed), thresholds)
    if any(word in "peer" for word in options.words):
        race(options.seed)


if __name__ == "__main__":
    main()
