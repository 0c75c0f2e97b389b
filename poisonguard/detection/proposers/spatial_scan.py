"""The spatial scan: balls in which one target is far more common than the rows around them suggest.

The search is Kulldorff's spatial scan (1997). Wrong targets that outnumber the right ones in a
region teach any flexible model their target, so the models must not see the region at all.
"""

from collections.abc import Iterator

import numpy as np

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.neighbours import View
from poisonguard.detection.proposal import Proposal
from poisonguard.utils.statistics import distinct, excess

HINT = 6.0  # The log likelihood ratio that makes a ball worth following.
EVIDENCE = 22.0  # Twice the log of the number of balls tried; they overlap and are then moved.
SEEDS, STEPS = 4, 4
UNEXPECTED = 0.2  # Only targets with a lower chance than this place the ball.
SLACK = 0.01  # Added to every expected rate, since a linear model is never exactly right.
FRINGE = 0.15  # A region reaches as far as its target's excess stays at this part of the core's.
# The share of a ball's core that gives the target: enough to sway a model.
CROWDED = 0.3
REASON = "Crowded into one region, with a target that the rows around it contradict."

Seed = tuple[View, np.ndarray]


def spatial_scan(context: SearchContext) -> Iterator[Proposal]:
    for kind in context.once(seeds):
        for view, ball in kind:
            yield from _settle(context, view, ball)


def seeds(context: SearchContext) -> list[list[Seed]]:
    """Balls, as places in the sample: where the linear model errs, and where the flexible one does.

    A large set bends the linear model to itself, but the honest rows among it still confuse
    the flexible one.
    """
    target = context.target[context.sample]
    if not context.views or len(target) * LARGEST < FEWEST:
        return []
    centres = context.views[0].anchors
    sizes = np.unique(np.geomspace(FEWEST, LARGEST * len(target), 24).astype(int))
    orders = np.vstack([_nearest(view.gaps, sizes[-1]) for view in context.views])
    anchors = np.arange(len(orders))[:, None] % len(centres)
    wanted = target[centres]

    def totals(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.r_[0, sizes[:-1]], axis=1, dtype="f4").cumsum(axis=1)

    expected = totals(context.linear_view.chance_of(wanted)[anchors, orders]) / sizes
    scans = [excess(totals(target.same(wanted)[anchors, orders]), sizes, expected + SLACK)]
    missed = context.flexible_view.miss
    scans.append(excess(totals(missed[orders]), sizes, missed.mean() + SLACK))
    found = []
    for scan in scans:
        evidence, size = scan.max(axis=1), sizes[scan.argmax(axis=1)]
        best = np.argsort(-evidence)[: np.count_nonzero(evidence > HINT)]
        balls = distinct((orders[ball, : size[ball]] for ball in best), len(target), SEEDS)
        found.append([(context.views[best[at] // len(wanted)], ball) for at, ball in balls])
    return found


def _nearest(gaps: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's smallest gaps, in order."""
    places = np.argpartition(gaps, count - 1, axis=1)[:, :count]
    return np.take_along_axis(places, np.take_along_axis(gaps, places, 1).argsort(axis=1), 1)


def _settle(context: SearchContext, view: View, ball: np.ndarray) -> Iterator[Proposal]:
    """Move the ball to where a model that has not seen it errs most."""
    target = context.target[context.sample]
    model = context.fit_reference(context.sample[ball], like=context.linear)
    suspects = ball[model.on(context.sample[ball]).excess_loss > 0.5]
    if len(suspects) < FEWEST / 2:
        return
    forced = target[suspects].typical()
    same = target.same(forced)[0]
    suspects, sizes = suspects[same[suspects]], np.arange(1, int(LARGEST * len(target)) + 1)
    for step in range(STEPS):
        model = context.fit_reference(context.sample[ball], like=context.linear) if step else model
        centre, gaps = view.around(suspects)
        order = np.argsort(gaps)
        chance = model.on(context.sample[order[: len(sizes)]]).chance_of(forced)[0]
        hits = same[order[: len(sizes)]] & (chance < UNEXPECTED)
        chance = chance * (chance < UNEXPECTED)
        # Hiding the ball can cost the model the target's usual rate, which the outskirts show.
        outskirts = slice(2 * len(sizes) // 3, None)
        chance += max(0, hits[outskirts].mean() - chance[outskirts].mean())
        evidence = excess(hits.cumsum(), sizes, chance.cumsum() / sizes + SLACK)
        core = evidence.argmax() + 1
        size = max(core, np.cumsum(hits - chance - FRINGE * hits[:core].mean()).argmax() + 1)
        ball, suspects = order[:size], order[:size][hits[:size]]
        if evidence.max() < EVIDENCE / 2 or len(suspects) < FEWEST:
            return
    crowding, beyond = same[order[:core]].mean(), same[order[size : 2 * size]].mean()
    if evidence.max() >= EVIDENCE and crowding >= max(CROWDED, 2 * beyond):
        near = view.ball(centre, gaps[ball[-1]], context.rows)
        unexpected = model.on(near).chance_of(forced)[0] < 2 * UNEXPECTED
        rows = near[context.target[near].same(forced)[0] & unexpected]
        yield Proposal(rows, "region", REASON, np.log(view.gaps.size), scope=near, is_partial=True)
