"""Compare scores with real refits under random models, settings, tables and sizes.

python benchmarks/influence_settings.py [--cases N] [--seed N] [--shared FOLDER]

The measures are those of `influence_fidelity.py`. Each case that misses an aim is printed. Cases
whose fit takes over 0.15 s, and those where no row has any influence, are left out.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from influence_fidelity import NEWTON, Logistic, cells, compare, load
from sklearn import linear_model as lm
from sklearn import preprocessing, svm
from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

TIGHT = {"tol": 1e-7, "max_iter": 10**6, "random_state": 0}
NUMBERS = {"concrete": 1000, "wine_quality": 3000, "california_housing": 3000}
NUMBERS |= {"bike_sharing_hourly": 3000}
CLASSES = {"spambase": 3000, "adult": 3000, "segment": 1500, "pendigits": 3000}
CLASSES |= {"mammography": 3000, "youtube_spam": 1500}
SCALERS = preprocessing.StandardScaler(), preprocessing.MinMaxScaler(), preprocessing.RobustScaler()


def regressors(pick, C, spread):
    return [
        lm.Lasso(0.003 * spread / C, tol=1e-10, max_iter=10**5),
        lm.ElasticNet(0.003 / C, tol=1e-10, max_iter=10**5),
        lm.PoissonRegressor(alpha=0.1 / C, **NEWTON),
        lm.GammaRegressor(alpha=0.1 / C, **NEWTON),
        lm.HuberRegressor(alpha=0.01 / C, tol=1e-7, max_iter=10**5),
        svm.SVR(C=min(C, 10), gamma=pick(0.02, 0.1, 0.5), tol=1e-6),
        svm.SVR(C=min(C, 1), kernel="linear", tol=1e-6),
        svm.LinearSVR(C=min(C, 1), epsilon=pick(0, 0.1), **TIGHT),
    ]


def classifiers(pick, C, is_text):
    weights = pick(None, None, "balanced")
    logistic = Logistic(C=C, class_weight=weights, **({} if is_text else NEWTON))
    return [
        logistic,
        OneVsRestClassifier(logistic),
        OneVsRestClassifier(Logistic(C=min(C, 1), l1_ratio=1, solver="liblinear", **TIGHT)),
        svm.SVC(C=C, gamma=pick(0.01, 0.1), class_weight=weights, tol=1e-6),
        svm.SVC(C=min(C, 1), kernel=pick("linear", "poly"), gamma=0.05, tol=1e-6),
        svm.LinearSVC(C=min(C, 1), class_weight=weights, **TIGHT),
        svm.LinearSVC(C=min(C, 1), loss="hinge", **TIGHT),
    ]


def draw(rng, shared):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    table, most = pick(*(NUMBERS | CLASSES).items())
    X, y = load(shared, table, min(most, pick(200, 700, 1500, 3000)))
    C, is_text = pick(0.01, 0.1, 1, 1, 10, 100), table == "youtube_spam"
    if table in NUMBERS:
        y = y / pick(1, y.std())
    model = pick(
        *(regressors(pick, C, y.std()) if table in NUMBERS else classifiers(pick, C, is_text))
    )
    family = "SVMs" if "SV" in type(model).__name__ else "GLMs"
    if family == "GLMs" and not is_text and pick(True, False):
        model = make_pipeline(pick(*SCALERS), model)
    return family, table, model, X, y


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, aims, results = np.random.default_rng(options.seed), {"GLMs": 0.99, "SVMs": 0.97}, {}
    for _ in range(options.cases):
        family, table, model, X, y = draw(rng, options.shared)
        start = time.perf_counter()
        clone(model).fit(X, y)
        if time.perf_counter() - start > 0.15:
            continue
        correlation, error, engine = compare(model, X, y)
        if np.isnan(correlation) and np.isnan(error):
            continue
        met = correlation >= aims[family], error <= 0.05
        results.setdefault(family, []).append(met)
        if not all(met):
            name, found = " ".join(str(model).split()), cells(correlation, error, engine)
            print(f"| {name} | {table}, {len(y):,} | {found} |", flush=True)
    for family, met in results.items():
        ranks, errors = np.sum(met, axis=0)
        print(f"{family}: of {len(met)} cases, {ranks} meet the correlation and {errors} the error")


if __name__ == "__main__":
    main()
