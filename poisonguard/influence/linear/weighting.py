"""How much each row counts in an objective, and how that changes when another row goes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from poisonguard.influence.engine import Fit
from poisonguard.influence.matrices import over

# Before scikit-learn 1.7, every model's "balanced" counts rows.
BALANCES_WEIGHTS = "sample_weight" in signature(compute_class_weight).parameters


@dataclass(frozen=True, eq=False)
class Weighting:
    """A row's weight is its sample weight times a factor of its class.

    `factors` maps class totals (..., classes) to (..., outputs or 1, classes). It is constant
    unless the classes are balanced or the loss is a mean. Regression has one class.
    """

    sample: np.ndarray
    codes: np.ndarray
    counts: np.ndarray
    factors: Callable[[np.ndarray], np.ndarray]
    varies: bool = False

    @cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.codes, self.counts)

    @cached_property
    def weights(self) -> np.ndarray:
        """(outputs or 1, rows)"""
        return self.sample * self.factors(self.totals)[:, self.codes]

    def factors_less(self, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The factors once each of these counts in turn is taken from its class."""
        taken = counts[:, None] * (codes[:, None] == np.arange(len(self.totals)))
        return self.factors(self.totals - taken)

    def without(self, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs or 1, all rows): the weights in the fit that leaves out each row."""
        factors = self.factors_less(self.codes[rows], self.counts[rows])
        weights = self.sample * factors.take(self.codes, axis=-1)
        weights[np.arange(len(rows)), :, rows] = 0
        return weights


def summed(fit: Fit) -> Weighting:
    """The loss is a sum over rows."""
    return Weighting(
        fit.weights, _one_class(fit), fit.weights, lambda t: np.ones_like(t)[..., None]
    )


def averaged(fit: Fit) -> Weighting:
    """The loss is a mean, so each row that goes gives the others more say against the penalty."""
    return Weighting(fit.weights, _one_class(fit), fit.weights, lambda t: over(t)[..., None], True)


def by_class(fit: Fit, *, count_weights: bool, own_output: bool = False) -> Weighting:
    """The model's `class_weight`.

    "balanced" counts either rows or their weights. With `own_output`, as in liblinear's
    one-vs-rest, a class's factor applies only in the problem where it is the positive class.
    """
    given, classes = fit.model.class_weight, fit.model.classes_
    if given is None:
        return summed(fit)

    def factors(totals: np.ndarray) -> np.ndarray:
        if given == "balanced":
            present = (totals > 0).sum(axis=-1, keepdims=True)
            each = totals.sum(axis=-1, keepdims=True) / present * over(totals)
        else:
            each = np.ones_like(totals) * [given.get(label, 1.0) for label in classes]
        each = each[..., None, :]
        return np.where(np.eye(len(classes), dtype=bool), each, 1.0) if own_output else each

    codes = np.searchsorted(classes, fit.data.y)
    return Weighting(fit.weights, codes, _counts(fit, count_weights), factors, given == "balanced")


def against_the_rest(fit: Fit, given: Any) -> Weighting:
    """A `class_weight` for the labels 0 and 1, in one problem for each class."""
    if given is None:
        return summed(fit)
    positive = np.eye(len(fit.model.classes_), dtype=bool)

    def factors(totals: np.ndarray) -> np.ndarray:
        own, whole = totals[..., None], totals.sum(axis=-1)[..., None, None]
        if given == "balanced":
            return whole / 2 * over(np.where(positive, own, whole - own))
        return np.ones_like(own) * np.where(positive, given.get(1, 1.0), given.get(0, 1.0))

    codes = np.searchsorted(fit.model.classes_, fit.data.y)
    return Weighting(fit.weights, codes, _counts(fit, True), factors, given == "balanced")


def _counts(fit: Fit, count_weights: bool) -> np.ndarray:
    return fit.weights if count_weights and BALANCES_WEIGHTS else np.ones(len(fit.data))


def _one_class(fit: Fit) -> np.ndarray:
    return np.zeros(len(fit.data), dtype=np.int8)
