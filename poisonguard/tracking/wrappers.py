"""The guard inside Pipelines and searches, and the plain model inside the guard."""

import copy
import inspect
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline

import poisonguard
from poisonguard.errors import InputError

if TYPE_CHECKING:
    from poisonguard.guard import PoisonGuard


def guard_in(model: Any) -> "PoisonGuard | None":
    """The guard that makes the model's predictions, if one does."""
    while model is not None and not isinstance(model, poisonguard.PoisonGuard):
        model = _inner(model)
    return model


def fitted_guard_in(model: Any) -> "PoisonGuard":
    guard = guard_in(model)
    if guard is None or not hasattr(guard, "report_"):
        raise InputError(
            f"This {type(model).__name__} is not a fitted PoisonGuard, nor a Pipeline or search "
            "that ends in one. Pass the guard itself after its fit, not its estimator_."
        )
    return guard


def unguarded(model: Any) -> Any:
    """The model with the guard's cleaned estimator in its place. It loads without poisonguard."""
    if isinstance(model, poisonguard.PoisonGuard):
        return model.estimator_
    if not isinstance(model, Pipeline):
        return unguarded(_inner(model))
    pipeline = copy.copy(model)
    pipeline.steps = [*model.steps[:-1], (model.steps[-1][0], unguarded(_inner(model)))]
    return pipeline


def steps(model: Any) -> list[Any]:
    """What the input passes through on its way to a prediction, without guards and searches."""
    inner = _inner(model)
    if inner is None:
        return [model]
    earlier = [step for _, step in model.steps[:-1]] if isinstance(model, Pipeline) else []
    return earlier + steps(inner)


def pipeline_fitting(guard: "PoisonGuard") -> Pipeline | None:
    """The outermost Pipeline that is now fitting the guard as its last step, after other steps.

    A step is never told which Pipeline it is in, so this looks up the call stack. Without it an
    audit could not cover the earlier steps, and they could be swapped or refitted unseen.
    """
    found, frame = None, inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "fit" else None
        if isinstance(caller, Pipeline) and len(caller.steps) > 1 and guard_in(caller) is guard:
            found = caller
        frame = frame.f_back
    return found


def _inner(model: Any) -> Any:
    """The estimator that a wrapper hands its predictions to, or None."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, poisonguard.PoisonGuard):
        return getattr(model, "estimator_", None)
    is_search = type(model).__module__.startswith("sklearn.model_selection")
    return getattr(model, "best_estimator_", None) if is_search else None
