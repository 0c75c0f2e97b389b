"""Reading and giving verdicts. They belong to the experiment and to a row, not to a run."""

import logging
import secrets
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from mlflow.entities import Experiment

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import Verdict, count_rows
from poisonguard.tracking.review.status import show_status
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import STORE_ERRORS, Store, while_reachable
from poisonguard.tracking.verdicts import record as records
from poisonguard.tracking.verdicts.collect import Uncollected, unmark
from poisonguard.tracking.verdicts.matching import Match
from poisonguard.tracking.verdicts.matching import VerdictLog as VerdictLog
from poisonguard.tracking.verdicts.matching import tally as tally
from poisonguard.tracking.verdicts.questions import answered, questions_on
from poisonguard.tracking.verdicts.recall import Recall, recall
from poisonguard.tracking.verdicts.record import Entry, Record

logger = logging.getLogger("mlflow.poisonguard")


def verdict_log(
    store: Store, experiment_id: str, authors: dict[str, str] | None = None
) -> VerdictLog:
    """The experiment's verdicts. Clicks that its record lacks are added to it on the way.

    `authors` names who was signed in for an assessment, by its id, whatever it claims itself.
    """
    experiment = store.client.get_experiment(experiment_id)
    # In this order, so that a card that another reader marks meanwhile is in the record.
    uncollected = replace(Uncollected.find(store, experiment), authors=authors or {})
    record = records.read(store, experiment)
    new = uncollected.new_to(record)
    log = VerdictLog(Record.union([record, new.after(record)]) if new.entries else record)
    with suppress(*STORE_ERRORS):  # Someone who may only read still gets the answer.
        if new.entries:
            log, recalled = _append(store, experiment, VerdictLog(record), new)
            for version, rows in recalled.found:
                name = f"{version.name!r} version {version.version}"
                logger.warning(
                    "Recalled: %s was trained on %s just dropped.", name, count_rows(rows)
                )
        uncollected.mark(log)
    return log


def record_verdict(
    audit: Audit, rows: np.ndarray, keep: bool, author: str, reason: str = ""
) -> Recall:
    """Store an answer on any rows of the audit."""
    entry = new_entry(keep, author, reason, audit.run_id)
    verdicts = answered(questions_on(audit, rows), entry)
    return add_verdicts(audit.store, audit.run.info.experiment_id, verdicts)


def new_entry(keep: bool, author: str, reason: str, run_id: str = "") -> Entry:
    return Entry(secrets.token_hex(8), keep, author, records.now(), run_id, reason=reason)


def withdraw_verdict(
    store: Store, experiment_id: str, number: int, author: str, reason: str
) -> None:
    """End the verdict with this number, from 1. Earlier verdicts on its rows then stand again."""
    if (ended := verdict_log(store, experiment_id).in_force.get(number - 1)) is None:
        raise InputError(f"No verdict {number} is in force. List them with `poisonguard verdicts`.")
    entry = replace(new_entry(True, author, reason), withdraws=ended.id)
    add_verdicts(store, experiment_id, Record([entry]))


def add_verdicts(store: Store, experiment_id: str, new: Record) -> Recall:
    """Store new verdicts, and say which registered versions they recall."""
    earlier = verdict_log(store, experiment_id)
    log, recalled = _append(store, store.client.get_experiment(experiment_id), earlier, new)
    show_status(store, experiment_id, log)
    return recalled


def verdicts_on(data: Dataset, experiment_id: str) -> tuple[Verdict, ...]:
    """The experiment's verdicts, each with the positions that its rows have in this data."""
    log = while_reachable(lambda: verdict_log(Store(), experiment_id))
    if not log.verdicts:
        return ()
    while_reachable(lambda: show_status(Store(), experiment_id, log))
    match = log.match(data)
    if lost := _unmatched(log, match):
        drops = sum(not entry.keep for entry in lost)
        warnings.warn(
            f"{len(lost):,} of the experiment's earlier verdicts ({drops:,} of them Drop) could "
            "not be matched with this data, so this fit ignores them. It lacks columns, row_ids "
            "or provenance that they refer to, or its values have changed, as they do behind a "
            "Pipeline step. Fit with those, or reject the rows again as they are now.",
            stacklevel=4,
        )
    given = ((log.verdicts[n], rows.to_numpy()) for n, rows in match.rows.groupby("verdict")["row"])
    return tuple(
        Verdict(rows, entry.keep, entry.author, entry.time, entry.run_id, entry.kind, entry.share)
        for entry, rows in given
    )


def _append(
    store: Store, experiment: Experiment, earlier: VerdictLog, new: Record
) -> tuple[VerdictLog, Recall]:
    log = VerdictLog(records.append(store, experiment, earlier.record, new))
    for card in log.overruled - earlier.overruled:
        unmark(store, card)
    return log, recall(store, experiment.experiment_id, log, since=len(earlier.verdicts))


def _unmatched(log: VerdictLog, match: Match) -> list[Entry]:
    """Rules that cannot be tested, and verdicts since the last that was given on such rows.

    Older verdicts are left out, since their rows may simply have aged out of the table.
    """
    last = max((n for n in match.recognised if not log.verdicts[n].rule), default=-1)
    return [
        entry
        for number, entry in log.in_force.items()
        if (number in match.incomparable if entry.rule else number > last)
    ]
