"""Logging the plain cleaned model, tied to its audit."""

import warnings
from importlib.metadata import packages_distributions, version
from typing import Any

import mlflow.sklearn
import numpy as np
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types import ColSpec, Schema, TensorSpec

from poisonguard.tracking import compat
from poisonguard.tracking.gate.attestation import attest_files, basis_of
from poisonguard.tracking.gate.decision import register_model
from poisonguard.tracking.gate.fingerprint import fingerprint, marks, packages
from poisonguard.tracking.guarded import audit_link, fitted_guard_in, unguarded
from poisonguard.tracking.interface import Interface
from poisonguard.tracking.log.audit import log_audit, run_for
from poisonguard.tracking.store.locations import locate

# Each module that any scikit-learn model may need, and the package that provides it.
BASE_PACKAGES = {"sklearn": "scikit-learn", "numpy": "numpy", "scipy": "scipy", "pandas": "pandas"}
SCORES = ("float64", (-1, -1))  # What `predict_proba` and its like give.


def log_model(model: Any, name: str = "model", **options: Any) -> ModelInfo:
    """Log the cleaned model of a fitted guard, tied to its audit.

    The guard itself is left out, so the model loads without poisonguard. The audit is logged too
    if it has not been.

    Parameters
    ----------
    model : estimator
        A fitted `PoisonGuard`, or a Pipeline or search that ends in one. It may be frozen inside a
        calibrator or a decision threshold, and so may its `estimator_`.
    name : str, default="model"
        The logged model's name.
    **options
        For `mlflow.sklearn.log_model`. `registered_model_name` goes through the gate. `signature`
        is by default that of the training rows, and `signature=False` writes none.

    Returns
    -------
    mlflow.models.model.ModelInfo
        Its `model_uri` is what `register_model` takes.

    Examples
    --------
    >>> import mlflow, poisonguard
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> with mlflow.start_run():
    ...     logged = log_model(poisonguard.PoisonGuard(Ridge()).fit(X, y))
    >>> logged.signature.inputs.input_names()[:3]
    ['age', 'sex', 'bmi']
    >>> type(mlflow.sklearn.load_model(logged.model_uri)).__name__
    'Ridge'
    """
    guard = fitted_guard_in(model)
    plain, link = unguarded(model), audit_link(guard)
    registered_name = options.pop("registered_model_name", None)
    options = _format(plain, options.get("serialization_format")) | options
    if "conda_env" not in options and "pip_requirements" not in options:
        extra = options.pop("extra_pip_requirements", None) or []
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        options["pip_requirements"] = [*_requirements(plain, options), *extra]
    found = marks(plain)
    basis = basis_of(found, link["covers"])
    noted = next((each for mark, each in link.get("interfaces", {}).items() if mark in found), None)
    if noted and options.get("signature") is None and options.get("input_example") is None:
        options["signature"] = _signature(noted, options.get("pyfunc_predict_fn", "predict"))
    audit = log_audit(guard)
    with run_for(guard):
        info = mlflow.sklearn.log_model(plain, name=name, **options)
        if basis is not None:
            attest_files(audit.store, locate(audit.store, info.model_uri), audit, basis)
    if basis is None:
        warnings.warn(
            "The gate will block this model, since it is not the one that was audited: it was "
            "altered, refitted or put in a Pipeline after the guard's fit. Fit it as a whole.",
            stacklevel=2,
        )
    if registered_name is not None:
        info.registered_model_version = register_model(info.model_uri, registered_name).version
    return info


def _signature(given: Interface, method: str) -> ModelSignature:
    inputs, output = None, given["output"]
    if given["columns"] is not None:
        inputs = Schema([ColSpec(kind, name) for name, kind in given["columns"].items()])
    elif given["tensor"] is not None:
        inputs = _tensor(*given["tensor"])
    return ModelSignature(inputs, _tensor(*(output if method == "predict" else SCORES)))


def _tensor(dtype: str, shape: tuple[int, ...]) -> Schema:
    return Schema([TensorSpec(np.dtype(dtype), shape)])


def _format(model: Any, chosen: str | None) -> dict[str, Any]:
    """skops, which runs no code on loading, wherever it brings the very same model back."""
    if (wanted := chosen or compat.default_format()) != "skops":
        return {"serialization_format": wanted}
    import skops.io

    try:
        saved = skops.io.dumps(model)
        trusted = skops.io.get_untrusted_types(data=saved)
        is_whole = fingerprint(skops.io.loads(saved, trusted=trusted)) == fingerprint(model)
    except Exception:  # noqa: BLE001 (Whatever stops skops, cloudpickle is next.)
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
