"""Reference models: small models of our own that say what target the rest of the data expects.

They keep the search from resting on the user's model, which may be slow, or too simple to fit
honest rows. A region of wrong targets cannot bend the linear one far. The
flexible one adds a forest, so it accepts whatever its neighbours vouch for.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from poisonguard.detection.features import Points
from poisonguard.detection.reference.forest import NeighbourForest
from poisonguard.detection.reference.ridge import Line
from poisonguard.detection.reference.targets import BinnedTarget

REACH = 6.0  # Scaled values are clipped here, so that no far row steers a model.
AXES = 160  # A linear model costs the square of its columns, and is fitted dozens of times.
DIRECTIONS = 12  # Columns of targets that the trees split on; more classes are projected down.
SPARE = 0.01  # Probability spread over the classes that no neighbour has.
SHARED_SCALE = 0.25  # The part of a row's error scale that is the whole table's.
LOWEST_SCORE = -30.0


@dataclass(frozen=True)
class Basis:
    """The columns that a linear model reads: ranks or values, or their main axes if many."""

    by_rank: bool
    axes: np.ndarray | None = None

    @classmethod
    def of(cls, points: Points, by_rank: bool) -> "Basis":
        if points.is_sparse or points.scaled.shape[1] <= AXES:
            return cls(by_rank)
        columns = cls(by_rank)(points)
        axes = randomized_svd(columns - columns.mean(axis=0), AXES, n_iter=1, random_state=0)[2]
        return cls(by_rank, np.ascontiguousarray(axes.T))

    def __call__(self, points: Points) -> Any:
        by_rank = self.by_rank or points.is_sparse
        columns = points.ranked if by_rank else np.clip(points.scaled, -REACH, REACH)
        return columns if self.axes is None else columns @ self.axes


@dataclass(frozen=True)
class Opinion:
    """`scores` is (kinds, levels, rows), in logs. A numeric target also has a mean and a scale."""

    scores: np.ndarray
    mean: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True)
class ReferenceModel:
    target: BinnedTarget
    basis: Basis
    line: Line
    forest: NeighbourForest | None

    @classmethod
    def fit(
        cls,
        basis: Basis,
        columns: Any,
        ranks: np.ndarray | None,
        target: BinnedTarget,
        rng: np.random.Generator,
    ) -> "ReferenceModel":
        """A linear model of the basis's columns. With the rows' `ranks`, a flexible one."""
        targets = target.encoded if target.values is None else target.encoded.clip(-REACH, REACH)
        line = Line.fit(columns, targets)
        if ranks is None:
            return cls(target, basis, line, None)
        if targets.shape[1] > DIRECTIONS:
            targets = targets @ rng.normal(size=(targets.shape[1], DIRECTIONS))
        targets = targets[:, :1] if targets.shape[1] == 2 else targets
        return cls(target, basis, line, NeighbourForest.grow(ranks, targets.astype(float), rng))

    def of_own(self) -> Opinion:
        """The opinion on each fitted row, formed without that row."""
        return self._opinion(self.line.unseen, self.forest and self.forest.unseen)

    def of(self, points: Points) -> Opinion:
        linear = self.line.predict(self.basis(points))
        return self._opinion(linear, self.forest and self.forest.leaves(points.ranked))

    def _opinion(self, linear: np.ndarray, leaves: Any) -> Opinion:
        if self.target.edges is None:
            return self._on_classes(linear, leaves)
        mean = self._mean(linear, leaves)
        scale = np.full(len(mean), self._errors.mean())
        if self.forest is not None:
            local = self.forest.average(leaves, self._errors)
            scale = SHARED_SCALE * scale + (1 - SHARED_SCALE) * local
        below = _student4((self.target.edges[:, None] - mean) / scale)
        chances = np.diff(below, axis=0, prepend=0, append=1)
        return Opinion(np.log(np.maximum(chances, 1e-12), dtype=np.float32)[None], mean, scale)

    def _on_classes(self, linear: np.ndarray, leaves: Any) -> Opinion:
        weights, offsets = self._discriminant
        logits = (linear @ weights + offsets).T
        scores = [np.maximum(logits - logits.max(axis=0), LOWEST_SCORE)]
        if self.forest is not None:
            votes = self.forest.average(leaves, self.target.encoded).T
            scores.append(np.log(votes + SPARE / self.target.count))
        nothing = np.zeros(len(linear))
        return Opinion(np.array(scores, dtype=np.float32, order="C"), nothing, nothing)

    @cached_property
    def _discriminant(self) -> tuple[np.ndarray, np.ndarray]:
        """Fisher's discriminant on the fitted values; alone they mask classes that lie between."""
        fitted, members = self.line.unseen, self.target.encoded
        sizes = members.sum(axis=0) + 1e-3
        means = members.T @ fitted / sizes[:, None]
        within = fitted - means[self.target.levels]
        covariance = within.T @ within / len(within)
        covariance += (1e-3 * covariance.diagonal().mean() + 1e-6) * np.eye(len(sizes))
        weights = np.linalg.solve(covariance, means.T)
        return weights, np.log(sizes) - (means * weights.T).sum(axis=1) / 2

    def _mean(self, linear: np.ndarray, leaves: Any) -> np.ndarray:
        return self._terms(linear, leaves) @ self._blend

    def _terms(self, linear: np.ndarray, leaves: Any) -> np.ndarray:
        terms = [np.ones((len(linear), 1)), linear]
        if self.forest is not None:
            known = np.hstack([self.target.encoded.clip(-REACH, REACH), self.line.unseen])
            terms.append(self.forest.average(leaves, known))
        return np.hstack(terms)

    @cached_property
    def _own_terms(self) -> np.ndarray:
        return self._terms(self.line.unseen, self.forest and self.forest.unseen)

    @cached_property
    def _blend(self) -> np.ndarray:
        if self.forest is None:
            return np.array([0.0, 1.0])
        return np.linalg.lstsq(self._own_terms, self.target.encoded[:, 0].clip(-REACH, REACH))[0]

    @cached_property
    def _errors(self) -> np.ndarray:
        misses = np.abs(self.target.encoded[:, 0] - self._own_terms @ self._blend)
        return np.clip(misses, 1e-6, REACH)


def _student4(t: np.ndarray) -> np.ndarray:
    """The distribution function of Student's t with 4 degrees of freedom, whose mean |t| is 1.

    This closed form is 50 times faster than `scipy.special.stdtr`.
    """
    u = t / np.sqrt(1 + t * t / 4)
    return 0.5 + 0.375 * u * (1 - u * u / 12)
