"""Which engine analyses which model."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from poisonguard.influence.engine import Engine, Fit
from poisonguard.influence.refits import Refits

# Each engine's module, with the packages whose estimators it is offered. The first to accept wins.
# A module is imported only for such an estimator, so it may import an optional library.
ENGINES: dict[str, tuple[str, ...]] = {
    "svms": ("sklearn.svm",),
    "kernel_ridge": ("sklearn.kernel_ridge",),
    "neighbours": ("sklearn.neighbors",),
    "linear": ("sklearn.linear_model", "sklearn.svm", "sklearn.multiclass"),
    "forests": ("sklearn.tree", "sklearn.ensemble"),
    "boosting": ("sklearn.ensemble", "lightgbm", "xgboost"),
    "perceptrons": ("sklearn.neural_network",),
    "torch_modules": ("skorch", "poisonguard.influence.torch_modules"),
    "wrappers": ("sklearn.base",),
}


def choose(fit: Fit) -> Engine:
    """The fastest engine whose formula matches the model, or else real refits."""
    fitted = getattr(fit.model, "best_estimator_", fit.model)  # A search's tuning is held fixed.
    return formula(fit) or Refits(replace(fit, model=fitted))


def formula(fit: Fit) -> Engine | None:
    for module, packages in ENGINES.items():
        if comes_from(fit.model, packages):
            engine = import_module(f"poisonguard.influence.{module}").build(fit)
            if engine is not None:
                return engine
    return None


def comes_from(model: Any, packages: tuple[str, ...]) -> bool:
    return any(base.__module__.startswith(packages) for base in type(model).__mro__)
