"""The registered versions that were trained on rows with a Drop verdict."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd
from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion

from poisonguard.errors import GateError, InputError
from poisonguard.findings import count_rows
from poisonguard.tracking.gate.attestation import recorded
from poisonguard.tracking.store.audit_format import Audit, audit_ids
from poisonguard.tracking.store.client import STORE_ERRORS, Store, every
from poisonguard.tracking.store.locations import locate
from poisonguard.tracking.store.registry import version_tags
from poisonguard.tracking.verdicts.matching import VerdictLog, dropped_in_model, uncompared

RECALLED_TAG = "poisonguard.recalled"
AUDIT_URI_TAG = "poisonguard.audit"  # On a version that the gate admitted.
RUNS_PER_SEARCH = 100


@dataclass(frozen=True)
class Recall:
    """`found` are versions, with how many of the newly dropped rows each was trained on."""

    found: list[tuple[ModelVersion, int]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # What could not be checked or tagged.


def recall(store: Store, experiment_id: str, log: VerdictLog, since: int) -> Recall:
    """Tag the experiment's versions anew, after the verdicts from number `since` on."""
    result = Recall()
    only_keeps = all(entry.keep and not entry.withdraws for entry in log.verdicts[since:])
    if all(entry.keep for entry in log.verdicts):
        return result
    try:
        versions = list(_versions(store, experiment_id))
    except STORE_ERRORS as error:
        return Recall(problems=[f"The registry could not be searched: {error}"])
    for version in versions:
        if only_keeps and _key(RECALLED_TAG) not in version.tags:
            continue
        name = f"{version.name} version {version.version}"
        try:
            audit = _audit_of(store, version)
            if audit is None or audit.run.info.experiment_id != experiment_id:
                continue
            match = log.match(audit)
            dropped = dropped_in_model(audit, match.rows)
            if newly := int((dropped["verdict"] >= since).sum()):
                result.found.append((version, newly))
            elif any(number >= since for number in uncompared(audit, log, match)):
                result.problems.append(f"{name} could not be checked: its audit lacks the values.")
            _mark(store, version, log, dropped)
        except (*STORE_ERRORS, GateError, InputError) as error:
            result.problems.append(f"{name} could not be checked or tagged: {error}")
    return result


def mark(store: Store, version: ModelVersion, audit: Audit, log: VerdictLog) -> None:
    """Bring one version's tag up to date, if the user may."""
    with suppress(*STORE_ERRORS):
        _mark(store, version, log, dropped_in_model(audit, log.on(audit)))


def _mark(store: Store, version: ModelVersion, log: VerdictLog, dropped: pd.DataFrame) -> None:
    key, client = _key(RECALLED_TAG), store.client
    if dropped.empty:
        if key in version.tags:
            client.delete_model_version_tag(version.name, version.version, key)
        return
    last = log.verdicts[dropped["verdict"].max()]
    text = (
        f"Trained on {count_rows(len(dropped))} with a Drop verdict, last by {last.author} on "
        f"{last.time[:10]}. {last.reason[:1000]}"
    ).strip()
    if version.tags.get(key) != text:
        client.set_model_version_tag(version.name, version.version, key, text)


def _versions(store: Store, experiment_id: str) -> Iterator[ModelVersion]:
    """Those that name a run of the experiment, or no run at all."""
    versions = list(every(store.client.search_model_versions))
    named = [{*_named_audit(version)[:1], version.run_id} - {None, ""} for version in versions]
    ids = sorted(str(id) for id in set().union(*named) if str(id).isalnum())
    ours: set[str] = set()
    for start in range(0, len(ids), RUNS_PER_SEARCH):
        listed = ", ".join(f"'{id}'" for id in ids[start : start + RUNS_PER_SEARCH])
        runs = store.client.search_runs([experiment_id], f"run_id IN ({listed})", ViewType.ALL)
        ours.update(run.info.run_id for run in runs)
    chosen = (
        version for version, runs in zip(versions, named, strict=True) if not runs or runs & ours
    )
    yield from sorted(chosen, key=lambda version: (version.name, int(version.version)))


def _audit_of(store: Store, version: ModelVersion) -> Audit | None:
    """No file is hashed or loaded for this: where in doubt, its run's newest audit is taken."""
    if named := _named_audit(version):
        return Audit(store, store.client.get_run(named[0]), named[1])
    try:
        model = locate(store, version)
    except GateError:  # No run logged it.
        return None
    if attested := recorded(model):
        return Audit(store, store.client.get_run(attested["run_id"]), attested["audit"])
    return newest_audit(store, model.run)


def newest_audit(store: Store, run: Run) -> Audit | None:
    return next((Audit(store, run, id) for id in audit_ids(run)), None)


def _named_audit(version: ModelVersion) -> tuple[str, ...]:
    found = re.fullmatch(
        r"runs:/(\w+)/poisonguard/audit-([\w-]+)", version.tags.get(_key(AUDIT_URI_TAG), "")
    )
    return found.groups() if found else ()


def _key(tag: str) -> str:
    return next(iter(version_tags({tag: ""})))
