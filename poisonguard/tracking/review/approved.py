"""Retraining: what the last approved model's audit says about the rows of a later fit."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import mlflow
import numpy as np
import pandas as pd

from poisonguard.audit import History
from poisonguard.data.dataset import Dataset
from poisonguard.detection.approved import FEWEST_APPROVED
from poisonguard.errors import InputError
from poisonguard.findings import Finding, count_rows
from poisonguard.report.policy import NEVER_FITTED, Policy
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.review.approved_rows import stored_rows
from poisonguard.tracking.review.verdicts import verdict_log, verdicts_on
from poisonguard.tracking.store.audit_format import Audit, audit_ids
from poisonguard.tracking.store.client import STORE_ERRORS, every, while_reachable
from poisonguard.tracking.store.keys import KNOWN_BY, keys_of, matched

CARRIED = "carried"
UNANSWERED = " An earlier retraining asked this, and nobody has answered."


def approved_history(model_uri: str, data: Dataset, transformed: bool, given: History) -> History:
    """What the approved model's audit adds to the `given` history of these rows.

    `transformed` says that earlier Pipeline steps changed them, so stored values are of no use.
    """
    audit = approved_audit(model_uri)
    history = while_reachable(lambda: _history(audit, _Rows(data), transformed))
    new_rows = np.asarray(history.new_rows)
    if given.new_rows is not None:
        new_rows = np.intersect1d(new_rows, given.new_rows)
    if len(new_rows) == len(data) and history.absent is None:
        raise InputError(
            f"No row of this fit is among those of {model_uri}, and its own rows cannot be used: "
            "they were not logged as they are, or earlier Pipeline steps changed them. Put the "
            "Pipeline inside the guard, pass row_ids to both fits, or pass the approved rows."
        )
    verdicts = verdicts_on(data, audit.run.info.experiment_id)
    return replace(history, new_rows=new_rows).with_verdicts(verdicts)


def approved_audit(model_uri: str) -> Audit:
    """The model's audit, if it passes. A Drop blocks a model, but spoils none of its other rows."""
    decision = check_model(model_uri)
    counts = decision.tally and replace(decision.tally, dropped_in_model=0)
    if decision.audit is None or counts is None or Policy().objections(counts):
        raise InputError(f"approved_model must pass the gate. {decision}")
    return decision.audit


@dataclass(frozen=True)
class _Rows:
    """The rows of this fit, hashed once for each layout that earlier audits have."""

    data: Dataset
    keys: dict[str, pd.DataFrame | None] = field(default_factory=dict)

    def among(self, audit: Audit, earlier: pd.DataFrame) -> pd.DataFrame:
        """Those that are among these rows of the audit, where their position is `row_then`."""
        if audit.layout.id not in self.keys:
            self.keys[audit.layout.id] = keys_of(self.data, audit.layout)
        keys = self.keys[audit.layout.id]
        keys = earlier[:0] if keys is None else keys
        return matched(keys[["row", *KNOWN_BY]], earlier[earlier["hash"].isin(keys["hash"])])


def _history(audit: Audit, rows: _Rows, transformed: bool) -> History:
    findings = audit.findings
    answers = verdict_log(audit.store, audit.run.info.experiment_id).on(audit)
    out = findings[~findings["in_model"]]
    wrong = [
        *out.loc[out["kind"].isin(NEVER_FITTED), "row"],
        *_flags(audit)["row"],
        *answers.loc[~answers["keep"], "row"],
    ]
    standard = audit.rows.loc[~audit.rows["row"].isin(wrong), ["row", *KNOWN_BY]]
    both = rows.among(audit, standard)
    trimmed = both["row_then"].isin(out["row"])
    is_new = np.ones(len(rows.data), dtype=bool)
    is_new[both["row"]] = both["outgrown"] | trimmed
    missing = standard.loc[~standard["row"].isin(both["row_then"]), "row"].to_numpy()
    absent = None
    if len(missing) and not (transformed or audit.summary["transformed"]):
        needed = np.sum(~is_new) < FEWEST_APPROVED
        absent = stored_rows(audit, missing, rows.data, int(is_new.sum()), needed)

    carried: list[Finding] = []
    inherits: list[str] = []
    for source in _ancestors(audit):
        flags = _flags(source)
        found = rows.among(source, flags)
        # A flag of an older audit ends where a later model was approved with the row in it.
        carried += _still_flagged(found[is_new[found["row"]]])
        inherits += [f"{source.run_id}/{source.id}"] * (len(found) < len(flags))
    for later in _retrainings_since(audit):
        held = later.findings.query("outcome == 'held' and kind != 'unsearched'")
        carried += _still_held(rows.among(later, held))
    return History(
        new_rows=np.flatnonzero(is_new),
        seen=both.loc[trimmed, "row"].to_numpy(),
        absent=absent,
        carried=tuple(carried),
        inherits=tuple(inherits),
    )


def _flags(audit: Audit) -> pd.DataFrame:
    """The rows that the search took out. A schema, a verdict or a threshold speaks for itself."""
    out = audit.findings[(audit.findings["outcome"] == "flagged") & ~audit.findings["in_model"]]
    if audit.summary["threshold"] is not None:
        return out[out["kind"] == CARRIED]
    return out[~out["kind"].isin(NEVER_FITTED)]


def _ancestors(audit: Audit) -> Iterator[Audit]:
    """The audit, and earlier ones whose flagged rows it did not see and so could not carry."""
    yield audit
    for place in audit.summary.get("inherits", ()):
        run_id, id = place.split("/")
        try:
            earlier = Audit(audit.store, audit.store.client.get_run(run_id), id)
            if len(earlier.findings):
                yield earlier
        except STORE_ERRORS as error:
            warnings.warn(
                f"The rows that audit {id} of run {run_id} flagged cannot be read, so any that "
                f"have come back are tested as new rows. The cause: {error}",
                stacklevel=2,
            )


def _retrainings_since(audit: Audit) -> Iterator[Audit]:
    """Later audits that held rows, newest first, and that also started from an approved model."""
    active = mlflow.active_run()
    experiments = {run.info.experiment_id for run in (audit.run, active) if run is not None}
    runs = every(
        audit.store.client.search_runs,
        experiment_ids=sorted(experiments),
        filter_string=f"attributes.start_time >= {audit.run.info.start_time}",
        run_view_type=mlflow.entities.ViewType.ALL,
    )
    for run in runs:
        ids = audit_ids(run)
        if len(ids) == 1 and not run.data.metrics.get("poisonguard.held"):
            continue
        for later in (Audit(audit.store, run, id) for id in ids):
            try:
                facts = later.summary
                binding = facts["approved_model"] and facts["threshold"] is None and facts["held"]
                if binding and facts["time"] >= audit.summary["time"] and len(later.findings):
                    yield later
            except STORE_ERRORS:
                if run.info.lifecycle_stage == "active":
                    raise


def _still_flagged(found: pd.DataFrame) -> Iterator[Finding]:
    """One finding for each rule, so that a source that is caught every week makes only one."""
    for where, part in found.groupby("where", sort=False):
        reason = f"{count_rows(len(part))} flagged for an approved model, and kept by nobody since."
        yield Finding(np.sort(part["row"]), CARRIED, "flagged", reason, where=str(where))


def _still_held(found: pd.DataFrame) -> Iterator[Finding]:
    for _, part in found.groupby("finding"):
        kind, reason, where = part.iloc[0][["kind", "reason", "where"]]
        reason = reason.removesuffix(UNANSWERED) + UNANSWERED
        yield Finding(np.sort(part["row"]), kind, "held", reason, where=where)
