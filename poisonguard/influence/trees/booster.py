"""A boosted model in the same terms, whichever library fitted it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import logit

from poisonguard.data.fit_params import OFFSETS
from poisonguard.influence import losses
from poisonguard.influence.engine import Fit
from poisonguard.influence.estimates import targets


@dataclass(frozen=True)
class BoostingLoss:
    """A loss, the link from raw scores to predictions, and the way back from a mean answer."""

    loss: losses.Loss
    link: Callable[[np.ndarray], np.ndarray]
    unlink: Callable[[np.ndarray], np.ndarray]

    @property
    def trust(self) -> float:
        """How far past a tree's own values a leaf may go. On a log scale, Newton steps explode."""
        return np.inf if self is SQUARED else 1.0


def _exponential(f: np.ndarray, y: np.ndarray) -> losses.Derivatives:
    """exp(−t f), for t = ±1"""
    loss = np.exp((1 - 2 * y) * f)
    return losses.Derivatives((1 - 2 * y) * loss, loss)


def tweedie(power: float) -> BoostingLoss:
    """Power 1 is the Poisson loss, and 2 is the gamma loss."""
    return BoostingLoss(partial(losses.tweedie, power=power), losses.LOG.predict, np.log)


SQUARED = BoostingLoss(losses.squared, losses.IDENTITY.predict, losses.IDENTITY.predict)
LOGISTIC = BoostingLoss(losses.logistic, losses.LOGIT.predict, logit)
SOFTMAX = BoostingLoss(losses.multinomial, losses.SOFTMAX.predict, np.log)
EXPONENTIAL = BoostingLoss(_exponential, lambda f: LOGISTIC.link(2 * f), lambda p: logit(p) / 2)


@dataclass(frozen=True)
class LeafRule:
    """A leaf's value from its rows' summed gradient G and Hessian H: −rate·G / (H + l2).

    `l1` first shrinks G towards zero, and `limit` bounds the step.
    """

    rate: float
    l2: float = 0.0
    l1: float = 0.0
    limit: float = 0.0

    def value(self, G: np.ndarray, H: np.ndarray) -> np.ndarray:
        step = (G - G.clip(-self.l1, self.l1) if self.l1 else G) / self.denominator(H)
        return -self.rate * (step.clip(-self.limit, self.limit) if self.limit > 0 else step)

    def denominator(self, H: np.ndarray) -> np.ndarray:
        return np.maximum(H + self.l2, 1e-150)  # An emptied leaf has the value 0.


@dataclass(frozen=True, eq=False)
class Booster:
    """Raw scores are `start` plus one leaf value from each tree.

    The libraries list their trees round by round, with one tree for each output. Here tree 0 of
    each output is a single leaf worth 0, which stands for the fitted starting value.
    """

    fit: Fit
    objective: BoostingLoss
    rule: LeafRule
    start: np.ndarray
    trees: Sequence[np.ndarray]  # The leaf values, in the library's order.
    apply: Callable[[Any], Iterable[np.ndarray]]  # Each row's leaf, tree by tree in that order.
    weights: np.ndarray
    curvature: float = 1.0  # The library's own factor on the Hessian.
    fits_start: bool = True
    rough: bool = False  # Whether each tree saw only some rows, which the model does not name.
    applied: Iterable[np.ndarray] | None = None  # `apply` on the training rows, if at hand.

    @cached_property
    def values(self) -> list[list[np.ndarray]]:
        """The leaf values, by output and then by tree."""
        outputs = len(self.start)
        return [[np.zeros(1), *self.trees[k::outputs]] for k in range(outputs)]

    @property
    def first_rule(self) -> LeafRule:
        return LeafRule(self.curvature if self.fits_start and self.offsets is None else 0.0)

    @cached_property
    def offsets(self) -> np.ndarray | None:
        return offsets(self.fit)

    @property
    def training_start(self) -> np.ndarray:
        """(outputs, rows): the raw scores that training began from. Offsets replace `start`."""
        if self.offsets is not None:
            return self.offsets.copy()
        return np.repeat(self.start[:, None], len(self.fit.data), axis=1)

    @cached_property
    def training_leaves(self) -> np.ndarray:
        return self._stack(self.applied or self.apply(self.fit.data.X))

    def leaves(self, X: Any) -> np.ndarray:
        """(outputs, trees, rows) leaf numbers."""
        return self.training_leaves if X is self.fit.data.X else self._stack(self.apply(X))

    def raw(self, leaves: np.ndarray) -> np.ndarray:
        sums = [
            sum(map(np.take, values, chain))
            for values, chain in zip(self.values, leaves, strict=True)
        ]
        return self.start[:, None] + sums

    def slope(self, raw: np.ndarray) -> np.ndarray:
        """How fast each prediction follows its own raw score, up to a constant factor."""
        if self.objective is SQUARED:
            return np.ones_like(raw)
        mean = self.objective.link(raw)[-len(raw) :]
        return mean if self.fit.output == "target" else mean * (1 - mean)

    def derivatives(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The training rows' gradients and Hessians, as the library computes them."""
        each = self.objective.loss(raw, self._targets)
        return each.gradient * self.weights, each.own * (self.curvature * self.weights)

    @cached_property
    def _targets(self) -> np.ndarray:
        return targets(self.fit, len(self.start))

    def _stack(self, applied: Iterable[np.ndarray]) -> np.ndarray:
        compact = np.min_scalar_type(max(map(len, self.trees)))
        trees = [leaf.astype(compact, copy=False) for leaf in applied]
        outputs = len(self.start)
        return np.array([[np.zeros_like(trees[0]), *trees[k::outputs]] for k in range(outputs)])


def offsets(fit: Fit) -> np.ndarray | None:
    """(outputs, rows): the `init_score` or `base_margin` that the fit was given, if any."""
    given = fit.data.fit_params.named("|".join(OFFSETS))
    return None if given is None else np.asarray(given, float).reshape(len(fit.data), -1).T


def best_constant(
    fit: Fit, objective: BoostingLoss, outputs: int, weights: np.ndarray
) -> np.ndarray:
    """The raw scores that fit best before any tree."""
    mean, tiny = np.average(targets(fit, outputs), axis=1, weights=weights), np.finfo(float).eps
    return objective.unlink(mean if fit.output == "target" else mean.clip(tiny, 1 - tiny))
