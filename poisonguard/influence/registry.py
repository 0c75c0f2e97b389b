"""Which engine analyses which model."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from poisonguard.estimators.fitting import refittable
from poisonguard.estimators.structure import comes_from, final
from poisonguard.influence.engine import Engine, Fit
from poisonguard.influence.refit import Refits

TORCH = "neural.torch_estimators"
# Each engine's module, with the packages whose estimators it is offered. The first to accept wins.
# A module is imported only for such an estimator, so it may import an optional library.
ENGINES: dict[str, tuple[str, ...]] = {
    "svm.engine": ("sklearn.svm",),
    "kernel_ridge": ("sklearn.kernel_ridge",),
    "neighbours": ("sklearn.neighbors",),
    "linear.engine": ("sklearn.linear_model", "sklearn.svm", "sklearn.multiclass"),
    "trees.forest": ("sklearn.tree", "sklearn.ensemble"),
    "trees.boosting": ("sklearn.ensemble", "lightgbm", "xgboost", "catboost"),
    "neural.mlp": ("sklearn.neural_network",),
    TORCH: ("skorch",),
    "meta.ensembles": ("sklearn.ensemble", "sklearn.calibration"),
    "meta.engine": ("sklearn.base",),
}


def choose(fit: Fit) -> Engine:
    """The fastest engine whose formula matches the model, or else real refits."""
    if not refittable(fit.model):
        return engine_module(TORCH).build(fit)
    fitted = final(fit.model, ("search",))  # A search's tuning is held fixed.
    return formula(fit) or Refits(replace(fit, model=fitted))


def formula(fit: Fit) -> Engine | None:
    for module, packages in ENGINES.items():
        if comes_from(fit.model, packages):
            engine = engine_module(module).build(fit)
            if engine is not None:
                return engine
    return None


def engine_module(name: str) -> Any:
    return import_module(f"poisonguard.influence.{name}")
