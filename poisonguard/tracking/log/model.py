"""Logging the plain cleaned model, tied to its audit."""

import warnings
from importlib.metadata import packages_distributions, version
from typing import Any

import mlflow.sklearn
from mlflow.models.model import ModelInfo

from poisonguard.tracking.gate.attestation import LOAD_ERRORS, attest_files
from poisonguard.tracking.gate.decision import register_model
from poisonguard.tracking.gate.fingerprint import fingerprint, packages
from poisonguard.tracking.guarded import audit_link, fitted_guard_in, unguarded
from poisonguard.tracking.log.audit import log_audit, run_for
from poisonguard.tracking.store.locations import locate

# Each module that any scikit-learn model may need, and the package that provides it.
BASE_PACKAGES = {"sklearn": "scikit-learn", "numpy": "numpy", "scipy": "scipy", "pandas": "pandas"}


def log_model(model: Any, name: str = "model", **options: Any) -> ModelInfo:
    """Log the cleaned model of a fitted guard, or of the Pipeline or search that ends in one.

    The guard itself is left out, so the model loads without poisonguard. The audit is logged too
    if it has not been. `options` go to `mlflow.sklearn.log_model`, except that
    `registered_model_name` goes through the gate.
    """
    guard = fitted_guard_in(model)
    plain = unguarded(model)
    registered_name = options.pop("registered_model_name", None)
    options = _format(plain, options.get("serialization_format")) | options
    if "conda_env" not in options and "pip_requirements" not in options:
        extra = options.pop("extra_pip_requirements", None) or []
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        options["pip_requirements"] = [*_requirements(plain, options), *extra]
    is_covered = fingerprint(plain) in audit_link(guard)["covers"]
    audit = log_audit(guard)
    with run_for(guard):
        info = mlflow.sklearn.log_model(plain, name=name, **options)
        if is_covered:
            attest_files(audit.store, locate(audit.store, info.model_uri), audit)
    if not is_covered:
        warnings.warn(
            "The gate will block this model, since it is not the one that was audited: it was "
            "altered, refitted or put in a Pipeline after the guard's fit. Fit it as a whole.",
            stacklevel=2,
        )
    if registered_name is not None:
        info.registered_model_version = register_model(info.model_uri, registered_name).version
    return info


def _format(model: Any, chosen: str | None) -> dict[str, Any]:
    """skops, which runs no code on loading, wherever it brings the very same model back."""
    if chosen not in (None, "skops"):
        return {"serialization_format": chosen}
    import skops.io
    from skops.io.exceptions import UnsupportedTypeException

    try:
        saved = skops.io.dumps(model)
        trusted = skops.io.get_untrusted_types(data=saved)
        is_whole = fingerprint(skops.io.loads(saved, trusted=trusted)) == fingerprint(model)
    except (UnsupportedTypeException, RecursionError, *LOAD_ERRORS):
        return {"serialization_format": "cloudpickle"}
    if chosen or (is_whole and not any(name.startswith("__main__.") for name in trusted)):
        return {"serialization_format": "skops", "skops_trusted_types": trusted}
    return {"serialization_format": "cloudpickle"}


def _requirements(model: Any, options: dict[str, Any]) -> list[str]:
    """The packages whose classes are in the model. MLflow's own inference takes seconds."""
    names = {*BASE_PACKAGES.values(), options["serialization_format"]} - {"pickle"}
    if others := packages(model) - set(BASE_PACKAGES):
        providers = packages_distributions()
        names.update(name for module in others for name in providers.get(module, ()))
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names)]
