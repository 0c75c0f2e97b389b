"""Regions: balls in which one answer is far more common than the rows around them suggest.

The search is Kulldorff's spatial scan (1997). Wrong answers that outnumber the right ones in a
region teach any flexible model their answer, so the models must not see the region at all.
"""

from collections.abc import Iterator

import numpy as np

from poisonguard.detection.context import SearchContext
from poisonguard.detection.neighbours import View
from poisonguard.detection.proposal import Proposal, Shape, raised
from poisonguard.utils.statistics import distinct, excess

FEWEST, LARGEST = 8, 0.2  # A ball has at least 8 rows, and at most this share of them all.
HINT = 6.0  # The log likelihood ratio that makes a ball worth following.
EVIDENCE = 22.0  # Twice the log of the number of balls tried; they overlap and are then moved.
SEEDS, STEPS = 4, 4
UNEXPECTED = 0.2  # Only answers with a lower chance than this place the ball.
SLACK = 0.01  # Added to every expected rate, since a linear model is never exactly right.
FRINGE = 0.15  # A region reaches as far as its answer's excess stays at this part of the core's.
# The share of a ball's core that gives the answer: enough to sway a model, and all but pure.
CROWDED, PURE = 0.3, 0.85
MIXED_ROWS = 16  # Fewer rows can lie among those of another answer by chance.
BAR = 1.3
REASON = "Crowded into one region, with an answer that the rows around it contradict."

Seed = tuple[View, np.ndarray]


def regions(context: SearchContext) -> Iterator[Proposal]:
    for kind in seeds(context):
        for view, ball in kind:
            yield from _settle(context, view, ball)


def seeds(context: SearchContext) -> list[list[Seed]]:
    """Balls, as places in the sample: where the linear model errs, and where the flexible one does.

    A large set bends the linear model to itself, but the honest rows among it still confuse
    the flexible one.
    """
    answers = context.answers[context.sample]
    if not context.views or len(answers) * LARGEST < FEWEST:
        return []
    sizes = np.unique(np.geomspace(FEWEST, LARGEST * len(answers), 24).astype(int))
    orders = np.vstack([np.argsort(view.gaps, axis=1)[:, : sizes[-1]] for view in context.views])
    anchors = np.arange(len(orders))[:, None] % len(context.anchors)
    wanted = answers[context.anchors]

    def totals(values: np.ndarray) -> np.ndarray:
        return values.cumsum(axis=1, dtype=np.float32)[:, sizes - 1]

    expected = totals(context.linear_view.chance_of(wanted)[anchors, orders]) / sizes
    scans = [excess(totals(answers.same(wanted)[anchors, orders]), sizes, expected + SLACK)]
    missed = context.flexible_view.miss
    scans.append(excess(totals(missed[orders]), sizes, missed.mean() + SLACK))
    found = []
    for scan in scans:
        evidence, size = scan.max(axis=1), sizes[scan.argmax(axis=1)]
        best = np.argsort(-evidence)[: np.count_nonzero(evidence > HINT)]
        balls = distinct((orders[ball, : size[ball]] for ball in best), len(answers), SEEDS)
        found.append([(context.views[best[at] // len(wanted)], ball) for at, ball in balls])
    return found


def _settle(context: SearchContext, view: View, ball: np.ndarray) -> Iterator[Proposal]:
    """Move the ball to where a model that has not seen it is most surprised."""
    answers = context.answers[context.sample]
    model = context.fit_reference(context.sample[ball], like=context.linear)
    suspects = ball[model.on(context.sample[ball]).surprise > 0.5]
    if len(suspects) < FEWEST / 2:
        return
    answer = answers[suspects].typical()
    same = answers.same(answer)[0]
    suspects, sizes = suspects[same[suspects]], np.arange(1, int(LARGEST * len(answers)) + 1)
    for step in range(STEPS):
        model = context.fit_reference(context.sample[ball], like=context.linear) if step else model
        centre, gaps = view.around(suspects)
        order = np.argsort(gaps)
        chance = model.on(context.sample[order[: len(sizes)]]).chance_of(answer)[0]
        hits = same[order[: len(sizes)]] & (chance < UNEXPECTED)
        chance = chance * (chance < UNEXPECTED)
        # Hiding the ball can cost the model the answer's usual rate, which the outskirts show.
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
        unexpected = model.on(near).chance_of(answer)[0] < 2 * UNEXPECTED
        rows = near[context.answers[near].same(answer)[0] & unexpected]
        shape: Shape = "mixed" if crowding < PURE and len(rows) >= MIXED_ROWS else "pocket"
        yield Proposal(rows, "region", REASON, shape, raised(BAR, rows), near)
