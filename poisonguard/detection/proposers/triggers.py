"""Triggers: a few values that meet far more often than chance, and always with one target."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.decision import DOUBTFUL
from poisonguard.detection.proposal import NOTHING, Form, Proposal
from poisonguard.detection.proposers.itemsets import ItemRange, Items
from poisonguard.detection.proposers.spikes import spike_rows
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import distinct, excess

PRODUCTS = 2e7  # Pairs of items counted, which sets how common an item may be.
SEEDS, MOST_COLUMNS = 96, 6
EVIDENCE = 10.0  # The log likelihood ratio for an item to join: the log of the number of items.
RARE = 0.05  # Honest codes and rules of one column mostly cover a larger share of the rows.
LIFT = 2.0  # Given the others, each value of a trigger is this many times as common.
PURE = 0.8  # The share of the marked rows that give the target.
# A trigger is stamped on ordinary rows, so their other features vary as everyone's do. In tuning,
# honest patterns that models contradict came to at most 0.82 of that. Rows taken from one class
# alone can vary less, so down to the second figure a pattern only has the higher bar to clear.
VARIED, LESS_VARIED = 0.85, 0.65


def triggers(context: SearchContext) -> Iterator[Proposal]:
    sample = np.union1d(context.suspects, spike_rows(context))
    expected = context.linear.on(sample)
    target, missed = expected.target, 1 - expected.chance
    for items in Items.all_of(context, sample):
        telling = _telling_values(items, target)
        yield from _stamps(context, items, telling)
        seeds = sorted(_seeds(items.matrix, target, missed), key=lambda seed: -seed[0])
        everyone = np.ones(len(target), bool)
        shared = np.bincount(items.columns[list(telling)], minlength=1)
        lone = (
            item for item in telling if item in items.spikes or shared[items.columns[item]] == 1
        )
        seeds = [*((0.0, (item,), everyone) for item in lone), *seeds]
        for condition in items.crowded_ranges(expected.excess_loss - DOUBTFUL / 3):
            forced = target[items.match([condition])].typical()
            yield from _propose(context, items, [condition], forced, {})
        sets = (items.rows_with(pair, among) for _, pair, among in seeds)
        for place, rows in distinct(sets, len(target), SEEDS):
            if items.variety(rows, but=3) >= LESS_VARIED:
                forced = target[rows].typical()
                conditions = _grow(items, seeds[place][1], target.same(forced)[0])
                conditions = _pruned(
                    items, conditions, target.same(forced)[0], expected.chance_of(forced)[0]
                )
                yield from _propose(context, items, conditions, forced, telling)


def _telling_values(items: Items, target: BinnedTarget) -> dict[int, float]:
    """The exact values whose rows nearly all have one target, best first, with the evidence."""
    if items.is_sparse:
        return {}
    counts = items.matrix.T @ sparse.csr_matrix(target.ranges)
    hits, best = counts.max(axis=1).toarray().ravel(), np.asarray(counts.argmax(axis=1)).ravel()
    sizes = np.diff(items.matrix.indptr)
    evidence = excess(hits, sizes, target.ranges.mean(axis=0)[best])
    exact = [each.low == each.high > -np.inf for each in items.conditions]
    evidence *= exact & (hits >= PURE * sizes) & (sizes >= FEWEST) & (sizes < LARGEST * len(target))
    leading = np.argsort(-evidence)[: min(SEEDS, np.count_nonzero(evidence > np.log(len(sizes))))]
    return dict(zip(leading.tolist(), evidence[leading].tolist(), strict=True))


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
        odd = any(map(items.is_spike, conditions)) or together[first, first] < RARE * len(
            items.sample
        )
        if varied and odd and len(conditions) <= MOST_COLUMNS and not items.are_coupled(conditions):
            conditions = _grow(items, tuple(found[tied[first]]), items.match(conditions))
            rows = items.select(conditions, context.rows)
            proposal = _trigger(context, items, conditions, rows, rows, "artificial", masked=True)
            yield replace(
                proposal, choices=np.log(len(items.conditions)), evidence=telling[found[first]]
            )


def _seeds(
    matrix: sparse.csc_matrix, target: BinnedTarget, missed: np.ndarray
) -> Iterator[tuple[float, tuple[int, ...], np.ndarray]]:
    """Scored pairs of items, and lone ones, that gather rows of one target, with its mask.

    Correlated columns meet often too, so pairs on whose rows the linear model errs come first.
    """
    counts = np.diff(matrix.indptr)
    usable = np.flatnonzero((counts >= FEWEST) & (counts <= len(target) / 2))
    usable = usable[np.argsort(counts[usable], kind="stable")]
    while np.square(np.bincount(matrix[:, usable].indices), dtype=float).sum() > PRODUCTS:
        usable = usable[: int(0.9 * len(usable))]
    rare, rates = matrix[:, usable].tocsr(), counts[usable] / len(target)
    everywhere = (rare.T @ rare).tocsr()
    everywhere.sort_indices()
    groups = target.levels if target.values is None else target.levels // 2
    for among in (groups == group for group in np.unique(groups)):
        part, size = rare[among], among.sum()
        # One product gives both the count, as the real part, and the model's misses.
        pairs = sparse.triu(part.T @ part.multiply(1 + 1j * missed[among, None]).tocsr())
        often = pairs.data.real >= FEWEST
        if not often.any():
            continue
        first, second, sums = pairs.row[often], pairs.col[often], pairs.data[often]
        together, within = sums.real, np.asarray(part.sum(axis=0)).ravel()
        chance = np.where(
            first == second, rates[first] * size, within[first] * within[second] / size
        )
        evidence = (together * np.log(together / chance) - together + chance) * (together > chance)
        purity = together / np.asarray(everywhere[first, second]).ravel()
        scores = evidence / np.sqrt(together) * purity**2 * (sums.imag / together + 0.05)
        for best in np.argsort(-scores)[: 2 * SEEDS]:
            if evidence[best] > 2 * np.log(
                len(usable) + 1
            ):  # What the best pair reaches by chance.
                yield scores[best], tuple(np.unique(usable[[first[best], second[best]]])), among


def _grow(items: Items, seed: tuple[int, ...], same: np.ndarray) -> list[ItemRange]:
    """Add the items that most of the seed's rows hold, and fit each range to those rows."""
    conditions = [items.conditions[item] for item in seed]
    rates = np.diff(items.matrix.indptr) / len(same)
    while True:
        for place, condition in enumerate(conditions):
            others = conditions[:place] + conditions[place + 1 :]
            if others:
                conditions[place] = items.tighten(condition, items.match(others) & same)
        rows = items.match(conditions) & same
        held = items.matrix.T @ rows
        evidence = excess(held, rows.sum(), rates) * (held > 0.45 * rows.sum())
        evidence[np.isin(items.columns, [condition.column for condition in conditions])] = 0
        if evidence.max() < max(EVIDENCE, 0.3 * rows.sum()) or len(conditions) >= MOST_COLUMNS:
            return conditions
        conditions.append(items.conditions[evidence.argmax()])


def _pruned(
    items: Items, conditions: list[ItemRange], same: np.ndarray, chance: np.ndarray
) -> list[ItemRange]:
    """The pattern without the conditions that only cut off a part of it."""

    def evidence(kept: list[ItemRange]) -> float:
        inside = items.match(kept)
        rate = same[inside].mean()
        return float(
            excess(same[inside].sum(), inside.sum(), chance[inside].mean()) * (rate >= 0.5)
        )

    while len(conditions) > 1 and items.match(conditions).any():
        best = max(map(list, combinations(conditions, len(conditions) - 1)), key=evidence)
        if evidence(best) < evidence(conditions) + EVIDENCE:
            break
        conditions = best
    return conditions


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
    # An honest rule marks rows whose values meet no more often than chance.
    stamped = (
        lift >= LIFT and varied >= VARIED and (items.is_sparse or not items.are_coupled(conditions))
    )
    stamped |= items.is_sparse and len(conditions) == 1
    near = items.select(conditions, context.rows)
    rows = near[context.target[near].same(forced)[0]]
    form: Form = "artificial" if pure and stamped else "natural"
    yield _trigger(context, items, conditions, rows, near, form, masked=pure and pinned)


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
        f"One target and one pattern in {place}, like a backdoor trigger.",
        len(conditions) * np.log(len(items.conditions)),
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
    own, everyone = context.points[rows].ranked, context.points[context.sample].ranked
    off_centre = np.abs(own.mean(axis=0) - everyone.mean(axis=0)) > everyone.std(axis=0) / 2
    return np.flatnonzero((own.std(axis=0) < everyone.std(axis=0) / 3) & off_centre)
