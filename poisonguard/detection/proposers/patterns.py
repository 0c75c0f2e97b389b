"""Mining patterns: items that gather rows of one target, and the conditions that go with them."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import sparse

from poisonguard.detection.context import FEWEST, LARGEST
from poisonguard.detection.proposers.itemsets import ItemRange, Items
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.utils.statistics import excess

PRODUCTS = 2e7  # Pairs of items counted, which sets how common an item may be.
SEEDS, WORDS, MOST_COLUMNS = 96, 8, 6
EVIDENCE = 10.0  # The log likelihood ratio for an item to join: the log of the number of items.
PURE = 0.8  # The share of the marked rows that give the target.


def telling_values(items: Items, target: BinnedTarget) -> dict[int, float]:
    """The exact values whose rows nearly all have one target, best first, with the evidence."""
    if items.is_sparse:
        return {}
    exact = np.array([each.low == each.high > -np.inf for each in items.conditions])
    return _telling(items.matrix, exact, target, None, SEEDS)


def telling_words(items: Items, target: BinnedTarget, chance: np.ndarray) -> list[int]:
    """The words whose texts nearly all have one target, and more often than a model expects.

    Many honest words have one target too, but the rest of their texts says the same.
    """
    return list(_telling(items.matrix, True, target, chance, WORDS)) if items.is_sparse else []


def _telling(
    matrix: sparse.csc_matrix,
    usable: np.ndarray | bool,
    target: BinnedTarget,
    chance: np.ndarray | None,
    most: int,
) -> dict[int, float]:
    """Items are compared with their rows' `chance`, or without one with the target's usual rate."""
    sizes, ranges = np.diff(matrix.indptr), target.ranges
    items = np.flatnonzero(usable & (sizes >= FEWEST) & (sizes < LARGEST * len(target)))
    if not len(items):
        return {}
    holders = matrix[:, items].T
    counts = holders @ sparse.csr_matrix(ranges)
    hits, best = counts.max(axis=1).toarray().ravel(), np.asarray(counts.argmax(axis=1)).ravel()
    rates = ranges.mean(axis=0)[best] if chance is None else holders @ chance / sizes[items]
    evidence = excess(hits, sizes[items], rates) * (hits >= PURE * sizes[items])
    leading = np.argsort(-evidence)[: min(most, np.count_nonzero(evidence > np.log(len(sizes))))]
    return dict(zip(items[leading].tolist(), evidence[leading].tolist(), strict=True))


def pair_seeds(
    matrix: sparse.csc_matrix, target: BinnedTarget, missed: np.ndarray
) -> Iterator[tuple[float, tuple[int, ...], np.ndarray]]:
    """Scored pairs of items, and lone ones, that gather rows of one target, with its mask.

    Correlated columns meet often too, so pairs on whose rows the linear model errs come first.
    """
    usable = _countable(matrix)
    rare, rates = matrix[:, usable].tocsr(), np.diff(matrix.indptr)[usable] / len(target)
    by_chance = 2 * np.log(len(usable) + 1)  # What the best of so many pairs reaches.
    groups = target.levels if target.values is None else target.levels // 2
    for among in (groups == group for group in np.unique(groups)):
        first, second, together, evidence = _frequent_pairs(rare[among], rates, by_chance)
        if not len(first):
            continue
        items, (one, other) = np.unique([first, second], return_inverse=True)
        own = rare[:, items]
        # One product gives both the count in all rows, as the real part, and the model's misses.
        products = own.T.tocsr() @ own.multiply(1 + 1j * (missed * among)[:, None]).tocsr()
        products.sort_indices()
        sums = np.asarray(products[one, other]).ravel()
        purity = together / sums.real
        scores = evidence / np.sqrt(together) * purity**2 * (sums.imag / together + 0.05)
        for best in np.argsort(-scores)[: 2 * SEEDS]:
            yield scores[best], tuple(np.unique(usable[[first[best], second[best]]])), among


def _countable(matrix: sparse.csc_matrix) -> np.ndarray:
    """The rarest items that could mark a set, as many as `PRODUCTS` allows."""
    counts = np.diff(matrix.indptr)
    usable = np.flatnonzero((counts >= FEWEST) & (counts <= matrix.shape[0] / 2))
    usable = usable[np.argsort(counts[usable], kind="stable")]
    held = np.bincount(matrix[:, usable].indices, minlength=matrix.shape[0]).astype(float)
    while held @ held > PRODUCTS:
        usable, common = np.split(usable, [int(0.9 * len(usable))])
        held -= np.bincount(matrix[:, common].indices, minlength=len(held))
    return usable


def _frequent_pairs(
    part: sparse.csr_matrix, rates: np.ndarray, least: float
) -> tuple[np.ndarray, ...]:
    """Both items, the count and the evidence of each pair that these rows hold too often.

    An item paired with itself is compared with its rate in all rows.
    """
    size, items = part.shape
    if items * max(size, items) <= PRODUCTS:  # Whole rows of counts add up several times faster.
        counts = part.astype(np.uint16)
        pairs = counts.T.tocsr() @ counts.toarray()
        first, second = np.divmod(often := np.flatnonzero(pairs >= FEWEST), items)
        together = pairs.ravel()[often].astype(float)
    else:
        pairs = part.T.tocsr() @ part
        often = np.flatnonzero(pairs.data >= FEWEST)
        first, second = np.searchsorted(pairs.indptr, often, "right") - 1, pairs.indices[often]
        together = pairs.data[often].astype(float)
    within = np.bincount(part.indices, minlength=part.shape[1])
    chance = np.where(first == second, rates[first] * size, within[first] * within[second] / size)
    evidence = (together * np.log(together / chance) - together + chance) * (together > chance)
    kept = (evidence > least) & (first <= second)
    return first[kept], second[kept], together[kept], evidence[kept]


def grown(items: Items, seed: tuple[int, ...], same: np.ndarray, share: float) -> list[ItemRange]:
    """Add the items that this share of the seed's rows hold, and fit each range to those rows."""
    conditions = [items.conditions[item] for item in seed]
    rates = np.diff(items.matrix.indptr) / len(same)
    while True:
        for place, condition in enumerate(conditions):
            others = conditions[:place] + conditions[place + 1 :]
            if others:
                conditions[place] = items.tighten(condition, items.match(others) & same)
        rows = items.match(conditions) & same
        held = items.matrix.T @ rows
        evidence = excess(held, rows.sum(), rates) * (held > share * rows.sum())
        evidence[np.isin(items.columns, [condition.column for condition in conditions])] = 0
        if evidence.max() < max(EVIDENCE, 0.3 * rows.sum()) or len(conditions) >= MOST_COLUMNS:
            return conditions
        conditions.append(items.conditions[evidence.argmax()])


def pruned(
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
