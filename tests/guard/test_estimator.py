"""The guard as a scikit-learn estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from poisonguard import PoisonGuard
from poisonguard.errors import InputError, RefitError
from tests.guard.helpers import guarded, table, with_cluster

UNEQUAL = "Repeated rows are evidence of planting, and a weight is not."


CHECKS = parametrize_with_checks(
    [PoisonGuard(LogisticRegression(max_iter=1000)), PoisonGuard(Ridge())],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": UNEQUAL,
        "check_sample_weight_equivalence_on_sparse_data": UNEQUAL,
    },
)


# scikit-learn 1.6 gives a generator, where pytest wants a list.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_model_is_a_plain_fit_on_the_cleaned_rows():
    X, y, poison = with_cluster()
    guard = guarded(LogisticRegression(), X, y)
    assert guard.flagged_[poison].all()
    plain = LogisticRegression().fit(X[~guard.flagged_], y[~guard.flagged_])
    np.testing.assert_allclose(guard.predict_proba(X), plain.predict_proba(X))
    assert guard.report_.passed


def test_without_a_refit_the_poisoned_model_stays_and_fails():
    X, y, _ = with_cluster()
    guard = PoisonGuard(LogisticRegression(), refit=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(guard.estimator_.coef_, LogisticRegression().fit(X, y).coef_)
    assert guard.flagged_.any()
    assert not guard.report_.passed


def test_a_numeric_threshold_flags_exactly_the_rows_above_it():
    X, y, _ = table(200, "regression")
    whole = Ridge().fit(X, y).predict(X)
    refits = (Ridge().fit(X.drop(index=row), np.delete(y, row)) for row in range(len(y)))
    truth = np.array([np.abs(whole - refit.predict(X)).mean() for refit in refits])
    threshold = np.quantile(truth, 0.93)
    guard = PoisonGuard(Ridge(), threshold=threshold).fit(X, y)
    np.testing.assert_allclose(guard.influence_, truth, rtol=1e-6)
    np.testing.assert_array_equal(guard.flagged_, truth > threshold)


def test_past_max_removed_the_least_influential_are_held():
    X, y, _ = table(200, "regression")
    guard = PoisonGuard(Ridge(), threshold=0, max_removed=0.1).fit(X, y)
    assert (guard.flagged_.sum(), guard.held_.sum()) == (20, 180)
    assert guard.influence_[guard.flagged_].min() >= guard.influence_[guard.held_].max()
    assert not guard.report_.passed


def test_around_a_pipeline_and_as_its_last_step():
    X, y, poison = with_cluster()
    around = guarded(make_pipeline(StandardScaler(), LogisticRegression()), X, y)
    last = make_pipeline(StandardScaler(), PoisonGuard(LogisticRegression(), random_state=0))
    for guard in (around, last.fit(X, y)[-1]):
        assert guard.flagged_[poison].all()
        assert guard.flagged_[~poison].sum() <= 3


def test_in_a_search_and_in_cross_validation():
    X, y, _ = with_cluster(400)
    guard = PoisonGuard(LogisticRegression(), random_state=0)
    search = GridSearchCV(guard, {"estimator__fit_intercept": [True, False]}, cv=2)
    search.fit(X, y, provenance=np.arange(len(y)) % 4)
    assert search.best_estimator_.flagged_.shape == y.shape
    scores = cross_validate(guard, X, y, cv=2, scoring="roc_auc", error_score="raise")
    assert scores["test_score"].min() > 0.7


def test_with_metadata_routing():
    X, y, poison = with_cluster()
    pipeline = make_pipeline(StandardScaler(), PoisonGuard(LogisticRegression(), random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(X, y, provenance=np.arange(len(y)) % 4)
    assert pipeline[-1].flagged_[poison].all()


def test_a_pickle_predicts_the_same_and_holds_no_row():
    X, y, _ = with_cluster()
    guard = guarded(LogisticRegression(), X, y)
    saved = pickle.dumps(guard)
    for cell in X.to_numpy()[::40].ravel():
        assert cell.tobytes() not in saved
    loaded = pickle.loads(saved)
    np.testing.assert_array_equal(loaded.predict(X), guard.predict(X))
    np.testing.assert_array_equal(loaded.report_.flagged, guard.flagged_)
    assert not hasattr(clone(guard), "flagged_")


def test_only_the_wrapped_model_s_methods_show():
    assert hasattr(PoisonGuard(LogisticRegression()), "predict_proba")
    assert not hasattr(PoisonGuard(SVC()), "predict_proba")
    assert not hasattr(PoisonGuard(Ridge()), "decision_function")


def test_a_weighted_pipeline_is_scored_with_weights():
    X, y, _ = table(100, "regression")
    weights = np.linspace(0.1, 2, len(y))
    guard = guarded(make_pipeline(StandardScaler(), Ridge()), X, y, sample_weight=weights)
    expected = guard.estimator_.score(X, y, sample_weight=weights)
    assert guard.score(X, y, sample_weight=weights) == expected


def test_an_unseeded_estimator_repeats_under_the_guard_s_seed():
    X, y, _ = with_cluster(300)
    one, other = (guarded(RandomForestClassifier(10), X, y) for _ in range(2))
    np.testing.assert_array_equal(one.influence_, other.influence_)
    np.testing.assert_array_equal(one.predict_proba(X), other.predict_proba(X))


def test_a_category_that_only_poison_had_is_still_answered():
    X, y, poison = with_cluster()
    X["kind"] = np.where(poison, "planted", "usual")
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    guard = guarded(make_pipeline(encoder, LogisticRegression()), X, y)
    assert guard.flagged_[poison].all()
    assert len(guard.predict(X)) == len(X)


class Fussy(Ridge):
    def fit(self, X, y):
        if len(y) < 578:  # The cluster has 24 of the 600 rows, and a sampled refit leaves out 20.
            raise ValueError("too few rows")
        return super().fit(X, y)


def test_a_set_that_cannot_be_refitted_without_is_held_and_not_scored():
    X, y, poison = with_cluster(task="regression")
    guard = guarded(Fussy(), X.to_numpy(), y)
    assert guard.held_[poison].all()
    assert guard.report_.findings[0].shift is None
    assert not guard.report_.passed


def test_a_failed_last_refit_is_an_error():
    X, y, _ = with_cluster(task="regression")
    with pytest.raises(RefitError, match="too few rows"):
        PoisonGuard(Fussy(), threshold=0).fit(X.to_numpy(), y)


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        (PoisonGuard(Ridge(), threshold="strict"), "threshold"),
        (PoisonGuard(Ridge(), threshold=-1), "threshold"),
        (PoisonGuard(Ridge(), threshold=np.nan), "threshold"),
        (PoisonGuard(Ridge(), max_removed=20), "max_removed"),
        (PoisonGuard(Ridge(), track="yes"), "track"),
        (PoisonGuard(Ridge(), norm="l1"), "norm"),
        (PoisonGuard(Ridge), "instance"),
        (PoisonGuard(KMeans()), "neither a classifier nor a regressor"),
        (PoisonGuard(FrozenEstimator(Ridge().fit([[0], [1]], [0, 1]))), "cannot be refitted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings(guard, message):
    X, y, _ = table(50, "regression")
    with pytest.raises(InputError, match=message):
        guard.fit(X, y)


def test_a_fit_loads_no_heavy_library_and_writes_no_file(tmp_path):
    code = """
import sys
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier
from poisonguard import PoisonGuard
PoisonGuard(RidgeClassifier()).fit(*load_iris(return_X_y=True))
print(sorted({"mlflow", "matplotlib", "torch", "pandera"} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.strip() == "[]", done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("encoders", "refits"), [("ignore", 1), ("error", 2)])
def test_the_search_s_last_refit_is_the_cleaned_model_if_it_has_the_user_s_settings(
    encoders, refits
):
    X, y, poison = with_cluster()
    X["k"] = np.where(X["h"] > 0, "up", "down")
    encoder = (OneHotEncoder(handle_unknown=encoders), ["k"])
    model = make_pipeline(
        make_column_transformer(encoder, remainder="passthrough"), LogisticRegression()
    )
    guard = guarded(model, X, y)
    cleaned, by_hand = guard.estimator_, clone(model).fit(X[~poison], y[~poison])
    assert guard.flagged_.tolist() == poison.tolist()
    assert guard.report_.refits == refits
    assert cleaned[0].named_transformers_["onehotencoder"].handle_unknown == encoders
    assert cleaned.predict_proba(X).tolist() == by_hand.predict_proba(X).tolist()
