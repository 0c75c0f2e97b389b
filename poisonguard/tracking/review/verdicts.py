"""People's answers on rows, from the review queue and from the command line.

A verdict belongs to the experiment and to a row's content, not to one audit. A row's key is its
hash and which copy of that content it is, so an answer on one row says nothing of later copies.
The newest answer on a key stands. More weight is like more copies, so a Keep also ends where the
row has become much heavier.
"""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow
from mlflow.entities import RunTag

from poisonguard.findings import Verdict
from poisonguard.report.policy import Tally
from poisonguard.tracking.review import queue
from poisonguard.tracking.store.audit_format import FORMAT, Audit, audit_ids
from poisonguard.tracking.store.client import Store, every, sha256, while_reachable

if TYPE_CHECKING:
    from poisonguard.data.dataset import Dataset

KEY = ["hash", "copy"]
KNOWN_BY = [*KEY, "doublings"]
REVIEWED_TAG = "poisonguard.reviewed"
VERDICT_TAG = "poisonguard.verdict."


@dataclass(frozen=True, eq=False)
class VerdictLog:
    """An experiment's verdicts, oldest first, and the keys that each still decides."""

    verdicts: list[Verdict]
    keys: pd.DataFrame  # hash, copy, doublings, and `verdict`: a position in that list.

    def on(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Those of the rows that have a verdict: row, verdict, keep."""
        rows = rows.loc[rows["hash"].isin(self.keys["hash"]), ["row", *KNOWN_BY]]
        both = matched(rows, self.keys)
        keeps = np.array([verdict.keep for verdict in self.verdicts], dtype=bool)[both["verdict"]]
        return both.assign(keep=keeps)[~(keeps & both["outgrown"])]


def matched(rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """The rows that have an earlier key, and whether each has `outgrown` its weight of then."""
    both = rows.merge(earlier, on=KEY, suffixes=("", "_then"))
    return both.assign(outgrown=both["doublings"] > both["doublings_then"] + 1)


def keys_of(data: "Dataset") -> pd.DataFrame:
    """Each row's position, its hash, and how many rows before it have that hash.

    `doublings` is how often the median weight can be doubled within the row's own.
    """
    hashes = pd.Series(pyarrow.array(data.hashes).cast(pyarrow.large_string()), dtype="str")
    copies = hashes.groupby(hashes, sort=False).cumcount()
    weights = np.ones(len(data)) if data.sample_weight is None else data.sample_weight
    doublings = np.log2(np.maximum(weights / np.median(weights[weights > 0]), 1)).astype(np.int64)
    return pd.DataFrame(
        {"row": hashes.index, "hash": hashes, "copy": copies, "doublings": doublings}
    )


def verdict_log(store: Store, experiment_id: str) -> VerdictLog:
    given = [*_from_cards(store, experiment_id), *_from_files(store, experiment_id)]
    given.sort(key=lambda pair: pair[0].time)
    parts = [keys[KNOWN_BY].assign(verdict=number) for number, (_, keys) in enumerate(given)]
    none = pd.DataFrame(columns=[*KNOWN_BY, "verdict"]).astype(int).astype({"hash": "str"})
    keys = pd.concat([none, *parts]).drop_duplicates(KEY, keep="last")
    return VerdictLog([verdict for verdict, _ in given], keys)


def verdicts_on(data: "Dataset", experiment_id: str) -> tuple[Verdict, ...]:
    """The experiment's verdicts, each with the positions that its rows have in this data."""
    answers = while_reachable(lambda: verdict_log(Store(), experiment_id))
    if not answers.verdicts:
        return ()
    rows_by_verdict = answers.on(keys_of(data)).groupby("verdict")["row"]
    return tuple(
        Verdict(**vars(answers.verdicts[number]) | {"rows": rows.to_numpy()})
        for number, rows in rows_by_verdict
    )


def tally(audit: Audit, answers: VerdictLog) -> Tally:
    """Where the audit stands, now that these verdicts are in."""
    summary, findings = audit.summary, audit.findings
    any_dropped = not all(verdict.keep for verdict in answers.verdicts)
    answered = answers.on(audit.rows if any_dropped else findings)
    waiting = findings[~findings["row"].isin(answered["row"])]
    left_out = findings.loc[~findings["in_model"], "row"]
    held = int((waiting["outcome"] == "held").sum())
    flagged_in_model = int(((waiting["outcome"] == "flagged") & waiting["in_model"]).sum())
    return Tally(
        rows=summary["rows"],
        flagged=len(left_out) + flagged_in_model,
        held=held,
        over_limit=min(summary["over_limit"], held),  # A row that was kept did not have to go.
        flagged_in_model=flagged_in_model,
        dropped_in_model=int((~answered["keep"] & ~answered["row"].isin(left_out)).sum()),
        max_removed=summary["max_removed"],
        shift=summary["shift"],
        threshold=summary["threshold"],
        schema_checked=summary["schema_checked"],
        n_trusted=summary["trusted_rows"],
    )


def record_verdict(audit: Audit, rows: np.ndarray, keep: bool, author: str) -> None:
    """Store an answer on some rows of the audit's findings. The tag that counts is set last."""
    time = datetime.now(UTC).isoformat(timespec="microseconds")
    verdict = {"format": FORMAT, "keep": keep, "author": author, "time": time}
    name, client = secrets.token_hex(6), audit.store.client
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.json")
        path.write_text(json.dumps(verdict | {"rows": rows.tolist()}))
        client.log_artifact(audit.run_id, str(path), f"{audit.folder}/verdicts")
        tags = {REVIEWED_TAG: "true", f"{VERDICT_TAG}{audit.id}.{name}": sha256(path)}
    client.log_batch(audit.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)


def _from_files(store: Store, experiment_id: str) -> Iterator[tuple[Verdict, pd.DataFrame]]:
    query = f"tags.`{REVIEWED_TAG}` = 'true'"
    for run in every(store.client.search_runs, experiment_ids=[experiment_id], filter_string=query):
        for audit in (Audit(store, run, id) for id in audit_ids(run)):
            prefix = f"{VERDICT_TAG}{audit.id}."
            for key in (key for key in run.data.tags if key.startswith(prefix)):
                name = f"verdicts/{key.removeprefix(prefix)}.json"
                given = audit.document(name, run.data.tags[key])
                covered = audit.findings[audit.findings["row"].isin(given["rows"])]
                yield _verdict(audit, covered, given["keep"], given["author"], given["time"])


def _from_cards(store: Store, experiment_id: str) -> Iterator[tuple[Verdict, pd.DataFrame]]:
    @cache
    def audit_of(run_id: str, id: str) -> Audit | None:
        runs = store.client.search_runs([experiment_id], f"attributes.run_id = '{run_id}'")
        return Audit(store, runs[0], id) if runs and id in audit_ids(runs[0]) else None

    for click in queue.clicks(store, experiment_id):
        if audit := audit_of(click.run_id, click.audit_id):
            findings = audit.findings
            on_card = findings["finding"].between(click.first, click.last)
            covered = findings[on_card & (findings["outcome"] == click.outcome)]
            yield _verdict(audit, covered, click.keep, click.author, click.time)


def _verdict(
    audit: Audit, covered: pd.DataFrame, keep: bool, author: str, time: str
) -> tuple[Verdict, pd.DataFrame]:
    return Verdict(covered["row"].to_numpy(), keep, author, time, audit.run_id), covered
