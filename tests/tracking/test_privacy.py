"""With log_rows=False, no marked cell, label or source is in anything that gets stored."""

import base64
import pickle
import re
import zipfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import poisonguard
from poisonguard import PoisonGuard
from poisonguard.findings import Finding
from poisonguard.report.summary import TITLES
from tests.tracking.cases import run

pytestmark = pytest.mark.usefixtures("real_page")

ROLES = ["cell", "word", "label", "source", "index", "original", "allowed", "where"]
MARK = re.compile(rb"zq(" + "|".join(ROLES).encode() + rb")|(8642\d\d\.|1987-\d\d)")
ROWS = 400


def unpacked(content):
    """The bytes, and all that is packed or encoded within them."""
    if content.startswith(b"PAR1"):
        return pd.read_parquet(BytesIO(content)).to_csv().encode()
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(BytesIO(content))
        return b"".join(unpacked(archive.read(name)) for name in archive.namelist())
    return content + b"".join(map(base64.b64decode, re.findall(rb'base64,([\w+/=]+)"', content)))


def marks_in(*contents):
    found = (MARK.findall(unpacked(content)) for content in contents)
    return {(role or b"number or date").decode() for marks in found for role, _ in marks}


def outputs(report):
    texts = (str(report), report.to_html(), report._repr_html_())
    return [pickle.dumps(report), *(text.encode() for text in texts)]


def stored():
    """Every file of the store in the working folder, its database included."""
    return [path.read_bytes() for path in Path().rglob("*") if path.is_file()]


def poisoned(classify, seed=0):
    """Typos, stamped copies, a source that is off and rows that fail a schema, all marked."""
    rng = np.random.default_rng(seed)
    signal, source = rng.normal(size=ROWS), rng.choice([f"zqsource{n}" for n in range(8)], ROWS)
    words = [" ".join(rng.choice([f"zqword{n}" for n in range(40)], 6)) for _ in signal]
    X = pd.DataFrame({"signal": signal, "note": words, "town": "zqallowed", "code": 864201.5})
    X.loc[:2, "town"], X.loc[10:29, ["signal", "note"]] = "zqcell", (2.5, "zqword99 zqword98 now")
    y = signal + rng.normal(0, 0.2, ROWS)
    y[source == "zqsource3"] *= -1
    y[10:30], y[5] = -2.5, 500
    y = np.where(y > 0, "zqlabel1", "zqlabel0") if classify else y + 864250
    days = pd.Timestamp("1987-01-01") + pd.to_timedelta(rng.integers(0, 360, ROWS), "D")
    X.index = [f"zqindex{row}" for row in range(ROWS)]
    return X, y, pd.DataFrame({"clinic": source, "day": days})


def fit(classify, log_rows, seed=0, **fit_params):
    X, y, provenance = poisoned(classify, seed)
    encode = make_column_transformer(("passthrough", ["signal"]), (TfidfVectorizer(), "note"))
    model = make_pipeline(encode, LogisticRegression() if classify else Ridge())
    schema = pa.DataFrameSchema({"town": pa.Column(str, pa.Check.isin(["zqallowed"]))})
    guard = PoisonGuard(model, schema=schema, log_rows=log_rows, random_state=0)
    return guard.fit(X, y, provenance=provenance, X_deploy=X[X["signal"] > 1], **fit_params)


def test_the_search_for_marks_finds_them_where_values_are_logged(store):
    guard = fit(classify=True, log_rows=True)
    poisonguard.log_audit(guard)
    expected = {"cell", "word", "label", "source", "index", "allowed", "number or date"}
    assert marks_in(*outputs(guard.report_)) == marks_in(*stored()) == expected


@pytest.mark.parametrize("classify", [True, False])
def test_nothing_marked_is_stored_by_a_fit_its_review_or_the_next_fit(store, classify):
    for _ in range(2):
        with mlflow.start_run() as active:
            guard = fit(classify, log_rows=False)
        assert len(guard.report_.findings) > 1 and any(f.where for f in guard.report_.findings)
        listing = run("review", active.info.run_id, "--drop", "1", "--show", "1")
        assert listing.exit_code == 0
        assert not marks_in(*outputs(guard.report_), *stored(), listing.stdout_bytes)
    # The model itself knows its classes and words, and the schema is the user's own setting.
    assert marks_in(pickle.dumps(guard)) <= {"label", "word", "allowed"}


@settings(max_examples=3, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(st.booleans(), st.booleans(), st.integers(0, 1000))
def test_no_kind_of_finding_leaks(store, classify, with_originals, seed):
    rng = np.random.default_rng(seed)
    originals = [f"zqoriginal {row}" for row in range(ROWS)] if with_originals else None
    guard = fit(classify, log_rows=False, seed=seed, originals=originals)
    kinds = rng.permutation(list(TITLES)).tolist()
    ends = rng.choice([1, 2, 15], len(kinds)).cumsum()
    sets = np.split(3 + rng.permutation(ROWS - 3), ends)
    findings = tuple(
        Finding(rows, kind, str(rng.choice(["held", "flagged"])), "Odd.", 0.1, ("note",), "zqwhere")
        for rows, kind in zip(sets, kinds, strict=False)
    )
    guard.report_ = replace(guard.report_, findings=findings)
    poisonguard.log_audit(guard)
    assert not marks_in(*outputs(guard.report_), *stored())


def test_scan_writes_no_value_in_its_report_or_its_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, provenance = poisoned(classify=True)
    provenance.set_axis(X.index).join(X).assign(answer=y).to_csv("rows.csv")
    options = "--target answer --provenance clinic,day --no-track --no-log-rows --json"
    done = run("scan", "rows.csv", *options.split(), "--report", "report.html")
    assert '"outcome"' in done.stdout
    assert not marks_in(Path("report.html").read_bytes(), done.stdout_bytes)
