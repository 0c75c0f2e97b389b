"""The guard inside Pipelines and searches, and the plain model inside the guard."""

import copy
import inspect
from typing import Any, NotRequired, TypedDict
from weakref import WeakValueDictionary

from sklearn.pipeline import Pipeline

from poisonguard.errors import InputError
from poisonguard.estimators.structure import Guard, inner, library, walk, wrapper_kind
from poisonguard.tracking.gate.holdout import layers, with_core
from poisonguard.tracking.interface import Interface

# The guards in this process by the id of their `estimator_`, for a calibrator that holds only that.
GUARDS: WeakValueDictionary[int, Any] = WeakValueDictionary()


class AuditLink(TypedDict):
    """What ties a fitted guard to its audit. As a dict, it adds no class to a saved guard."""

    covers: list[str]  # Fingerprints of the models that the audit is about.
    transformed: bool  # Whether earlier Pipeline steps changed the rows before the guard saw them.
    run_id: str | None
    id: str | None  # Of the audit in that run, once it is logged.
    interfaces: NotRequired[dict[str, Interface]]  # By fingerprint. Format 1 has none.


def audit_link(guard: Any) -> AuditLink:
    return guard._audit


def guard_in(model: Any) -> Any:
    """The guard that makes the model's predictions, or None."""
    core = layers(model)[-1]
    if core is not model and getattr(GUARDS.get(id(core)), "estimator_", None) is core:
        return GUARDS[id(core)]
    return next((each for each in _chain(core) if isinstance(each, Guard)), None)


def fitted_guard_in(model: Any) -> Any:
    guard = guard_in(model)
    if guard is None or not hasattr(guard, "report_"):
        raise InputError(
            f"This {type(model).__name__} is not a fitted PoisonGuard, nor a Pipeline or search "
            "that ends in one, nor a calibrator or threshold around a frozen one. Pass the guard "
            "itself after its fit, not its estimator_."
        )
    return guard


def unguarded(model: Any) -> Any:
    """The model with the guard's cleaned estimator in its place. It loads without poisonguard."""
    return with_core(model, lambda core: core if guard_in(core) is None else _unguarded(core))


def _unguarded(model: Any) -> Any:
    if isinstance(model, Guard):
        return inner(model)
    if not isinstance(model, Pipeline):
        return _unguarded(inner(model))
    pipeline = copy.copy(model)
    pipeline.steps = [*model.steps[:-1], (model.steps[-1][0], _unguarded(inner(model)))]
    return pipeline


def steps(model: Any) -> list[Any]:
    """What the input passes through on its way to a prediction, without guards and searches."""
    *wrappers, last = _chain(model)
    earlier = [each.steps[:-1] for each in wrappers if isinstance(each, Pipeline)]
    return [step for part in earlier for _, step in part] + [last]


def pipeline_fitting(guard: Any) -> tuple[Pipeline, Any] | None:
    """The outermost Pipeline that is now fitting the guard after other steps, and its X.

    A step is never told which Pipeline it is in, so this looks up the call stack. Without it an
    audit could not cover the earlier steps, and they could be swapped or refitted unseen.
    """
    found, frame = None, inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "fit" else None
        if isinstance(caller, Pipeline) and len(caller.steps) > 1 and guard_in(caller) is guard:
            found = caller, frame.f_locals.get("X")
        frame = frame.f_back
    return found


def _chain(model: Any) -> list[Any]:
    """The model and those that it hands its predictions to, unchanged."""
    chain = walk(model, ("pipeline", "search", "guard"))
    for place, each in enumerate(chain):
        if wrapper_kind(each) == "search" and library(each) != "sklearn":
            return chain[: place + 1]  # Anyone else's search may predict in its own way.
    return chain
