"""The whole review, by clicks in Chromium against a real server.

POISONGUARD_SCREENSHOTS=docs/images also saves the pictures for the manual.
"""

import os
import re
import shutil
import uuid
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.linear_model import Ridge

import poisonguard
from poisonguard import PoisonGuard
from poisonguard.tracking.gate.decision import check_model
from tests.tracking.cases import holding, logged, table

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed"),
]

PATIENCE_MS = 120_000
SCREENSHOTS = os.environ.get("POISONGUARD_SCREENSHOTS")
SCREENSHOTS = SCREENSHOTS and Path(SCREENSHOTS).resolve()


@pytest.fixture(scope="module")
def page(gated_server):
    """A tab that can reach the server and nothing else."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(
            base_url=gated_server.url, viewport={"width": 1280, "height": 720}
        )
        context.set_default_timeout(PATIENCE_MS)
        elsewhere = re.compile(f"^(?!{re.escape(gated_server.url)}/)http|/mlflow/assistant/")
        context.route(elsewhere, lambda route: route.abort())
        tab = context.new_page()
        tab.goto("/")
        tab.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()
        yield tab
        browser.close()


def shoot(page, name):
    if SCREENSHOTS:
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        page.screenshot(path=SCREENSHOTS / f"{name}.png")


def follow(page, guard, link):
    """Go where a link in the description of the guard's run leads."""
    run = poisonguard.log_audit(guard).run.info
    page.goto(f"/#/experiments/{run.experiment_id}/runs/{run.run_id}")
    page.goto("/" + page.get_by_role("link", name=link).get_attribute("href"))


def register(page, uri, name):
    model = mlflow.get_logged_model(uri.removeprefix("models:/"))
    page.goto(f"/#/experiments/{model.experiment_id}/models/{model.model_id}")
    page.get_by_role("button", name="Register model").click()
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.get_by_title(name, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Register", exact=True).click()


def sales():
    """Homes from eight agencies. One inflates its prices, and one mansion is real."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"area": rng.integers(40, 200, 800), "age": rng.integers(0, 80, 800)})
    agency = pd.Series(rng.choice(list("ABCDEFGH"), 800), name="agency")
    price = 3 * X["area"] - X["age"] + rng.normal(100, 20, 800) + 90 * (agency == "C")
    X.loc[7, "area"], price[7], agency[7] = 900, 5200, "A"
    return X, price.round().rename("price"), agency


def test_from_a_poisoned_fit_to_a_registered_model(server, page, real_page):
    name = server.create_registered_model("homes").name
    X, y, agency = sales()
    guard = PoisonGuard(Ridge(), max_removed=0, random_state=0)  # A person decides everything.
    uri = logged(guard, X, y, provenance=agency)
    assert guard.held_[7] and guard.held_[agency == "C"].mean() > 0.9

    register(page, uri, name)
    expect(page.get_by_text(re.compile("Blocked: .* held"))).to_be_visible()
    shoot(page, "gate-refusal")
    assert not server.search_model_versions(f"name = '{name}'")

    follow(page, guard, "Open the report")
    expect(page.frame_locator("iframe").get_by_text("held for review").first).to_be_visible()
    follow(page, guard, "Table of findings")
    expect(page.get_by_role("columnheader", name="outcome")).to_be_visible()

    follow(page, guard, "Review the findings")
    for number, finding in enumerate(guard.report_.findings, 1):
        expect(page.get_by_text(f"Finding {number}:")).to_be_visible()
        if len(finding.rows) > 50:
            shoot(page, "review-card")
        page.get_by_text("Keep" if 7 in finding.rows else "Drop", exact=True).click()
    expect(page.get_by_text("Needs review (0)")).to_be_visible()
    assert "Drop verdict" in check_model(uri).reasons[0]

    again = PoisonGuard(Ridge(), random_state=0)
    uri = logged(again, X[::-1], y[::-1], provenance=agency[::-1])
    assert not again.flagged_[::-1][7] and again.flagged_[::-1][agency == "C"].mean() > 0.9
    with page.expect_response("**/model-versions/create") as answer:
        register(page, uri, name)
    assert answer.value.ok and server.get_model_version(name, "1").source == uri


def test_values_on_a_card_stay_text(server, page):
    marker = uuid.uuid4().hex[:8]
    address = f"{server.tracking_uri}/{marker}"
    cells = [f"![a]({address})", f"<img src={address}>", f"{address} x|y", "**a** `b` &lt; $c$ \\"]
    cells += ["www.example.com", "someone@example.com", "[a]: b\n# c"]
    provenance = pd.DataFrame({f"_{n}_ <b>": [cell] * 200 for n, cell in enumerate(cells)})
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    guard = holding()
    logged(guard, *table(), provenance=provenance)

    follow(page, guard, "Review the findings")
    sample = page.get_by_role("table").filter(has_text="price")
    expect(sample).to_be_visible()
    shown = [text.replace("\u2060", "") for text in sample.get_by_role("cell").all_inner_texts()]
    assert {" ".join(cell.split()) for cell in cells} | set(provenance) <= set(shown)
    assert sample.locator("a, img, b, em, strong, code").count() == 0
    assert not any(marker in url for url in requested)
