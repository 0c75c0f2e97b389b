"""The gate: only the very model that a passing audit covers is registered."""

import getpass
import os
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import RestException

from poisonguard.errors import GateError, InputError
from poisonguard.report.policy import Policy, Tally
from poisonguard.tracking import compat
from poisonguard.tracking.gate.attestation import ATTESTATION_TAG, Cover, cover
from poisonguard.tracking.review.status import show_status
from poisonguard.tracking.review.verdicts import VerdictLog, tally, verdict_log
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import Store, UnreadableError, every, while_reachable
from poisonguard.tracking.store.locations import RUNS_URI, Location, locate, version_at
from poisonguard.tracking.store.registry import version_source, version_tags
from poisonguard.tracking.verdicts.recall import AUDIT_URI_TAG

OVERRIDE_TAG = "poisonguard.override"


@dataclass(frozen=True)
class Decision:
    """The gate's answer. `reasons` say why the model is blocked, each with the next step."""

    model_uri: str
    reasons: list[str]
    version: ModelVersion | None = None
    model: Location | None = None
    audit: Audit | None = None
    tally: Tally | None = None
    cover: Cover | None = None

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def caveat(self) -> str:
        """What the gate could not check, to follow another sentence."""
        said = self.cover.caveat if self.cover else ""
        if self.tally is None or not self.tally.uncompared:
            return said
        return (
            f"{said} Its rows could not be compared with {self.tally.uncompared:,} of the later "
            "Drop verdicts, since its audit lacks the values or columns that they refer to."
        )

    def __str__(self) -> str:
        audit = f"audit {self.audit.id} in run {self.audit.run_id}" if self.audit else ""
        if self.passed:
            return f"Passed: {self.model_uri} is covered by {audit}.{self.caveat}"
        return f"Blocked: {self.model_uri}. {' '.join(self.reasons)}" + f" See {audit}." * bool(
            audit
        )


def check_model(model_uri: str, policy: Policy | str | Path | None = None) -> Decision:
    """Whether a passing audit covers this very model. It registers nothing.

    A model that was not logged by `poisonguard.log_model` is loaded, once, to compare it with its
    run's audits. As with any loading of a model, that runs the code in it.
    """
    rules = as_policy(policy)
    if not isinstance(model_uri, str):
        raise InputError(f"Pass the logged model's .model_uri, not a {type(model_uri).__name__}.")
    return while_reachable(lambda: decide(Store(), model_uri, rules, may_load=True))


def register_model(
    model_uri: str,
    name: str,
    *,
    alias: str | None = None,
    policy: Policy | str | Path | None = None,
    override: str | None = None,
    tags: dict[str, Any] | None = None,
) -> ModelVersion:
    """Register the model as a new version of `name`. Raises GateError unless its audit passes.

    Parameters
    ----------
    model_uri : str
        A logged model or a registered version.
    name : str
        The registered model, which is created if need be.
    alias : str, default=None
        An alias to point at the new version.
    policy : Policy, str or Path, default=None
        What the audit must show, or a file that says so.
    override : str, default=None
        The reason for registering a blocked model all the same. It is recorded on the version,
        with who gave it, when, and what the gate objected to.
    tags : dict, default=None
        Further tags for the version.

    Returns
    -------
    ModelVersion
        The new version.

    Examples
    --------
    >>> import mlflow, poisonguard
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> _ = getfixture("store")  # An empty MLflow store.
    >>> guard = poisonguard.PoisonGuard(Ridge(), threshold=100).fit(*load_diabetes(return_X_y=True))
    >>> register_model(poisonguard.log_model(guard).model_uri, "diabetes").name
    'diabetes'
    """
    rules = as_policy(policy)
    return promote(check_model(model_uri, rules), rules, name, alias, override, tags)


def promote(
    decision: Decision,
    policy: Policy,
    name: str | None,
    alias: str | None,
    override: str | None,
    tags: dict[str, Any] | None = None,
) -> ModelVersion:
    """Act on the gate's decision. Without a `name`, the alias goes on the version it was about."""
    store = Store()
    if name is None and decision.version is None:
        raise InputError("An alias needs a version. Add --register NAME, or give models:/NAME/1.")
    tags = (tags or {}) | admit(decision, policy, override, current_user())
    try:
        if name is None and decision.version is not None:
            version = decision.version
            tag_version(store, version.name, version.version, tags)
        else:
            version = _create_version(decision, name, tags)
        if alias is not None:
            store.client.set_registered_model_alias(version.name, alias, version.version)
    except RestException as error:
        refusal = str(error.json.get("message"))
        if not refusal.startswith("Blocked: "):
            raise
        if override is None or not decision.passed:
            raise GateError(refusal) from error
        # The server's policy is stricter than ours, so the override is needed after all.
        return promote(replace(decision, reasons=[refusal]), policy, name, alias, override, tags)
    return version


def _create_version(decision: Decision, name: str | None, tags: dict[str, Any]) -> ModelVersion:
    model = decision.model
    source = decision.model_uri if model is None else version_source(model.uri, model.files)
    with compat.logging_paused():  # It prints "Successfully registered" too early.
        return mlflow.register_model(source, name, tags=version_tags(tags))


def decide(
    store: Store,
    model_uri: str,
    policy: Policy,
    may_load: bool,
    logs: dict[str, VerdictLog] | None = None,
) -> Decision:
    """`logs` keeps each experiment's verdicts for further decisions."""
    logs = {} if logs is None else logs
    model = audit = counts = found = None
    version = version_at(store, model_uri)  # Read once, since an alias can move meanwhile.
    try:
        model = _locate(store, version, model_uri)
        _check_active(store, model.run)
        found = cover(store, model, may_load)
        audit = found.audit
        _check_active(store, audit.run)
        id = audit.run.info.experiment_id
        log = logs[id] = logs.get(id) or _verdicts(store, id)
        show_status(store, id, log, audit, policy)
        audit.check_whole()
        counts = tally(audit, log)
        reasons = policy.objections(counts) + policy.objections_to(found.basis)
    except GateError as refusal:
        reasons = [str(refusal)]
    except UnreadableError as error:
        reasons = [f"Its audit cannot be read. {error} Restore the run's artifacts, or fit again."]
    return Decision(model_uri, reasons, version, model, audit, counts, found)


def _locate(store: Store, version: ModelVersion | None, uri: str) -> Location:
    """MLflow denies knowing a model whose experiment was deleted, but still shows its run."""
    try:
        return locate(store, version or uri)
    except InputError as error:
        if match := RUNS_URI.fullmatch(uri):
            query = f"attributes.run_id = '{match[1]}'"
        elif match := re.search(r"m-[0-9a-f]{32}", str(error)):
            query = f"tags.`{ATTESTATION_TAG}{match[0]}` != ''"
        else:
            raise
        gone = every(store.client.search_experiments, view_type=ViewType.DELETED_ONLY)
        ids = [experiment.experiment_id for experiment in gone]
        for run in store.client.search_runs(ids, query, ViewType.ALL, 1) if ids else ():
            _check_active(store, run)
        raise


def _check_active(store: Store, run: Run) -> None:
    if run.info.lifecycle_stage == "active":
        return
    experiment = store.client.get_experiment(run.info.experiment_id)
    what, how = f"run, {run.info.run_id},", f"runs restore --run-id {run.info.run_id}"
    if experiment.lifecycle_stage != "active":
        what = f"experiment, {experiment.name!r},"
        how = f"experiments restore --experiment-id {experiment.experiment_id}"
    raise GateError(f"Its {what} was deleted. Bring it back with `mlflow {how}`, or fit again.")


def _verdicts(store: Store, experiment_id: str) -> VerdictLog:
    try:
        return verdict_log(store, experiment_id)
    except UnreadableError as error:
        raise GateError(f"The verdicts cannot be read. {error}") from error


def admit(decision: Decision, policy: Policy, override: str | None, user: str) -> dict[str, str]:
    """The tags for the model's version. Raises GateError if it is blocked and not overridden."""
    audit = decision.audit
    tags = {} if audit is None else {AUDIT_URI_TAG: f"runs:/{audit.run_id}/{audit.folder}"}
    tags |= decision.cover.tags if decision.cover else {}
    if decision.passed:
        return tags
    if override is None:
        raise GateError(str(decision))
    if not policy.allow_override:
        raise GateError(f"{decision} The policy allows no override.")
    if not isinstance(override, str) or not override.strip():
        raise GateError(f"{decision} An override needs a reason in words.")
    return tags | {
        OVERRIDE_TAG: override,
        f"{OVERRIDE_TAG}.by": user,
        f"{OVERRIDE_TAG}.time": datetime.now(UTC).isoformat(timespec="seconds"),
        f"{OVERRIDE_TAG}.despite": " ".join(decision.reasons),
    }


def tag_version(store: Store, name: str, version: str, tags: dict[str, str]) -> None:
    for key, value in version_tags(tags).items():
        store.client.set_model_version_tag(name, version, key, value)


def as_policy(policy: Policy | str | Path | None) -> Policy:
    if policy is None or isinstance(policy, Policy):
        return policy or Policy()
    return Policy.read(policy)


def current_user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
