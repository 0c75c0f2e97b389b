"""Which rows the verdicts cover, and where that leaves an audit.

The newest verdict on a row stands. A Keep also ends where the row has become much heavier.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.report.policy import Tally
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.keys import KNOWN_BY, Layout, keys_of, matched
from poisonguard.tracking.verdicts.record import EVERY_COPY, LANDMARK, Entry, Record
from poisonguard.tracking.verdicts.rules import in_words, meeting


@dataclass(frozen=True, eq=False)
class Match:
    """The verdicts on one table. A verdict is named by its position in the log."""

    rows: pd.DataFrame  # row, verdict, keep: the standing verdict on each row that has one.
    recognised: set[int]  # Verdicts that were given on rows like these.
    incomparable: set[int]  # Verdicts that need values or columns that the table lacks.


@dataclass(frozen=True, eq=False)
class VerdictLog:
    """An experiment's verdicts, oldest first."""

    record: Record

    @property
    def verdicts(self) -> list[Entry]:
        return self.record.entries

    def on(self, table: Audit | Dataset) -> pd.DataFrame:
        """Those of the table's rows that have a verdict: row, verdict, keep."""
        return self.match(table).rows

    def match(self, table: Audit | Dataset) -> Match:
        none = pd.DataFrame({"row": [], "verdict": []}, dtype=int).assign(outgrown=False)
        found, recognised, compared = [none], set[int](), set[int]()
        # Fewer columns tell fewer rows apart, so they serve only where more do not.
        for layout in sorted(self.record.layouts.values(), key=lambda each: -len(each.columns)):
            keys = self._keys[self._keys["layout"] == layout.id]
            keys = keys[~keys["verdict"].isin(list(recognised))] if layout.columns else keys
            if keys.empty or (rows := self._rows(table, layout)) is None:
                continue
            compared.update(keys["verdict"].unique())
            rows = rows.loc[_among(rows, keys), ["row", *KNOWN_BY]]
            recognised.update(keys.loc[_among(keys, rows), "verdict"].unique())
            for copies in (rows, rows.assign(copy=EVERY_COPY)):
                found.append(matched(copies, keys)[list(none)])
        for number, entry in self.in_force.items():
            if entry.rule and (met := _meeting(table, entry)) is not None:
                found.append(pd.DataFrame({"row": met, "verdict": number, "outgrown": False}))
                recognised.add(number)
                compared.add(number)
            elif entry.rule:
                compared.discard(number)
        newest = (
            pd.concat(found).sort_values(["row", "verdict"]).drop_duplicates("row", keep="last")
        )
        newest["keep"] = self._keeps[newest["verdict"]]
        standing = newest.loc[~(newest["keep"] & newest["outgrown"]), ["row", "verdict", "keep"]]
        return Match(standing, recognised, set(self.in_force) - compared)

    def history(self) -> list[dict[str, Any]]:
        """Every entry as plain values, numbered from 1."""
        keys = self.record.keys[self.record.keys["copy"] != LANDMARK]
        rows = keys.groupby(["entry", "layout"]).size().groupby("entry").max()
        numbers = {entry.id: number for number, entry in enumerate(self.verdicts, 1)}
        return [
            {"number": numbers[entry.id], "rows": int(rows.get(entry.id, 0))}
            | {
                name: getattr(entry, name)
                for name in ("keep", "author", "time", "reason", "run_id")
            }
            | {"rule": in_words(entry.rule), "withdraws": numbers.get(entry.withdraws)}
            for entry in self.verdicts
        ]

    @cached_property
    def in_force(self) -> dict[int, Entry]:
        """The verdicts that have not been withdrawn, by position."""
        ended = {entry.withdraws for entry in self.verdicts}
        numbered = enumerate(self.verdicts)
        return {n: entry for n, entry in numbered if not (entry.withdraws or entry.id in ended)}

    @cached_property
    def overruled(self) -> set[str]:
        """The cards on which the last click has since been withdrawn or contradicted."""
        keys = self._keys[self._keys["copy"] >= EVERY_COPY]
        keys = keys.assign(keep=self._keeps[keys["verdict"]]).sort_values("verdict")
        contradicted = keys["keep"] != keys.groupby("hash")["keep"].transform("last")
        ended = set(range(len(self.verdicts))) - set(self.in_force)
        cards = [self.verdicts[number] for number in {*keys.loc[contradicted, "verdict"], *ended}]
        last = {entry.card: entry.time for entry in self.verdicts}
        return {entry.card for entry in cards if entry.card and entry.time == last[entry.card]}

    @cached_property
    def _keys(self) -> pd.DataFrame:
        numbers = pd.Index([entry.id for entry in self.verdicts], dtype="str")
        keys = self.record.keys.assign(verdict=numbers.get_indexer(self.record.keys["entry"]))
        return keys[keys["verdict"].isin(list(self.in_force))]

    @cached_property
    def _keeps(self) -> np.ndarray:
        return np.array([entry.keep for entry in self.verdicts], dtype=bool)

    @staticmethod
    def _rows(table: Audit | Dataset, layout: Layout) -> pd.DataFrame | None:
        return table.keys(layout) if isinstance(table, Audit) else keys_of(table, layout)


def tally(audit: Audit, answers: VerdictLog) -> Tally:
    """Where the audit stands, now that these verdicts are in."""
    summary, findings = audit.summary, audit.findings
    # Keeps alone say nothing about an audit with no finding in its model, however large it is.
    matters = findings["in_model"].any() or not all(entry.keep for entry in answers.verdicts)
    match = (answers if matters else VerdictLog(Record())).match(audit)
    answered = match.rows
    waiting = findings[~findings["row"].isin(answered["row"])]
    left_out = findings.loc[~findings["in_model"], "row"]
    held = int((waiting["outcome"] == "held").sum())
    flagged_in_model = int(((waiting["outcome"] == "flagged") & waiting["in_model"]).sum())
    return Tally(
        rows=summary["rows"],
        flagged=len(left_out) + flagged_in_model,
        dropped=int((findings["kind"] == "verdict").sum()),
        uncompared=len(uncompared(audit, answers, match)),
        held=held,
        over_limit=min(summary["over_limit"], held),  # A row that was kept did not have to go.
        flagged_in_model=flagged_in_model,
        dropped_in_model=len(dropped_in_model(audit, answered)),
        max_removed=summary["max_removed"],
        shift=summary["shift"],
        threshold=summary["threshold"],
        schema_checked=summary["schema_checked"],
        n_trusted=summary["trusted_rows"],
    )


def dropped_in_model(audit: Audit, answered: pd.DataFrame) -> pd.DataFrame:
    """Those of the answered rows that have a Drop, and that the audit's model was trained on."""
    left_out = audit.findings.loc[~audit.findings["in_model"], "row"]
    return answered[~answered["keep"] & ~answered["row"].isin(left_out)]


def uncompared(audit: Audit, answers: VerdictLog, match: Match) -> list[int]:
    """The Drops since the audit of which it cannot be told whether they cover its rows."""
    # Behind a Pipeline step, the same row has other values in each fit.
    shifting = audit.summary["transformed"] and audit.layout.basis != "ids"
    return [
        number
        for number, entry in answers.in_force.items()
        if not entry.keep
        and entry.time > audit.summary["time"][:19]
        and number not in match.recognised
        and (shifting or number in match.incomparable)
    ]


def _among(keys: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Which keys have a hash that the others have. pandas' `isin` converts them one by one."""
    own, theirs = (pyarrow.array(each["hash"], pyarrow.large_string()) for each in (keys, others))
    return np.asarray(compute.is_in(own, value_set=theirs))


def _meeting(table: Audit | Dataset, entry: Entry) -> np.ndarray | None:
    data = table.dataset() if isinstance(table, Audit) else table
    try:
        return None if data is None else meeting(data, entry.rule)
    except InputError:
        return None
