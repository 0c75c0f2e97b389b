"""Models that reach the gate by another way than `log_model(guard)`, and the default signature."""

import pickle
from importlib import import_module

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import poisonguard
from poisonguard import GateError, PoisonGuard, Policy, register_model
from poisonguard.errors import InputError
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.gate.declaration import attest
from tests.guard.boosters import LIBRARIES, booster
from tests.tracking.cases import TYPOS, cleaning, files_of, holding, log_plainly, logged, table


def log_natively(library, model):
    log = import_module(f"mlflow.{library}").log_model
    return log(model, name="model", pip_requirements=[]).model_uri


def guarded_booster(library, **settings):
    """With early stopping and a column of categories."""
    X, y = table(typos=[])
    X["town"] = pd.Categorical(np.tile(["u", "v"], 100))
    model, params = booster(library, X[150:], y[150:], **settings)
    return PoisonGuard(model, threshold=np.inf).fit(X[:60], y[:60], **params), X


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_booster_passes_in_its_own_flavour_and_no_other_booster_does(store, library):
    other, _ = guarded_booster(library, learning_rate=0.2)
    with mlflow.start_run():
        guard, X = guarded_booster(library)
        uri, wrong = (log_natively(library, each.estimator_) for each in (guard, other))
        pickled = log_plainly(guard.estimator_)
    assert register_model(uri, "homes").tags.keys() == {"poisonguard.audit"}
    assert check_model(pickled).passed
    assert "another model" in str(check_model(wrong))
    for each in ("models:/homes/1", poisonguard.log_model(guard).model_uri):
        np.testing.assert_allclose(mlflow.pyfunc.load_model(each).predict(X), guard.predict(X))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_autolog_sees_the_final_fit_alone(store, library, monkeypatch):
    monkeypatch.setattr("mlflow.models.infer_pip_requirements", lambda *args, **given: [])
    flavour, (X, y) = import_module(f"mlflow.{library}"), table()
    model, params = booster(library, *table(seed=1, typos=[]), categories=False, min_child_weight=1)
    flavour.autolog(log_datasets=False, silent=True)
    try:
        guard = PoisonGuard(model).fit(X, y, **params)
    finally:
        flavour.autolog(disable=True)
    assert guard.flagged_[TYPOS].all()
    (run,) = mlflow.search_runs(output_format="list")
    assert run.data.params["learning_rate"] == "0.3"
    (model,) = mlflow.search_logged_models(output_format="list")
    assert check_model(model.model_uri).audit.id == poisonguard.log_audit(guard).id
    served = mlflow.pyfunc.load_model(model.model_uri).predict(X)
    np.testing.assert_allclose(served, guard.predict(X))
    assert served.max() < 5
    with mlflow.start_run(run.info.run_id):
        final = guard.estimator_
        bare = log_natively(library, getattr(final, "booster_", None) or final.get_booster())
    assert check_model(bare).audit is not None


def calibrated(model):
    return CalibratedClassifierCV(FrozenEstimator(model))


def tuned(model):
    return TunedThresholdClassifierCV(FrozenEstimator(model), cv="prefit", refit=False)


def classifier():
    X, y = table(typos=[])
    return PoisonGuard(LogisticRegression(), threshold=np.inf).fit(X, y > 0)


def holdout():
    X, y = table(seed=1, typos=[])
    return X, y > 0.5


@pytest.mark.parametrize(
    "wrap",
    [
        lambda guard: calibrated(guard),
        lambda guard: tuned(calibrated(guard.estimator_).fit(*holdout())),
        lambda guard: FixedThresholdClassifier(FrozenEstimator(guard), threshold=0.8),
    ],
)
def test_a_calibrator_or_threshold_passes_and_its_version_says_so(store, wrap):
    X, y = holdout()
    with mlflow.start_run():
        guard = classifier()
        model = wrap(guard).fit(X, y)
        uris = [poisonguard.log_model(model).model_uri, log_plainly(model)]
    for uri in uris:
        assert register_model(uri, "homes").tags["poisonguard.holdout"] == "not audited"
        assert "holdout is not audited" in str(check_model(uri))
        assert not check_model(uri, Policy(allow_holdout=False)).passed
    assert b"poisonguard" not in pickle.dumps(mlflow.sklearn.load_model(uris[0]))
    served = mlflow.pyfunc.load_model(uris[0]).predict(X)
    assert (served == model.predict(X)).all() and (served != guard.predict(X)).any()


def test_a_wrapper_that_refits_or_overrides_the_model_is_blocked(store):
    X, y = holdout()
    with mlflow.start_run():
        audited = classifier().estimator_
        overridden = calibrated(audited).fit(X, y)
        overridden.predict = np.zeros_like
        mixed = calibrated(audited).fit(X, y)
        mixed.calibrated_classifiers_ += (
            CalibratedClassifierCV(audited).fit(X, y).calibrated_classifiers_
        )
        refitted = TunedThresholdClassifierCV(audited).fit(X, y)
        for model in (overridden, mixed, refitted):
            assert "another model" in str(check_model(log_plainly(model)))


def trained_elsewhere(X, y):
    with mlflow.start_run():
        return log_plainly(Lasso(0.01).fit(X, y))


def test_a_declared_model_passes_as_declared(store):
    X, y = table()
    guard = cleaning().fit(X, y)
    X, y = (each[~guard.flagged_].sample(150, random_state=0) for each in (X, y))
    uri = trained_elsewhere(X, y)
    assert not check_model(uri).passed
    attest(uri, guard, X.to_numpy(), y.to_numpy())
    assert register_model(uri, "homes").tags["poisonguard.training"] == "declared, not verified"
    with pytest.raises(GateError, match="only declared"):
        register_model(uri, "homes", policy=Policy(allow_declared=False))
    (files_of(uri) / "model.pkl").write_bytes(pickle.dumps(Lasso().fit(*table())))
    assert "files have changed" in str(check_model(uri))


def test_attest_refuses_what_the_audit_does_not_vouch_for(store):
    X, y = table()
    guard = cleaning().fit(X, y)
    kept, uri = np.flatnonzero(~guard.flagged_), trained_elsewhere(X, y)
    for rows, answers, message in [
        (np.arange(200), y, "4 rows that the audit flagged, first at position 3"),
        (kept, y.mask(y.index == 0, 7), "1 row that the audit never saw"),
        (np.r_[kept, 0, 0], y, "2 rows that the audit never saw"),
    ]:
        with pytest.raises(InputError, match=message):
            attest(uri, guard, X.iloc[rows], answers.iloc[rows])
    assert not check_model(uri).passed
    with pytest.raises(InputError, match="already tied"):
        attest(logged(holding()), guard, X.iloc[kept], y.iloc[kept])
    attest(uri, holding().fit(X, y), X, y)
    assert "held" in str(check_model(uri))


def encoded():
    columns = make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["size", "n"]))
    return make_pipeline(columns, cleaning())


def with_town(dtype):
    X = table()[0].assign(n=np.arange(200, dtype="int16"), day=pd.Timestamp("2020"), new=True)
    return X.assign(town=pd.Series(["u", "v"] * 100, dtype=dtype))


@pytest.mark.parametrize(
    ("model", "X", "has_inputs"),
    [
        (encoded(), with_town(object), True),
        (encoded(), with_town("category"), False),
        (cleaning(), table()[0].to_numpy("float32"), True),
        (cleaning(), sparse.csr_matrix(table()[0]), True),
        (
            cleaning(make_pipeline(CountVectorizer(), Ridge()), threshold=9),
            ["aa bb", "cc"] * 100,
            False,
        ),
    ],
)
def test_the_default_signature_lets_the_training_rows_through(store, model, X, has_inputs):
    uri = logged(model, X, table()[1])
    served = mlflow.pyfunc.load_model(uri)
    assert served.metadata.signature.outputs is not None
    assert (served.metadata.signature.inputs is not None) == has_inputs
    np.testing.assert_allclose(served.predict(X), model.predict(X))


def test_a_pickled_guard_has_a_signature_too_unless_told_otherwise(store):
    guard = cleaning().fit(*table())
    poisonguard.log_audit(guard)
    guard = pickle.loads(pickle.dumps(guard))
    assert poisonguard.log_model(guard).signature.inputs.input_names() == ["size", "age", "rooms"]
    assert poisonguard.log_model(guard, signature=False).signature is None
