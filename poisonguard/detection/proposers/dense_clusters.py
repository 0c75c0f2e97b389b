"""Islands: rows with one answer that lie far closer to each other than rows usually do.

Near-copies hide each other from leave-one-out, since the others stay when one is removed.
"""

from collections.abc import Iterator

import numpy as np

from poisonguard.detection.context import SearchContext
from poisonguard.detection.neighbours import View, distances
from poisonguard.detection.proposal import Proposal, raised
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import distinct

FEWEST, LARGEST = 8, 0.25  # An island has at least 8 rows, and at most this share of them all.
JUMP = 2.5  # In tuning, honest clusters that models contradict stayed below it.
USUAL = 100  # Anchors whose median distances say how far apart rows usually lie.
TINY = 0.02  # Shorter distances, in standard deviations, are rounding error.
CANDIDATES = 16
BAR = 1.7
COMMONPLACE = 4.0  # Added to the bar in step with the share of rows on other islands.
REASON = "Near-copies of each other, with one answer that the rest of the data contradicts."


def islands(context: SearchContext) -> Iterator[Proposal]:
    for view in context.views:
        yield from _in_view(context, view)


def _in_view(context: SearchContext, view: View) -> Iterator[Proposal]:
    answers = context.answers[context.sample]
    usual = np.median(np.sort(view.gaps[-USUAL:], axis=1), axis=0)
    gaps = np.where(answers.same(answers[view.anchors]), view.gaps, np.inf)
    sizes, jumps, radii = _shores(gaps, usual)
    # An anchor near an island's edge sees a smaller jump than its centre does.
    likely = np.flatnonzero(jumps > np.sqrt(JUMP))
    likely = likely[np.argsort(-np.log(jumps[likely]).clip(max=2) * np.sqrt(sizes[likely]))]
    sets = (np.flatnonzero(gaps[anchor] <= radii[anchor]) for anchor in likely)
    for _, seed in distinct(sets, len(answers), CANDIDATES):
        answer, (centre, around) = answers[seed].typical(), view.around(seed)
        (size,), (jump,), (radius,) = _shores(np.where(answers.same(answer), around, np.inf), usual)
        # Copies of a row among more copies with another answer are scattered errors, no island.
        inmost = answers[around <= radius / 2].same(answer)
        if jump >= JUMP and size >= FEWEST and inmost.sum() >= inmost.size / 2:
            near = view.ball(
                centre, _reach(view, around, answers.same(answer)[0], radius), context.rows
            )
            rows = near[context.answers[near].same(answer)[0]]
            if _is_vouched_for(context, view.ball(centre, radius, context.trusted), answer, size):
                continue
            elsewhere = ~np.isin(context.sample[view.anchors], rows)
            others = np.mean((jumps > JUMP) & (sizes > size / 3) & elsewhere)
            yield Proposal(
                rows, "cluster", REASON, "copies", raised(BAR + COMMONPLACE * others, rows)
            )


def _is_vouched_for(
    context: SearchContext, trusted: np.ndarray, answer: BinnedTarget, size: int
) -> bool:
    """Whether the trusted rows on an island give its answer about as often as its size predicts."""
    expected = size * len(context.trusted) / len(context.sample)
    return bool(context.answers[trusted].same(answer).sum() >= max(2, expected / 3))


def _reach(view: View, gaps: np.ndarray, same: np.ndarray, radius: float) -> float:
    """The radius that takes in stragglers too: rows nearer the island than to any row outside.

    Even one that stayed could hold the model where the whole island had put it.
    """
    inside = same & (gaps <= radius)
    order = np.argsort(np.where(same & ~inside, gaps, np.inf))
    nearest = order[: min(inside.sum() // 3 + 1, np.sum(same & ~inside))]
    between = distances(view.coordinates[nearest], view.coordinates)
    between[:, nearest] = np.inf
    attached = np.logical_and.accumulate(inside[between.argmin(axis=1)])
    return max(radius, gaps[nearest[attached]].max(initial=0))


def _shores(gaps: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each centre: the rows before the sharpest jump in distance, that jump, and its radius.

    A jump compares the rows just past a size with the bulk before it, so that stragglers neither
    hide nor make one. It counts only up to the usual distance for that size: an honest cluster
    may stand far from the rest of its class, but it is no tighter than other rows are.
    """
    ordered = np.sort(gaps, axis=1)
    last = ordered.shape[1] - 1
    sizes = np.unique(np.geomspace(FEWEST - 2, max(FEWEST, LARGEST * last), 64).astype(int))
    inner = ordered[:, (0.75 * sizes).astype(int)]
    outer = ordered[:, np.minimum(last, (1.15 * sizes).astype(int) + 1)]
    outer = np.where(np.isfinite(outer), np.minimum(outer, usual[sizes]), 0)
    jumps = outer / (inner + TINY)
    each, best = np.arange(len(gaps)), (jumps * sizes**0.1).argmax(axis=1)
    inner, outer = np.nan_to_num(inner[each, best], posinf=0), outer[each, best]
    radii = np.minimum(1.15 * np.sqrt((inner + TINY) * outer), 3 * inner + TINY)
    return (ordered <= radii[:, None]).sum(axis=1), jumps[each, best], radii
