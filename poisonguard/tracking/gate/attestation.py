"""Which audit covers a logged model.

An audit holds the fingerprint of its model, but taking a fingerprint means loading the model. An
attestation records that this was done: a tag on the model's run that ties the hash of its files to
the audit. From then on the gate only hashes files, which is all that a server ever does.
"""

import hashlib
import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import mlflow
from mlflow.exceptions import MlflowException

from poisonguard.errors import GateError
from poisonguard.tracking.store.audit_format import FORMAT, Audit, audit_ids, parse
from poisonguard.tracking.store.client import Store, sha256
from poisonguard.tracking.store.locations import LOG_IT, Location

ATTESTATION_TAG = "poisonguard.model."
ADDED_BY_LOADING = {"registered_model_meta", "__pycache__"}
FLAVOURS = ("sklearn", "lightgbm", "xgboost", "catboost")

# The audited model itself; that inside a calibrator or threshold; or another, on a person's word.
Basis = Literal["verified", "holdout", "declared"]
VERSION_TAGS = {
    "holdout": {"poisonguard.holdout": "not audited"},
    "declared": {"poisonguard.training": "declared, not verified"},
}


@dataclass(frozen=True)
class Cover:
    """The audit that a model is judged by, and on what grounds."""

    audit: Audit
    basis: Basis

    @property
    def tags(self) -> dict[str, str]:
        """What the model's version must say of it."""
        return VERSION_TAGS.get(self.basis, {})

    @property
    def caveat(self) -> str:
        """The same in words, to follow another sentence."""
        said = self.tags.items()
        return "".join(f" Its {key.rpartition('.')[2]} is {what}." for key, what in said)


def covering_audit(store: Store, model: Location, may_load: bool) -> Audit:
    """The audit of this very model, whether it passes or not. Raises GateError if none is."""
    return cover(store, model, may_load).audit


def cover(store: Store, model: Location, may_load: bool) -> Cover:
    """`covering_audit`, with the grounds on which it covers the model."""
    if (attested := recorded(model)) is not None:
        with store.fetched(model.files) as folder:
            if _digest(folder) != attested.get("files"):
                raise GateError(f"Its files have changed since they were logged. {LOG_IT}")
        run = store.client.get_run(attested["run_id"])
        return Cover(Audit(store, run, attested["audit"]), attested["basis"])
    if not audit_ids(model.run):
        raise GateError(f"Its run, {model.run.info.run_id}, has no audit. {LOG_IT}")
    if not may_load:
        raise GateError(
            "Nothing ties it to an audit yet, and the server does not load models to find out. "
            f"Run `poisonguard gate {model.uri}` first, or log it with poisonguard.log_model."
        )
    with store.fetched(model.files) as folder:
        files = _digest(folder)
        found = _cover_of(*load(folder), store, model)
    try:
        _record(store, model, found, files)
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":  # A reader still gets the answer.
            raise
    return found


def recorded(model: Location) -> dict[str, Any] | None:
    """The model's attestation, if it has one. Those of format 1 name no basis."""
    tag = model.run.data.tags.get(ATTESTATION_TAG + model.key)
    return (
        None
        if tag is None
        else {"basis": "verified"} | parse(tag, f"The attestation on {model.uri}")
    )


def basis_of(marks: dict[str, Basis], covers: list[str]) -> Basis | None:
    """The grounds on which an audit with these `covers` covers a model with these fingerprints."""
    return next((basis for mark, basis in marks.items() if mark in covers), None)


def attest_files(store: Store, model: Location, audit: Audit, basis: Basis) -> None:
    """Tie the files, as they are now, to the audit. The caller answers for the grounds."""
    with store.fetched(model.files) as folder:
        _record(store, model, Cover(audit, basis), _digest(folder))


def _record(store: Store, model: Location, found: Cover, files: str) -> None:
    audit = {"run_id": found.audit.run_id, "audit": found.audit.id, "basis": found.basis}
    value = json.dumps({"format": FORMAT, "files": files, **audit})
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


def load(folder: Path) -> tuple[Any, str]:
    """The model and its flavour, provided that serving the folder would use that and no other."""
    try:
        flavours = dict(mlflow.models.Model.load(str(folder)).flavors)
        served = flavours.pop("python_function", {})
        name, saved = next(iter(flavours.items()), (None, {}))
        if len(flavours) != 1 or name not in FLAVOURS or not _serves(served, name, saved):
            raise GateError(
                "It is not a plain scikit-learn model, nor one of LightGBM, XGBoost or CatBoost. "
                f"{LOG_IT} If it was trained elsewhere on cleaned rows, call poisonguard.attest."
            )
        return import_module(f"mlflow.{name}").load_model(str(folder)), name
    except GateError:
        raise
    except Exception as error:  # Loading runs any library's code, and each has its own errors.
        raise GateError(
            f"It cannot be loaded here to compare it with an audit ({error}). "
            "Log it with poisonguard.log_model, which needs no loading."
        ) from error


def _serves(served: dict[str, Any], name: str, saved: dict[str, Any]) -> bool:
    files = (saved["pickled_model"], None) if name == "sklearn" else (None, saved["data"])
    return (
        served.get("loader_module") == f"mlflow.{name}"
        and (served.get("model_path"), served.get("data")) == files
        and Path(str(files[0] or files[1])).parent == Path()  # A folder could hold another MLmodel.
    )


def _cover_of(loaded: Any, flavour: str, store: Store, model: Location) -> Cover:
    """Of audits that cover the same model, a guard's own decides, or else the newest."""
    from poisonguard.tracking.gate.fingerprint import marks
    from poisonguard.tracking.guarded import guard_in

    own = getattr(guard_in(loaded), "_audit", {}).get("id")
    found = marks(loaded, native=flavour != "sklearn")
    for id in sorted(audit_ids(model.run), key=lambda id: id != own):
        audit = Audit(store, model.run, id)
        if (basis := basis_of(found, audit.summary["covers"])) is not None:
            return Cover(audit, basis)
    raise GateError(
        "No audit in its run covers it: it is another model, or it was refitted or altered after "
        f"the audit. {LOG_IT}"
    )
