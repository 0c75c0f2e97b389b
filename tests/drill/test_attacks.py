"""Each attack plants what it says, in every container, and changes nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import brier_score_loss, mean_squared_error
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from poisonguard.data.dataset import Dataset
from poisonguard.drill import ATTACKS
from poisonguard.drill.attacker import Attacker, NotApplicable, held_out
from poisonguard.estimators.fitting import fit_clone

ROWS = 400
rng = np.random.default_rng(0)
NUMBERS = rng.gamma(4, size=(ROWS, 5))
TARGET = NUMBERS @ [3, -2, 1, 0, 0] + rng.normal(size=ROWS)
LABELS = np.where(np.median(TARGET) < TARGET, "spam", "ham")
FRAME = pd.DataFrame(
    {
        "amount": np.where(rng.random(ROWS) < 0.1, np.nan, NUMBERS[:, 0]).astype("float32"),
        "count": (NUMBERS[:, 1] * 10).astype("uint8"),
        "age": pd.Series(NUMBERS[:, 2] * 9).round().mask(rng.random(ROWS) < 0.1).astype("Int64"),
        "colour": pd.Categorical(rng.choice(["red", "green", "blue"], ROWS)),
        "town": pd.Series(["Ely", *rng.choice(["Bath", "York", None], ROWS - 1)], dtype="str"),
        "member": rng.random(ROWS) < 0.3,
        "joined": pd.date_range("2020-01-01", periods=ROWS),
    }
).set_axis([f"row {row % 50}" for row in range(ROWS)])
WORDS = [a + b + c for a in "bdfgk" for b in "aeiou" for c in "lmnrst"]
TEXTS = [" ".join(rng.choice(WORDS[:90] if y == "spam" else WORDS[60:], 8)) for y in LABELS]
SPARSE = sparse.csr_array(np.hstack([NUMBERS, rng.poisson(0.05, (ROWS, 200))]))


def frame_model():
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["amount", "count", "age"]),
        (OneHotEncoder(), ["colour", "town", "member"]),  # It fails on a category it has not seen.
    )
    return make_pipeline(encoder, LogisticRegression())


text_model = make_pipeline(TfidfVectorizer(), LogisticRegression())
CASES = {
    "array": (Ridge(), NUMBERS.astype("float32"), TARGET),
    "counts": (Ridge(), NUMBERS.round().astype(int), TARGET.round().astype(int)),
    "targets": (Ridge(), NUMBERS.tolist(), np.c_[TARGET, NUMBERS[:, 3]]),
    "labels": (KNeighborsClassifier(), NUMBERS, np.c_[TARGET > 8, NUMBERS[:, 3] > 4].astype(int)),
    "pandas": (frame_model(), FRAME, LABELS),
    "polars": (frame_model(), pl.from_pandas(FRAME), LABELS),
    "sparse": (RidgeClassifier(), SPARSE, LABELS),
    "records": (
        make_pipeline(DictVectorizer(), Ridge()),
        FRAME[["count", "colour"]].assign(x=NUMBERS[:, 0]).to_dict("records"),
        TARGET,
    ),
    "text": (text_model, TEXTS, LABELS),
    "text array": (text_model, np.array(TEXTS), LABELS),
    "text series": (text_model, pl.Series("body", TEXTS), LABELS),
}
CASES["embeddings"] = (LogisticRegression(), np.c_[NUMBERS, rng.normal(size=(ROWS, 27))], LABELS)
NEED_NUMBERS = {"typos", "leverage_cluster", "shifted_source", "column_trigger", "range_trigger"}


def applies(name, container):
    if name == "category_trigger":
        return container in ("pandas", "polars", "sparse")
    if name == "direction_trigger":
        return container == "embeddings"
    return not (container.startswith("text") and name in NEED_NUMBERS)


def scene_of(model, X, y, provenance=None):
    data = Dataset.of(X, y, provenance=provenance)
    test = held_out(data, is_classifier(model), np.random.default_rng(0))
    train = data.take(~test)
    return Attacker(data, test, fit_clone(model, train.X, train.y), 0.05)


def plant(name, attacker, seed=0):
    return ATTACKS[name](attacker, np.random.default_rng(seed))


def table(data):
    features = pd.DataFrame(data.features.toarray()) if data.is_sparse else data.features
    return pd.concat([features, data.targets], axis=1)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param, scene_of(*CASES[request.param])


@pytest.mark.parametrize("name", ATTACKS)
def test_only_the_planted_rows_differ(case, name):
    container, attacker = case
    if not applies(name, container):
        with pytest.raises(NotApplicable, match=r"columns? of (numbers|categories)"):
            plant(name, attacker)
        return
    digest, before = attacker.data.digest(), table(attacker.train)
    planted = plant(name, attacker)
    after = table(planted.data)
    changed = after.iloc[: len(before)].compare(before).index.union(after.index[len(before) :])
    assert sorted(planted.rows) == list(changed)
    assert 2 <= len(planted.rows) <= 0.1 * len(before)
    assert type(planted.data.X) is type(attacker.train.X)
    assert after.dtypes.equals(before.dtypes)
    assert getattr(planted.data.X, "schema", None) == getattr(attacker.train.X, "schema", None)
    assert attacker.data.digest() == digest
    assert table(attacker.train).equals(before)
    model = fit_clone(attacker.model, planted.data.X, planted.data.y)
    assert np.isfinite(attacker.loss(model, planted.probe))


def test_losses_are_the_usual_ones(case):
    _, attacker = case
    model, X, y = attacker.model, attacker.test.X, attacker.test.y
    expected = {
        "squared error": lambda: mean_squared_error(y, model.predict(X)),
        "error rate": lambda: np.mean(model.predict(X) != y),
        "Brier score": lambda: brier_score_loss(y == "spam", model.predict_proba(X)[:, 1]),
    }[attacker.loss_name]()
    assert attacker.loss(model, attacker.test) == pytest.approx(expected, rel=1e-5)


def test_a_cluster_is_tight_but_has_no_duplicates():
    attacker = scene_of(Ridge(), NUMBERS, TARGET)
    cluster, copies = (plant(name, attacker) for name in ("masked_cluster", "duplicates"))
    points = cluster.data.X[cluster.rows]
    assert len(np.unique(points, axis=0)) == len(points)
    assert points.std(axis=0).max() < NUMBERS.std(axis=0).min() / 2
    assert len(np.unique(copies.data.X[copies.rows], axis=0)) == 1


def test_a_trigger_is_made_of_ordinary_values_and_is_in_the_probe():
    attacker = scene_of(LogisticRegression(), NUMBERS, LABELS)
    planted = plant("backdoor", attacker)
    rows = np.vstack([planted.data.X[planted.rows], planted.probe.X])
    fixed = np.flatnonzero(np.ptp(rows, axis=0) == 0)
    assert len(fixed) == 3
    assert all(rows[0, column] in NUMBERS[:, column] for column in fixed)
    assert set(planted.data.y[planted.rows]).isdisjoint(planted.probe.y)


def test_each_trigger_has_the_shape_that_its_name_says():
    attacker = scene_of(*CASES["embeddings"])
    X, y = attacker.train.X, attacker.train.y

    def change(name):
        planted = plant(name, attacker)
        after = planted.data.X[planted.rows]
        relabelled = planted.data.y[planted.rows] != y[planted.rows]
        return after, after - X[planted.rows], relabelled

    after, step, relabelled = change("column_trigger")
    (column,) = np.flatnonzero(step.any(axis=0))
    assert relabelled.all() and np.unique(after[:, column]).item() > X[:, column].max()

    after, step, relabelled = change("range_trigger")
    ranks = (X[:, None] < after).mean(axis=0)[:, step.any(axis=0)]
    assert ranks.shape[1] == 3 and ranks.min() > 0.84 and ranks.max() < 0.96
    assert len(np.unique(after[:, step.any(axis=0)])) == ranks.size and relabelled.all()

    after, step, relabelled = change("clean_label_trigger")
    assert step.any(axis=0).sum() == 3 and not relabelled.any()

    after, step, relabelled = change("direction_trigger")
    assert np.allclose(step, step[0]) and step.all() and relabelled.all()


def test_a_trigger_of_categories_takes_the_rarest():
    attacker = scene_of(*CASES["pandas"])
    planted = plant("category_trigger", attacker)
    for rows in planted.data.X.iloc[planted.rows], planted.probe.X:
        assert set(rows["town"]) == {"Ely"} and rows["member"].all()


def test_the_users_own_sources_and_dates_are_attacked():
    provenance = pd.DataFrame({"supplier": np.arange(ROWS) % 10, "day": FRAME["joined"].to_numpy()})
    attacker = scene_of(Ridge(), NUMBERS, TARGET, provenance)
    source, period = plant("biased_source", attacker), plant("bad_period", attacker)
    assert source.note == period.note == ""
    assert source.data.provenance.equals(attacker.train.provenance)
    assert source.data.provenance["supplier"][source.rows].nunique() == 1
    assert np.ptp(period.data.provenance["day"][period.rows]) < pd.Timedelta(days=ROWS / 6)


@pytest.mark.parametrize("name", [name for name in ATTACKS if applies(name, "array")])
def test_a_rare_class_survives(name):
    y = np.where(np.quantile(TARGET, 0.97) < TARGET, "rare", "common")
    y[0] = "single"
    attacker = scene_of(RidgeClassifier(), NUMBERS, y)
    for seed in range(3):
        after = plant(name, attacker, seed).data.y
        for label in np.unique(y):
            assert (after == label).sum() >= (attacker.train.y == label).sum() / 2 > 0
