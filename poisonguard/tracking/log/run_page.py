"""What MLflow's page for a run shows of an audit: outcome, links, numbers and lineage.

The gate reads none of this.
"""

import hashlib
import json
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run

from poisonguard.report import Report
from poisonguard.report.summary import headline, next_step
from poisonguard.tracking.store.audit_format import folder_of
from poisonguard.tracking.store.client import PROXIED_SCHEMES

STATUS_TAG = "poisonguard.status"
DESCRIPTION_TAG = "mlflow.note.content"
TABLES_TAG = "mlflow.loggedArtifacts"
MAX_TABLES = 40  # They fill about a third of that tag, and leave the rest to the user's own.
DESCRIPTION_CHARACTERS = 8000  # MLflow cuts a tag's value here.
END = "\n\n[poisonguard]: #\n\n"  # Unseen in markdown. What follows it is the user's own text.
DIGEST_CHARACTERS = 32  # MLflow takes 36 at most.
PARAMS = ("estimator", "engine", "threshold", "refit", "max_removed", "approved_model")
METRICS = ("rows", "flagged", "held", "findings", "shift", "refits", "new_rows", "passed")

_clock = threading.Lock()


def tags(run: Run, audit_id: str, report: Report, queue_id: str | None) -> dict[str, str]:
    """The status, and a description that opens with the outcome and keeps what the user wrote."""
    experiment = f"#/experiments/{run.info.experiment_id}"
    files = f"{experiment}/runs/{run.info.run_id}/artifacts/{folder_of(audit_id)}"
    links = [f"[Open the report]({files}/report.html)"]
    if queue_id is not None:
        queue = f"{experiment}/review-queue?selectedQueueId={queue_id}&startReview=true"
        links.append(f"[Review the findings]({queue})")
    if report.findings:
        links.append(f"[Table of findings]({files}/findings.json)")
    own = run.data.tags.get(DESCRIPTION_TAG, "").rpartition(END.strip())[2].lstrip("\n")
    text = f"**{headline(report)}** {' · '.join(links)}\n\n{next_step(report)}{END}{own}"
    description = {DESCRIPTION_TAG: text} if len(text) <= DESCRIPTION_CHARACTERS else {}
    status = "passed" if report.passed else "blocked"
    return {STATUS_TAG: status, TABLES_TAG: _tables(run, audit_id)} | description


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
    measured = [name for name in METRICS if summary[name] is not None]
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
