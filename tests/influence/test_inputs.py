"""Containers, tiny and odd data, bad input, and the limits on size."""

import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from poisonguard import Influence
from poisonguard.errors import InputError
from tests.influence.brute_force import fitted, make

ESTIMATORS = [
    lm.LinearRegression(),
    lm.Ridge(),
    lm.Lasso(0.01),
    lm.Lasso(100),
    lm.PoissonRegressor(),
    lm.HuberRegressor(),
    KernelRidge(),
    svm.SVR(),
    svm.LinearSVR(),
    lm.RidgeClassifier(class_weight="balanced"),
    lm.LogisticRegression(),
    lm.LogisticRegression(class_weight="balanced"),
    svm.SVC(),
    svm.SVC(class_weight="balanced"),
    svm.LinearSVC(),
    svm.LinearSVC(loss="hinge"),
    KNeighborsClassifier(1),
]
ODD = {
    "two rows": lambda X, y: (X[:2], np.arange(2)),
    "one column": lambda X, y: (X[:, :1], y),
    "all zero": lambda X, y: (X * 0, y),
    "sparse and empty": lambda X, y: (sparse.csr_matrix(X.shape), y),
    "constant and repeated columns": lambda X, y: (np.c_[X, X, X * 0 + 3], y),
    "more columns than rows": lambda X, y: (make(2, rows=12, columns=40)[0], y),
    "repeated rows": lambda X, y: (np.tile(X[:3], (4, 1)), y),
    "a perfect fit": lambda X, y: (np.c_[X, y], y),
    "a class of one row": lambda X, y: (X, np.r_[2, y[1:]]),
    "one positive row": lambda X, y: (X, np.r_[1, y[1:] * 0]),
    "a huge value": lambda X, y: (X * np.r_[1e9, np.ones(11)][:, None], y),
    "whole numbers": lambda X, y: ((X * 3).astype(np.int8), y),
    "objects": lambda X, y: (X.astype(object), y),
    "float32": lambda X, y: (X.astype(np.float32), y),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:::sklearn")  # The estimators' own complaints about this data.
@pytest.mark.parametrize("oddity", ODD)
def test_odd_data_gets_finite_scores(oddity):
    X, y = ODD[oddity](*make(2, rows=12)[:2])
    for estimator in ESTIMATORS:
        influence = Influence(fitted(estimator, X, y), X, y)
        scores, local = influence.scores(), influence.local(X[:2])
        assert np.isfinite(scores).all() and np.isfinite(local).all(), estimator
        assert influence.output != "probability" or scores.max() <= 1, estimator


@pytest.mark.parametrize("estimator", [lm.Ridge(), lm.LinearRegression(), svm.SVR()], ids=str)
def test_one_row_or_one_answer_moves_nothing(estimator):
    X = make(2, rows=5)[0]
    for rows in (1, 5):
        model = fitted(estimator, X[:rows], np.ones(rows))
        assert Influence(model, X[:rows], np.ones(rows)).scores().max() < 1e-9


@pytest.mark.parametrize("estimator", [lm.Ridge(), lm.LogisticRegression(), svm.SVC()], ids=str)
def test_containers_and_labels_do_not_matter(estimator):
    X, y, _ = make(2)
    expected = Influence(fitted(estimator, X, y), X, y).scores()
    frame = pd.DataFrame(X, columns=list("abcd"), index=["twin"] * len(y))
    labels = [y > 0, 2 * y - 1, np.array(["ham", "spam"])[y]] if is_classifier(estimator) else []
    for X_given, y_given in [
        (X.tolist(), y.tolist()),
        (frame.astype("Float64"), pd.Series(y, dtype="Int64")),
        (pl.DataFrame(X), pl.Series(y)),
        (np.asfortranarray(X), y[:, None]),
        (sparse.coo_array(X), y),
        *((X, each) for each in labels),
    ]:
        with warnings.catch_warnings(action="ignore"):  # About the column-vector y.
            model = fitted(estimator, X_given, y_given)
        scores = Influence(model, X_given, y_given).scores()
        np.testing.assert_allclose(scores, expected, rtol=0.02, atol=1e-5)


def test_texts():
    texts = ["win cash now", "cash prize", "win a prize", "see you soon", "lunch soon", "win cash"]
    y = np.array(["spam", "spam", "spam", "ham", "ham", "ham"])
    model = make_pipeline(TfidfVectorizer(), lm.LogisticRegression()).fit(texts, y)
    assert Influence(model, texts, y).local(["win cash"])[0].argmin() == 5


def test_bad_input_names_its_cause():
    X, y, _ = make(2)
    model = lm.LogisticRegression().fit(X, y)
    for cause, call in {
        "not fitted": lambda: Influence(lm.LogisticRegression(), X, y),
        "40 rows but y has 39": lambda: Influence(model, X, y[1:]),
        "3 features": lambda: Influence(model, X[:, 1:], y),
        "label '2'": lambda: Influence(model, X, y + 1),
        "norm must be": lambda: Influence(model, X, y, norm="l2"),
        "precomputed": lambda: Influence(svm.SVC(kernel="precomputed").fit(X @ X.T, y), X @ X.T, y),
        "no rows": lambda: Influence(model, X, y).scores(X[:0]),
        "2D array": lambda: Influence(model, X, y).local(X[0]),
        "NaN": lambda: Influence(model, X, y).scores(np.r_[X, X * np.nan]),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()


def test_memory_stays_within_a_few_times_the_data():
    X, y, _ = make(2, rows=200_000, columns=30)
    model = lm.LogisticRegression().fit(X, y)
    tracemalloc.start()
    Influence(model, X, y).scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


CAPPED = """
import resource
import numpy as np
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from poisonguard import PoisonGuard
from poisonguard.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
rows = np.arange(300_000)
for estimator, X, y in [
    (make_pipeline(StandardScaler(), KernelRidge()), rows[:30_000, None], rows[:30_000]),
    (SVC(), rows[:, None], rows % 2),
    (LogisticRegression(), rows[:, None], rows % 1000),
    (LogisticRegression(), sparse.eye(300_000, format="csr"), rows % 100),
]:
    try:
        PoisonGuard(estimator, track=False).fit(X, y)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_problems_over_a_limit_are_refused_before_the_fit():
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=90)
    refusals = run.stdout.splitlines()
    assert len(refusals) == 4, run.stderr
    for refusal, cause in zip(
        refusals, ["25,000", "200,000", "rows times", "columns"], strict=True
    ):
        assert cause in refusal
