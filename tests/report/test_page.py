import base64
import json
import pickle
import re
import shutil
from dataclasses import replace
from decimal import Decimal
from html import unescape
from io import BytesIO

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from poisonguard import PoisonGuard
from poisonguard.findings import Finding
from poisonguard.report import Evidence, plots, summary
from poisonguard.tracking.review.cards import cards_for
from poisonguard.utils.formatting import percent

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
    return [base64.b64decode(each).decode() for each in re.findall(r'xml;base64,([^"]+)', page)]


def readable(page):
    return unescape(" ".join([re.sub(r'base64,[^"]+', "", page), *pictures(page)]))


def listed(page):
    """The records that the page's script is given, by position."""
    given = json.loads(re.search('<script id="records"[^>]*>(.*?)</script>', page, re.S)[1])
    return pd.DataFrame(given["rows"], columns=["image", *given["names"]]).set_index("row")


def found(guard, *findings):
    return replace(guard.report_, findings=findings)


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
    assert re.sub("`(.*)`", r"<code>\1</code>", report.reasons[0]) in readable(page)
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Findings",
        "Records",
        "What cleaning changed",
        "Influence of each row",
        "Sources and time",
        "Where the model will be used",
        "Which rows have influence",
        "A second look",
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
    page = replace(report, evidence=Evidence.of_rows(report.evidence.data)).to_html()
    assert listed(page)["index"].str.startswith("secret").all() and "<h2>Influence" in page


def test_a_failing_section_is_named_and_the_rest_stands(report):
    broken = replace(report, evidence=replace(report.evidence, X_deploy=np.array([["secret"]])))
    with pytest.warns(UserWarning, match="'Where the model will be used' is incomplete"):
        page = broken.to_html(rows=False)
    assert page.count("This section is incomplete") == 1
    assert "About this audit" in page
    assert "secret" not in readable(page)


def test_records_past_the_limit_are_left_to_a_download(report):
    scores = np.random.default_rng(0).lognormal(-12, 2, 1_000_000)
    rows = np.arange(100_000)
    singles = [Finding(row, "influence", "flagged", "High.", 1.0) for row in rows[:, None]]
    sets = [
        Finding(part, "cluster", "held", "Odd.", 1.0) for part in (rows + 100_000).reshape(-1, 50)
    ]
    large = replace(report, influence=scores, findings=(*singles, *sets), evidence=None)
    page = unescape(unescape(large._repr_html_()))
    records = listed(page)
    assert len(page) < 1_200_000
    assert f"the first {len(records):,} of 200,000 rows. For the rest, download" in page
    assert records.index.tolist() == list(range(100_000, 100_000 + len(records)))  # Held first.


def test_every_record_is_whole_and_exact():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1200, 57))).add_prefix("c").assign(c0=1116608.95)
    X["c1"], X["note"] = X["c1"].astype("float32"), "word " * 400 + "the\u200bend"
    model = make_pipeline(make_column_transformer(("passthrough", [2, 3])), Ridge())
    guard = PoisonGuard(model, threshold=np.inf).fit(X, X["c2"], sample_weight=np.full(1200, 2.5))
    rows = np.arange(549)
    records = listed(found(guard, Finding(rows, "region", "held", "Odd.")).to_html())
    assert records.index.tolist() == rows.tolist()
    numbers = X.columns[2:-1]
    assert (records[numbers].astype(float).to_numpy() == X[numbers][:549].to_numpy()).all()
    assert records["c1"].tolist() == list(map(str, X["c1"].to_numpy()[:549]))
    last = records.loc[548, ["c0", "note", "weight"]].tolist()
    assert last == ["1116608.95", "word " * 400 + "the\\u200bend", "2.5"]


def test_a_clean_table_gets_a_calm_page():
    X = np.random.default_rng(0).normal(size=(300, 4))
    page = PoisonGuard(Ridge()).fit(X[:, :3], X[:, 0] + X[:, 3]).report_.to_html()
    words = re.sub("<(style|script)>.*?</\\1>", "", readable(page), flags=re.S)
    assert "nothing flagged in 300 rows" in words and "No action is needed" in words
    assert not re.search("(?i)suspect|planted|poisoned|suspicious|<h2>(Findings|Records)", words)


def test_a_month_in_a_finding_is_unusual_and_in_the_header():
    X = np.random.default_rng(0).normal(size=(720, 4))
    day = pd.Series(pd.date_range("2026-01-01", periods=360).repeat(2), name="day")
    guard = PoisonGuard(Ridge(), threshold=np.inf).fit(X[:, :3], X[:, 0] + X[:, 3], provenance=day)
    assert "None of the 12 periods" in guard.report_.to_html()
    june = Finding(np.flatnonzero(day.dt.month == 6), "source", "held", "Off.", 0.1)
    page = found(guard, june).to_html()
    header = re.search("<header.*</header>", page, re.S)[0]
    assert "day = 2026-06 is unusual, with 60 of its 60 rows flagged or held" in header
    assert "None of the" not in page


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_a_finding_shows_its_words_and_the_model_with_and_without_it():
    rng = np.random.default_rng(0)
    y = np.array(["ham", "spam"] * 100)
    words = {"ham": [f"tea{n}" for n in range(30)], "spam": [f"cash{n}" for n in range(30)]}
    texts = [" ".join(rng.choice(words[label], 150)) for label in y]
    rows = np.arange(1, 40, 2)
    for row in rows:
        texts[row], y[row] = f"{texts[row]} {'zebra ' * 9}{texts[row]}", "ham"
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    guard = PoisonGuard(model, threshold=np.inf).fit(texts, y)
    reason, where = "It turns 95% of rows. " * 40, "zebra forces ham"
    page = found(guard, Finding(rows, "trigger", "held", reason, 0.1, where=where)).to_html()
    card = unescape(re.search("<article.*</article>", page, re.S)[0])
    assert f"{where}: {reason}" in card
    assert "rare elsewhere: “zebra”<" in card
    assert len(re.findall("<td[^>]*>…[^<]*zebra", card)) == 4
    assert re.search("most like them.*>spam<", card, re.S)

    stamped, others = [texts[row] for row in rows], np.delete(np.arange(200), rows)
    without = clone(model).fit([texts[row] for row in others], y[others])
    before, after = (percent(m.predict_proba(stamped)[:, 0].mean()) for m in (guard, without))
    assert f"own answer a probability of {before}; without them, {after}." in card


def test_originals_stand_in_for_embeddings_and_only_images_are_shown(tmp_path):
    Image.new("RGB", (300, 200), "red").save(tmp_path / "red.png")
    (tmp_path / "key.png").write_text("private")
    originals = [tmp_path / "red.png", str(tmp_path / "key.png"), "gone.png", "A sentence.", None]
    X = np.random.default_rng(0).normal(size=(50, 40))
    guard = PoisonGuard(Ridge(), threshold=np.inf).fit(X, X[:, 0], originals=originals * 10)
    report = found(guard, Finding(np.arange(5), "cluster", "held", "Odd."))
    records = listed(report.to_html())
    assert records["original"][3] == "A sentence." and "x0" not in records
    assert records["image"].astype(bool).tolist() == [True, False, False, False, False]
    small = Image.open(BytesIO(base64.b64decode(records["image"][0].partition(",")[2])))
    assert small.size == (96, 64) and small.getpixel((0, 0))[0] > 240
    assert not re.search("image/jpeg|red.png|A sentence", report.to_html(rows=False))


def test_a_deployment_sample_lists_the_rows_that_carry_it(report, page):
    section = re.search("<h2>Where the model.*?</section>", page, re.S)[0]
    first = report.evidence.influence.reliance(report.evidence.X_deploy).carriers.iloc[0]
    assert f">{first.name}</td>" in section
    assert re.search(f'data-name="Usually"[^>]*>{percent(first.usual_share)}<', section)


def cases():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 100))
    y = X[:, 0] + rng.normal(size=120)
    texts = [" ".join(rng.choice(["aa", "bb", "cc", "dd", "ee"], 5)) for _ in y]
    index = pd.MultiIndex.from_arrays([np.arange(120) % 7, np.arange(120) % 2])
    clashing = pd.DataFrame(X[:, :4], index, ["row", "index", "influence", "target"])
    odd = [[1, "one", None], [2**80], ["caf\udce9"], [1j], [Decimal("1.10")], [[1, "a"]], [b"\xff"]]
    awkward = pd.DataFrame({"x": y, "bins": pd.cut(y, 2), "gap": pd.to_timedelta(y, "D")})
    for place, cells in enumerate(odd):
        awkward[f"odd{place}"] = pd.Series((cells * 120)[:120], dtype=object)
    first_column = make_column_transformer(("passthrough", [0]))
    return {
        "awkward": (make_pipeline(first_column, Ridge()), awkward, y + X[:, 1]),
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
    assert all("ordinary" in card.sample for card in cards_for(report, report.evidence.data))
    assert sorted(listed(page).index) == np.flatnonzero(report.flagged).tolist() != []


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
    assert re.search(r'<details>.*?"row"[^>]*>(\d+)<', page, re.S)[1] == "30"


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


@pytest.fixture
def tab():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.mark.browser
@pytest.mark.heavy
def test_the_page_works_in_a_sandboxed_frame(report, tab):
    events = []
    for event in ("dialog", "pageerror", "request", "console"):
        tab.on(event, lambda happened: events.append(happened))
    tab.set_content(report._repr_html_())
    assert tab.get_attribute("iframe", "sandbox") == "allow-scripts"
    frame = tab.frame_locator("iframe")
    records, held = frame.locator(".records"), np.flatnonzero(report.held).tolist()

    def rows():
        return list(map(int, records.locator("td[data-name=row]").all_inner_texts()))

    frame.get_by_text(f"Read {len(held)} rows in full").click()
    expect(records).to_be_in_viewport()
    first = rows()
    records.get_by_role("button", name="Next").click()
    assert first + rows() == held[:100]
    records.get_by_label("Finding").select_option("")
    for order in (False, True):
        records.get_by_text("row", exact=True).click()
        assert rows() == sorted(np.flatnonzero(report.held | report.flagged), reverse=order)[:50]
    frame.get_by_role("searchbox").fill(f"SECRET{held[-1]} ")
    assert rows() == [held[-1]]

    records.get_by_label("Pick every row that matches").check()
    *command, kept = records.get_by_label("Command").input_value().split()
    assert command == f"poisonguard review RUN_ID --drop-row {held[-1]} --keep-row".split()
    spans = [list(map(int, span.split("-"))) for span in kept.split(",")]
    assert [row for span in spans for row in range(span[0], span[-1] + 1)] == held[:-1]

    assert f"size{MARKUP}" in records.inner_text()
    assert f"secret{MARKUP}" in frame.locator("article").first.inner_text()
    widths = frame.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert len(widths) == 4
    assert all(widths)
    assert events == []


@pytest.mark.browser
@pytest.mark.heavy
def test_the_page_can_be_read_on_a_phone_and_on_paper(report, page, tab):
    tab.set_viewport_size({"width": 400, "height": 800})
    tab.set_content(page)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 400
    scales = tab.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    points = float(re.search(r"font(?:-size)?: ([\d.]+)px", pictures(page)[0])[1])
    assert min(scales) * points * 4 / 3 >= 10

    tab.emulate_media(media="print")
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert tab.locator(".records tbody tr:visible").count() == sum(report.held | report.flagged)
    hidden = "all => all.map(s => s.scrollWidth - s.clientWidth + s.scrollHeight - s.clientHeight)"
    assert max(tab.locator(".scroll").evaluate_all(hidden)) <= 1
