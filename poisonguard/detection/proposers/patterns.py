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
SEEDS, MOST_COLUMNS = 96, 6
EVIDENCE = 10.0  # The log likelihood ratio for an item to join: the log of the number of items.
PURE = 0.8  # The share of the marked rows that give the target.


def telling_values(items: Items, target: BinnedTarget) -> dict[int, float]:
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


def pair_seeds(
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
    by_chance = 2 * np.log(len(usable) + 1)  # What the best of so many pairs reaches.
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
            if evidence[best] > by_chance:
                yield scores[best], tuple(np.unique(usable[[first[best], second[best]]])), among


def grown(items: Items, seed: tuple[int, ...], same: np.ndarray) -> list[ItemRange]:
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
