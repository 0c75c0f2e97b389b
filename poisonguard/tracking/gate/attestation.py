"""Which audit covers a logged model.

An audit holds the fingerprint of its model, but taking a fingerprint means loading the model. An
attestation records that this was done: a tag on the model's run that ties the hash of its files to
the audit. From then on the gate only hashes files, which is all that a server ever does.
"""

import hashlib
import json
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import mlflow
from mlflow.exceptions import MlflowException
from yaml import YAMLError

from poisonguard.errors import GateError
from poisonguard.tracking.store.audit_format import FORMAT, Audit, audit_ids, parse
from poisonguard.tracking.store.client import Store, sha256
from poisonguard.tracking.store.locations import LOG_IT, Location

ATTESTATION_TAG = "poisonguard.model."
ADDED_BY_LOADING = {"registered_model_meta", "__pycache__"}
LOAD_ERRORS = (
    *(MlflowException, OSError, YAMLError, BadZipFile, UnpicklingError, EOFError),
    *(ImportError, AttributeError, LookupError, TypeError, ValueError),
)


def covering_audit(store: Store, model: Location, may_load: bool) -> Audit:
    """The audit of this very model, whether it passes or not. Raises GateError if none is."""
    if (tag := model.run.data.tags.get(ATTESTATION_TAG + model.key)) is not None:
        attested = parse(tag, f"The attestation on {model.uri}")
        with store.fetched(model.files) as folder:
            if _digest(folder) != attested.get("files"):
                raise GateError(f"Its files have changed since they were logged. {LOG_IT}")
        return Audit(store, store.client.get_run(attested["run_id"]), attested["audit"])
    if not audit_ids(model.run):
        raise GateError(f"Its run, {model.run.info.run_id}, has no audit. {LOG_IT}")
    if not may_load:
        raise GateError(
            "Nothing ties it to an audit yet, and the server does not load models to find out. "
            f"Run `poisonguard gate {model.uri}` first, or log it with poisonguard.log_model."
        )
    with store.fetched(model.files) as folder:
        files = _digest(folder)
        audit = _audit_of(_load(folder), store, model)
    try:
        _record(store, model, audit, files)
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":  # A reader still gets the answer.
            raise
    return audit


def attest_files(store: Store, model: Location, audit: Audit) -> None:
    """Tie the files to the audit. The caller has just saved them from the model that it covers."""
    with store.fetched(model.files) as folder:
        _record(store, model, audit, _digest(folder))


def _record(store: Store, model: Location, audit: Audit, files: str) -> None:
    value = json.dumps(
        {"format": FORMAT, "files": files, "run_id": audit.run_id, "audit": audit.id}
    )
    store.client.set_tag(
        model.run.info.run_id, ATTESTATION_TAG + model.key, value, synchronous=True
    )


def _digest(folder: Path) -> str:
    paths = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    files = {
        name.as_posix(): sha256(path)
        for name, path in paths.items()
        if ADDED_BY_LOADING.isdisjoint(name.parts)
    }
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


def _load(folder: Path) -> Any:
    """The scikit-learn model, provided that serving the folder would use that and nothing else."""
    try:
        flavors = dict(mlflow.models.Model.load(str(folder)).flavors)
        saved, served = flavors.pop("sklearn", None), flavors.pop("python_function", {})
        loader = (served.get("loader_module"), served.get("model_path"), served.get("data"))
        if flavors or not saved or loader != ("mlflow.sklearn", saved["pickled_model"], None):
            raise GateError(f"It is not a plain scikit-learn model. {LOG_IT}")
        return mlflow.sklearn.load_model(str(folder))
    except LOAD_ERRORS as error:
        raise GateError(
            f"It cannot be loaded here to compare it with an audit ({error}). "
            "Log it with poisonguard.log_model, which needs no loading."
        ) from error


def _audit_of(loaded: Any, store: Store, model: Location) -> Audit:
    """Of audits that cover the same model, a guard's own decides, or else the newest."""
    from poisonguard.tracking.gate.fingerprint import fingerprint
    from poisonguard.tracking.guarded import guard_in

    own, mark = getattr(guard_in(loaded), "_audit", {}).get("id"), fingerprint(loaded)
    for id in sorted(audit_ids(model.run), key=lambda id: id != own):
        if mark in (audit := Audit(store, model.run, id)).summary["covers"]:
            return audit
    raise GateError(
        "No audit in its run covers it: it is another model, or it was refitted or altered after "
        f"the audit. {LOG_IT}"
    )
