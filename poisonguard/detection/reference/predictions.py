"""A calibrated model, and what it says about any rows of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisonguard.detection.features import BLOCK_ROWS, Points
from poisonguard.detection.reference.calibration import Calibration
from poisonguard.detection.reference.model import Opinion, ReferenceModel
from poisonguard.detection.reference.targets import BinnedTarget

MOST_SURPRISE = 7.0  # In nats: a model of a few thousand rows cannot vouch for odds past 1:1,000.


@dataclass(frozen=True)
class Prediction:
    """What a model expects of some rows, beside the answers that they give."""

    opinion: Opinion
    calibration: Calibration
    answers: BinnedTarget

    @cached_property
    def chances(self) -> np.ndarray:
        """(levels, rows): what an honest row would answer."""
        return self.calibration.probabilities(self.opinion.scores)

    @cached_property
    def chance(self) -> np.ndarray:
        """The chance that an honest row gives each row's own answer."""
        return self.chances[self.answers.levels, np.arange(len(self.answers))]

    @cached_property
    def plausibility(self) -> np.ndarray:
        """The chance that an honest row gives an answer as unlikely as each row's."""
        if self.answers.values is None:
            return (self.chances * (self.chances <= self.chance)).sum(axis=0)
        below = np.cumsum(self.chances, axis=0)[self.answers.levels, np.arange(len(self.answers))]
        return np.clip(2 * np.minimum(below, 1 - below + self.chance), self.chance, 1)

    @property
    def surprise(self) -> np.ndarray:
        """How much less likely each answer is than an honest one would be, in nats. Honest: 0."""
        cost = np.minimum(-np.log(self.chances + 1e-12), MOST_SURPRISE)
        own = cost[self.answers.levels, np.arange(len(self.answers))]
        return own - (self.chances * cost).sum(axis=0)

    def chance_of(self, answer: BinnedTarget) -> np.ndarray:
        """(len(answer), rows): the chance that an honest row gives each of these answers."""
        return answer.overlap() @ self.chances

    @property
    def miss(self) -> np.ndarray:
        """How far each answer is from the expected one, from 0 to 1."""
        if self.answers.values is None:
            return 1 - self.chance
        return np.minimum(np.square(self.answers.values - self.opinion.mean) / 2, 1)

    @property
    def doubt(self) -> np.ndarray:
        """The chance that each row's answer comes from the floor, and not from its features."""
        floor = self.calibration.floor[self.answers.levels]
        return floor / (floor + (1 - self.calibration.floor.sum()) * self.chance + 1e-12)

    @property
    def sureness(self) -> np.ndarray:
        """How far each row lies from where the expected answer changes. Only its order counts."""
        if self.answers.values is not None:
            return np.abs(self.opinion.mean)
        return -np.partition(self.chances, -2, axis=0)[:-1].sum(axis=0)

    @property
    def residual(self) -> np.ndarray:
        """A numeric answer less the expected one, in units of the usual error there."""
        assert self.answers.values is not None
        return (self.answers.values - self.opinion.mean) / self.opinion.scale


@dataclass(frozen=True)
class CrossFitted:
    """A model fitted on the rows at the sorted positions `fitted`. It judges none by itself."""

    points: Points
    answers: BinnedTarget
    fitted: np.ndarray
    model: ReferenceModel
    borrowed: Calibration | None = None

    @cached_property
    def _own(self) -> Opinion:
        return self.model.of_own()

    @cached_property
    def calibration(self) -> Calibration:
        return self.borrowed or Calibration.fit(self._own.scores, self.answers.levels[self.fitted])

    def on(self, rows: np.ndarray) -> Prediction:
        return Prediction(self.opinion(rows), self.calibration, self.answers[rows])

    def opinion(self, rows: np.ndarray) -> Opinion:
        place = np.minimum(np.searchsorted(self.fitted, rows), len(self.fitted) - 1)
        own, new = self._own, np.flatnonzero(self.fitted[place] != rows)
        opinion = Opinion(own.scores.take(place, axis=2), own.mean[place], own.scale[place])
        for start in range(0, len(new), BLOCK_ROWS):
            block = new[start : start + BLOCK_ROWS]
            part = self.model.of(self.points[rows[block]])
            opinion.scores[..., block] = part.scores
            opinion.mean[block], opinion.scale[block] = part.mean, part.scale
        return opinion
