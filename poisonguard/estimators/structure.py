"""The one walk from a Pipeline, a search or a target transform down to the model inside it."""

from typing import Any, Literal

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

# "meta" is any other holder of one estimator that sees all the rows, such as a calibrator.
Wrapper = Literal["pipeline", "search", "target", "guard", "meta"]

SINGLE: tuple[Wrapper, ...] = ("pipeline", "search", "target")  # Once fitted, they hold one model.


class Guard:
    """The base of `PoisonGuard`, by which the layers below it recognise one."""


def wrapper_kind(model: Any) -> Wrapper | None:
    """How the model holds another, or None if it is a model in its own right."""
    if isinstance(model, Pipeline):
        return "pipeline"
    if isinstance(model, Guard):
        return "guard"
    if isinstance(model, TransformedTargetRegressor):
        return "target"
    if getattr(model, "estimator", None) is None or hasattr(model, "n_estimators"):
        return None  # An ensemble's members may each see only a few of the rows.
    is_search = hasattr(model, "best_estimator_") or {"refit", "error_score"} <= vars(model).keys()
    return "search" if is_search else "meta"


def inner(model: Any) -> Any:
    """The estimator that a wrapper holds: the fitted one, if there is one."""
    kind = wrapper_kind(model)
    if kind == "pipeline":
        return model.steps[-1][1]
    if kind == "target":
        return getattr(model, "regressor_", model.regressor)
    fitted = "best_estimator_" if kind == "search" else "estimator_"
    return getattr(model, fitted, model.estimator) if kind else None


def walk(model: Any, through: tuple[Wrapper, ...] = SINGLE) -> list[Any]:
    """The model, the one inside it, and so on through these kinds of wrapper.

    >>> from sklearn.linear_model import Ridge
    >>> model = TransformedTargetRegressor(Pipeline([("ridge", Ridge())]))
    >>> [type(each).__name__ for each in walk(model)]
    ['TransformedTargetRegressor', 'Pipeline', 'Ridge']
    """
    held = inner(model) if wrapper_kind(model) in through else None
    return [model] if held is None else [model, *walk(held, through)]


def final(model: Any, through: tuple[Wrapper, ...] = SINGLE) -> Any:
    """The innermost model."""
    return walk(model, through)[-1]


def pipelines(model: Any, through: tuple[Wrapper, ...] = SINGLE) -> list[Pipeline]:
    """The Pipelines on the way to the innermost model, outermost first."""
    return [each for each in walk(model, through) if isinstance(each, Pipeline)]


def preprocessing(model: Any) -> Pipeline | None:
    """The fitted steps that turn a row into what the innermost model sees."""
    steps = [step for each in pipelines(model) for _, step in each.steps[:-1]]
    named = [(str(place), step) for place, step in enumerate(steps) if hasattr(step, "transform")]
    return Pipeline(named) if named else None


def library(model: Any) -> str:
    """The top-level package that defines the model's own class. A user's subclass is not in it."""
    return type(model).__module__.partition(".")[0]


def comes_from(model: Any, packages: tuple[str, ...]) -> bool:
    """Whether the model's class, or a base of it, is from one of these packages.

    Unlike `isinstance`, this needs no import of a package that is optional or slow to load.
    """
    return any(base.__module__.startswith(packages) for base in type(model).__mro__)
