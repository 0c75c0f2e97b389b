import json
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import poisonguard
from poisonguard.data.dataset import Dataset
from poisonguard.findings import Finding
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.review.cards import MAX_CARDS
from poisonguard.tracking.review.verdicts import verdict_log
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.store.keys import Layout, keys_of
from tests.mlflow_fixtures import tracking_to
from tests.tracking.cases import (
    TYPOS,
    cards_of,
    cleaning,
    click,
    folder_of,
    holding,
    logged,
    positions,
    run,
    table,
)

pytestmark = pytest.mark.usefixtures("store")


def review(*arguments):
    result = run("review", *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def refitted(model, X, y, **fit_params):
    with mlflow.start_run():
        return model.fit(X, y, **fit_params)


def as_one_set(guard):
    whole = Finding(np.flatnonzero(guard.held_), "cluster", "held", "These go together.", 1.2)
    guard.report_ = replace(guard.report_, findings=(whole,), over_limit=0)
    return guard


def test_keep_on_every_card_opens_the_gate_with_no_retraining(store):
    guard = holding()
    uri = logged(guard)
    cards = cards_of(guard)
    for card in cards[:3]:
        click(card, keep=True)
    assert "Review the 1 row held" in check_model(uri).reasons[0]
    click(cards[3], keep=True)
    assert poisonguard.register_model(uri, "homes")


def test_drop_keeps_it_shut_until_a_fit_without_those_rows():
    (X, y), guard = table(), holding()
    uri = logged(guard)
    worst, *others = cards_of(guard)
    click(worst, keep=False, author="ana")
    for card in others:
        click(card, keep=True, author="ben")
    [reason] = check_model(uri).reasons
    assert "trained on 1 row with a Drop verdict" in reason

    more_X, more_y = table(30, seed=1, typos=[])
    order = np.random.default_rng(0).permutation(230)
    again = cleaning(threshold=0.1)
    uri = logged(again, pd.concat([X, more_X]).iloc[order], pd.concat([y, more_y]).iloc[order])
    assert order[again.flagged_].tolist() == [guard.influence_.argmax()]
    assert check_model(uri).passed and not cards_of(again)
    used = poisonguard.log_audit(again).summary["verdicts"]
    assert [(v["keep"], v["author"]) for v in used] == [(False, "ana"), *[(True, "ben")] * 3]
    assert sorted(order[v["rows"][0]] for v in used) == TYPOS
    assert all(pd.Timestamp.now("UTC") - pd.Timestamp(v["time"]) < pd.Timedelta("1h") for v in used)


def test_a_changed_row_and_new_copies_are_asked_about_again():
    X, y = table()
    review(logged(holding()), "--keep", "held")
    assert not refitted(holding(), X, y).held_.any()
    changed = y.mask(y.index == 50, y + 0.001)
    assert positions(refitted(holding(), X, changed).held_) == [50]

    rows = [*range(200), 3, 3, 3]
    copied = holding()
    uri = logged(copied, X.iloc[rows], y.iloc[rows])
    assert positions(copied.held_) == [200, 201, 202] and not check_model(uri).passed
    review(uri, "--keep", "held")
    assert not refitted(holding(), X.iloc[rows[::-1]], y.iloc[rows[::-1]]).held_.any()


def test_a_kept_row_that_returns_much_heavier_is_asked_about_again():
    (X, y), weights = table(), np.full(200, 0.5)
    kept, dropped = TYPOS[:2]
    uri = logged(holding())
    review(uri, "--keep", "held")
    review(uri, "--drop-row", str(dropped))
    weights[[kept, dropped]] = 1.5
    assert not refitted(holding(), X, y, sample_weight=weights).held_[kept]

    weights[[kept, dropped]] = 2
    heavier = holding()
    uri = logged(heavier, X, y, sample_weight=weights)
    assert heavier.held_[kept] and heavier.flagged_[dropped] and not check_model(uri).passed
    review(uri, "--keep", "held")
    assert not refitted(holding(), X, y, sample_weight=weights).held_[kept]


def test_copies_are_counted_in_more_rows_than_one_arrow_chunk_holds():
    values = np.arange(600_000) % 250_000
    data = Dataset.of(values[:, None], np.zeros(len(values)))
    keys = keys_of(data, Layout.of(data))
    assert (keys["copy"] == keys["row"] // 250_000).all() and keys["hash"].nunique() == 250_000


def test_the_newest_answer_stands_also_for_a_model_that_passed_on_an_older_one():
    first, second = holding(), holding()
    first_uri = logged(first)
    clicks = [click(card, keep=True) for card in cards_of(first)]
    second_uri = logged(second)
    assert check_model(second_uri).passed
    mlflow.override_feedback(
        trace_id=clicks[0].trace_id, assessment_id=clicks[0].assessment_id, value=False
    )
    assert not check_model(first_uri).passed and not check_model(second_uri).passed
    review(first_uri, "--keep", "1")
    assert check_model(first_uri).passed and check_model(second_uri).passed


def test_verdicts_stay_in_their_experiment(store, tmp_path):
    review(logged(holding()), "--keep", "held")
    with tracking_to(store.tracking_uri, tmp_path.as_uri()):
        assert refitted(holding(), *table()).held_.sum() == 4


def test_row_ids_carry_verdicts_past_steps_that_change_the_values():
    X, y = table()
    ids = np.array([f"home-{row}" for row in range(200)])
    model = make_pipeline(StandardScaler(), holding())
    review(logged(model, X, y, poisonguard__row_ids=ids), "--keep", "held")
    refitted(model, X[2:], y[2:], poisonguard__row_ids=ids[2:])
    assert not model[-1].held_.any()
    with pytest.warns(UserWarning, match="could not be matched"):
        assert refitted(model, X[2:], y[2:])[-1].held_.sum() == 4


def test_keep_brings_flagged_rows_back_at_the_next_fit():
    guard = cleaning()
    uri = logged(guard)
    click(cards_of(guard)[0], keep=True)
    assert check_model(uri).passed
    assert set(positions(refitted(cleaning(), *table()).flagged_)) == set(TYPOS) - {
        guard.influence_.argmax()
    }


def test_a_set_is_one_card_and_its_rows_can_be_answered_singly():
    X, y = table()
    guard = as_one_set(holding().fit(X, y))
    uri = poisonguard.log_model(guard).model_uri
    assert len(cards_of(guard)) == 1

    review(uri, "--keep", "1", "--author", "ana")
    listing = review(uri, "--drop-row", "120", "--author", "ben", "--show", "1")
    assert f"row 120 (finding 1, drop by ben)  price = {y[120]:.6g}" in listing
    assert "row 3 (finding 1, keep by ana)" in listing and "Blocked" in listing
    [finding] = json.loads(review(poisonguard.log_audit(guard).run_id, "--json"))["findings"]
    assert (finding["positions"], finding["kept"], finding["dropped"]) == (TYPOS, 3, 1)
    assert positions(refitted(cleaning(), X, y).flagged_) == [120]


def test_thousands_of_findings_make_few_cards_that_still_cover_them_all():
    guard = holding(threshold=0)
    uri = logged(guard, *table(3000))
    cards = cards_of(guard)
    assert len(cards) == MAX_CARDS and "other 2,976 held findings" in cards[-1].request_preview
    assert len(json.loads((folder_of(guard) / "findings.json").read_text())["data"]) == 1000
    assert "and 2,970 more" in review(uri)
    click(cards[-1], keep=True)
    assert "Review the 24 rows held" in check_model(uri).reasons[0]
    assert review(uri, "--keep", "1-24").endswith("Passed.\n")


def test_cards_do_not_depend_on_the_users_tracing(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACE_SAMPLING_RATIO", "0")
    mlflow.tracing.disable()
    try:
        guard = refitted(holding(), *table())
    finally:
        monkeypatch.delenv("MLFLOW_TRACE_SAMPLING_RATIO")
        mlflow.tracing.reset()
    assert len(cards_of(guard)) == 4


def test_a_store_without_the_queue_is_reviewed_by_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    with tracking_to((tmp_path / "files").as_uri()):
        guard = holding()
        uri = logged(guard)
        description = poisonguard.log_audit(guard).run.data.tags["mlflow.note.content"]
        assert "review-queue" not in description and not check_model(uri).passed
        review(uri, "--keep", "held")
        assert check_model(uri).passed and not refitted(holding(), *table()).held_.any()


def test_a_bad_review_command_records_nothing():
    X, y = table()
    X.loc[7, "age"] = 50
    guard = holding(schema=pa.DataFrameSchema({"age": pa.Column(float, pa.Check.le(1))}))
    uri = logged(guard, X, y)
    with mlflow.start_run() as empty:
        pass
    for arguments, message in [
        ([uri, "--keep", "1", "--drop", "9"], "no finding 9"),
        ([uri, "--keep", "1", "--drop-row", "200"], "no row 200"),
        ([uri, "--keep", "first"], "not a finding number"),
        ([uri, "--keep", "held", "--drop-row", "3"], "both kept and dropped"),
        ([uri, "--keep-row", "7"], "fails the schema"),
        ([uri, "--audit", "2"], "There is no audit '2'"),
        ([empty.info.run_id], "has no audit"),
        (["nobody"], "There is no run"),
    ]:
        result = run("review", *arguments)
        assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not verdict_log(Store(), empty.info.experiment_id).verdicts
    assert review(logged(cleaning(threshold=1e9))).endswith("200 rows.\nPassed.\n")
