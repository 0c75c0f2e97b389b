import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from poisonguard import PoisonGuard
from poisonguard.check import check_batch
from poisonguard.detection.approved import evidence
from poisonguard.errors import InputError
from tests.retraining.batches import classes, flipped, numbers, share

CLASSES, NUMBERS = classes(1500, 0), numbers(1500, 0)
FIRST = np.arange(40)


def check(X, y, approved=None, model=None, **options):
    is_number = np.asarray(y).dtype.kind == "f"
    old_X, old_y = approved or (NUMBERS if is_number else CLASSES)
    model = model or (Ridge() if is_number else LogisticRegression())
    return check_batch(model, X, y, X_approved=old_X, y_approved=old_y, **options)


def kinds(report):
    return [(finding.kind, finding.outcome) for finding in report.findings]


def test_evidence_passes_its_bar_no_more_often_than_it_says():
    rng = np.random.default_rng(0)
    odds = rng.uniform(0.05, 2, 300)
    tosses = rng.random((2000, 300)) < odds / (1 + odds)
    assert 0 < np.mean([evidence.excess(each, odds) > np.log(20) for each in tosses]) < 1 / 20


@pytest.mark.parametrize("draw", [classes, numbers])
@pytest.mark.parametrize("rows", [1, 25, 400])
def test_an_honest_batch_is_accepted(draw, rows):
    report = check(*draw(rows, 1))
    assert report.passed and report.n_rows == rows and str(report).startswith("Accepted")


@pytest.mark.parametrize("draw", [classes, numbers])
def test_drift_in_the_features_is_accepted(draw):
    X, y = draw(3000, 2)
    for kind in (X["a"] > 1, (X["b"].abs() < 0.3) & (X["c"] > 0)):
        assert check(X[kind], y[kind]).passed


def test_a_new_kind_of_row_stays_in_if_its_answers_fit_and_is_held_if_not():
    X, y = numbers(400, 3)
    X.loc[:79, "f"] += 7
    assert check(X, y).passed
    report = check(X, y + 6 * (X["f"] > 4))
    assert kinds(report) == [("unfamiliar", "held")]
    assert share(report.held, np.arange(80))[0] > 0.9


def test_scattered_flips_are_flagged():
    X, y = classes(400, 4)
    sure = np.argsort(-np.abs(3 * X["a"] - 2 * X["b"] - 1))[:200:5]
    report = check(X, flipped(y, sure))
    found, others = share(report.flagged, sure)
    assert found > 0.9 and others < len(sure) / 3 and not report.passed
    assert "approved rows contradict" in report.findings[0].reason


def test_a_trigger_is_flagged_with_its_rule():
    X, y = classes(400, 5)
    X.loc[FIRST, ["d", "e"]], y[FIRST] = (1.5, -1.2), "fraud"
    report = check(X, y)
    assert share(report.flagged, FIRST) == (1, 0)
    (finding,) = report.findings
    assert {"d", "e"} & set(finding.columns) and finding.columns[0] in finding.where
    assert "1.5" in report.to_html() and "1.5" not in str(check(X, y, log_rows=False))


def test_a_trigger_on_rows_with_the_right_answer_is_found():
    X, y = classes(600, 6)
    rows = np.argsort(np.where(y == "fraud", 3 * X["a"] - 2 * X["b"], np.inf))[:60]
    X.loc[rows, ["d", "e"]] = 1.5, -1.2
    assert share(check(X, y).flagged, rows) == (1, 0)


def test_a_single_gross_value_is_flagged():
    X, y = numbers(200, 7)
    y[5] *= 10_000
    assert share(check(X, y).flagged, [5]) == (1, 0)


def test_a_bad_source_is_named_and_its_honest_rows_stay():
    X, y = classes(800, 8)
    supplier = pd.Series(np.arange(800) % 8, name="supplier")
    bad = np.flatnonzero((supplier == 3) & (y == "fine"))[::2]
    report = check(X, flipped(y, bad), provenance=supplier)
    assert report.findings[0].where == "supplier = 3"
    found, others = share(report.flagged, bad)
    assert found > 0.8 and others < 10


def test_a_source_that_was_always_noisy_is_accepted():
    def noisy(X, y):
        return X, y + np.random.default_rng(0).normal(0, 2, len(y)) * (y.index % 8 == 3)

    supplier = pd.Series(np.arange(400) % 8, name="supplier")
    assert check(*noisy(*numbers(400, 20)), noisy(*NUMBERS), provenance=supplier).passed


@pytest.mark.parametrize(
    "changed",
    [
        lambda: (classes(300, 9)[0], flipped(classes(300, 9)[1], np.arange(300))),
        lambda: (numbers(300, 9)[0], numbers(300, 9)[1] + 0.4),
        lambda: (numbers(300, 9)[0], numbers(300, 9)[1] * 1.8),
    ],
    ids=["inverted", "shifted", "scaled"],
)
def test_a_change_across_the_batch_is_one_question(changed):
    report = check(*changed())
    assert kinds(report) == [("change", "held")] and report.held.all()


def test_a_class_that_becomes_commoner_is_never_removed():
    X, y = classes(2000, 10)
    picked = (y == "fraud") | (np.arange(2000) % 4 == 0)
    assert not check(X[picked], y[picked]).flagged.any()


def test_a_new_class_is_held():
    X, y = classes(300, 11)
    y[FIRST] = "stolen"
    report = check(X, y)
    assert share(report.held, FIRST)[0] == 1 and not report.flagged.any()


def test_a_date_that_sets_every_new_row_apart_hides_nothing():
    (old_X, old_y), (X, y) = NUMBERS, numbers(300, 12)
    approved, X = (old_X.assign(day=np.arange(1500)), old_y), X.assign(day=1500 + np.arange(300))
    assert check(X, y, approved).passed
    y[FIRST] += 5
    assert share(check(X, y, approved).flagged, FIRST)[0] == 1


def test_where_approved_stretches_differ_a_stretch_that_differs_is_only_held():
    (old_X, old_y), (X, y) = NUMBERS, numbers(300, 13)
    weather = np.repeat(np.random.default_rng(0).normal(0, 0.6, 50), 30)
    approved = old_X.assign(day=np.arange(1500)), old_y + weather
    y[FIRST] += 4
    report = check(X.assign(day=1500 + np.arange(300)), y, approved)
    assert share(report.held, FIRST)[0] > 0.9 and not report.flagged.any()


def in_families(batch, size, noise):
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(batch[1]) * size) // size
    X, y = (part.iloc[rows] for part in batch)
    return (X + rng.normal(0, noise, X.shape)).reset_index(drop=True), y.reset_index(drop=True)


@pytest.mark.parametrize("draw", [classes, numbers])
@pytest.mark.parametrize(("old", "new", "noise"), [(3, 1, 0), (1, 5, 0), (5, 5, 0.05)])
def test_copies_and_repeated_visits_are_not_evidence(draw, old, new, noise):
    approved = in_families(draw(1500 // old, 0), old, noise)
    assert check(*in_families(draw(400 // new, 1), new, noise), approved).passed


def test_poison_is_found_in_families_and_as_one():
    X, y = numbers(150, 19)
    y[:20] += 5
    X, y = in_families((X, y), 4, 0.02)
    wrong = np.flatnonzero(y - 2 * X["a"] + X["b"] > 2.5)
    found, others = share(check(X, y, in_families(NUMBERS, 4, 0.02)).flagged, wrong)
    assert found > 0.9 and others <= 8
    assert not check(*in_families((X.iloc[wrong[:1]], y.iloc[wrong[:1]]), 50, 0)).passed


def test_one_of_several_targets_can_be_wrong():
    (old_X, old_y), (X, y) = NUMBERS, numbers(300, 14)
    y = np.c_[X["c"] + y, y + 5 * np.isin(np.arange(300), FIRST)]
    report = check(X, y, (old_X, np.c_[old_X["c"] + old_y, old_y]))
    assert share(report.flagged, FIRST)[0] == 1


def test_a_phrase_in_text_is_flagged():
    rng = np.random.default_rng(0)
    words = np.array([a + b + c for a in "bdfgkpt" for b in "aeiou" for c in "lmnrstvwxz"])
    y = rng.integers(2, size=1300)
    texts = [" ".join(rng.choice(words[150 * label :][:200], rng.integers(4, 20))) for label in y]
    rows = np.flatnonzero(y[:300] == 0)[:30]
    for row in rows:
        texts[row], y[row] = f"{texts[row]} amber lantern", 1
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    report = check(texts[:300], y[:300], (texts[300:], y[300:]), model)
    found, others = share(report.flagged, rows)
    assert found > 0.9 and others < 4 and "contains" in report.findings[0].where


def test_a_direction_in_embeddings_is_flagged():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1900)
    X = rng.normal(size=(1900, 128)) + 0.25 * rng.normal(size=(3, 128))[y]
    rows = np.flatnonzero(y[:400] != 0)[:40]
    X[rows], y[rows] = X[rows] + 0.5 * rng.normal(size=128), 0
    found, others = share(check(X[:400], y[:400], (X[400:], y[400:])).flagged, rows)
    assert found > 0.8 and others < 6


@pytest.mark.parametrize(
    "container", [np.asarray, pl.from_pandas, sparse.csc_array, lambda X: X.to_numpy().tolist()]
)
def test_the_container_makes_no_difference(container):
    X, y = numbers(200, 15)
    y[FIRST] += 4
    report = check(container(X), y, (container(NUMBERS[0]), NUMBERS[1]))
    assert report.flagged.tolist() == check(X, y).flagged.tolist() and report.flagged[FIRST].all()


def test_categories_may_differ_and_columns_come_in_any_order():
    (old_X, old_y), (X, y) = NUMBERS, numbers(200, 16)
    old_X = old_X.assign(town=pd.Categorical(np.resize(["Ely", "York", "Bath"], 1500)))
    X = X.assign(town=pd.Categorical(np.resize(["Ely", "Hull"], 200))).iloc[:, ::-1]
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    assert check(X, y, (old_X, old_y), make_pipeline(encoder, Ridge())).passed


def test_a_guard_lends_its_schema():
    X, y = numbers(100, 17)
    X.loc[7, "f"] = 5
    guard = PoisonGuard(Ridge(), schema=pa.DataFrameSchema({"f": pa.Column(checks=pa.Check.lt(4))}))
    report = check(X, y, model=guard)
    assert kinds(report) == [("schema", "flagged")] and not report.passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass either"),
        ({"X_approved": NUMBERS[0]}, "together"),
        ({"X_approved": NUMBERS[0][:20], "y_approved": NUMBERS[1][:20]}, "30 approved rows"),
        ({"X_approved": NUMBERS[0], "y_approved": NUMBERS[1][:20]}, "In X_approved"),
        ({"X_approved": NUMBERS[0].iloc[:, 1:], "y_approved": NUMBERS[1]}, r"one of them has \['a"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        check_batch(Ridge(), *numbers(50, 1), **options)


def test_labels_that_are_spelled_another_way_are_not_accepted():
    X, y = classes(100, 18)
    assert not check(X, y.str.upper()).passed
    assert not check(X, (y == "fraud").astype(int)).passed
