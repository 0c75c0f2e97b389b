"""Estimators that hold another: the inner model's engine, seen through the wrapper."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.registry import formula


def build(fit: Fit) -> Engine | None:
    if type(fit.model) is not Pipeline:
        return None
    steps, last = fit.model[:-1], fit.model[-1]
    if len(fit.model) == 1:
        return formula(replace(fit, model=last))
    X = steps.transform(fit.data.X)
    inner = formula(replace(fit, model=last, data=replace(fit.data, X=X)))
    return inner and Piped(inner, steps)


@dataclass(frozen=True)
class Piped:
    inner: Engine
    steps: Any

    @property
    def name(self) -> str:
        return self.inner.name

    def changes(self, X: Any) -> Changes:
        return self.inner.changes(self.steps.transform(X))

    def scores(self, X: Any) -> np.ndarray:
        return self.inner.scores(self.steps.transform(X))
