"""Estimators that hold others: the inner models' engines, seen through the wrapper."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from poisonguard.estimators.predictions import predictions
from poisonguard.estimators.structure import final, wrapper_kind
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.meta.dominant_rows import with_refits
from poisonguard.influence.registry import formula
from poisonguard.influence.sampling import mean_shift
from poisonguard.influence.scalers import stretches


def build(fit: Fit) -> Engine | None:
    model = fit.model
    if type(model) is Pipeline:
        return _pipeline(fit)
    if wrapper_kind(model) == "search":
        best = formula(replace(fit, model=final(model, ("search",))))
        return best and Piped(best, [], fit)
    if type(model) in (FixedThresholdClassifier, TunedThresholdClassifierCV):
        inner = replace(fit, model=model.estimator_)  # No threshold moves a probability.
        engine = formula(inner) if getattr(model, "refit", True) else None
        return engine and Piped(engine, [], fit)
    if type(model) is TransformedTargetRegressor:
        return _transformed_target(fit)
    if type(model) in (OneVsRestClassifier, MultiOutputClassifier, MultiOutputRegressor):
        return _one_per_output(fit)
    return None


@dataclass(frozen=True)
class Piped:
    """The inner engine, on rows that went through fitted steps first, or else behind a search."""

    inner: Engine
    steps: list[Any]
    fit: Fit
    transformed: Any = None

    @property
    def method(self) -> Method:
        if self.steps:
            return replace(self.inner.method, preprocessing_fixed=True)
        return replace(self.inner.method, tuning_fixed=True)

    def changes(self, X: Any) -> Changes:
        return self.inner.changes(self._transform(X))

    def scores(self, X: Any) -> np.ndarray:
        return self.inner.scores(self._transform(X))

    def _transform(self, X: Any) -> Any:
        known = X is self.fit.data.X and self.transformed is not None
        return self.transformed if known else _through(self.steps, X)


@dataclass(frozen=True)
class Combined:
    """`combine` turns the parts' predictions, one array each, into the wrapper's."""

    parts: list[tuple[Any, Engine]]
    combine: Callable[[list[np.ndarray]], np.ndarray]
    fit: Fit

    @property
    def method(self) -> Method:
        methods = [engine.method for _, engine in self.parts]
        return replace(methods[0], name=" and ".join(dict.fromkeys(each.name for each in methods)))

    def changes(self, X: Any) -> Changes:
        parts = [(predictions(model, X), engine.changes(X)) for model, engine in self.parts]
        before = self.combine([base for base, _ in parts])
        return lambda rows: before - self.combine([base - change(rows) for base, change in parts])

    def scores(self, X: Any) -> np.ndarray:
        return mean_shift(self, self.fit, X)


def _pipeline(fit: Fit) -> Engine | None:
    *steps, last = (step for _, step in fit.model.steps if step not in (None, "passthrough"))
    if any(isinstance(part, TargetEncoder) for part in fit.model.get_params().values()):
        return None  # The model trained on cross-fitted values, which each row's answer enters.
    X = _through(steps, fit.data.X)
    scaled = stretches(steps[-1], X) if steps else fit.stretches
    inner = formula(replace(fit, model=last, data=replace(fit.data, X=X), stretches=scaled))
    if inner is None or not steps:
        return inner
    return with_refits(Piped(inner, steps, fit, X), fit, X)


def _through(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def _transformed_target(fit: Fit) -> Engine | None:
    transformer, y = fit.model.transformer_, fit.data.y.astype(float)
    inner_y = np.asarray(transformer.transform(y.reshape(len(y), -1))).reshape(y.shape)

    def combine(parts: list[np.ndarray]) -> np.ndarray:
        flat = transformer.inverse_transform(parts[0].reshape(-1, parts[0].shape[-1]))
        return np.asarray(flat).reshape(parts[0].shape)

    return _combined(fit, [fit.model.regressor_], [inner_y], combine)


def _one_per_output(fit: Fit) -> Engine | None:
    model, y = fit.model, fit.data.y
    if type(model) is not OneVsRestClassifier:
        columns = list(y.reshape(len(y), -1).T)
        return _combined(fit, model.estimators_, columns, lambda parts: np.concatenate(parts, -1))
    columns = list(model.label_binarizer_.transform(y).T.toarray())
    if len(columns) == 1:
        return _combined(fit, model.estimators_, columns, lambda parts: parts[0])

    def combine(parts: list[np.ndarray]) -> np.ndarray:
        values = np.moveaxis(np.stack([part[..., -1] for part in parts]), 0, -1)
        if fit.output != "probability" or model.multilabel_:
            return values
        return values / np.maximum(values.sum(axis=-1, keepdims=True), np.finfo(float).tiny)

    return _combined(fit, model.estimators_, columns, combine)


def _combined(
    fit: Fit, models: list[Any], targets: list[np.ndarray], combine: Any
) -> Combined | None:
    parts = []
    for model, y in zip(models, targets, strict=True):
        inner = replace(fit, model=model, data=replace(fit.data, y=y))
        engine = formula(inner)
        if engine is None or inner.output != fit.output:
            return None
        parts.append((model, engine))
    return Combined(parts, combine, fit)
