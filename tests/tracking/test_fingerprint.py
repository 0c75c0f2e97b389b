import pickle
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import sparse
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer

from poisonguard.tracking.gate.fingerprint import fingerprint, packages
from tests.tracking.cases import cleaning

rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=(60, 3))
LABELS = (NUMBERS[:, 0] + rng.normal(size=60) > 0).astype(int)
FRAME = pd.DataFrame({"n": NUMBERS[:, 0], "c": pd.Categorical(rng.choice(["a", "b", None], 60))})
TEXTS = [" ".join(rng.choice(["the", "cat", "dog", "win", "cash"], 4)) for _ in range(60)]


def optional(module, name, **settings):
    return lambda: getattr(pytest.importorskip(module), name)(**settings)


def network():
    skorch, nn = pytest.importorskip("skorch"), pytest.importorskip("torch").nn
    module = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 2))
    return skorch.NeuralNetClassifier(
        module, criterion=nn.CrossEntropyLoss, max_epochs=2, verbose=0
    )


def columns():
    encode = make_column_transformer(
        (SimpleImputer(), ["n"]), (OneHotEncoder(sparse_output=False), ["c"])
    )
    pipeline = make_pipeline(encode, linear_model.LogisticRegression())
    return pipeline.set_output(transform="pandas")


MODELS = {
    "logistic": (linear_model.LogisticRegression, NUMBERS),
    "sgd": (linear_model.SGDClassifier, NUMBERS),
    "svc": (svm.SVC, sparse.csr_matrix(NUMBERS)),
    "neighbours": (neighbors.KNeighborsClassifier, NUMBERS),
    "sparse neighbours": (neighbors.KNeighborsClassifier, sparse.csr_array(NUMBERS)),
    "forest": (lambda: ensemble.RandomForestClassifier(3), NUMBERS),
    "boosting": (lambda: ensemble.GradientBoostingClassifier(n_estimators=3), NUMBERS),
    "histogram": (lambda: ensemble.HistGradientBoostingClassifier(max_iter=3), FRAME),
    "mlp": (lambda: MLPClassifier((4,), tol=10), NUMBERS),
    "process": (GaussianProcessClassifier, NUMBERS),
    "calibrated": (lambda: CalibratedClassifierCV(svm.SVC(), method="isotonic", cv=2), NUMBERS),
    "search": (lambda: GridSearchCV(svm.SVC(), {"C": [1, 2]}, cv=2), NUMBERS),
    "columns": (columns, FRAME),
    "splines": (lambda: make_pipeline(SplineTransformer(), svm.SVC()), NUMBERS),
    "text": (lambda: make_pipeline(TfidfVectorizer(stop_words="english"), MultinomialNB()), TEXTS),
    "lambda": (lambda: make_pipeline(FunctionTransformer(lambda X: X * 2), svm.SVC()), NUMBERS),
    "lightgbm": (optional("lightgbm", "LGBMClassifier", n_estimators=3, verbose=-1), FRAME),
    "xgboost": (optional("xgboost", "XGBClassifier", n_estimators=3), NUMBERS),
    "torch": (network, NUMBERS.astype(np.float32)),
}
NOT_FOR_SKOPS = ("lambda", "torch", "splines")


@pytest.mark.parametrize("name", MODELS)
def test_it_survives_saving_and_predicting_but_not_a_refit(name):
    make, X = MODELS[name]
    model = make().fit(X, LABELS)
    mark = fingerprint(model)
    model.predict(X)
    copies = [model, pickle.loads(cloudpickle.dumps(model))]
    if name not in NOT_FOR_SKOPS:
        saved = skops.io.dumps(model)
        copies.append(skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)))
    assert [fingerprint(copy) for copy in copies] == [mark] * len(copies)
    assert fingerprint(model.fit(X, LABELS[::-1].copy())) != mark


def test_the_smallest_change_shows():
    forest = ensemble.RandomForestClassifier(3).fit(NUMBERS, LABELS)
    marks = {fingerprint(forest)}
    thresholds = forest.estimators_[2].tree_.threshold
    thresholds[0] = np.nextafter(thresholds[0], np.inf)
    marks.add(fingerprint(forest))
    forest.classes_ = forest.classes_[::-1]
    marks.add(fingerprint(forest))
    forest.predict = np.zeros_like
    marks.add(fingerprint(forest))
    assert len(marks) == 4


def test_a_function_counts_with_its_code_and_what_it_closes_over():
    def times(factor):
        return lambda X: X * factor

    functions = [times(2), times(3), lambda X: X + 2, lambda X: X + 3, np.exp, np.sin, np.sum]
    assert len({fingerprint(FunctionTransformer(f)) for f in functions}) == len(functions)


def test_state_that_cannot_be_saved_does_not_stop_a_fit():
    model = svm.SVC()
    model.lock, model.me, model.rows = threading.Lock(), model, (row for row in NUMBERS)
    assert fingerprint(model) == fingerprint(model) != fingerprint(clone(model))


def test_a_model_too_deep_to_walk_still_fits():
    step = FunctionTransformer()
    step.nested = []
    for _ in range(sys.getrecursionlimit()):
        step.nested = [step.nested]
    assert make_pipeline(step, cleaning()).fit(NUMBERS, LABELS)[-1].report_.passed


def test_another_process_agrees(tmp_path):
    models = [MODELS[name][0]().fit(MODELS[name][1], LABELS) for name in ("text", "lambda")]
    (tmp_path / "models").write_bytes(cloudpickle.dumps(models))
    script = (
        "import pickle, sys; from poisonguard.tracking.gate.fingerprint import fingerprint;"
        "print(*map(fingerprint, pickle.load(open(sys.argv[1], 'rb'))))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "models"])
    assert printed.decode().split() == [fingerprint(model) for model in models]


def test_packages_are_those_of_the_classes_inside():
    model = make_pipeline(SimpleImputer(), MODELS["lightgbm"][0]()).fit(NUMBERS, LABELS)
    assert {"sklearn", "lightgbm"} <= packages(model) <= {"sklearn", "lightgbm", "numpy"}
