"""The whole review, by clicks in Chromium against a real server.

POISONGUARD_SCREENSHOTS=docs/images also saves the pictures for the manual.
"""

import os
import re
import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.linear_model import Ridge

import poisonguard
from poisonguard import PoisonGuard
from tests.mlflow_fixtures import running_server, tracking_to
from tests.tracking.cases import holding, logged, table
from tests.tracking.cases import run as command

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed"),
]

PATIENCE_MS = 120_000
SCREENSHOTS = os.environ.get("POISONGUARD_SCREENSHOTS")
SCREENSHOTS = SCREENSHOTS and Path(SCREENSHOTS).resolve()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def tab_on(browser, url):
    """A tab that can reach this server and nothing else."""
    with browser.new_context(base_url=url, viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        elsewhere = re.compile(f"^(?!{re.escape(url)}/)http|/mlflow/assistant/")
        context.route(elsewhere, lambda route: route.abort())
        tab = context.new_page()
        tab.goto("/")
        tab.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()
        yield tab


@contextmanager
def serving(browser, folder, database):
    """A tab on a server that has just been started, and that logs no error while it is open."""
    with (
        running_server(folder, database) as server,
        tracking_to(server.url),
        tab_on(browser, server.url) as tab,
    ):
        yield tab
    assert not re.findall(r'.*(?:" 5\d\d |ERROR|Traceback).*', (folder / "server.log").read_text())


def shoot(page, name, height=800):
    if SCREENSHOTS:
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        page.screenshot(
            path=SCREENSHOTS / f"{name}.png", clip={"x": 0, "y": 0, "width": 1280, "height": height}
        )


def visit(page, route):
    """Load a page anew, as a link that opens a new tab does."""
    page.goto("about:blank")
    page.goto(f"/{route}")


def run_page(page, guard, says):
    run = poisonguard.log_audit(guard).run.info
    visit(page, f"#/experiments/{run.experiment_id}/runs/{run.run_id}")
    expect(page.get_by_text(says)).to_be_visible()
    expect(page.get_by_text(re.compile(r"As of \d{4}-.* UTC"))).to_be_visible()
    status = says.partition(":")[0].lower()
    expect(page.get_by_text(f"poisonguard.status: {status}")).to_be_visible()


def follow(page, guard, link):
    """Go where a link in the description of the guard's run leads."""
    run = poisonguard.log_audit(guard).run.info
    visit(page, f"#/experiments/{run.experiment_id}/runs/{run.run_id}")
    page.goto("/" + page.get_by_role("link", name=link).get_attribute("href"))


def reopen(page, guard, says):
    """Open the first card of a queue in which nothing waits."""
    follow(page, guard, "Review the findings")
    expect(page.get_by_text("Needs review (0)")).to_be_visible()
    page.get_by_text("Held: ").click()
    expect(page.get_by_text(says)).to_be_visible()


def register(page, uri, name):
    model = mlflow.get_logged_model(uri.removeprefix("models:/"))
    page.goto(f"/#/experiments/{model.experiment_id}/models/{model.model_id}")
    page.get_by_role("button", name="Register model").click()
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.get_by_title(name, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Register", exact=True).click()


def sales():
    """Homes from eight agencies. One inflates its prices, and one price has two zeros too many."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"area": rng.integers(40, 200, 800), "age": rng.integers(0, 80, 800)})
    agency = pd.Series(rng.choice(list("ABCDEFGH"), 800), name="agency")
    price = 3 * X["area"] - X["age"] + rng.normal(100, 20, 800) + 90 * (agency == "C")
    price[7], agency[7] = 100 * price[7], "A"
    return X, price.round().rename("price"), agency


def test_the_screens_follow_each_verdict_and_outlast_a_restart(
    browser, new_database, tmp_path, monkeypatch, real_page
):
    monkeypatch.chdir(tmp_path)
    database, (X, y, agency) = new_database(tmp_path), sales()
    first, second = (PoisonGuard(Ridge(), random_state=0) for _ in range(2))
    held = np.flatnonzero(agency == "C")
    of_all = "1 of 800 rows (0.1%) flagged and removed"

    with serving(browser, tmp_path, database) as page:
        mlflow.MlflowClient().create_registered_model("homes")
        logged(PoisonGuard(Ridge(), random_state=0), X[agency != "C"], y[agency != "C"])
        uri = logged(first, X, y, provenance=agency)
        assert first.flagged_[7] and np.flatnonzero(first.held_).tolist() == held.tolist()
        run = poisonguard.log_audit(first).run.info
        visit(page, f"#/experiments/{run.experiment_id}/runs")
        expect(page.get_by_role("link", name=re.compile("^BLOCKED "))).to_have_count(1)
        shoot(page, "run-list", 340)
        logged(second, X, y, provenance=agency)
        register(page, uri, "homes")
        expect(page.get_by_text(re.compile("Blocked: .* held"))).to_be_visible()
        shoot(page, "gate-refusal")

        follow(page, first, "Review the findings")
        expect(page.get_by_text(f"Held: {len(held)} rows")).to_be_visible()
        shoot(page, "review-card")
        records = page.get_by_role("link", name="Read every row").get_attribute("href")
        page.get_by_text("Keep", exact=True).last.click()
        expect(page.get_by_text("Needs review (0)")).to_be_visible()
        run_page(page, second, f"Passed: {of_all}, {len(held)} kept after review.")
        reopen(page, second, "Answer: Keep, given in the UI")

        reopen(page, first, "Answer: Keep, given in the UI")
        expect(page.get_by_role("radio", name="Keep")).to_be_checked()
        page.get_by_role("button", name="Move to Todo").click()
        expect(page.get_by_text("only another verdict ends")).to_be_visible()
        page.get_by_text("Drop", exact=True).last.click()
        page.get_by_role("button", name="Save changes").click()
        expect(page.get_by_text("Changes saved")).to_be_visible()
        run_page(page, first, f"Blocked: {of_all}, {len(held)} dropped but still in the model.")

        visit(page, records)
        report = page.frame_locator("iframe")
        report.get_by_text(f"Read {len(held)} rows in full").click()
        for row in held[:2]:
            report.get_by_label(f"Pick row {row}", exact=True).check()
        report.get_by_label("Verdict").select_option("keep drop")
        shoot(page, "records")
        assert command(*report.get_by_label("Command").input_value().split()[1:]).exit_code == 0

    with serving(browser, tmp_path, database) as page:
        mlflow.set_experiment(experiment_id=run.experiment_id)
        reopen(page, first, f"Answer: 2 kept and {len(held) - 2} dropped")
        run_page(page, second, f"Blocked: {of_all}, {len(held) - 2} dropped but still")

        again = PoisonGuard(Ridge(), random_state=0)
        uri = logged(again, X[::-1], y[::-1], provenance=agency[::-1])
        assert np.flatnonzero(again.flagged_[::-1]).tolist() == sorted([7, *held[2:]])
        with page.expect_response("**/model-versions/create") as answer:
            register(page, uri, "homes")
        assert answer.value.ok
        run_page(page, again, f"Passed: {len(held) - 1} of 800 rows")
        follow(page, again, "Table of findings")
        expect(page.get_by_role("columnheader", name="outcome")).to_be_visible()


def test_values_on_a_card_stay_text(server, browser):
    marker = uuid.uuid4().hex[:4]
    cells = [
        f"![a](/{marker})",
        f"<img src=/{marker}>",
        "http://a.test x|y",
        "**a** `b` &lt; $c$ \\",
    ]
    cells += ["www.a.test", "someone@a.test", "[a]: b\n# c", "_a_b_"]
    with tab_on(browser, server.tracking_uri) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        for texts in (cells, [" ".join(cells[:4])]):  # As a table, and as paragraphs.
            guard = holding()
            names = [f"_{n}_ <b>" for n in range(len(texts))]
            logged(guard, *table(), provenance=pd.DataFrame([texts] * 200, columns=names))
            follow(page, guard, "Review the findings")
            sample = page.get_by_text("most similar ordinary ones").locator("..")
            shown = sample.inner_text().replace("\u2060", "")
            assert all(" ".join(text.split()) in shown for text in texts)
            assert sample.locator("a, img, b, em, code").count() == 0
    assert not any(url.endswith(f"/{marker}") for url in requested)
