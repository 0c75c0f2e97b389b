"""The review in Chromium under `poisonguard-auth`, by someone who is no admin."""

import re
import shutil

import mlflow
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

import poisonguard
from poisonguard.tracking.review.verdicts import verdict_log
from poisonguard.tracking.store.client import Store
from tests.mlflow_fixtures import PASSWORD, add_user, auth_settings, running_server, tracking_to
from tests.tracking.cases import cards_of, click, holding, logged, table
from tests.versions import HAS_QUEUES

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not HAS_QUEUES, reason="this MLflow has no review queues"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed"),
]
PATIENCE_MS = 60_000


def allow_editing(url, user, experiment_id):
    grant = {"resource_type": "experiment", "resource_id": experiment_id, "permission": "EDIT"}
    api = f"{url}/api/3.0/mlflow/users/permissions/grant"
    answer = requests.post(
        api, json=grant | {"username": user}, auth=("admin", PASSWORD), timeout=60
    )
    assert answer.ok, answer.text


def test_an_editor_reviews_what_a_job_queued(new_database, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    settings = auth_settings(tmp_path)
    with (
        running_server(tmp_path, new_database(tmp_path), "poisonguard-auth", **settings) as server,
        tracking_to(server.url),
        sync_playwright() as playwright,
    ):
        guard = holding()
        uri = logged(guard, *table(typos=[3, 50]))
        cards, run = cards_of(guard), poisonguard.log_audit(guard).run
        experiment_id = run.info.experiment_id
        for user in ("ana", "guest"):
            add_user(server.url, user)
        allow_editing(server.url, "ana", experiment_id)
        link = re.search(
            r"#/[^)]*selectedQueueId=([\w-]+)[^)]*", run.data.tags["mlflow.note.content"]
        )
        items = f"{server.url}/api/3.0/mlflow/review-queues/items/list?queue_id={link[1]}"
        assert requests.get(items, auth=("guest", PASSWORD), timeout=60).status_code == 403

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(http_credentials={"username": "ana", "password": PASSWORD})
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        elsewhere = re.compile(f"^(?!{re.escape(server.url)}/)http|/mlflow/assistant/")
        context.route(elsewhere, lambda route: route.abort())
        page = context.new_page()
        page.goto(f"{server.url}/{link[0]}")
        for number in range(1, len(cards) + 1):
            expect(page.get_by_text(f"(finding {number})")).to_be_visible()
            page.get_by_role("radiogroup").get_by_text("Keep").click()
        expect(page.get_by_text("Needs review (0)")).to_be_visible()
        browser.close()
        assert mlflow.register_model(uri, "homes")

        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ana")
        click(cards[0], keep=False, author="someone else")
        verdicts = verdict_log(Store(), experiment_id).verdicts
        assert [(each.author, each.keep) for each in verdicts] == [
            *[("ana", True)] * 2,
            ("ana", False),
        ]
