"""Inputs that break similar tools, and inputs that must be refused."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from poisonguard import PoisonGuard
from poisonguard.errors import InputError
from tests.guard.helpers import guarded, table, with_cluster


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("binary", ["ham", "spam"]),
        ("binary", ["spam", "ham"]),
        ("binary", [-1, 1]),
        ("binary", [False, True]),
        ("multiclass", [12, 3, 7]),
    ],
)
def test_labels_of_any_kind(task, names):
    X, y, _ = with_cluster(task=task)
    plain, named = (guarded(LogisticRegression(), X, each) for each in (y, np.array(names)[y]))
    assert plain.flagged_.any()
    np.testing.assert_array_equal(named.flagged_, plain.flagged_)
    np.testing.assert_array_equal(named.predict(X), np.array(names)[plain.predict(X)])


@pytest.mark.parametrize("threshold", ["auto", 0.0])
@pytest.mark.parametrize("size", [1, 2])
def test_a_tiny_class_survives(size, threshold):
    X, y, _ = with_cluster(300)
    y[-size:] = 2
    guard = PoisonGuard(LogisticRegression(), threshold=threshold, random_state=0).fit(X, y)
    assert guard.predict_proba(X).shape == (len(y), 3)
    assert np.isfinite(guard.influence_).all()


@pytest.mark.parametrize(
    "index",
    [
        np.arange(600)[::-1],
        [f"row {i}" for i in range(600)],
        np.arange(600) // 7,
        pd.MultiIndex.from_product([range(20), range(30)]),
    ],
    ids=["shuffled", "text", "repeated", "levels"],
)
def test_masks_go_by_position(index):
    X, y, _ = with_cluster()
    expected = guarded(LogisticRegression(), X, y).flagged_
    guard = guarded(LogisticRegression(), X.set_axis(index), pd.Series(y, index))
    np.testing.assert_array_equal(guard.flagged_, expected)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.to_numpy,
        lambda X: X.to_numpy().tolist(),
        lambda X: X.convert_dtypes(),
        pl.from_pandas,
        sparse.csr_matrix,
        sparse.csc_array,
    ],
)
def test_the_estimator_gets_the_container_it_was_given(convert):
    X, y, poison = with_cluster()
    given, seen = convert(X), set()
    spy = FunctionTransformer(lambda rows: seen.add(type(rows)) or rows)
    guard = guarded(make_pipeline(spy, LogisticRegression()), given, y)
    assert seen == {type(given)}
    assert guard.flagged_[poison].all()
    assert guard.flagged_[~poison].sum() <= 3


def test_categories_and_missing_values_with_no_encoder():
    X, y, poison = with_cluster()
    X["kind"] = pd.Categorical(np.where(poison | (X["h"] > 0), "p", "q"))
    X.loc[100::9, "g"] = np.nan
    guard = guarded(HistGradientBoostingClassifier(max_iter=20), X, pd.Series(y, dtype="category"))
    assert guard.flagged_[poison].all()


def test_a_wide_one_hot_table_is_still_a_table():
    X, y, poison = with_cluster(1000)
    X["zip"] = (np.arange(len(y)) % 450).astype(str)
    encoder = make_column_transformer((OneHotEncoder(), ["zip"]), remainder="passthrough")
    assert guarded(make_pipeline(encoder, LogisticRegression()), X, y).flagged_[poison].all()


def test_records():
    X, y, poison = with_cluster()
    model = make_pipeline(DictVectorizer(), LogisticRegression())
    assert guarded(model, X.to_dict("records"), y).flagged_[poison].all()


def test_texts_with_odd_characters():
    texts = ["good \udce9 day", "bad\0 day", "good one", "bad one", ""] * 12
    labels = ["ok", "no", "ok", "no", "ok"] * 12
    guard = guarded(make_pipeline(TfidfVectorizer(), LogisticRegression()), texts, labels)
    assert guard.predict(["good"]).tolist() == ["ok"]
    assert not guard.flagged_.any()


def test_several_targets():
    X, y, poison = with_cluster(task="regression")
    assert guarded(Ridge(), X, np.c_[X["a"], y]).flagged_[poison].all()


@pytest.mark.parametrize(
    "model",
    [RidgeClassifier(), KNeighborsClassifier(), MultiOutputClassifier(LogisticRegression())],
)
def test_several_labels(model):
    X, y, poison = with_cluster(250)
    assert guarded(model, X, np.c_[X["a"] > 0, y].astype(int)).flagged_[poison].all()


@pytest.mark.parametrize("model", [SVC(), SVC(decision_function_shape="ovo"), RidgeClassifier()])
def test_classifiers_without_probabilities(model):
    X, y, poison = with_cluster(300, "multiclass")
    assert guarded(model, X, y).flagged_[poison].all()


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), LogisticRegression()])
@pytest.mark.parametrize("flaw", ["constant", "twin", "wide", "all constant"])
def test_degenerate_columns_give_finite_scores(model, flaw):
    X, y, _ = table(40)
    extra = {"constant": np.ones((40, 1)), "twin": X[["a"]], "wide": np.eye(40, 60)}
    X = np.ones((40, 2)) if flaw == "all constant" else np.c_[X, extra[flaw]]
    assert np.isfinite(guarded(model, X, y).influence_).all()


@pytest.mark.parametrize("y", [np.ones(400), np.arange(400) % 40 == 0, 1e200 * np.arange(400)])
def test_degenerate_targets_flag_nothing(y):
    X, *_ = table(400)
    assert not guarded(Ridge(), X, y / np.max(y)).flagged_.any()


def test_a_row_with_leverage_one_tops_the_scores_and_stays():
    X = np.array([[8.0]] * 7 + [[19.0]] + [[8.0]] * 3)  # Anscombe's fourth set.
    y = [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]
    guard = guarded(LinearRegression(), X, y)
    assert np.isfinite(guard.influence_).all()
    assert guard.influence_.argmax() == 7


def test_weights_enter_the_scores_and_go_with_their_rows():
    X, y, poison = with_cluster(task="regression")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) * (np.arange(len(y)) < 590)
    guard = guarded(Ridge(), X, y, sample_weight=weights)
    keep = ~guard.flagged_
    assert guard.flagged_[poison].all()
    assert not guard.influence_[590:].any()
    plain = Ridge().fit(X[keep], y[keep], weights[keep])
    np.testing.assert_allclose(guard.estimator_.coef_, plain.coef_)


def test_one_wrong_row_with_a_huge_weight_is_held():
    X, y, _ = table(600, "regression")
    weights = np.ones(len(y))
    y[0], weights[0] = y[0] + 3, 300
    assert np.flatnonzero(guarded(Ridge(), X, y, sample_weight=weights).held_).tolist() == [0]


@pytest.mark.parametrize(
    "model",
    [
        Ridge(copy_X=False),
        make_pipeline(StandardScaler(copy=False), Ridge()),
        make_pipeline(FunctionTransformer(lambda X: np.multiply(X, 2, out=X)), Ridge()),
    ],
)
def test_the_caller_s_data_is_never_changed(model):
    X, y, poison = with_cluster(task="regression")
    X = X.to_numpy().copy() + 3
    X_before, y_before = X.copy(), y.copy()
    assert guarded(model, X, y).flagged_[poison].all()
    np.testing.assert_array_equal(X, X_before)
    np.testing.assert_array_equal(y, y_before)


def test_many_rows_take_linear_memory_and_the_cluster_is_found_whole():
    X, y, poison = with_cluster(200_000)
    tracemalloc.start()
    guard = guarded(LogisticRegression(), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert guard.flagged_[poison].mean() > 0.999
    assert guard.flagged_[~poison].mean() < 0.001


X_OK, Y_OK, _ = table(30)


@pytest.mark.parametrize(
    ("X", "y", "given", "message"),
    [
        (X_OK[:0], Y_OK[:0], {}, "no rows"),
        (X_OK, Y_OK * 0, {}, "only one class"),
        (X_OK, np.r_[np.nan, Y_OK[1:]], {}, "missing value in 1 of its rows, first at position 0"),
        (X_OK, np.r_[Y_OK[1:], np.inf], {}, "position 29"),
        (X_OK, ["a", "b"] * 14 + ["a", None], {}, "missing"),
        (X_OK, Y_OK[1:], {}, "X has 30 rows but y has 29"),
        (X_OK, Y_OK, {"sample_weight": [1, 2]}, "sample_weight has 2"),
        (X_OK, Y_OK, {"sample_weight": -np.ones(30)}, "non-negative"),
        (X_OK, Y_OK, {"provenance": ["x"]}, "provenance has 1"),
        (X_OK, Y_OK, {"provenance": "supplier"}, "not its name"),
        (X_OK, Y_OK, {"X_trusted": X_OK}, "together"),
        (X_OK, Y_OK, {"X_trusted": X_OK, "y_trusted": Y_OK[1:]}, "X_trusted"),
        (X_OK, Y_OK, {"X_trusted": X_OK[["a"]], "y_trusted": Y_OK}, "cannot read X_trusted"),
        (X_OK, Y_OK, {"X_trusted": X_OK, "y_trusted": Y_OK + 5}, "which y lacks"),
        (X_OK, Y_OK, {"X_deploy": X_OK[["a"]]}, "cannot read X_deploy"),
        ("data.csv", Y_OK, {}, "one entry per row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(X, y, given, message):
    with pytest.raises(InputError, match=message):
        guarded(LogisticRegression(), X, y, **given)


@pytest.mark.parametrize("step", [StandardScaler(), PCA(), PCA(4)])
@pytest.mark.parametrize("frames", [True, False])
def test_untransformed_trusted_rows_are_refused(step, frames):
    X, y, _ = table(600)
    X = 5 * X + 20 if frames else 5 * X.to_numpy() + 20
    pipeline = make_pipeline(step, PoisonGuard(LogisticRegression()))
    trusted = {"poisonguard__X_trusted": X[:100], "poisonguard__y_trusted": y[:100]}
    with pytest.raises(InputError, match="untransformed"):
        pipeline.fit(X[100:], y[100:], **trusted)


def test_the_report_shows_the_user_s_index():
    X, y, _ = with_cluster()
    guard = guarded(LogisticRegression(), X.set_axis([f"order-{i}" for i in range(len(y))]), y)
    worst = np.flatnonzero(guard.flagged_)[guard.influence_[guard.flagged_].argmax()]
    assert f"order-{worst}" in guard.report_.to_html()
