"""A calibrated reference model, and what it says about any rows of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisonguard.detection.features import BLOCK_ROWS, Points
from poisonguard.detection.reference.calibration import Calibration
from poisonguard.detection.reference.model import REACH, Opinion, ReferenceModel
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.blocks import blocks

MOST_LOSS = 7.0  # In nats: a model of a few thousand rows cannot vouch for odds past 1:1,000.


@dataclass(frozen=True)
class Prediction:
    """What a model expects of some rows, beside the targets that they give."""

    opinion: Opinion
    calibration: Calibration
    target: BinnedTarget

    @cached_property
    def chances(self) -> np.ndarray:
        """(levels, rows): what an honest row would give."""
        return self.calibration.probabilities(self.opinion.scores)

    @cached_property
    def observed(self) -> np.ndarray:
        """(levels, rows): the chances with the table's label noise in them."""
        noise = self.calibration.floor.astype(np.float32)
        return (1 - noise.sum()) * self.chances + noise[:, None]

    @cached_property
    def chance(self) -> np.ndarray:
        """The chance that an honest row gives each row's own target."""
        return self.chances[self.target.levels, np.arange(len(self.target))]

    @cached_property
    def plausibility(self) -> np.ndarray:
        """The chance that an honest row gives a target as unlikely as each row's."""
        if self.target.values is None:
            return (self.chances * (self.chances <= self.chance)).sum(axis=0)
        below = np.cumsum(self.chances, axis=0)[self.target.levels, np.arange(len(self.target))]
        return np.clip(2 * np.minimum(below, 1 - below + self.chance), self.chance, 1)

    @property
    def excess_loss(self) -> np.ndarray:
        """How much less likely each target is than an honest one would be, in nats. Honest: 0."""
        cost = np.minimum(-np.log(self.chances + 1e-12), MOST_LOSS)
        own = cost[self.target.levels, np.arange(len(self.target))]
        return own - (self.chances * cost).sum(axis=0)

    @property
    def errors(self) -> np.ndarray:
        """(rows, measures): how each target differs from the expected one, on a common scale."""
        if self.target.values is None:
            misses = self.target.encoded - self.chances.T
        else:
            misses = np.clip(self.residual, -REACH, REACH)[:, None]
        parts = (misses, self.excess_loss[:, None])
        return np.hstack([part / (part.std(axis=0).sum() + 1e-9) for part in parts], dtype="f4")

    def chance_of(self, forced: BinnedTarget) -> np.ndarray:
        """(len(forced), rows): the chance that an honest row gives each of these targets."""
        return forced.overlap() @ self.chances

    @property
    def miss(self) -> np.ndarray:
        """How far each target is from the expected one, from 0 to 1."""
        if self.target.values is None:
            return 1 - self.chance
        return np.minimum(np.square(self.target.values - self.opinion.mean) / 2, 1)

    @property
    def doubt(self) -> np.ndarray:
        """The chance that each row's target comes from the floor, and not from its features."""
        floor = self.calibration.floor[self.target.levels]
        return floor / (floor + (1 - self.calibration.floor.sum()) * self.chance + 1e-12)

    @property
    def sureness(self) -> np.ndarray:
        """How far each row lies from where the expected target changes. Only its order counts."""
        if self.target.values is not None:
            return np.abs(self.opinion.mean)
        return -np.partition(self.chances, -2, axis=0)[:-1].sum(axis=0)

    @property
    def residual(self) -> np.ndarray:
        """A numeric target less the expected one, in units of the usual error there."""
        assert self.target.values is not None
        return (self.target.values - self.opinion.mean) / self.opinion.scale


@dataclass(frozen=True)
class CrossFitted:
    """A model fitted on the rows at the sorted positions `fitted`. It judges none by itself."""

    points: Points
    target: BinnedTarget
    fitted: np.ndarray
    model: ReferenceModel
    borrowed: Calibration | None = None

    @cached_property
    def _own(self) -> Opinion:
        return self.model.of_own()

    @cached_property
    def calibration(self) -> Calibration:
        return self.borrowed or Calibration.fit(self._own.scores, self.target.levels[self.fitted])

    def on(self, rows: np.ndarray) -> Prediction:
        return Prediction(self.opinion(rows), self.calibration, self.target[rows])

    def opinion(self, rows: np.ndarray) -> Opinion:
        place = np.minimum(np.searchsorted(self.fitted, rows), len(self.fitted) - 1)
        own, new = self._own, np.flatnonzero(self.fitted[place] != rows)
        opinion = Opinion(own.scores.take(place, axis=2), own.mean[place], own.scale[place])
        for block in blocks(new, 1, BLOCK_ROWS):
            part = self.model.of(self.points[rows[block]])
            opinion.scores[..., block] = part.scores
            opinion.mean[block], opinion.scale[block] = part.mean, part.scale
        return opinion
