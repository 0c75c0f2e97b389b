"""Keeping what MLflow's pages say about an audit in step with the verdicts and the gate.

The gate reads none of this, so a failure here changes no decision.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import asdict
from functools import partial
from itertools import islice

from mlflow.entities import Run, RunTag

from poisonguard.errors import InputError
from poisonguard.report import summary
from poisonguard.report.policy import Policy
from poisonguard.tracking.log import run_page
from poisonguard.tracking.review import queue
from poisonguard.tracking.store.audit_format import Audit, audit_ids
from poisonguard.tracking.store.client import STORE_ERRORS, Store, UnreadableError, every
from poisonguard.tracking.verdicts import record
from poisonguard.tracking.verdicts.matching import VerdictLog, tally

SHOWN_TAG = "poisonguard.verdicts_shown"  # On an experiment: how many of them its pages reflect.
POLICY_TAG = "poisonguard.policy"  # On a run: the settings of its last gate check.
RECENT_RUNS = 30  # What a command waits for. A server goes on to older runs in the background.

logger = logging.getLogger("mlflow.poisonguard")
_background = ThreadPoolExecutor(1, "poisonguard-status")


def show_status(
    store: Store,
    experiment_id: str,
    log: VerdictLog,
    audit: Audit | None = None,
    policy: Policy | None = None,
) -> None:
    """Bring the pages of `audit` up to date, and those of the runs that new verdicts bear on.

    A run is judged by the `policy` of its last gate check. A server's policy holds for every run.
    """
    if audit is not None:
        _show(audit, log, policy)
    with _harmless():
        shown = store.client.get_experiment(experiment_id).tags.get(SHOWN_TAG, "")
        since = int(shown) if shown.isdecimal() else 0
        if since >= len(log.verdicts):
            return
        in_server = store.served_from is not None
        query = f"tags.`{run_page.STATUS_TAG}` != ''"
        runs = every(
            store.client.search_runs,
            experiment_ids=[experiment_id],
            filter_string=query,
            max_results=RECENT_RUNS,
        )
        show = partial(_show_runs, store, log, since, policy if in_server else None, audit)
        show(islice(runs, RECENT_RUNS))
        store.tag_experiment(experiment_id, SHOWN_TAG, str(len(log.verdicts)))
        if in_server:
            _background.submit(copy_context().run, partial(show, runs))


def _show_runs(
    store: Store,
    log: VerdictLog,
    since: int,
    policy: Policy | None,
    done: Audit | None,
    runs: Iterable[Run],
) -> None:
    """Update the audits that a verdict from number `since` on covers a row of, or did."""
    withdrawn = any(entry.withdraws for entry in log.verdicts[since:])
    for run in runs:
        ids = audit_ids(run) if queue.QUEUE_TAG in run.data.tags else audit_ids(run)[:1]
        for audit in (Audit(store, run, id) for id in ids):
            with _harmless():
                is_done = done is not None and (done.run_id, done.id) == (audit.run_id, audit.id)
                if not is_done and (withdrawn or (log.on(audit)["verdict"] >= since).any()):
                    _show(audit, _newest(audit, log), policy)


def _newest(audit: Audit, log: VerdictLog) -> VerdictLog:
    """Verdicts may have been given since the log was read, and shown already."""
    experiment = audit.store.client.get_experiment(audit.run.info.experiment_id)
    if experiment.tags.get(record.COUNT_TAG, "0") == str(len(log.verdicts)):
        return log
    return VerdictLog(record.read(audit.store, experiment))


def _show(audit: Audit, log: VerdictLog, policy: Policy | None) -> None:
    with _harmless():
        run = audit.store.client.get_run(audit.run_id)
        if audit_ids(run)[0] == audit.id:
            _describe(audit, run, log, policy)
    with _harmless():
        if queue.QUEUE_TAG in audit.run.data.tags:
            queue.show_answers(audit, log.on(audit), log.verdicts)


def _describe(audit: Audit, run: Run, log: VerdictLog, policy: Policy | None) -> None:
    last = Policy(**json.loads(run.data.tags.get(POLICY_TAG, "{}")))
    policy = policy or last
    try:
        audit.check_whole()
        counts = tally(audit, log)
        reasons = policy.objections(counts)
        kept = audit.summary["held"] - counts.held if not counts.dropped_in_model else 0
        headline = summary.outcome(counts, not reasons, kept)
        step = " ".join(reasons) or summary.after_passing(counts)
    except UnreadableError:
        headline = "Blocked: the audit cannot be read."
        reasons = [step := "Restore the run's artifacts, or fit again."]
    tags = run_page.status(run, not reasons, headline, step)
    if policy != last:
        tags[POLICY_TAG] = json.dumps(asdict(policy))
    changed = tags[run_page.STATUS_TAG] != run.data.tags.get(run_page.STATUS_TAG)
    metrics = run_page.metrics({"passed": not reasons} if changed else {}, len(audit_ids(run)) - 1)
    batch = [RunTag(*tag) for tag in tags.items()]
    audit.store.client.log_batch(audit.run_id, metrics, tags=batch, synchronous=True)


@contextmanager
def _harmless() -> Iterator[None]:
    """Someone who may only read, or a page that a user has edited, must not stop the gate."""
    try:
        yield
    except (*STORE_ERRORS, InputError, ValueError, TypeError) as error:
        logger.debug("A run's page could not be brought up to date: %s", error)
