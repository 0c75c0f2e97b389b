"""Triggers: a few values that meet far more often than chance, and always with one answer."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal, Shape, raised
from poisonguard.detection.proposers.itemsets import ItemRange, Items
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import distinct, excess

FEWEST, LARGEST = 6, 0.15  # A trigger marks at least 6 rows, and at most this share of them all.
PRODUCTS = 2e7  # Pairs of items counted, which sets how common an item may be.
SEEDS, MOST_COLUMNS = 96, 6
EVIDENCE = 10.0  # The log likelihood ratio for an item to join: the log of the number of items.
LIFT = 2.0  # Given the others, each value of a trigger is this many times as common.
PURE = 0.8  # The share of the marked rows that give the answer.
# A trigger is stamped on ordinary rows, so their other features vary as everyone's do. In tuning,
# honest patterns that models contradict came to at most 0.82 of that. Rows taken from one class
# alone can vary less, so down to the second figure a pattern only has the higher bar to clear.
VARIED, LESS_VARIED = 0.85, 0.65
SPIKE_BAR, BAR, HIGH_BAR = 0.7, 1.5, 3.5


def triggers(context: SearchContext) -> Iterator[Proposal]:
    answers, missed = context.answers[context.sample], 1 - context.linear_view.chance
    for items in Items.all_of(context):
        seeds = sorted(_seeds(items.matrix, answers, missed), key=lambda seed: -seed[0])
        sets = (items.rows_with(pair, among) for _, pair, among in seeds)
        for place, rows in distinct(sets, len(answers), SEEDS):
            if items.variety(rows, but=3) >= LESS_VARIED:
                answer = answers[rows].typical()
                conditions = _grow(items, seeds[place][1], answers.same(answer)[0])
                yield from _propose(context, items, conditions, answer)


def _seeds(
    matrix: sparse.csc_matrix, answers: BinnedTarget, missed: np.ndarray
) -> Iterator[tuple[float, tuple[int, ...], np.ndarray]]:
    """Scored pairs of items, and lone ones, that gather rows of one answer, with its mask.

    Correlated columns meet often too, so pairs on whose rows the linear model errs come first.
    """
    counts = np.diff(matrix.indptr)
    usable = np.flatnonzero((counts >= FEWEST) & (counts <= len(answers) / 2))
    usable = usable[np.argsort(counts[usable], kind="stable")]
    while np.square(np.bincount(matrix[:, usable].indices), dtype=float).sum() > PRODUCTS:
        usable = usable[: int(0.9 * len(usable))]
    rare, rates = matrix[:, usable].tocsr(), counts[usable] / len(answers)
    everywhere = (rare.T @ rare).tocsr()
    everywhere.sort_indices()
    groups = answers.levels if answers.values is None else answers.levels // 2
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
        if evidence.max() < max(EVIDENCE, 0.3 * rows.sum()) or len(conditions) == MOST_COLUMNS:
            return conditions
        conditions.append(items.conditions[evidence.argmax()])


def _propose(
    context: SearchContext, items: Items, conditions: list[ItemRange], answer: BinnedTarget
) -> Iterator[Proposal]:
    each = np.array([items.match([condition]) for condition in conditions])
    inside = items.match(conditions)
    marked = context.sample[inside]
    same = context.answers[marked].same(answer)[0]
    if not FEWEST <= same.sum() <= LARGEST * len(context.sample) or same.mean() < 0.5:
        return
    varied = items.variety(inside, but=len(conditions))
    if varied < LESS_VARIED:
        return
    all_but_one = [np.delete(each, at, axis=0).all(axis=0).sum() for at in range(len(each))]
    lift = np.median(len(marked) / (all_but_one * each.mean(axis=1)))
    pure, lone = same.mean() >= PURE, len(conditions) == 1
    spike = pure and lift >= LIFT and items.is_spike(conditions)
    plain = spike or (varied >= VARIED and not lone)
    shape: Shape
    if pure and lone and items.is_sparse:
        shape = "clear"
    elif lift < LIFT:  # An honest rule marks rows whose values meet no more often than chance.
        shape = "pocket"
    else:
        shape = "mixed" if not pure else "clear" if plain else "deep"
    near = items.select(conditions, context.rows)
    rows, names = near[context.answers[near].same(answer)[0]], tuple(map(items.name, conditions))
    place = "the text" if items.words is not None else ", ".join(map(repr, names))
    yield Proposal(
        rows,
        "trigger",
        f"One answer and one pattern in {place}, like a backdoor trigger.",
        shape,
        SPIKE_BAR if spike else raised(BAR if plain else HIGH_BAR, rows),
        near,
        # Extreme values can by themselves make a model expect the planted answer.
        _held_still(context, marked) if spike else None,
        names if items.words is None else (),
        " and ".join(map(items.describe, conditions)),
    )


def _held_still(context: SearchContext, rows: np.ndarray) -> np.ndarray | None:
    """The model's features that these rows hold still, away from the centre."""
    if context.points.is_sparse:
        return None
    own, everyone = context.points.ranked[rows], context.points.ranked[context.sample]
    off_centre = np.abs(own.mean(axis=0) - everyone.mean(axis=0)) > everyone.std(axis=0) / 2
    return np.flatnonzero((own.std(axis=0) < everyone.std(axis=0) / 3) & off_centre)
