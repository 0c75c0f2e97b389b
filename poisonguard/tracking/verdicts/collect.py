"""Answers that are not in the record yet: clicks on cards, and the verdict files of format 1.

A card or a run is marked once its answers are recorded, so that a search finds only what is new.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from mlflow.entities import Experiment, Run, TraceInfo, ViewType
from mlflow.exceptions import MlflowException

from poisonguard.tracking import compat
from poisonguard.tracking.review.queue import CARD, CARD_TAG, QUESTION, QUEUE_TAG, click_id
from poisonguard.tracking.store.audit_format import Audit, audit_ids
from poisonguard.tracking.store.client import Store, UnreadableError, every
from poisonguard.tracking.verdicts.matching import VerdictLog
from poisonguard.tracking.verdicts.questions import (
    ASKED_TAG,
    answered,
    kept_questions,
    questions_on,
)
from poisonguard.tracking.verdicts.record import DAMAGE, Entry, Record

RECORDED_TAG = "poisonguard.recorded"  # On a card: the one answer that it and the record agree on.
REVIEWED_TAG = "poisonguard.reviewed"  # On a run of format 1: "true" until its files are recorded.
VERDICT_TAG = "poisonguard.verdict."
CHANGED_CARDS = (
    f"feedback.{QUESTION} IS NOT NULL AND tags.`{RECORDED_TAG}` IS NULL",
    f"feedback.{QUESTION} = 'false' AND tags.`{RECORDED_TAG}` = 'True'",
    f"feedback.{QUESTION} = 'true' AND tags.`{RECORDED_TAG}` = 'False'",
)


@dataclass(frozen=True, eq=False)
class Uncollected:
    """The cards and the runs of an experiment that may hold answers that its record lacks."""

    store: Store
    experiment: Experiment
    cards: list[TraceInfo]
    runs: list[Run]
    authors: dict[str, str] = field(default_factory=dict)  # Who truly gave an assessment, by id.

    @classmethod
    def find(cls, store: Store, experiment: Experiment) -> "Uncollected":
        search, id = store.client.search_runs, experiment.experiment_id
        every_run: dict[str, Any] = {"experiment_ids": [id], "run_view_type": ViewType.ALL}
        runs = list(every(search, filter_string=f"tags.`{REVIEWED_TAG}` = 'true'", **every_run))
        asked = ASKED_TAG in experiment.tags or search(
            filter_string=f"tags.`{QUEUE_TAG}` = 'true'", max_results=1, **every_run
        )
        query = compat.traces_in(id) | {"include_spans": False}
        cards = [
            trace.info
            for changed in (CHANGED_CARDS if asked else ())
            for trace in every(store.client.search_traces, filter_string=changed, **query)
        ]
        return cls(store, experiment, cards, runs)

    def new_to(self, record: Record) -> Record:
        """Their answers that the record lacks."""
        known = {entry.id.partition("/")[0] for entry in record.entries}
        return Record.union([*self._clicks(known), *self._files(known)])

    def mark(self, log: VerdictLog) -> None:
        """Hide them from later searches. A card is left unmarked while a click could go unseen."""
        client = self.store.client
        for run in self.runs:
            if run.info.lifecycle_stage == "active":
                client.set_tag(run.info.run_id, REVIEWED_TAG, "recorded", synchronous=True)
        for card in self.cards:
            values = {answer.value for answer in _answers(card)}
            if len(values) == 1 and card.trace_id not in log.overruled:
                client.set_trace_tag(card.trace_id, RECORDED_TAG, str(*values))
            elif RECORDED_TAG in card.tags:
                unmark(self.store, card.trace_id)

    def _clicks(self, known: set[str]) -> Iterator[Record]:
        asked: dict[tuple[str, str], tuple[Record, bool]] = {}
        for card in self.cards:
            if (about := CARD.fullmatch(card.tags.get(CARD_TAG, ""))) is None:
                continue
            run_id, audit_id, outcome, first, last = about.groups()
            for answer in _answers(card):
                if (id := click_id(answer)) in known:
                    continue
                if (run_id, audit_id) not in asked:
                    asked[run_id, audit_id] = self._questions(run_id, audit_id)
                questions, withdrawn = asked[run_id, audit_id]
                if questions.layouts and not (withdrawn and answer.value):
                    author = self.authors.get(answer.assessment_id, answer.source.source_id)
                    given = datetime.fromtimestamp(answer.last_update_time_ms / 1000, UTC)
                    time = given.isoformat(timespec="microseconds")
                    entry = Entry(id, answer.value, author, time, run_id, card=card.trace_id)
                    keys = questions.keys
                    on_card = keys["finding"].between(int(first), int(last))
                    yield answered(questions, entry, on_card & (keys["outcome"] == outcome))

    def _questions(self, run_id: str, audit_id: str) -> tuple[Record, bool]:
        """What an audit's cards ask about, and whether its Keeps were withdrawn."""
        with suppress(*DAMAGE):
            return kept_questions(self.store, self.experiment, run_id, audit_id), False
        query = f"attributes.run_id = '{run_id}'"
        runs = self.store.client.search_runs([self.experiment.experiment_id], query, ViewType.ALL)
        if not runs or audit_id not in audit_ids(runs[0]):
            return Record(), False
        audit = Audit(self.store, runs[0], audit_id)
        try:
            return questions_on(audit, audit.findings["row"].to_numpy()), _deleted(runs[0])
        except UnreadableError as error:
            _refuse(runs[0], error)
            return Record(), False

    def _files(self, known: set[str]) -> Iterator[Record]:
        for run in self.runs:
            for audit in (Audit(self.store, run, id) for id in audit_ids(run)):
                prefix = f"{VERDICT_TAG}{audit.id}."
                names = {
                    key.removeprefix(prefix) for key in run.data.tags if key.startswith(prefix)
                }
                for name in names - known:
                    try:
                        given = audit.document(
                            f"verdicts/{name}.json", run.data.tags[prefix + name]
                        )
                        questions = questions_on(audit, np.array(given["rows"], dtype=int))
                    except UnreadableError as error:
                        _refuse(run, error)
                        continue
                    if not (given["keep"] and _deleted(run)):
                        who = (given["author"], given["time"], audit.run_id)
                        yield answered(questions, Entry(name, given["keep"], *who))


def unmark(store: Store, card: str) -> None:
    """Have every search look at the card: the same click again would now change something."""
    with suppress(MlflowException):  # It has no mark, or was deleted.
        store.client.delete_trace_tag(card, RECORDED_TAG)


def _answers(card: TraceInfo) -> list[Any]:
    standing: Any = (each for each in card.assessments if each.valid is not False)
    return [each for each in standing if each.name == QUESTION and isinstance(each.value, bool)]


def _deleted(run: Run) -> bool:
    """In format 1 this withdrew a run's verdicts. Only its Drops are carried over, to be safe."""
    return run.info.lifecycle_stage != "active"


def _refuse(run: Run, error: UnreadableError) -> None:
    if not _deleted(run):
        raise UnreadableError(
            f"Verdicts that were given on run {run.info.run_id} cannot be moved to the "
            f"experiment's record. {error} Restore that run's artifacts."
        ) from error
