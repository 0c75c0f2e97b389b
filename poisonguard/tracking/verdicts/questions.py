"""From rows of an audit to verdicts that no longer need that audit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from mlflow.entities import Experiment

from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.store.keys import KNOWN_BY, Layout
from poisonguard.tracking.verdicts import record as records
from poisonguard.tracking.verdicts.record import LANDMARK, STORED_KEYS, Entry, Record

ASKED_TAG = "poisonguard.queue"  # On an experiment that has, or has had, cards.
LANDMARKS = 8  # A table that still has half of its rows lacks all of these once in 256 times.


def questions_on(audit: Audit, rows: np.ndarray) -> Record:
    """The keys of these rows and of some landmarks, with the findings that the rows are in."""
    layouts = [audit.layout]
    if audit.layout.basis == "exact" and (data := audit.dataset()) is not None:
        layouts.append(Layout.of(data))
    total = audit.summary["rows"]
    others = np.setdiff1d(np.arange(total), rows, assume_unique=True)
    landmarks = others[:: max(1, len(others) // LANDMARKS)][:LANDMARKS]
    parts = []
    for layout in layouts:
        keys = pd.DataFrame(audit.keys(layout))[["row", *KNOWN_BY]].assign(layout=layout.id)
        parts += [keys.take(rows), keys.take(landmarks).assign(row=-1, copy=LANDMARK)]
    findings = audit.findings[["row", "finding", "kind", "outcome"]]
    sizes = findings.groupby("finding")["row"].transform("size")
    keys = pd.concat(parts).merge(findings.assign(size=sizes), on="row", how="left")
    keys = keys.fillna({"finding": 0, "kind": "", "outcome": "", "size": 1})
    keys["share"] = keys["size"] / total
    return Record(keys=keys, layouts={layout.id: layout for layout in layouts})


def answered(questions: Record, answer: Entry, chosen: pd.Series | None = None) -> Record:
    """The answer on the chosen keys, as one verdict for each set and for each kind of lone row."""
    keys = questions.keys
    is_landmark = keys["copy"] == LANDMARK
    rows = keys[~is_landmark if chosen is None else chosen & ~is_landmark]
    entries: list[Entry] = []
    parts = [Record().keys]
    for _, group in rows.groupby([rows["finding"].where(rows["size"] > 1, 0), "kind"]):
        first, id = group.iloc[0], f"{answer.id}/{len(entries)}"
        share = first["share"] * (group["row"].nunique() if first["size"] == 1 else 1)
        entries.append(replace(answer, id=id, kind=first["kind"], share=float(share)))
        parts.append(pd.concat([group, keys[is_landmark]]).assign(entry=id)[STORED_KEYS])
    return Record(entries, pd.concat(parts), questions.layouts)


def keep_questions(audit: Audit) -> None:
    """Store what the audit's cards ask about, so that a click outlives the audit's run."""
    store = audit.store
    experiment = store.client.get_experiment(audit.run.info.experiment_id)
    questions = questions_on(audit, audit.findings["row"].to_numpy())
    records.save(store, questions, _folder(experiment), f"{audit.run_id}-{audit.id}.zip")
    if ASKED_TAG not in experiment.tags:
        store.tag_experiment(experiment.experiment_id, ASKED_TAG, "true")


def kept_questions(store: Store, experiment: Experiment, run_id: str, audit_id: str) -> Record:
    return records.load(store, f"{_folder(experiment)}/{run_id}-{audit_id}.zip")


def _folder(experiment: Experiment) -> str:
    return records.folder(experiment, "questions")
