"""Logging a guard's audit to an MLflow run."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Run, RunTag
from mlflow.exceptions import MlflowException

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.report import Evidence, Report
from poisonguard.tracking import tables
from poisonguard.tracking.autolog import autolog_paused
from poisonguard.tracking.guarded import audit_link, fitted_guard_in
from poisonguard.tracking.log import run_page
from poisonguard.tracking.review.cards import Card, cards_for
from poisonguard.tracking.review.queue import enqueue
from poisonguard.tracking.store.audit_format import AUDIT_TAG, FORMAT, Audit, audit_ids, folder_of
from poisonguard.tracking.store.client import Store, check_server, sha256, while_reachable
from poisonguard.tracking.store.keys import Layout
from poisonguard.tracking.store.runs import resumed
from poisonguard.tracking.verdicts.questions import keep_questions


@dataclass(frozen=True, eq=False)
class _Staged:
    """An audit on local disk, ready to be sent."""

    folder: Path
    report: Report
    summary: dict[str, Any]
    rows: pd.DataFrame
    findings: pd.DataFrame
    cards: list[Card]


def log_audit(model: Any, X: Any = None, y: Any = None, **fit_params: Any) -> Audit:
    """Log the audit of a fitted guard, or of the Pipeline or search that ends in one.

    `fit` does this itself inside an active run; call it after a fit outside one, or when the
    server was down. The audit goes to the active run, or else to the run that was active at the
    fit, or else to a new run. It is logged only once: a second call returns the first.

    Parameters
    ----------
    model : fitted PoisonGuard, or a Pipeline or search that ends in one
    X, y : array-like, default=None
        The rows again, for a guard that was pickled and so holds none. Rows that changed since
        the fit are refused.
    **fit_params
        With X and y, the fit's `sample_weight`, `provenance` and `row_ids`.

    Returns
    -------
    Audit
        The logged audit, with its `run_id`, `id` and `summary`.

    Examples
    --------
    >>> import mlflow, poisonguard
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> _ = getfixture("store")  # An empty MLflow store.
    >>> guard = poisonguard.PoisonGuard(Ridge(), threshold=100).fit(*load_diabetes(return_X_y=True))
    >>> log_audit(guard).summary["rows"]
    442
    """
    guard = fitted_guard_in(model)
    if (audit := _logged(guard)) is not None:
        return audit
    data = _audited_rows(guard.report_, X, y, fit_params)
    link = audit_link(guard)
    model_facts = {key: link[key] for key in ("covers", "transformed")}  # type: ignore[literal-required]
    with run_for(guard) as run_id:
        audit = log_report(
            guard.report_,
            data,
            run_id,
            bool(guard.log_rows),
            refit=bool(guard.refit),
            **model_facts,
        )
    link.update({"run_id": run_id, "id": audit.id})
    return audit


def log_report(
    report: Report, data: Dataset, run_id: str, log_rows: bool = True, **facts: Any
) -> Audit:
    """Log a report on these rows as an audit. `facts` go into audit.json; it covers no model."""
    report = report if report.evidence else replace(report, evidence=Evidence.of_rows(data))
    # Each attempt has a folder of its own.
    earlier = audit_ids(while_reachable(lambda: mlflow.get_run(run_id)))
    id = f"{len(earlier) + 1}-{secrets.token_hex(4)}"
    summary = _summary(report) | {"layout": asdict(Layout.of(data))} | facts
    with TemporaryDirectory() as folder:
        with autolog_paused():
            page = report.to_html(rows=log_rows, logged_as=(run_id, id))
            Path(folder, "report.html").write_text(page, "utf-8", "backslashreplace")
            staged = _stage(Path(folder), report, data, log_rows, summary)
        return while_reachable(lambda: _send(staged, run_id, id))


@contextmanager
def run_for(guard: Any) -> Iterator[str]:
    """The active run, or else the guard's own run resumed, or else a new one."""
    check_server()
    if (run := mlflow.active_run()) is not None:
        yield run.info.run_id
        return
    own = _own_run(guard)
    with mlflow.start_run() if own is None else resumed(own) as started:
        yield started.info.run_id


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


def _stage(
    folder: Path, report: Report, data: Dataset, values: bool, summary: dict[str, Any]
) -> _Staged:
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
    files = {f.name: {"sha256": sha256(f), "bytes": f.stat().st_size} for f in folder.iterdir()}
    summary = summary | {"columns": columns, "files": dict(sorted(files.items()))}
    (folder / "audit.json").write_text(json.dumps(summary, indent=1))
    cards = cards_for(report, data if values else None)
    return _Staged(folder, report, summary, rows, findings, cards)


def _summary(report: Report) -> dict[str, Any]:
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
        "refit": False,
        "max_removed": float(report.max_removed),
        "schema_checked": report.schema_checked,
        "trusted_rows": int(report.n_trusted),
        "approved_model": report.approved_model,
        "new_rows": None if report.new_rows is None else len(report.new_rows),
        "inherits": list(report.inherits),
        "digest": report.digest,
        "covers": [],
        "transformed": False,
        "verdicts": [
            vars(verdict) | {"rows": verdict.rows.tolist()} for verdict in report.verdicts
        ],
    }


def _send(staged: _Staged, run_id: str, id: str) -> Audit:
    """The audit counts only once the last call has set its tag."""
    store = Store()
    client, run = store.client, store.client.get_run(run_id)
    client.log_artifacts(run_id, str(staged.folder), folder_of(id))
    try:
        _log_inputs(client, run, id, staged)
    except MlflowException:  # Another fit has just taken the same keys. Look again.
        _log_inputs(client, client.get_run(run_id), id, staged)
    metrics = run_page.metrics(staged.summary, step=int(id.partition("-")[0]) - 1)
    client.log_batch(run_id, metrics=metrics, synchronous=True)
    queue_id = enqueue(store, run, id, staged.cards)
    if queue_id is not None:
        keep_questions(Audit(store, run, id).knowing(staged.summary, staged.rows, staged.findings))
    tags = run_page.tags(run, id, staged.report, queue_id)
    tags[AUDIT_TAG + id] = sha256(staged.folder / "audit.json")
    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
    return Audit(store, client.get_run(run_id), id)


def _log_inputs(client: mlflow.MlflowClient, run: Run, id: str, staged: _Staged) -> None:
    client.log_inputs(run.info.run_id, run_page.datasets(run, id, staged.report))
    params = run_page.params(run, id, staged.summary)
    client.log_batch(run.info.run_id, params=params, synchronous=True)
