"""Confident flips: wrong targets that crowd among the rows whose target is the most obvious.

In honest data mistakes thin out as a model grows sure. An attacker who can change only a few
targets does most harm by reversing the surest ones, which turns that order around. The reversed
rows pull a model towards themselves, so it is refitted without them until they settle.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from poisonguard.detection.context import SearchContext
from poisonguard.detection.features import BLOCK_ROWS
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.spatial_scan import seeds
from poisonguard.detection.reference.logistic import Logistic
from poisonguard.utils.blocks import blocks
from poisonguard.utils.statistics import excess

SUREST = 0.25  # The share of the rows that is searched.
TRIMMED = 0.05  # The share of least likely rows that one start leaves out.
STEPS = 5
SURE = 2.0  # Log odds against a class, and the plausibility of a number, that make it wrong.
UNLIKELY = 0.05
CROWDED = 0.3  # In tuning, honest errors among the surest rows stayed under half this rate.
FRINGE = 0.08  # The set reaches as far as the rate of wrong targets stays above this.
STANDS_OUT = 8.0  # Times the rate of wrong targets among rows that are less sure.
SURPLUS = 5.0  # Wrong targets needed beyond the crowded rate.
REASON = "Wrong labels or targets just where the right one is most obvious."

Reader = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Rows → wrong, sureness.


@dataclass(frozen=True)
class Crowd:
    surplus: float
    rate: float
    evidence: float  # That the surest rows are wrong more often than the less sure ones.
    least_sure: float
    read: Reader

    def among(self, rows: np.ndarray) -> np.ndarray:
        parts = map(self.read, blocks(rows, 1, BLOCK_ROWS))
        return np.concatenate([wrong & (sureness >= self.least_sure) for wrong, sureness in parts])


def confident_flips(context: SearchContext) -> Iterator[Proposal]:
    if len(context.sample) * SUREST < 2 * SURPLUS:
        return
    trimmed = np.argsort(-context.linear_view.excess_loss)[: int(TRIMMED * len(context.sample))]
    balls = [ball for more, kind in enumerate(context.once(seeds)) for _, ball in kind[: 1 + more]]
    starts = (trimmed, *balls, *_halves(context))
    settled = (_settle(context, context.sample[start]) for start in starts)
    crowds = [crowd for crowd in settled if crowd and crowd.surplus >= SURPLUS]
    if crowds:
        # A rare class and its reversed twin each make the other look wrong. Poison is the sharper.
        most = max(crowd.surplus for crowd in crowds)
        crowd = max(crowds, key=lambda crowd: crowd.rate * min(crowd.surplus, most / 2))
        rows = context.rows[crowd.among(context.rows)]
        choices = np.log(len(starts) * STEPS * len(context.sample))
        yield Proposal(
            rows, "reversal", REASON, choices, crowd.evidence, scope=context.rows, is_partial=True
        )


def _halves(context: SearchContext) -> list[np.ndarray]:
    """The rarer of two classes, cut across its main axis: reversed rows can be most of it."""
    levels = context.target.levels[context.sample]
    rare = np.flatnonzero(levels == np.bincount(levels).argmin())
    if (
        context.target.count > 2
        or not context.views
        or not 2 * SURPLUS < len(rare) < SUREST * len(levels)
    ):
        return []
    rows = context.views[0].coordinates[rare]
    axis = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[0][:, 0]
    # The halves overlap, since a few reversed rows left in can hold the model where it was.
    order, size = rare[np.argsort(axis)], int(0.7 * len(rare))
    return [order[:size], order[-size:]]


def _settle(context: SearchContext, hidden: np.ndarray) -> Crowd | None:
    best, progress = None, 0.0
    for _ in range(STEPS):
        read = (_classes if context.target.values is None else _numbers)(context, hidden)
        wrong, sureness = read(context.sample)
        order = np.argsort(-sureness, kind="stable")[: int(SUREST * len(context.sample))]
        wrong = wrong[order]
        surplus, fringe = np.cumsum(wrong - CROWDED), np.cumsum(wrong - FRINGE)
        size = surplus.argmax() + 1
        rate, beyond = wrong[:size].mean(), wrong[max(len(wrong) // 2, 2 * size) :]
        # Wrong targets that go on far past the crowd are a floor, which must be taken out first.
        alone = beyond.sum() <= len(beyond) * rate / STANDS_OUT
        if alone and surplus.max() > (best.surplus if best else 0):
            usual = (wrong[size:].sum() + 1) / (len(wrong) - size + 1)
            evidence = float(excess(wrong[:size].sum(), size, usual))
            best = Crowd(surplus.max(), rate, evidence, sureness[order[fringe.argmax()]], read)
        elif fringe.max() <= progress + 2:
            break
        progress, hidden = fringe.max(), context.sample[order[wrong]]
    return best


def _numbers(context: SearchContext, hidden: np.ndarray) -> Reader:
    """A number is reversed when it is implausible and on the wrong side of the median."""
    basis = context.basis(by_rank=False)  # Ranks flatten the far ends.
    model = context.fit_reference(hidden, basis=basis)

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predicted = model.on(rows)
        crossed = predicted.target.encoded[:, 0] * predicted.opinion.mean < 0
        return crossed & (predicted.plausibility < UNLIKELY), predicted.sureness

    return read


def _classes(context: SearchContext, hidden: np.ndarray) -> Reader:
    fitted = np.r_[np.setdiff1d(context.sample, hidden), context.trusted]
    model = Logistic.fit(context.points[fitted], context.target[fitted])

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = model.scores(context.points[rows])
        margins = -np.partition(scores, -2, axis=0)[-2]
        return (scores.argmax(axis=0) != context.target.levels[rows]) & (margins > SURE), margins

    return read
