"""What MLflow's page for a run shows of an audit: outcome, links, numbers and lineage.

The gate reads none of this.
"""

import hashlib
import json
import re
import threading
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run

from poisonguard.report import Report
from poisonguard.report.summary import headline, next_step
from poisonguard.tracking.review.compat import is_generated
from poisonguard.tracking.store.audit_format import folder_of
from poisonguard.tracking.store.client import PROXIED_SCHEMES

STATUS_TAG = "poisonguard.status"
DESCRIPTION_TAG = "mlflow.note.content"
TABLES_TAG = "mlflow.loggedArtifacts"
MAX_TABLES = 40  # They fill about a third of that tag, and leave the rest to the user's own.
DESCRIPTION_CHARACTERS = 8000  # MLflow cuts a tag's value here.
END = "\n\n[poisonguard]: #\n\n"  # Unseen in markdown. What follows it is the user's own text.
LINKS = re.compile(r"\[Open the report\].*")
NAME_TAG, COLOUR_TAG = "mlflow.runName", "mlflow.runColor"
BLOCKED_MARK = "BLOCKED "
RED = "#d40000"
NOT_RED = ("#0072b2", "#009e73", "#56b4e9", "#6a51a3", "#5b6570", "#17becf", "#7fb800", "#1b3a6b")
DIGEST_CHARACTERS = 32  # MLflow takes 36 at most.
PARAMS = ("estimator", "engine", "threshold", "refit", "max_removed", "approved_model")
METRICS = ("rows", "flagged", "held", "findings", "shift", "refits", "new_rows", "passed")

_clock = threading.Lock()


def tags(run: Run, audit_id: str, report: Report, queue_id: str | None) -> dict[str, str]:
    """The status and the description of a run that has just got this audit."""
    report_page = report_link(run, audit_id)
    links = [f"[Open the report]({report_page})"]
    if queue_id is not None:
        queue = f"#/experiments/{run.info.experiment_id}/review-queue?selectedQueueId={queue_id}"
        links.append(f"[Review the findings]({queue}&startReview=true)")
    if report.findings:
        links.append(f"[Table of findings]({report_page.rpartition('/')[0]}/findings.json)")
    shown = status(run, report.passed, headline(report), next_step(report), " · ".join(links))
    return shown | {TABLES_TAG: _tables(run, audit_id)}


def status(run: Run, passed: bool, outcome: str, step: str, links: str = "") -> dict[str, str]:
    """The tags that say where the run stands. What the user wrote stays, and so do the links."""
    ours, _, own = run.data.tags.get(DESCRIPTION_TAG, "").rpartition(END.strip())
    links = links or "".join(LINKS.findall(ours)[:1])
    own = own.lstrip("\n")
    text = f"**{outcome}** As of {minute()}. {links}\n\n{step}{END}{own}"
    # Where both do not fit, the user's text stays, and no outdated outcome stands above it.
    description = text if len(text) <= DESCRIPTION_CHARACTERS else own
    shown = {STATUS_TAG: "passed" if passed else "blocked", DESCRIPTION_TAG: description}
    return shown | _marks(run, passed)


def name_of(run: Run) -> str:
    """The run's name without the mark."""
    return (run.info.run_name or "").removeprefix(BLOCKED_MARK)


def _marks(run: Run, passed: bool) -> dict[str, str]:
    """The run list shows a name and a colour, but no tag. Those that the user chose stay."""
    marks, name = {}, name_of(run)
    if run.data.tags.get(COLOUR_TAG, RED) in (RED, *NOT_RED):
        marks[COLOUR_TAG] = NOT_RED[int(run.info.run_id, 16) % len(NOT_RED)] if passed else RED
    if is_generated(name) or name.startswith("scan "):
        marks[NAME_TAG] = name if passed else BLOCKED_MARK + name
    return marks


def report_link(run: Run, audit_id: str) -> str:
    page = f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
    return f"{page}/artifacts/{folder_of(audit_id)}/report.html"


def minute(time: str | None = None) -> str:
    """An ISO 8601 time, or now, as a page shows it."""
    moment = datetime.now(UTC) if time is None else datetime.fromisoformat(time).astimezone(UTC)
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _tables(run: Run, audit_id: str) -> str:
    """The files that the UI shows as tables. `log_table` would overflow this tag in a search."""
    listed = json.loads(run.data.tags.get(TABLES_TAG, "[]"))
    listed.append({"path": f"{folder_of(audit_id)}/findings.json", "type": "table"})
    older = [table for table in listed if table["path"].startswith(folder_of(""))][:-MAX_TABLES]
    return json.dumps([table for table in listed if table not in older])


def params(run: Run, audit_id: str, summary: dict[str, Any]) -> list[Param]:
    """A run's parameters cannot change, so a later audit logs those that differ under its id."""
    settings = summary | ({"threshold": "auto"} if summary["threshold"] is None else {})
    logged = []
    for name, value in ((name, str(settings[name])) for name in PARAMS):
        is_free = run.data.params.get(f"poisonguard.{name}", value) == value
        logged.append(
            Param(f"poisonguard.{name}" if is_free else f"poisonguard.{audit_id}.{name}", value)
        )
    return logged


def metrics(summary: dict[str, Any], step: int) -> list[Metric]:
    # MLflow cannot link a model to two metrics of one name, step and millisecond.
    with _clock:
        time.sleep(0.001)
        now = time.time_ns() // 10**6
    measured = [name for name in METRICS if summary.get(name) is not None]
    return [Metric(f"poisonguard.{name}", float(summary[name]), now, step) for name in measured]


def datasets(run: Run, audit_id: str, report: Report) -> list[DatasetInput]:
    """The rows as given, cleaned and flagged, each with a digest that covers every cell."""
    folder = f"{run.info.artifact_uri}/{folder_of(audit_id)}"
    scheme = urlsplit(folder).scheme  # MLflow's "local" source loads its own URIs too.
    parts = [("audited", report.digest, folder, report.n_rows)]
    for name, rows in (("cleaned", ~report.flagged), ("flagged", report.flagged)):
        digest = hashlib.sha256(report.digest.encode() + rows.tobytes()).hexdigest()
        parts.append((name, digest, f"{folder}/{name}.parquet", int(rows.sum())))
    return [
        DatasetInput(
            Dataset(
                name,
                digest[:DIGEST_CHARACTERS],
                source_type="local" if scheme in ("", "file", *PROXIED_SCHEMES) else scheme,
                source=json.dumps({"uri": uri}),
                profile=json.dumps({"num_rows": rows}),
            ),
            [InputTag("mlflow.data.context", name)],
        )
        for name, digest, uri, rows in parts
    ]
