"""The run's page and the queue follow the verdicts and the gate, with no server plugin."""

import re

import mlflow
import pandas as pd
import pytest

import poisonguard
from poisonguard.report import Policy
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.log.run_page import RED
from poisonguard.tracking.review import status
from poisonguard.tracking.review.queue import QUEUE_TAG
from poisonguard.tracking.review.verdicts import verdict_log, withdraw_verdict
from poisonguard.tracking.store.client import Store
from tests.tracking.cases import cards_of, cleaning, click, folder_of, holding, logged, run, table

review_queues = pytest.importorskip("mlflow.genai.review_queues")
pytestmark = pytest.mark.usefixtures("store")
NOTE = "mlflow.note.content"


def page_of(guard):
    return mlflow.get_run(poisonguard.log_audit(guard).run_id)


def headline(guard):
    """The description's first sentence, once it is checked against all else that shows status."""
    page = page_of(guard)
    text, time = re.match(r"\*\*(.*)\*\* As of (.*? UTC)", page.data.tags[NOTE]).groups()
    blocked = text.startswith("Blocked")
    assert pd.Timestamp.now("UTC") - pd.Timestamp(time) < pd.Timedelta("10min")
    assert page.data.tags["poisonguard.status"] == ("blocked" if blocked else "passed")
    assert page.data.metrics["poisonguard.passed"] == (not blocked)
    assert (page.data.tags["mlflow.runColor"] == RED) == blocked
    assert page.info.run_name.startswith("BLOCKED ") == blocked
    return text


def waiting(guard):
    queue = cards_of(guard)[0].tags[QUEUE_TAG]
    return len(review_queues.list_review_queue_items(queue, status="pending"))


def answers(guard):
    return [card.request_preview.split("\n\n")[1] for card in cards_of(guard)]


def test_a_gate_check_shows_the_clicks_on_every_run_that_they_bear_on():
    first, second = holding(), holding()
    uri = logged(first)
    logged(second)
    assert headline(first) == "Blocked: 4 of 200 rows held for review." and waiting(second) == 4
    for card in cards_of(first):
        click(card, keep=True, author="ana")
    assert check_model(uri).passed
    for guard in (first, second):
        assert headline(guard) == "Passed: 4 of 200 rows kept after review."
        assert waiting(guard) == 0
        assert all(line.startswith("**Answer: Keep**, given by ana") for line in answers(guard))
    assert "Review the findings](#/" in page_of(second).data.tags[NOTE]

    card = cards_of(first)[0]
    queue = card.tags[QUEUE_TAG]
    review_queues.set_review_queue_item_status(queue, item_id=card.trace_id, status="pending")
    assert check_model(uri).passed and waiting(first) == 0

    assert run("review", page_of(second).info.run_id, "--drop", "1").exit_code == 0
    assert headline(first) == "Blocked: 1 of 200 rows dropped but still in the model."
    assert answers(first)[0].startswith("**Answer: Drop**")
    assert not cards_of(first)[0].assessments  # The buttons no longer show Keep.
    assert not check_model(uri).passed


def test_a_drop_blocks_the_page_of_a_run_that_had_passed():
    trusting, wary = cleaning(threshold=1e9), holding()
    logged(trusting)
    logged(wary)
    assert headline(trusting) == "Passed: nothing flagged in 200 rows."
    click(cards_of(wary)[0], keep=False)
    logged(cleaning())  # A fit collects the click too.
    assert headline(trusting).startswith("Blocked: 1 of 200 rows dropped")
    assert "can be registered" not in page_of(trusting).data.tags[NOTE]


def test_a_withdrawn_verdict_opens_its_card_again():
    guard = holding()
    uri = logged(guard)
    click(cards_of(guard)[0], keep=True)
    run("review", uri, "--keep", "2-4")
    assert headline(guard).startswith("Passed") and waiting(guard) == 0
    withdraw_verdict(Store(), page_of(guard).info.experiment_id, 1, "ana", "A slip.")
    assert headline(guard) == "Blocked: 1 of 200 rows held for review, 3 kept after review."
    assert waiting(guard) == 1 and answers(guard)[0].startswith("**No answer** as of")
    assert not cards_of(guard)[0].assessments
    click(cards_of(guard)[0], keep=True)
    assert check_model(uri).passed and waiting(guard) == 0


def test_the_page_gives_the_gates_last_answer():
    guard = cleaning()
    uri = logged(guard)
    assert waiting(guard) == 0 and answers(guard) == ["**No answer is needed.**"] * 4
    assert not check_model(uri, Policy(require_schema=True)).passed
    run("review", uri, "--drop", "1")
    assert headline(guard).startswith("Blocked") and "schema" in page_of(guard).data.tags[NOTE]
    assert check_model(uri).passed and headline(guard).startswith("Passed")
    (folder_of(guard) / "cleaned.parquet").unlink()
    assert not check_model(uri).passed and headline(guard) == "Blocked: the audit cannot be read."


def test_what_the_user_chose_stays():
    chosen = {"mlflow.runColor": "#123456"}
    with mlflow.start_run(run_name="my-model-7", description="Mine.", tags=chosen):
        guard = holding().fit(*table())
    run("review", page_of(guard).info.run_id, "--keep", "1")
    page = page_of(guard)
    assert (page.info.run_name, page.data.tags["mlflow.runColor"]) == ("my-model-7", "#123456")
    assert "3 of 200 rows held for review, 1 kept after review" in page.data.tags[NOTE]
    assert page.data.tags[NOTE].endswith("\nMine.")


@pytest.mark.parametrize("in_server", [False, True])
def test_older_runs_wait_for_their_own_check_or_the_servers_background(monkeypatch, in_server):
    monkeypatch.setattr(status, "RECENT_RUNS", 1)
    old, new = holding(), holding()
    uri = logged(old)
    logged(new)
    click(cards_of(new)[0], keep=False)
    store, experiment_id = (
        Store(served_from="" if in_server else None),
        page_of(new).info.experiment_id,
    )
    status.show_status(store, experiment_id, verdict_log(store, experiment_id))
    status._background.submit(int).result()  # Its one thread has finished what came before.
    assert "dropped" in headline(new) and ("dropped" in headline(old)) == in_server
    assert not check_model(uri).passed and "dropped" in headline(old)
