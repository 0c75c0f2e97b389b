"""Triggers: a few values that meet far more often than chance, and always with one target."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.decision import ALWAYS, DOUBTFUL
from poisonguard.detection.proposal import NOTHING, Form, Proposal
from poisonguard.detection.proposers.itemsets import ItemRange, Items
from poisonguard.detection.proposers.patterns import (
    MOST_COLUMNS,
    PURE,
    SEEDS,
    grown,
    pair_seeds,
    pruned,
    telling_values,
    telling_words,
)
from poisonguard.detection.proposers.spikes import spike_rows
from poisonguard.detection.proposers.texts import TRIGGER, are_alike
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import distinct

RARE = 0.05  # Honest codes and rules of one column mostly cover a larger share of the rows.
# Shares of the other rows in which the columns fix each other. Past the first, as in a designed
# experiment, one more such pattern may be honest. Past the second it is how the columns work.
LOOSE, TIED = 0.1, 0.5
JOINS = 0.45  # The share of a seed's rows that an item must have to join it.
LIFT = 2.0  # Given the others, each value of a trigger is this many times as common.
# A trigger is stamped on ordinary rows, so their other features vary as everyone's do. In tuning,
# honest patterns that models contradict came to at most 0.82 of that. Rows taken from one class
# alone can vary less, so down to the second figure a pattern can still be held.
VARIED, LESS_VARIED = 0.85, 0.65


def triggers(context: SearchContext) -> Iterator[Proposal]:
    sample = np.union1d(context.suspects, spike_rows(context))
    expected = context.linear.on(sample)
    target, missed = expected.target, 1 - expected.chance
    for items in Items.all_of(context, sample):
        telling = telling_values(items, target)
        yield from _stamps(context, items, telling)
        seeds = sorted(pair_seeds(items.matrix, target, missed), key=lambda seed: -seed[0])
        everyone = np.ones(len(target), bool)
        shared = np.bincount(items.columns[list(telling)], minlength=1)
        lone = [at for at in telling if at in items.spikes or shared[items.columns[at]] == 1]
        lone += telling_words(items, target, expected.chance)
        seeds = [*((0.0, (item,), everyone) for item in lone), *seeds]
        sets = (items.rows_with(pair, among) for _, pair, among in seeds)
        for place, rows in distinct(sets, len(target), SEEDS):
            if items.variety(rows, but=3) >= LESS_VARIED:
                forced = target[rows].typical()
                # Common words are in half of any texts, and would only cut a set short.
                share = ALWAYS if items.is_sparse else JOINS
                conditions = grown(items, seeds[place][1], target.same(forced)[0], share)
                conditions = pruned(
                    items, conditions, target.same(forced)[0], expected.chance_of(forced)[0]
                )
                yield from _propose(context, items, conditions, forced, telling)
        for condition in items.crowded_ranges(expected.excess_loss - DOUBTFUL / 3):
            forced = target[items.match([condition])].typical()
            yield from _propose(context, items, [condition], forced, {})


def _stamps(context: SearchContext, items: Items, telling: dict[int, float]) -> Iterator[Proposal]:
    """Values that occur only together, in columns that otherwise have no such tie.

    They force a target even where the rest of each row agrees with it, as in a clean-label attack.
    """
    found = np.array(list(telling), dtype=int)
    together = (items.matrix[:, found].T @ items.matrix[:, found]).toarray()
    tied = together >= PURE * np.maximum.outer(together.diagonal(), together.diagonal())
    for first in np.flatnonzero((tied.sum(axis=1) > 1) & ~np.tril(tied, -1).any(axis=1)):
        conditions = [items.conditions[item] for item in found[tied[first]]]
        varied = items.variety(items.match(conditions), but=len(conditions)) >= LESS_VARIED
        # Honest rows share codes too, such as "unknown" in several columns, but those are common.
        is_rare = together[first, first] < RARE * len(items.sample)
        odd = is_rare or any(map(items.is_spike, conditions))
        if not (varied and odd and len(conditions) <= MOST_COLUMNS):
            continue
        if (coupling := items.coupling(conditions)) < TIED:
            form: Form = "artificial" if coupling < LOOSE else "natural"
            conditions = grown(items, tuple(found[tied[first]]), items.match(conditions), PURE)
            rows = items.select(conditions, context.rows)
            proposal = _trigger(context, items, conditions, rows, rows, form, masked=True)
            yield replace(
                proposal, choices=np.log(len(items.conditions)), evidence=telling[found[first]]
            )


def _propose(
    context: SearchContext,
    items: Items,
    conditions: list[ItemRange],
    forced: BinnedTarget,
    telling: dict[int, float],
) -> Iterator[Proposal]:
    each = np.array([items.match([condition]) for condition in conditions])
    inside = items.match(conditions)
    marked = items.sample[inside]
    same = context.target[marked].same(forced)[0]
    if not FEWEST <= same.sum() <= LARGEST * len(items.sample) or same.mean() < 0.5:
        return
    varied = items.variety(inside, but=len(conditions))
    if varied < LESS_VARIED:
        return
    all_but_one = [np.delete(each, at, axis=0).all(axis=0).sum() for at in range(len(each))]
    lift = np.median(len(marked) / (all_but_one * each.mean(axis=1)))
    pure, pinned = same.mean() >= PURE, any(map(items.is_spike, conditions))
    if len(conditions) == 1 and not items.is_sparse:
        # Where other values of the column settle the target too, that is how the column works.
        usual = sum(items.columns[item] == conditions[0].column for item in telling) > 1
        if (usual or len(marked) > RARE * len(items.sample)) and not (
            pinned and items.is_end(conditions[0])
        ):
            return
    near = items.select(conditions, context.rows)
    rows = near[context.target[near].same(forced)[0]]
    if items.is_sparse:  # A keyword or a tag can honestly settle a text's target.
        stamped = context.points.is_sparse and are_alike(context, rows)
    else:  # An honest rule marks rows whose values meet no more often than chance.
        stamped = lift >= LIFT and varied >= VARIED and items.coupling(conditions) < LOOSE
    form: Form = "artificial" if pure and stamped else "natural"
    yield _trigger(context, items, conditions, rows, near, form, masked=pure and pinned)
    is_exact = all(each.low == each.high for each in conditions) and not items.is_sparse
    if pure and stamped and not pinned and is_exact:
        # Ordinary values may explain the target honestly, as a holiday's date does.
        yield _trigger(context, items, conditions, rows, near, "natural", masked=True)


def _trigger(
    context: SearchContext,
    items: Items,
    conditions: list[ItemRange],
    rows: np.ndarray,
    scope: np.ndarray,
    form: Form,
    masked: bool,
) -> Proposal:
    """With `masked` the pattern's columns are hidden too: far values can explain any target."""
    names = tuple(map(items.name, conditions))
    place = "the text" if items.words is not None else ", ".join(map(repr, names))
    return Proposal(
        rows,
        "trigger",
        TRIGGER.format(place),
        # Further words only describe the texts that a pair has picked.
        min(len(conditions), 2 if items.is_sparse else MOST_COLUMNS)
        * np.log(len(items.conditions)),
        form=form,
        scope=scope,
        masked=_held_still(context, scope) if masked else NOTHING,
        stamp=() if items.is_sparse else tuple(each.column for each in conditions),
        columns=names if items.words is None else (),
        where=" and ".join(map(items.describe, conditions)),
    )


def _held_still(context: SearchContext, rows: np.ndarray) -> np.ndarray:
    """The model's features that these rows hold still, away from the centre."""
    if context.points.is_sparse:
        return NOTHING
    own, everyone = context.points[rows].ranked, context.sample_points.ranked
    off_centre = np.abs(own.mean(axis=0) - everyone.mean(axis=0)) > everyone.std(axis=0) / 2
    return np.flatnonzero((own.std(axis=0) < everyone.std(axis=0) / 3) & off_centre)
