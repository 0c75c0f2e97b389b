"""Boxes: rows that meet two or three conditions, and give one target where it is unlikely.

This is the subpopulation attack by feature match (Jagielski et al. 2021). A box is long in every
other column, so no ball fits it. Its sides are fitted in turn, as in PRIM (Friedman and
Fisher 1999).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.decision import BAR
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.spatial_scan import SLACK, UNEXPECTED
from poisonguard.detection.reference.predictions import Prediction
from poisonguard.detection.reference.targets import BinnedTarget

BINS, SIDES, TARGETS = 32, 3, 3  # Cuts in a column, sides of a box, and targets followed.
REASON = "Gathered where a few conditions meet, with a target that like rows elsewhere contradict."

Side = tuple[int, int, bool]  # A column, a bin, and whether the box lies above it.


@dataclass(frozen=True)
class Grid:
    """The sample's rows by the bin of each rank."""

    bins: np.ndarray

    @classmethod
    def of(cls, ranks: np.ndarray) -> "Grid":
        places = ranks * (BINS / 12**0.5) + BINS / 2
        return cls(places.clip(0, BINS - 1, out=places).astype(np.uint8))

    @cached_property
    def members(self) -> sparse.csr_matrix:
        """(rows, columns × bins): the bins that each row is in."""
        rows, columns = self.bins.shape
        places = (self.bins + BINS * np.arange(columns, dtype=np.int32)).ravel()
        starts = np.arange(0, places.size + 1, columns)
        return sparse.csr_matrix(
            (np.ones(places.size, "f4"), places, starts), (rows, columns * BINS)
        )

    def inside(self, sides: list[Side]) -> np.ndarray:
        inside = np.ones(len(self.bins), bool)
        for column, at, above in sides:
            inside &= (self.bins[:, column] > at) == above
        return inside

    def evidence(self, scores: np.ndarray, sides: list[Side]) -> np.ndarray:
        """(below or above, columns, bins, kinds): how far each further side's box beats chance."""
        flat = scores.reshape(len(scores), -1)
        rows = np.flatnonzero(self.inside(sides) & flat.any(axis=1))
        sums = (self.members[rows] if len(rows) < len(flat) else self.members).T @ flat[rows]
        below = sums.reshape(-1, BINS, *scores.shape[1:]).cumsum(axis=1)
        total, variance = np.moveaxis(np.stack([below, below[:, -1:] - below]), -1, 0)
        return np.square(np.maximum(total, 0)) / (2 * np.maximum(variance, 0) + 1)

    def best_side(self, scores: np.ndarray, sides: list[Side]) -> tuple[float, Side]:
        evidence = self.evidence(scores, sides)
        above, column, at, _ = np.unravel_index(evidence.argmax(), evidence.shape)
        return float(evidence.max()), (int(column), int(at), bool(above))


def boxes(context: SearchContext) -> Iterator[Proposal]:
    if context.points.is_sparse or len(context.sample) * LARGEST < FEWEST:
        return
    grid = Grid.of(context.sample_points.ranked)
    cost = np.log(2 * grid.members.shape[1])
    # The forest learns a dense box, and the linear model errs on honest curves. Each finds some.
    for predicted in (context.flexible_view, context.linear_view):
        hits, scores = _scores(predicted)
        for kind in _leading(grid.evidence(scores, []).max(axis=(0, 1, 2)), predicted.target):
            evidence, sides = _fitted(grid, scores[:, [kind]], cost)
            inside = grid.inside(sides)
            found = inside & hits[:, kind]
            crowded = max(FEWEST, UNEXPECTED * inside.sum()) <= found.sum()
            # One side alone marks the end of a column, where any curve looks wrong from outside.
            small = len({side[0] for side in sides}) > 1 and inside.mean() <= LARGEST
            if evidence > len(sides) * cost + BAR and crowded and small:
                yield _proposal(
                    context, sides, predicted.target[found].typical(), len(sides) * cost
                )


def _leading(evidence: np.ndarray, target: BinnedTarget) -> np.ndarray:
    """The kinds of target with most evidence. Of overlapping ranges of a number, only the best."""
    overlap = target.range_levels @ target.range_levels.T > 0
    peaks = np.flatnonzero(evidence >= (overlap * evidence).max(axis=1))
    return peaks[np.argsort(-evidence[peaks])][:TARGETS]


def _scores(predicted: Prediction) -> tuple[np.ndarray, np.ndarray]:
    """(rows, kinds of target): unlikely hits; and their excess log loss, with its variance."""
    target = predicted.target
    chance = target.range_levels @ predicted.observed + SLACK
    unlikely = chance.T < 2 * UNEXPECTED
    hits, chance = (target.ranges > 0) & unlikely, np.minimum(chance.T, 1)
    cost = -np.log(chance) * unlikely
    return hits, np.stack([(hits - chance) * cost, chance * (1 - chance) * cost**2], axis=-1)


def _proposal(
    context: SearchContext, sides: list[Side], forced: BinnedTarget, choices: float
) -> Proposal:
    columns = [column for column, _, _ in sides]
    ranks = context.space.ranks(context.points.scaled[:, columns][context.rows], columns)
    own = [(place, at, above) for place, (_, at, above) in enumerate(sides)]
    scope = context.rows[Grid.of(ranks).inside(own)]
    chance = context.fit_reference(scope, like=context.linear).on(scope).chance_of(forced)[0]
    rows = scope[context.target[scope].same(forced)[0] & (chance < 2 * UNEXPECTED)]
    return Proposal(rows, "region", REASON, choices, scope=scope, is_partial=True)


def _fitted(grid: Grid, scores: np.ndarray, cost: float) -> tuple[float, list[Side]]:
    """Add sides while each gains more than its choice costs, and fit the earlier ones again."""
    evidence, sides = 0.0, list[Side]()
    while len(sides) < SIDES:
        gained, side = grid.best_side(scores, sides)
        if sides and gained < evidence + cost:
            break
        evidence, sides = gained, [*sides, side]
        for _ in range(len(sides) * (len(sides) > 1)):
            evidence, side = grid.best_side(scores, sides[1:])
            sides = [*sides[1:], side]
    return evidence, sides
