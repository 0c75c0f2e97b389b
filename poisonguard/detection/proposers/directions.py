"""Directions: a trigger seen through an encoder, which only some rows of one class share.

The rows are whitened, as in SPECTRE (Hayase et al. 2021), and the class means are taken out, so
that what is left says nothing of the class in honest rows. Seeds are the axes along which a class
varies more than the others. A mixture model then settles on a direction and its members, each row
scored without itself. Honest classes have such subgroups too, but a model that never saw one still
gets it right.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import expit, logit
from sklearn.preprocessing import normalize

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.decision import BAR
from poisonguard.detection.features import BLOCK_ROWS
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.triggers import LESS_VARIED
from poisonguard.detection.reference.model import REACH
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.blocks import blocks
from poisonguard.utils.statistics import distinct, excess

WIDE = 100  # With fewer columns a trigger stays in a few of them, where `triggers` finds it.
SHRINK = 0.02  # Added to each axis's variance, and to each row's chance.
AXES, STEPS, CANDIDATES = 3, 12, 8
APART = 2.5  # Members lie at least this many standard deviations along their direction.
LEANING = float(np.log(2))  # A trigger, such as a kind phrase, may itself double its class's odds.
REASON = "One target, and a direction in the features that other rows lack, like a backdoor."


@dataclass(frozen=True)
class Whitened:
    """Rows in coordinates of unit variance, in which all classes have one mean."""

    rows: np.ndarray
    centre: np.ndarray
    matrix: np.ndarray
    spreads: np.ndarray  # Of the axes before whitening.

    @classmethod
    def of(cls, features: np.ndarray, target: BinnedTarget) -> "Whitened":
        centre = features.mean(axis=0)
        features = features - centre
        variances, axes = linalg.eigh(features.T @ features / len(features), driver="evd")
        kept = slice(-min(len(variances), len(features) // 4), None)
        spreads = np.sqrt(np.maximum(variances[kept], 0) + SHRINK)
        matrix = axes[:, kept] / spreads
        means = linalg.orth(((target.encoded.T @ features) @ matrix).T, rcond=1e-4)
        if means.shape[1] < matrix.shape[1] / 2:
            matrix = matrix - (matrix @ means) @ means.T
        matrix = matrix.astype(np.float32)
        return cls(features @ matrix, centre, matrix, spreads)


def directions(context: SearchContext) -> Iterator[Proposal]:
    points, sample = context.points, context.suspects
    # One-hot columns do not count: each category is a direction of its own.
    ladders = [] if context.space.scale is None else context.space.scale.ladders
    if min(sum(len(values) > 2 for values, _ in ladders), len(sample) // 4) < WIDE:
        return
    predicted = context.linear.on(sample)
    target = predicted.target
    features = np.clip(points.scaled[sample], -REACH, REACH)
    white = Whitened.of(features, target)
    kinds = np.arange(target.count) if target.values is None else [0, max(0, target.count - 3)]
    found = []
    for levels in target.range_levels[kinds]:
        own, chance = levels[target.levels] > 0, levels @ predicted.chances + SHRINK
        if 4 * FEWEST <= own.sum() <= len(own) - WIDE:
            naive = _by_nearest_mean(features, own) + SHRINK
            seeds = np.c_[_seeds(white, own, chance[own]), (1 + SHRINK - naive[own]) ** 2]
            scorer = Scorer.of(white.rows, own)
            weights = _settled(scorer, chance[own], seeds.astype(np.float32))
            least = np.minimum(np.minimum(chance, naive), 0.5)
            scores = scorer(weights)
            for along, members in zip(scores.T, (weights > 0.5).T, strict=True):
                rows = np.flatnonzero(own)[members]
                if len(rows) >= FEWEST and along[rows].mean() > _by_chance(len(rows), own.sum()):
                    found.append((_evidence(along, own, rows, least), rows))
    found.sort(key=lambda pair: -pair[0])
    for _, places in distinct(
        (rows for evidence, rows in found if evidence > BAR), len(sample), CANDIDATES
    ):
        yield from _propose(context, white, places)


def _by_nearest_mean(features: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each row's chance of the class by the two means alone, which no small set can move."""
    along = features @ ((own / own.sum() - ~own / np.sum(~own)).astype(np.float32) @ features)
    inside, outside = along[own].mean(), along[~own].mean()
    variance = np.var(along - np.where(own, inside, outside)) + 1e-9
    return expit(
        logit(own.mean()) + (inside - outside) * (along - (inside + outside) / 2) / variance
    )


def _seeds(white: Whitened, own: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """(rows of the class, seeds) weights: its unlikely rows, and the ends of its widest axes."""
    rows, doubt = white.rows[own], 1 + 2 * SHRINK - chance
    # Full whitening hides a common trigger, whose own variance it divides out.
    scale = np.sqrt(white.spreads, dtype=np.float32)
    surplus = (rows.T @ rows / len(rows) - np.eye(len(scale), dtype="f4")) * np.outer(scale, scale)
    doubted = normalize(rows) * np.sqrt(doubt)[:, None]
    along = rows @ np.c_[_leading(surplus) * scale[:, None], _leading(doubted.T @ doubted)]
    along = np.c_[along, -along]
    ends = along > np.quantile(along, max(1 - LARGEST, 1 - 0.6 * WIDE / len(rows)), axis=0)
    return np.c_[doubt**2, ends * doubt[:, None]].astype(np.float32)


@dataclass(frozen=True)
class Scorer:
    """Whitened rows, with those under the mask `own` apart, and their squared lengths."""

    rows: np.ndarray
    own: np.ndarray
    own_rows: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, own: np.ndarray) -> "Scorer":
        return cls(rows, own, rows[own], np.vecdot(rows, rows)[:, None])

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """Each row's place along each weighted mean of the others, in other classes' spreads."""
        scores, own = self.rows @ (weights.T @ self.own_rows).T, self.own
        scores[own] -= weights * self.lengths[own]
        scores /= np.maximum(1 - self.lengths / len(own), 0.1)
        return (scores - scores[~own].mean(axis=0)) / (scores[~own].std(axis=0) + 1e-9)


def _settled(scorer: Scorer, chance: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that each row of the class is a member, by expectation-maximisation."""
    total = len(scorer.own)
    for _ in range(STEPS):
        scores, size = scorer(weights)[scorer.own], weights.sum(axis=0) + 1e-9
        mean = np.maximum((weights * scores).sum(axis=0) / size, APART)
        prior = np.log(np.clip(size, 3 * FEWEST, total / 20) / total / chance[:, None])
        odds = prior + mean * (np.minimum(scores, mean + 1) - mean / 2)
        weights = (expit(odds) * (scores > 1)).astype(np.float32)
    return weights


def _by_chance(members: int, rows: int) -> float:
    """How far along their own mean the most alike of so many unrelated rows can lie.

    In many columns some rows always happen to share a direction. Their pairs' evidence, members
    times a quarter of this squared, is then the log of the number of ways to pick them.
    """
    return 2 * np.sqrt(1 + np.log(rows / members) + BAR / members)


def _leading(matrix: np.ndarray) -> np.ndarray:
    return linalg.eigh(matrix, subset_by_index=[len(matrix) - AXES, len(matrix) - 1])[1]


def _evidence(
    scores: np.ndarray, own: np.ndarray, members: np.ndarray, chance: np.ndarray
) -> float:
    """The log likelihood ratio that rows as far out as most members are more often of the class."""
    far = scores >= np.quantile(scores[members], 0.2)
    return float(excess(own[far].sum(), far.sum(), chance[far].mean()))


def _propose(context: SearchContext, white: Whitened, places: np.ndarray) -> Iterator[Proposal]:
    """The members and their fringe, if without the direction they are not like their class."""
    sample, core = context.suspects, context.suspects[places]
    forced = context.target[core].typical()
    own = context.target[sample].same(forced)[0] | np.isin(sample, core)
    # A trigger is stamped on ordinary rows. One style of a class is more alike than they are.
    spreads = [
        np.clip(context.points.scaled[each], -REACH, REACH).var(axis=0).sum()
        for each in (core, sample[:: 1 + len(sample) // 500])
    ]
    if spreads[0] < LESS_VARIED**2 * spreads[1]:
        return
    scores = Scorer.of(white.rows, own)(np.isin(sample[own], core)[:, None].astype("f4"))[:, 0]
    # Even faint members would teach the direction, so no row that far along it is shown.
    reference = context.fit_reference(
        np.union1d(core, sample[scores > APART - 1]), like=context.linear
    )
    chance, mean = reference.on(sample).chance_of(forced)[0] + SHRINK, scores[places].mean()
    lean = logit(min(chance[places].mean(), 1)) - logit(own.mean())
    if lean > LEANING or mean < APART:
        return
    evidence = _evidence(scores, own, places, chance)
    # Rows outside the sample are scored on the same direction, to the same scale.
    outside = np.setdiff1d(context.rows, sample)
    outside = outside[context.target[outside].same(forced)[0]]
    total = white.rows[places].sum(axis=0)
    usual = white.rows[~own] @ total
    rows, along, chance = sample[own], scores[own], chance[own]
    for block in blocks(outside, 1, BLOCK_ROWS):
        centred = np.clip(context.points.scaled[block], -REACH, REACH) - white.centre
        more = (centred @ (white.matrix @ total) - usual.mean()) / usual.std()
        rows, along = np.r_[rows, block], np.r_[along, more]
        chance = np.r_[chance, reference.on(block).chance_of(forced)[0] + SHRINK]
    spread = max(1, mean / 3)
    odds = np.log(len(core) / len(sample) / chance / spread) + along**2 / 2
    odds -= np.square(np.minimum(along - mean, 0) / spread) / 2
    rows = np.union1d(core, rows[(odds > -1) & (along > 1)])
    choices = np.log(len(sample) * context.target.count)
    yield Proposal(rows, "trigger", REASON, choices, evidence, where="a direction")
