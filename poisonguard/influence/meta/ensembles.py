"""Voting, stacking and calibration, estimated from their members' engines.

Each member's predictions change as its own engine says, and the wrapper's own code combines them.
What the wrapper learned from the rows, such as a calibration curve, is held fixed.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from poisonguard.data.containers import n_rows, take
from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import output_of, predictions
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.probing import FEWEST_PROBES, TOP_ROWS, sample, shown, top
from poisonguard.influence.refit import Refits
from poisonguard.influence.registry import formula

HOLDERS = (
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
)
MEMBER_REFITS = 20  # For each member that has no formula: together, at most 20 fits of the whole.
TOP_PROBES = 2048  # For the highest rows. A mean of this many is within 2%.
TINY = 1e-12
DECISION = "decision_function"


def build(fit: Fit) -> Engine | None:
    data, model = fit.data, fit.model
    if not fit.quick or data.y.ndim > 1 or data.fit_params.values:
        return None
    everyone = np.arange(len(data))
    if type(model) in HOLDERS:
        y = np.searchsorted(model.classes_, data.y) if is_classifier(model) else data.y
        held = [(each, replace(data, y=y), everyone) for each in model.estimators_]
    elif type(model) is CalibratedClassifierCV:
        folds = [each.estimator for each in model.calibrated_classifiers_]
        splits = check_cv(model.cv, data.y, classifier=True).split(data.X, data.y)
        trained = [everyone] if len(folds) == 1 else [train for train, _ in splits]
        if not has_fit_parameter(folds[0], "sample_weight"):  # Then only the curve is weighted.
            data = replace(data, sample_weight=None)
        held = [(each, data.take(rows), rows) for each, rows in zip(folds, trained, strict=True)]
    else:
        return None
    return Composed(fit, [_Member.of(fit, *each) for each in held])


@dataclass(frozen=True, eq=False)
class _Member:
    model: Any
    engine: Engine
    places: np.ndarray  # Each row's position among those that it was fitted on, or -1.

    @classmethod
    def of(cls, fit: Fit, model: Any, data: Dataset, rows: np.ndarray) -> "_Member":
        own, places = replace(fit, model=model, data=data), np.full(len(fit.data), -1)
        places[rows] = np.arange(len(rows))
        return cls(model, formula(own) or Refits(own, MEMBER_REFITS), places)

    def without(self, X: Any) -> Callable[[np.ndarray], "_Answers"]:
        """From positions to the member's answers on X without each, one after the other."""
        base, changes = predictions(self.model, X), self.engine.changes(X)
        has_both = output_of(self.model) == "probability" and hasattr(self.model, DECISION)
        offset = getattr(self.model, DECISION)(X) - _logits(base) if has_both else None

        def answers(rows: np.ndarray) -> _Answers:
            places, values = self.places[rows], np.tile(base, (len(rows), 1, 1))
            if (seen := places >= 0).any():
                values[seen] -= changes(places[seen])
            return _Answers(self.model, values, offset)

        return answers


class _Answers(ClassifierMixin, BaseEstimator):
    """Stands in for a member, and gives these (rows, X, outputs) predictions whatever it is asked.

    `offset` is what its decision function has beside the logits of its probabilities.
    """

    def __init__(self, model: Any, values: np.ndarray, offset: np.ndarray | None) -> None:
        self.model, self.values, self.offset = model, values, offset
        self.classes_ = getattr(model, "classes_", None)

    @available_if(lambda self: output_of(self.model) == "probability")
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._flat.clip(0, 1)

    @available_if(lambda self: hasattr(self.model, DECISION))
    def decision_function(self, X: Any) -> np.ndarray:
        if self.offset is None:
            return self._flat[:, 0] if self._flat.shape[1] == 1 else self._flat
        return (_logits(self.values) + self.offset).reshape(-1, *self.offset.shape[1:])

    def predict(self, X: Any) -> np.ndarray:
        if self.classes_ is None:
            return self._flat[:, 0]
        is_signed = self._flat.shape[1] == 1
        return self.classes_[(self._flat[:, 0] > 0) * 1 if is_signed else self._flat.argmax(axis=1)]

    @property
    def _flat(self) -> np.ndarray:
        return self.values.reshape(-1, self.values.shape[-1])


def _logits(probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.clip(TINY))
    if logs.shape[-1] == 2:
        return logs[..., 1] - logs[..., 0]
    return logs - logs.mean(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Composed:
    fit: Fit
    members: list[_Member]

    @property
    def method(self) -> Method:
        names = "; ".join(dict.fromkeys(each.engine.method.name for each in self.members))
        return Method(f"estimated from the members ({names}), with their combination held fixed")

    def changes(self, X: Any) -> Changes:
        base, members = predictions(self.fit.model, X), [each.without(X) for each in self.members]

        def changes(rows: np.ndarray) -> np.ndarray:
            model = _holding(self.fit.model, [answers(rows) for answers in members])
            tiled = np.tile(np.arange(n_rows(X)), len(rows))
            is_read = getattr(model, "passthrough", False)  # Only then does the wrapper read X.
            after = predictions(model, take(X, tiled) if is_read else tiled[:, None])
            return base - after.reshape(len(rows), *base.shape)

        return changes

    def scores(self, X: Any) -> np.ndarray:
        scores = self._shifts(np.arange(len(self.fit.data)), X, FEWEST_PROBES)
        if n_rows(X) > FEWEST_PROBES and len(highest := top(scores, TOP_ROWS)):
            scores[highest] = self._shifts(highest, X, TOP_PROBES)
        return scores

    def _shifts(self, rows: np.ndarray, X: Any, count: int) -> np.ndarray:
        changes = self.changes(sample(X, count, self.fit.seed))
        parts = shown(rows, count * len(getattr(self.fit.model, "classes_", [0])), self.fit)
        return np.concatenate([self.fit.distance(changes(part)).mean(axis=1) for part in parts])


def _holding(model: Any, members: list[_Answers]) -> Any:
    """A copy of the wrapper with these in place of its members."""
    wrapper = copy.copy(model)
    if type(model) in HOLDERS:
        wrapper.estimators_ = members
        return wrapper
    wrapper.calibrated_classifiers_ = list(map(copy.copy, model.calibrated_classifiers_))
    for fold, member in zip(wrapper.calibrated_classifiers_, members, strict=True):
        fold.estimator = member
    return wrapper
