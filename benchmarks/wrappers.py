"""What `threshold="auto"` costs where influence is estimated, and how good the estimates are.

python benchmarks/wrappers.py [WORD ...] [--seed N] [--truth] [--jobs N]

Only the cases whose name holds one of the words are run. Times are CPU times, in plain fits of the
same model. With --truth, the scores are compared with real refits: the rank correlation on 40
random rows, and the share of the 10 highest whose real shift beats nine in ten of those.
With --jobs, the guard is also timed by the clock, alone and with that many workers.
"""

import argparse
import time
import warnings

import numpy as np
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.stats import spearmanr
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from timing import best_time, timed
from xgboost import XGBClassifier

from poisonguard import Influence, PoisonGuard
from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import distance, output_of, predictions

VOCABULARY = 30_000
LOGISTIC = LogisticRegression(max_iter=1000)
SMOOTH = [("logistic", LOGISTIC), ("bayes", GaussianNB())]
MEMBERS = [*SMOOTH, ("forest", ensemble.RandomForestClassifier(random_state=0))]
CAT = {"iterations": 100, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
# The model, and the table's rows, columns and classes.
CASES = {
    "voting, with a forest": (ensemble.VotingClassifier(MEMBERS, voting="soft"), 1500, 20, 2),
    "voting, smooth members": (ensemble.VotingClassifier(SMOOTH, voting="soft"), 1500, 20, 2),
    "stacking, with a forest": (ensemble.StackingClassifier(MEMBERS), 1500, 20, 2),
    "stacking, smooth members": (ensemble.StackingClassifier(SMOOTH, cv=KFold(5)), 1500, 20, 2),
    "calibrated LinearSVC": (CalibratedClassifierCV(LinearSVC()), 1500, 20, 2),
    "tuned threshold": (TunedThresholdClassifierCV(LOGISTIC), 1500, 20, 2),
    "logistic, wide": (LOGISTIC, 6000, 1500, 2),
    "logistic, 100 classes": (LOGISTIC, 10_000, 50, 100),
    "logistic, 1,000 classes": (LOGISTIC, 10_000, 50, 1000),
    "texts of 2,000 words": (make_pipeline(TfidfVectorizer(), LOGISTIC), 1000, 2000, 2),
    "no formula, AdaBoost": (ensemble.AdaBoostClassifier(random_state=0), 1500, 20, 2),
    "booster, LightGBM": (LGBMClassifier(verbose=-1, n_jobs=1), 200_000, 50, 2),
    "booster, XGBoost": (XGBClassifier(n_jobs=1), 200_000, 50, 2),
    "booster, CatBoost": (CatBoostClassifier(**CAT), 200_000, 50, 2),
}


def fidelity(model, X, y, scores, seed):
    def shift(row):
        without = clone(model).fit(np.delete(X, row, axis=0), np.delete(y, row))
        return distance(predictions(model, X) - predictions(without, X), output_of(model)).mean()

    rows = np.random.default_rng(seed).choice(len(y), 40, replace=False)
    random, highest = (
        np.array([shift(row) for row in each]) for each in (rows, scores.argsort()[-10:])
    )
    high = np.mean(highest > np.quantile(random, 0.9))
    return f" {spearmanr(scores[rows], random).statistic:.2f} | {high:.0%} |"


def texts(rows, words, seed):
    """Words by Zipf's law, a little more or less common in each of two classes."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    rates = rng.lognormal(0, 0.1, (2, VOCABULARY)) / np.arange(1, VOCABULARY + 1)
    drawn = (rng.choice(VOCABULARY, words, p=rates[k] / rates[k].sum()) for k in y)
    return [" ".join(f"w{word}" for word in each) for each in drawn], y


def by_the_clock(model, X, y, jobs):
    start = time.perf_counter()
    PoisonGuard(model, n_jobs=jobs, random_state=0).fit(X, y)
    return time.perf_counter() - start


def measure(name, seed, truth, jobs):
    model, rows, columns, classes = CASES[name]
    shape = {
        "n_informative": 10 if classes == 2 else 30,
        "n_clusters_per_class": 1 + (classes == 2),
    }
    if name.startswith("texts"):
        X, y = texts(rows, columns, seed)
    else:
        X, y = make_classification(rows, columns, n_classes=classes, random_state=seed, **shape)
    model, fit = timed(lambda: clone(model).fit(X, y))
    if fit < 1:  # Once more, with everything imported.
        Influence.of(model, Dataset.of(X, y), quick=True)
        fit = best_time(lambda: clone(model).fit(X, y))
    scores, spent = timed(lambda: Influence.of(model, Dataset.of(X, y), quick=True).scores())
    whole = best_time(lambda: PoisonGuard(model, random_state=seed).fit(X, y))
    line = (
        f"| {name} | {rows:,} × {columns:,} | {fit:.3f} s | {spent / fit:.1f} | {whole / fit:.1f} |"
    )
    if jobs:  # The second time, the workers have started.
        line += "".join(f" {by_the_clock(model, X, y, n):.1f} s |" for n in (1, jobs, jobs))
    print(line + (fidelity(model, X, y, scores, seed) if truth else ""), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--truth", action="store_true")
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    PoisonGuard(LOGISTIC).fit(*make_classification(500))  # Imports are not counted.
    for name in CASES:
        if any(word in name for word in given.words or [""]):
            measure(name, given.seed, given.truth, given.jobs)
