"""Reviewing an audit without the queue: its findings as they stand, and verdicts by number."""

import re
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.errors import GateError, InputError, unknown
from poisonguard.tracking.gate.attestation import covering_audit
from poisonguard.tracking.review.verdicts import VerdictLog
from poisonguard.tracking.store.audit_format import Audit, audit_ids
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.store.locations import locate, must_exist

NUMBERS = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


def find_audit(store: Store, target: str, audit_id: str | None = None) -> Audit:
    """The audit of the model at this URI, or of the run with this id: by default its newest."""
    if ":/" in target and audit_id is None:
        try:
            return covering_audit(store, locate(store, target), may_load=True)
        except GateError as refusal:
            raise InputError(f"There is nothing to review for {target}. {refusal}") from refusal
    with must_exist(f"run {target!r}"):
        run = locate(store, target).run if ":/" in target else store.client.get_run(target)
    if not (ids := audit_ids(run)):
        raise InputError(f"Run {run.info.run_id} has no audit. Fit a PoisonGuard inside a run.")
    if audit_id is not None and audit_id not in ids:
        raise unknown("audit", audit_id, ids)
    return Audit(store, run, audit_id or ids[0])


def standing(audit: Audit, answers: VerdictLog) -> pd.DataFrame:
    """Each row of each finding, with its `verdict` ("keep", "drop" or "") and `author`."""
    answered = answers.on(audit)
    authors = np.array([verdict.author for verdict in answers.verdicts], dtype=object)
    given = pd.DataFrame(
        {
            "row": answered["row"],
            "verdict": pd.array(np.where(answered["keep"], "keep", "drop"), "str"),
            "author": pd.array(authors[answered["verdict"]], "str"),
        }
    )
    return audit.findings.merge(given, on="row", how="left").fillna({"verdict": "", "author": ""})


def by_finding(rows: pd.DataFrame) -> pd.DataFrame:
    """One line for each finding, with how many of its rows are kept, dropped and waiting."""
    marks = rows.assign(
        rows=1,
        kept=rows["verdict"] == "keep",
        dropped=rows["verdict"] == "drop",
        waiting=_waiting(rows),
    )
    counts = marks.groupby("finding")[["rows", "kept", "dropped", "waiting"]].sum()
    firsts = rows.drop_duplicates("finding").set_index("finding")
    return firsts[["kind", "outcome", "shift", "reason", "where"]].join(counts).reset_index()


def values_of(audit: Audit, positions: list[int], most: int) -> dict[int, dict[str, Any]]:
    """The first `most` cells of each of these rows, the answer first, if values were logged."""
    if (columns := audit.summary["columns"]) is None:
        return {}
    roles = ("targets", "row_ids", "provenance", "features")
    names = [name for role in roles for name in columns.get(role, ())][:most]
    table = pd.concat([audit.table(f"{part}.parquet", names) for part in ("cleaned", "flagged")])
    return table.loc[positions].to_dict("index")


def chosen(rows: pd.DataFrame, column: str, choices: list[str], total: int = 0) -> np.ndarray:
    """The positions picked by "finding" or "row" numbers such as "1,4-6", or by "held".

    "held" is every held row that has no verdict yet. A row may be any of the `total`.
    """
    if column == "row" and choices:
        rows = rows.set_index("row").reindex(pd.RangeIndex(total, name="row")).reset_index()
    picked = pd.Series(False, index=rows.index)
    for choice in (part.strip() for text in choices for part in text.split(",")):
        if choice == "held":
            picked |= _waiting(rows).fillna(False)
        elif match := NUMBERS.fullmatch(choice):
            within = rows[column].between(int(match[1]), int(match[2] or match[1]))
            if not within.any() or (column == "row" and int(match[2] or 0) >= total):
                raise InputError(
                    f"The audit has no {column} {choice}. List its findings with "
                    "`poisonguard review`, and a finding's rows with --show."
                )
            picked |= within
        else:
            raise InputError(
                f"{choice!r} is not a {column} number, a range such as 4-6, or 'held'."
            )
    return rows.loc[picked, "row"].to_numpy()


def check_verdicts(rows: pd.DataFrame, keep: np.ndarray, drop: np.ndarray) -> None:
    if len(both := np.intersect1d(keep, drop)):
        raise InputError(
            f"Row {both[0]} is both kept and dropped. To keep a set but for some of its rows, "
            "give --keep first and --drop-row in a second command."
        )
    rejected = rows.loc[(rows["kind"] == "schema") & rows["row"].isin(keep), "row"]
    if len(rejected):
        raise InputError(
            f"Row {rejected.iat[0]} fails the schema, and no verdict brings it back. "
            "Mend the row or the schema."
        )


def _waiting(rows: pd.DataFrame) -> pd.Series:
    return (rows["outcome"] == "held") & (rows["verdict"] == "")
