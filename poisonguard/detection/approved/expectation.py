"""The answer that the approved rows expect of each row, from a ridge regression and a forest.

An approved row is predicted by models that did not see it, just as a new row is. Otherwise every
new row would look worse than the approved ones.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from poisonguard.detection.features import Points
from poisonguard.detection.reference.forest import NeighbourForest
from poisonguard.detection.reference.ridge import Line

FITTED_ROWS = 5_000  # More approved rows than this sharpen the expectation very little.
FOREST_COLUMNS = 100  # On wider rows, such as embeddings, a forest adds nothing to the ridge.
DIRECTIONS = 10  # Trees split on this many mixtures of the classes at most.
SPARE_VOTE = 0.01  # The share of a vote that goes to a class that no neighbour has.
REACH = 6.0  # Standard deviations at which a fitted value is clipped, lest it steer a line.
WANDERING = 0.1  # At this correlation, the shared part of a miss is a third the size of the rest.
AGREEING = 0.7  # A numeric answer agrees if its miss is among this share of the approved rows'.


@dataclass(frozen=True)
class Expectation:
    """How each row's answer stands to the expected one."""

    answer: np.ndarray  # A class number, or a value in standard deviations.
    residual: np.ndarray  # (rows, classes): answer less probability. Or (rows, 1), in usual misses.
    surprise: np.ndarray  # The higher, the less expected.
    disagrees: np.ndarray  # Another class was likelier, or the miss is among the larger ones.

    @property
    def has_classes(self) -> bool:
        return self.residual.shape[1] > 1

    def wanders(self, rows: np.ndarray) -> bool:
        """Whether neighbours among these rows miss alike, as those of one season or place do."""
        residual = self.residual[rows].clip(-2, 2)
        residual = residual - residual.mean(axis=0)
        alike = np.sum(residual[1:] * residual[:-1]) / (np.sum(residual**2) + 1e-12)
        return bool(alike > max(WANDERING, 3 / np.sqrt(len(rows))))

    @classmethod
    def of(
        cls,
        points: Points,
        y: np.ndarray,
        has_classes: bool,
        approved: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """`approved` are positions in random order."""
        fitted = approved[:FITTED_ROWS]
        if has_classes:
            answer = pd.factorize(y)[0]
            chances = _class_chances(points, answer, fitted, rng)
            own = chances[np.arange(len(y)), answer]
            residual = np.eye(chances.shape[1], dtype=np.float32)[answer] - np.exp(chances)
            return cls(answer, residual, -own, own < chances.max(axis=1))
        known = y[fitted].astype(float)
        spread = np.clip(known, *np.quantile(known, [0.01, 0.99])).std() or known.std() or 1.0
        answer = (y.astype(float) - np.median(known)) / spread
        miss = _misses(points, answer, fitted, rng)
        usual = np.quantile(np.abs(miss[approved]), AGREEING) + 1e-9
        return cls(answer, miss[:, None] / usual, np.abs(miss) / usual, np.abs(miss) > usual)


def _class_chances(
    points: Points, answer: np.ndarray, fitted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Log probabilities. The blend has only two weights, so it cannot favour the fitted rows."""
    targets = np.eye(answer.max() + 1)[answer[fitted]]
    linear, beyond = _linear(points, targets, fitted)
    mixed = targets[:, :1] if targets.shape[1] == 2 else targets
    if mixed.shape[1] > DIRECTIONS:
        mixed = mixed @ rng.normal(size=(mixed.shape[1], DIRECTIONS))
    votes = _around(points, mixed, targets, fitted, rng)
    terms = np.stack([linear, np.log(votes + SPARE_VOTE / targets.shape[1])], axis=-1)
    own = terms[fitted]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chances = log_softmax(own @ weights, axis=1)
        slope = np.tensordot(np.exp(chances) - targets, own, 2)
        return weights @ weights / 200 - (chances * targets).sum(), slope + weights / 100

    weights = minimize(loss, np.ones(2), jac=True, bounds=[(0, None)] * 2).x
    return log_softmax(terms @ weights + 4 * beyond, axis=1)  # A probability's slope is up to 1/4.


def _misses(
    points: Points, answer: np.ndarray, fitted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each answer less the expected one, over how far answers scatter around that row."""
    targets = answer[fitted, None].clip(-REACH, REACH)
    linear, beyond = _linear(points, targets, fitted)
    left = targets - linear[fitted]
    mean, leftover, square = _around(
        points, targets, np.hstack([targets, left, left**2]), fitted, rng
    ).T
    terms = np.column_stack([np.ones(len(answer)), linear, mean, leftover])
    expected = terms @ np.linalg.lstsq(terms[fitted], targets[:, 0])[0] + beyond[:, 0]
    scatter = np.maximum(square - leftover**2, 0)
    return (answer - expected) / np.sqrt(scatter + scatter[fitted].mean() / 3 + 1e-6)


def _linear(points: Points, targets: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, Any]:
    """A ridge's predictions, and what its slopes add for values far outside the known ones."""

    def predictions(line: Line, X: Any) -> np.ndarray:
        predicted = np.asarray(line.predict(X), dtype=float)
        predicted[fitted] = line.unseen
        return predicted

    by_rank = Line.fit(points.ranked[fitted], targets)
    if points.is_sparse:
        return predictions(by_rank, points.ranked), np.zeros((len(points), 1))
    values = points.scaled.clip(-REACH, REACH)
    by_value = Line.fit(values[fitted], targets)
    low, high = points.scaled[fitted].min(axis=0), points.scaled[fitted].max(axis=0)
    far = points.scaled - points.scaled.clip(2 * low - high, 2 * high - low)
    lines = (by_rank, points.ranked), (by_value, values)
    best = min(lines, key=lambda pair: np.square(pair[0].unseen - targets).sum())
    return predictions(*best), far @ by_value.coef


def _around(
    points: Points,
    split_on: np.ndarray,
    values: np.ndarray,
    fitted: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The mean of the fitted rows' `values` among each row's neighbours in a forest."""
    if points.is_sparse or points.ranked.shape[1] > FOREST_COLUMNS:
        return np.tile(values.mean(axis=0), (len(points), 1))
    forest = NeighbourForest.grow(points.ranked[fitted], split_on.astype(float), rng)
    others = np.delete(np.arange(len(points)), fitted)
    means = np.empty((len(points), values.shape[1]))
    means[fitted] = forest.average(forest.unseen, values)
    means[others] = forest.average(forest.leaves(points.ranked[others]), values)
    return means
