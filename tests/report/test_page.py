import base64
import pickle
import re
import shutil
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from poisonguard import PoisonGuard
from poisonguard.findings import Finding
from poisonguard.report import plots, summary

MARKUP = "<img src=x onerror=alert(1)></script>"
MATH = r"$\nope{$"
CONTROL = "\x1b[2J\x00\u202e漢"


def fit(estimator, X, y, threshold=None, **extras):
    """A report that flags the five most influential rows."""
    if threshold is None:
        scores = PoisonGuard(estimator, threshold=np.inf, random_state=0).fit(X, y).influence_
        threshold = float(np.sort(scores)[-6])
    return PoisonGuard(estimator, threshold=threshold, random_state=0).fit(X, y, **extras).report_


def pictures(page):
    return [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)', page)]


def readable(page):
    return unescape(" ".join([re.sub(r'base64,[^"]+', "", page), *pictures(page)]))


@pytest.fixture(scope="module")
def report():
    """Every cell holds "secret" or 77777, and names and values try to be markup."""
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame(
        {
            f"size{MARKUP}": rng.normal(size=n),
            f"kind{MATH}": rng.choice([f"secret{MARKUP}", f"secret{CONTROL}"], n),
            "code": 77777.0,
        },
        index=[f"secret{row}" for row in range(n)],
    )
    source = rng.choice([f"secret{MATH}", MARKUP, f"secret{CONTROL}"], n, p=[0.15, 0.45, 0.4])
    truth = (X.iloc[:, 0] + rng.normal(0, 0.3, n) > 0) ^ (source == f"secret{MATH}")
    days = pd.Timestamp("1987-01-01") + pd.to_timedelta(rng.integers(0, 360, n), "D")
    encoder = make_column_transformer(("passthrough", [0]), (OneHotEncoder(), [1]))
    report = fit(
        make_pipeline(encoder, LogisticRegression()),
        X,
        np.where(truth, f"secret{MATH}", "secret"),
        provenance=pd.DataFrame({f"from{MATH}": source, "day": days}),
        X_deploy=X[X.iloc[:, 0] > 1],
    )
    rows = np.flatnonzero((source == f"secret{MATH}") & ~report.flagged)
    held = Finding(rows, "source", "held", "It is off.", 0.1, where=f"secret{MARKUP}{CONTROL}")
    return replace(report, findings=(*report.findings, held))


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_the_page_opens_with_the_outcome_and_has_every_section(report, page):
    held = report.held.sum()
    headline = f"Blocked: 5 of 600 rows (0.8%) flagged and removed, {held} held for review."
    assert re.search("<h1>(.*)</h1>", page)[1] == headline
    assert report.reasons[0] in readable(page)
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Findings",
        "What cleaning changed",
        "Influence of each row",
        "Sources and time",
        "Where the model will be used",
        "Which rows have influence",
        "Suspects",
        "About this audit",
    ]
    assert f"secret{MATH} is unusual" in readable(page)
    assert "percentage points on average" in page
    assert "threshold" in pictures(page)[1]


def test_the_text_is_short_and_safe_for_a_terminal(report):
    lines = str(report).split("\n")
    assert lines[0] == summary.headline(report)
    assert lines[3].startswith("  - Held")
    assert len(lines) <= 9
    assert all(line.isprintable() for line in lines)


def test_without_rows_no_cell_is_on_the_page(report, page):
    private = readable(report.to_html(rows=False))
    for value in ("secret", "77777", "1987", "onerror"):
        assert value in readable(page)
        assert value not in private
    assert "group 1 is unusual" in private


def test_a_saved_report_still_renders(report):
    page = pickle.loads(pickle.dumps(report)).to_html()
    assert summary.headline(report) in page
    assert "saved without its rows" in page
    assert "secret7" not in page


def test_a_failing_section_is_named_and_the_rest_stands(report):
    broken = replace(report, evidence=replace(report.evidence, X_deploy=np.array([["secret"]])))
    with pytest.warns(UserWarning, match="'Where the model will be used' is incomplete"):
        page = broken.to_html(rows=False)
    assert page.count("This section is incomplete") == 1
    assert "About this audit" in page
    assert "secret" not in readable(page)


def test_the_page_stays_small_at_a_million_rows(report):
    scores = np.random.default_rng(0).lognormal(-12, 2, 1_000_000)
    rows = np.arange(100_000)
    singles = [Finding(row, "influence", "flagged", "High.", 1.0) for row in rows[:, None]]
    sets = [
        Finding(part, "cluster", "held", "Odd.", 1.0) for part in (rows + 100_000).reshape(-1, 50)
    ]
    page = replace(report, influence=scores, findings=(*singles, *sets), evidence=None).to_html()
    assert len(page) < 300_000
    assert "more findings" in page


def cases():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 100))
    y = X[:, 0] + rng.normal(size=120)
    texts = [" ".join(rng.choice(["aa", "bb", "cc", "dd", "ee"], 5)) for _ in y]
    index = pd.MultiIndex.from_arrays([np.arange(120) % 7, np.arange(120) % 2])
    clashing = pd.DataFrame(X[:, :4], index, ["row", "index", "influence", "target"])
    return {
        "wide": (Ridge(), X, y),
        "targets": (Ridge(), X[:, :3], np.c_[y, -y]),
        "sparse": (LogisticRegression(), sparse.csr_array(X * (X > 1)), y > 0),
        "polars": (RidgeClassifier(), pl.DataFrame(X[:, :3]), np.digitize(y, [-1, 1])),
        "text": (make_pipeline(TfidfVectorizer(), LogisticRegression()), texts, y > 0),
        "clashing": (Ridge(), clashing, y),
    }


@pytest.mark.parametrize("name", cases())
def test_every_container_renders_with_no_failed_section(name):
    estimator, X, y = cases()[name]
    report = fit(estimator, X, y, provenance=np.arange(120) % 4, X_deploy=X)
    page = report.to_html()
    assert "incomplete" not in page
    assert page.count("<td>flagged: influence</td>") == report.flagged.sum() == 5


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()], ids=str)
def test_a_refit_may_lose_a_category_that_the_encoder_insists_on(encoder):
    X = pd.DataFrame({"town": ["rare", *["north", "south"] * 50]})
    y = np.random.default_rng(0).normal(size=101)
    report = fit(make_pipeline(encoder, Ridge()), X, y, threshold=np.inf, provenance=X["town"])
    assert "incomplete" not in report.to_html()
    assert report.evidence.influence.groups("town")["refitted"].all()
    assert encoder.handle_unknown == "error"


def test_a_wide_table_shows_the_column_where_a_row_stands_out():
    X = np.random.default_rng(0).normal(size=(400, 100))
    X[3, 57] = 500
    card = re.search("<article.*</article>", fit(Ridge(), X, X[:, 0] + X[::-1, 1]).to_html(), re.S)
    assert re.findall(r">(x\d+)</th>", card[0])[0] == "x57"


def test_rows_that_fail_the_schema_keep_their_positions():
    import pandera.pandas as pa

    X = pd.DataFrame({"dose": np.linspace(0, 1, 60)})
    y = X["dose"] + np.random.default_rng(0).normal(0, 0.01, 60) + (X.index == 30)
    X.loc[:4, "dose"] = np.nan
    schema = pa.DataFrameSchema({"dose": pa.Column(float)})
    guard = PoisonGuard(Ridge(0.001), threshold=np.inf, schema=schema)
    page = guard.fit(X, y, provenance=X.index % 3).report_.to_html()
    assert "Failed the schema: 5 rows" in page
    assert re.search(r">(\d+)</td><td>kept", page)[1] == "30"


def test_each_plot_draws_on_the_axes_given_and_keeps_text_as_text(report):
    influence, data = report.evidence.influence, report.evidence.data
    explanation = influence.explain(data.X[:1])
    table = influence.groups(data.provenance.iloc[:, 0].str.replace("漢", ""), max_refits=0)
    rules = influence.rules().assign(rule=MATH)
    figure = Figure()
    axes = iter(figure.subplots(7))
    for plot, subject in [
        (plots.distribution, report),
        (plots.cleaning, report),
        (plots.sources, table),
        (plots.time_curve, table),
        (plots.shares, rules),
        (plots.pushes, explanation),
    ]:
        ax = next(axes)
        assert plot(subject, ax=ax) is ax
        assert ax.has_data()
    images, local = np.arange(600.0).reshape(600, 1, 1), explanation.local
    grid = plots.image_grid(local, images, images[0], labels=data.y, top=2, ax=next(axes))
    shown = [cell.images[0].get_array().item() for cell in grid.child_axes]
    assert shown == [0, *np.argsort(-local)[:2], *np.argsort(local)[:2]]
    figure.draw_without_rendering()  # Text taken for mathematics would fail to parse here.


@pytest.mark.browser
@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_works_in_a_sandboxed_frame(report):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for event in ("dialog", "pageerror", "request", "console"):
            tab.on(event, lambda happened: events.append(happened))
        tab.set_content(report._repr_html_())
        assert tab.get_attribute("iframe", "sandbox") == "allow-scripts"
        frame = tab.frame_locator("iframe")
        table = frame.locator(".search")

        def column(number):
            return table.locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()

        frame.locator("nav").get_by_text("Suspects").click()
        expect(table).to_be_in_viewport()
        table.get_by_role("button", name="row", exact=True).click()
        rows = list(map(int, column(1)))
        assert rows == sorted(rows, reverse=True)
        table.locator("th").first.click()
        assert list(map(int, column(1))) == sorted(rows)
        frame.get_by_role("searchbox").fill("FLAGGED")
        assert list(map(int, column(1))) == np.flatnonzero(report.flagged).tolist()

        assert f"size{MARKUP}"[:39] in table.inner_text()
        assert f"secret{MARKUP}" in frame.locator("article").first.inner_text()
        widths = frame.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
        assert len(widths) == 4
        assert all(widths)
        assert events == []
