"""What LightGBM, XGBoost and CatBoost need in order to be fitted many times."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from copy import deepcopy
from typing import Any

from poisonguard.data.fit_params import bare
from poisonguard.estimators.structure import comes_from

LIBRARIES = ("lightgbm", "xgboost", "catboost")
STOPPERS = ("early_stopping", "n_iter_no_change", "callbacks")  # They need an evaluation set.
ROUNDS = {"num_iterations", "num_boost_round", "num_round", "num_trees"}  # LightGBM's other names.
# Their errors derive from none of the usual kinds, but for XGBoost's.
ERRORS = {"lightgbm.basic": "LightGBMError", "catboost": "CatBoostError"}


def held_by(estimator: Any) -> list[Any]:
    """The boosters among the estimator and its parts."""
    parts = (estimator, *estimator.get_params().values())
    return [part for part in parts if hasattr(part, "fit") and comes_from(part, LIBRARIES)]


def errors() -> tuple[type[Exception], ...]:
    """What a failed fit raises, in the libraries that are in use."""
    return tuple(getattr(sys.modules[at], name) for at, name in ERRORS.items() if at in sys.modules)


def stopped_at(model: Any) -> int | None:
    """How many rounds a booster predicts with, if an evaluation set chose that number."""
    if comes_from(model, ("lightgbm",)):
        return model.best_iteration_ or None
    is_stopped = comes_from(model, ("xgboost",)) and hasattr(model, "best_iteration")
    return model.best_iteration + 1 if is_stopped else None


def stop_at(model: Any, rounds: int) -> None:
    """Make a LightGBM or XGBoost model train for this many rounds, with no evaluation set."""
    settings = model.get_params()
    stoppers = [name for name in settings if name.startswith(STOPPERS)]
    model.set_params(n_estimators=rounds, **dict.fromkeys(stoppers))
    for name in settings.keys() & ROUNDS:
        model.set_params(**{name: rounds})


@contextmanager
def fitting(estimator: Any, params: dict[str, Any], trial: bool) -> Iterator[None]:
    """Around one fit. A trial gets its own copy of the callbacks in `params`, and prints nothing.

    XGBoost's callbacks are settings and remember a fit, so the model is left with unused ones.
    """
    if trial:
        params |= {name: deepcopy(v) for name, v in params.items() if bare(name) == "callbacks"}
    held = held_by(estimator)
    unused = [(each, deepcopy(each.callbacks)) for each in held if getattr(each, "callbacks", None)]
    is_main = threading.current_thread() is threading.main_thread()
    with redirect_stdout(_OtherThreads()) if trial and held and is_main else nullcontext():  # type: ignore
        yield
    for booster, callbacks in unused:
        booster.callbacks = callbacks


class _OtherThreads:
    """Standard output, less what the main thread writes."""

    def __init__(self) -> None:
        self.stream = sys.stdout

    def write(self, text: str) -> int:
        is_main = threading.current_thread() is threading.main_thread()
        return len(text) if is_main else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
