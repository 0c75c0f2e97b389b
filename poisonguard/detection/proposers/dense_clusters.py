"""Dense clusters: rows with one target that lie far closer to each other than rows usually do.

Near-copies hide each other from leave-one-out, since the others stay when one is removed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.neighbours import View, distances
from poisonguard.detection.proposal import Form, Proposal
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import distinct

JUMP = 2.5  # In tuning, honest clusters that models contradict stayed below it.
USUAL = 100  # Anchors whose median distances say how far apart rows usually lie.
TINY = 0.02  # Shorter distances, in standard deviations, are rounding error.
CANDIDATES = 16
COMMONPLACE = 0.1  # The share of the other rows in tight groups, from which one more is no news.
REASON = "Near-copies of each other, with one target that the rest of the data contradicts."


def dense_clusters(context: SearchContext) -> Iterator[Proposal]:
    small = len(context.suspects) == len(context.sample)
    views = context.views if small else context.views_of(context.suspects)
    # Columns that say nothing of the target, such as ids, can hide copies but cannot excuse them.
    for view in (*views, *(replace(each, weights=_relevance(context)) for each in views[:1])):
        yield from _in_view(context, view)


def _relevance(context: SearchContext) -> np.ndarray:
    """From 0 to 1 for each column: how far the linear reference model leans on it."""
    model = context.linear.model
    coef = model.line.coef if model.basis.axes is None else model.basis.axes @ model.line.coef
    sizes = np.linalg.norm(coef, axis=1)
    return np.minimum(1, sizes * sizes.sum() / (sizes @ sizes + 1e-12)).astype(np.float32)


def _in_view(context: SearchContext, view: View) -> Iterator[Proposal]:
    target = context.target[view.sample]
    usual = np.median(np.sort(view.gaps[-USUAL:], axis=1)[:, _sizes(len(target))], axis=0)
    gaps = np.where(target.same(target[view.anchors]), view.gaps, np.inf)
    sizes, jumps, radii = _edges(gaps, usual)
    # An anchor near a cluster's edge sees a smaller jump than its centre does.
    likely = np.flatnonzero(jumps > np.sqrt(JUMP))
    likely = likely[np.argsort(-np.log(jumps[likely]).clip(max=2) * np.sqrt(sizes[likely]))]
    sets = (np.flatnonzero(gaps[anchor] <= radii[anchor]) for anchor in likely)
    for _, seed in distinct(sets, len(target), CANDIDATES):
        forced, (centre, around) = target[seed].typical(), view.around(seed)
        (size,), (jump,), (radius,) = _edges(np.where(target.same(forced), around, np.inf), usual)
        # Copies of a row among more copies with another target are scattered errors, no cluster.
        inmost = target[around <= radius / 2].same(forced)
        if jump >= JUMP and size >= FEWEST and inmost.sum() >= inmost.size / 2:
            near = view.ball(
                centre, _reach(view, around, target.same(forced)[0], radius), context.rows
            )
            rows = near[context.target[near].same(forced)[0]]
            if _is_vouched_for(context, view.ball(centre, radius, context.trusted), forced, size):
                continue
            elsewhere = ~np.isin(view.sample[view.anchors], rows)
            others = np.flatnonzero((jumps > JUMP) & (sizes > size / 3) & elsewhere)
            groups = (np.flatnonzero(gaps[anchor] <= radii[anchor]) for anchor in others)
            many = len(list(distinct(groups, len(target), FEWEST))) == FEWEST
            # In a table of many tight groups, or when seen in a few columns, copies are natural.
            plain = (
                not (many and len(others) > COMMONPLACE * len(jumps)) and np.ndim(view.weights) == 0
            )
            form: Form = "artificial" if plain else "natural"
            choices = np.log(view.gaps.size)
            yield Proposal(rows, "cluster", REASON, choices, form=form, has_peers=len(others) > 0)


def _is_vouched_for(
    context: SearchContext, trusted: np.ndarray, forced: BinnedTarget, size: int
) -> bool:
    """Whether the trusted rows on a cluster give its target about as often as its size predicts."""
    expected = size * len(context.trusted) / len(context.rows)
    return bool(context.target[trusted].same(forced).sum() >= max(2, expected / 3))


def _reach(view: View, gaps: np.ndarray, same: np.ndarray, radius: float) -> float:
    """The radius that takes in stragglers too: rows nearer the cluster than to any row outside.

    Even one that stayed could hold the model where the whole cluster had put it.
    """
    inside = same & (gaps <= radius)
    order = np.argsort(np.where(same & ~inside, gaps, np.inf))
    nearest = order[: min(inside.sum() // 3 + 1, np.sum(same & ~inside))]
    between = distances(view.coordinates[nearest], view.coordinates)
    between[:, nearest] = np.inf
    attached = np.logical_and.accumulate(inside[between.argmin(axis=1)])
    return max(radius, gaps[nearest[attached]].max(initial=0))


def _sizes(rows: int) -> np.ndarray:
    """The sizes at which a cluster's edge is looked for."""
    return np.unique(np.geomspace(FEWEST, max(FEWEST, LARGEST * (rows - 1)), 64).astype(int))


def _edges(gaps: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each centre: the rows before the sharpest jump in distance, that jump, and its radius.

    A jump compares the rows just past a size with the bulk before it, so that stragglers neither
    hide nor make one. It counts only up to the usual distance for that size: an honest cluster
    may stand far from the rest of its class, but it is no tighter than other rows are.
    """
    ordered = np.sort(gaps, axis=1)
    last, sizes = ordered.shape[1] - 1, _sizes(ordered.shape[1])
    inner = ordered[:, (0.75 * sizes).astype(int)]
    outer = ordered[:, np.minimum(last, (1.15 * sizes).astype(int) + 1)]
    outer = np.where(np.isfinite(outer), np.minimum(outer, usual), 0)
    jumps = outer / (inner + TINY)
    each, best = np.arange(len(gaps)), (jumps * sizes**0.1).argmax(axis=1)
    inner, outer = np.nan_to_num(inner[each, best], posinf=0), outer[each, best]
    radii = np.minimum(1.15 * np.sqrt((inner + TINY) * outer), 3 * inner + TINY)
    return (ordered <= radii[:, None]).sum(axis=1), jumps[each, best], radii
