"""Regions: balls in which one answer is far more common than the rows around them suggest.

The search is Kulldorff's spatial scan (1997). Wrong answers that outnumber the right ones in a
region teach any flexible model their answer, so the witnesses must not see the region at all.
"""

from collections.abc import Iterator

import numpy as np

from poisonguard.detection.neighbours import View
from poisonguard.detection.proposal import Proposal, Shape, raised
from poisonguard.detection.scene import Scene
from poisonguard.detection.statistics import distinct, excess

FEWEST, LARGEST = 8, 0.2  # A ball has at least 8 rows, and at most this share of them all.
HINT = 6.0  # The log likelihood ratio that makes a ball worth following.
EVIDENCE = 22.0  # Twice the log of the number of balls tried; they overlap and are then moved.
SEEDS, STEPS = 4, 4
UNEXPECTED = 0.2  # Only answers with a lower chance than this place the ball.
SLACK = 0.01  # Added to every expected rate, since a linear witness is never exactly right.
FRINGE = 0.15  # A region reaches as far as its answer's excess stays at this part of the core's.
# The share of a ball's core that gives the answer: enough to sway a model, and all but pure.
CROWDED, PURE = 0.3, 0.85
MIXED_ROWS = 16  # Fewer rows can lie among those of another answer by chance.
BAR = 1.3
REASON = "Crowded into one region, with an answer that the rows around it contradict."

Seed = tuple[View, np.ndarray]


def regions(scene: Scene) -> Iterator[Proposal]:
    for kind in seeds(scene):
        for view, ball in kind:
            yield from _settle(scene, view, ball)


def seeds(scene: Scene) -> list[list[Seed]]:
    """Balls, as places in the sample: where the stiff witness errs, and where the supple one does.

    A large set bends the stiff witness to itself, but the honest rows among it still confuse
    the supple one.
    """
    answers = scene.answers[scene.sample]
    if not scene.views or len(answers) * LARGEST < FEWEST:
        return []
    sizes = np.unique(np.geomspace(FEWEST, LARGEST * len(answers), 24).astype(int))
    orders = np.vstack([np.argsort(view.gaps, axis=1)[:, : sizes[-1]] for view in scene.views])
    anchors = np.arange(len(orders))[:, None] % len(scene.anchors)
    wanted = answers[scene.anchors]

    def totals(values: np.ndarray) -> np.ndarray:
        return values.cumsum(axis=1, dtype=np.float32)[:, sizes - 1]

    expected = totals(scene.stiff_view.chance_of(wanted)[anchors, orders]) / sizes
    scans = [excess(totals(answers.same(wanted)[anchors, orders]), sizes, expected + SLACK)]
    missed = scene.supple_view.miss
    scans.append(excess(totals(missed[orders]), sizes, missed.mean() + SLACK))
    found = []
    for scan in scans:
        evidence, size = scan.max(axis=1), sizes[scan.argmax(axis=1)]
        best = np.argsort(-evidence)[: np.count_nonzero(evidence > HINT)]
        balls = distinct((orders[ball, : size[ball]] for ball in best), len(answers), SEEDS)
        found.append([(scene.views[best[at] // len(wanted)], ball) for at, ball in balls])
    return found


def _settle(scene: Scene, view: View, ball: np.ndarray) -> Iterator[Proposal]:
    """Move the ball to where a witness that has not seen it is most surprised."""
    answers = scene.answers[scene.sample]
    witness = scene.hear(scene.sample[ball], like=scene.stiff)
    suspects = ball[witness.on(scene.sample[ball]).surprise > 0.5]
    if len(suspects) < FEWEST / 2:
        return
    answer = answers[suspects].typical()
    same = answers.same(answer)[0]
    suspects, sizes = suspects[same[suspects]], np.arange(1, int(LARGEST * len(answers)) + 1)
    for step in range(STEPS):
        witness = scene.hear(scene.sample[ball], like=scene.stiff) if step else witness
        centre, gaps = view.around(suspects)
        order = np.argsort(gaps)
        chance = witness.on(scene.sample[order[: len(sizes)]]).chance_of(answer)[0]
        hits = same[order[: len(sizes)]] & (chance < UNEXPECTED)
        chance = chance * (chance < UNEXPECTED)
        # Hiding the ball can cost the witness the answer's usual rate, which the outskirts show.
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
        near = view.ball(centre, gaps[ball[-1]], scene.rows)
        unexpected = witness.on(near).chance_of(answer)[0] < 2 * UNEXPECTED
        rows = near[scene.answers[near].same(answer)[0] & unexpected]
        shape: Shape = "mixed" if crowding < PURE and len(rows) >= MIXED_ROWS else "pocket"
        yield Proposal(rows, "region", REASON, shape, raised(BAR, rows), near)
