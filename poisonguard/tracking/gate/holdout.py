"""Calibrators and decision thresholds that were fitted around a frozen, audited model."""

from collections.abc import Callable
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from poisonguard.estimators.structure import library

WRAPPERS = (
    *(CalibratedClassifierCV, FixedThresholdClassifier, TunedThresholdClassifierCV),
    FrozenEstimator,
)


def layers(model: Any) -> list[Any]:
    """The model, and each one inside such wrappers that all its predictions come from."""
    held = _held(model)
    is_one = bool(held) and all(each is held[0] for each in held)
    return [model, *layers(held[0])] if is_one else [model]


def with_core(model: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the wrappers around `change` of the innermost model."""
    if len(layers(model)) == 1:
        return change(model)
    inner = _held(model)[0]
    replaced = with_core(inner, change)

    def rebuilt(holder: Any) -> Any:
        new = object.__new__(type(holder))  # `copy` would ask a FrozenEstimator's model instead.
        vars(new).update({k: replaced if v is inner else v for k, v in vars(holder).items()})
        return new

    outer = rebuilt(model)
    if type(model) is CalibratedClassifierCV:
        outer.calibrated_classifiers_ = list(map(rebuilt, model.calibrated_classifiers_))
    return outer


def _held(model: Any) -> list[Any]:
    """Nothing unless it is scikit-learn's own wrapper, with none of its methods replaced."""
    if type(model) not in WRAPPERS:
        return []
    folds = vars(model).get("calibrated_classifiers_", [])
    parts = [model, *folds, *(each for fold in folds for each in fold.calibrators)]
    if not all(map(_is_unaltered, parts)):
        return []
    return [fold.estimator for fold in folds] or [vars(model).get("estimator_", model.estimator)]


def _is_unaltered(part: Any) -> bool:
    replaced = (callable(getattr(type(part), name, None)) for name in vars(part))
    return library(part) == "sklearn" and not any(replaced)
