"""Logging a guard's audit to an MLflow run."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
from mlflow.entities import Run, RunTag
from mlflow.exceptions import MlflowException

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.report import Report
from poisonguard.tracking import tables
from poisonguard.tracking.autolog import autolog_paused
from poisonguard.tracking.guarded import audit_link, fitted_guard_in
from poisonguard.tracking.log import run_page
from poisonguard.tracking.review.cards import Card, cards_for
from poisonguard.tracking.review.queue import enqueue
from poisonguard.tracking.store.audit_format import AUDIT_TAG, FORMAT, Audit, audit_ids, folder_of
from poisonguard.tracking.store.client import Store, check_server, sha256, while_reachable


@dataclass(frozen=True, eq=False)
class _Staged:
    """An audit on local disk, ready to be sent."""

    folder: Path
    report: Report
    summary: dict[str, Any]
    cards: list[Card]


def log_audit(model: Any, X: Any = None, y: Any = None, **fit_params: Any) -> Audit:
    """Log the audit of a fitted guard, or of the Pipeline or search that ends in one.

    `fit` does this itself inside an active run; call it after a fit outside one, or when the
    server was down. The audit goes to the active run, or else to the run that was active at the
    fit, or else to a new run. It is logged only once: a second call returns the first.

    A guard that was pickled holds no rows. Pass them again, with the fit's `sample_weight`,
    `provenance` and `row_ids`. Rows that changed since the fit are refused.
    """
    guard = fitted_guard_in(model)
    if (audit := _logged(guard)) is not None:
        return audit
    data = _audited_rows(guard.report_, X, y, fit_params)
    with run_for(guard) as run_id, TemporaryDirectory() as folder:
        with autolog_paused():
            staged = _stage(Path(folder), guard, data)
        audit = while_reachable(lambda: _send(staged, run_id))
    audit_link(guard).update({"run_id": run_id, "id": audit.id})
    return audit


@contextmanager
def run_for(guard: Any) -> Iterator[str]:
    """The active run, or else the guard's own run resumed, or else a new one."""
    check_server()
    if (run := mlflow.active_run()) is not None:
        yield run.info.run_id
        return
    own = _own_run(guard)
    info = {} if own is None else {"run_id": own.info.run_id}
    with mlflow.start_run(**info) as run:
        yield run.info.run_id


def _own_run(guard: Any) -> Run | None:
    """The run that the guard was fitted or logged in, if this store has it."""
    if (run_id := audit_link(guard)["run_id"]) is None:
        return None
    try:
        run = while_reachable(lambda: mlflow.get_run(run_id))
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None


def _logged(guard: Any) -> Audit | None:
    id = audit_link(guard)["id"]
    run = None if id is None else _own_run(guard)
    return Audit(Store(), run, id) if run is not None and id in audit_ids(run) else None


def _audited_rows(report: Report, X: Any, y: Any, fit_params: dict[str, Any]) -> Dataset:
    if X is None and report.evidence is None:
        raise InputError(
            "This guard was saved or copied, so it no longer holds its training rows. "
            "Log its audit first, with poisonguard.log_audit(guard, X, y)."
        )
    data = report.evidence.data if X is None and report.evidence else Dataset.of(X, y, **fit_params)
    if data.digest() != report.digest:
        raise InputError(
            "These are not the rows that the guard was fitted on, or they have changed since. "
            "Pass the same rows, weights and provenance, or fit again."
        )
    return data


def _stage(folder: Path, guard: Any, data: Dataset) -> _Staged:
    report, values = guard.report_, bool(guard.log_rows)
    rows = tables.rows_table(report, data)
    findings = tables.findings_table(report, rows, values)
    rows.to_parquet(folder / "rows.parquet", use_dictionary=False)
    findings.to_parquet(folder / "findings.parquet")
    shown = tables.shown_table(report, values)
    shown.to_json(folder / "findings.json", orient="split", index=False)
    if values:
        columns = tables.write_datasets(folder, data, report.flagged)
    else:
        columns = None
        tables.write_split(folder, rows.set_index("row")[["hash"]], report.flagged)
    (folder / "report.html").write_text(report.to_html(rows=values), "utf-8", "backslashreplace")
    files = {f.name: {"sha256": sha256(f), "bytes": f.stat().st_size} for f in folder.iterdir()}
    summary = _summary(guard) | {"columns": columns, "files": dict(sorted(files.items()))}
    (folder / "audit.json").write_text(json.dumps(summary, indent=1))
    cards = cards_for(report, data if values else None)
    return _Staged(folder, report, summary, cards)


def _summary(guard: Any) -> dict[str, Any]:
    report: Report = guard.report_
    return {
        "format": FORMAT,
        "poisonguard": version("poisonguard"),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "passed": report.passed,
        "reasons": report.reasons,
        "rows": report.n_rows,
        "flagged": int(report.flagged.sum()),
        "held": int(report.held.sum()),
        "over_limit": int(report.over_limit),
        "findings": len(report.findings),
        "shift": float(report.shift),
        "output": report.output,
        "estimator": report.estimator,
        "engine": str(report.engine),
        "refits": int(report.refits),
        "threshold": report.threshold,
        "refit": bool(guard.refit),
        "max_removed": float(report.max_removed),
        "schema_checked": report.schema_checked,
        "trusted_rows": int(report.n_trusted),
        "approved_model": report.approved_model,
        "new_rows": None if report.new_rows is None else len(report.new_rows),
        "digest": report.digest,
        "covers": audit_link(guard)["covers"],
        "transformed": audit_link(guard)["transformed"],
        "verdicts": [
            vars(verdict) | {"rows": verdict.rows.tolist()} for verdict in report.verdicts
        ],
    }


def _send(staged: _Staged, run_id: str) -> Audit:
    """Each attempt has a folder of its own, and counts only once its last call has set the tag."""
    store = Store()
    client, run = store.client, store.client.get_run(run_id)
    number = len(audit_ids(run)) + 1
    id = f"{number}-{secrets.token_hex(4)}"
    client.log_artifacts(run_id, str(staged.folder), folder_of(id))
    try:
        _log_inputs(client, run, id, staged)
    except MlflowException:  # Another fit has just taken the same keys. Look again.
        _log_inputs(client, client.get_run(run_id), id, staged)
    metrics = run_page.metrics(staged.summary, step=number - 1)
    client.log_batch(run_id, metrics=metrics, synchronous=True)
    queue_id = enqueue(store, run, id, staged.cards)
    tags = run_page.tags(run, id, staged.report, queue_id)
    tags[AUDIT_TAG + id] = sha256(staged.folder / "audit.json")
    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
    return Audit(store, client.get_run(run_id), id)


def _log_inputs(client: mlflow.MlflowClient, run: Run, id: str, staged: _Staged) -> None:
    client.log_inputs(run.info.run_id, run_page.datasets(run, id, staged.report))
    params = run_page.params(run, id, staged.summary)
    client.log_batch(run.info.run_id, params=params, synchronous=True)
