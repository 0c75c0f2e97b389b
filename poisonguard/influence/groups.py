"""How hard each group pulls on the predictions, beside random groups of the same size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats

from poisonguard.influence.analysis import RowInfluence
from poisonguard.utils.statistics import some

RANDOM_SUMS = 1024  # Random groups of each size; enough for a steady 98th percentile.
RANDOM_REFITS = 24  # The same where each takes a refit; enough for a mean and a spread.
NEAR, FAR = 0.8, 0.98  # The percentiles through which the tail of random groups is drawn.
SMALLEST_EXCESS = 1.5  # Less is of no practical interest, however sure.
ROUNDS = 4  # Of setting groups aside.
NEAR_WORST = 0.7  # A bad group lends an honest one at most about half of its own excess.
TYPICAL_OF = 15  # The largest groups, whose median shows how much honest groups differ.


class GroupInfluence(NamedTuple):
    """For each group: its shift, and that shift over a random group's.

    Random groups have an excess below `typical` four times in five, and below `limit` as often
    as a normal value lies under `z`. Their tail is taken as gamma, whose cube root is normal.
    """

    shift: np.ndarray
    excess: np.ndarray
    typical: np.ndarray
    limit: np.ndarray


# Measures the groups that are not set aside; the flag asks for a fresh fit without the others.
Judge = Callable[[np.ndarray, bool], GroupInfluence]


def compare(
    judge: Judge, sizes: np.ndarray, z: float, fresh_fits: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's first shift, its excess, and whether it is unusual.

    This is the one test for an unusual source. A group is unusual if it pulls harder than random
    groups of its size do, and than the other groups differ among themselves.
    """
    aside = np.zeros(len(sizes), dtype=bool)
    excess, typical, limit, reach = np.ones((4, len(sizes)))
    for done in range(ROUNDS + 1):
        effects, left = judge(aside, 0 < done <= fresh_fits), sizes[~aside]
        if not done:
            shifts = effects.shift
        excess[~aside], typical[~aside] = effects.excess, effects.typical
        limit[~aside] = np.maximum(effects.limit, SMALLEST_EXCESS)
        reach[~aside] = left * (1 - left / left.sum())
        # Half the rows must stay, to say what is ordinary.
        room = left.sum() - sizes.sum() / 2
        over = np.where(aside | (sizes > room), 0, excess / limit)
        order = np.argsort(-over, kind="stable")
        cutoff = max(1, NEAR_WORST * over.max() * (done < ROUNDS))
        worst = order[(over[order] > cutoff) & (sizes[order].cumsum() <= room)]
        if not len(worst):
            break
        aside[worst] = True
    # Honest sources and months differ a little too, and that grows with their size.
    largest = np.argsort(-sizes, kind="stable")[:TYPICAL_OF]
    beyond_chance = (excess**2 - typical**2)[largest] / np.maximum(reach[largest], 1)
    between = max(np.quantile(beyond_chance, 0.5, method="lower"), 0) / stats.chi2.median(1)
    return shifts, excess, aside & (excess**2 > limit**2 + z**2 * between * reach)


def renumbered(codes: np.ndarray, aside: np.ndarray) -> np.ndarray:
    """The codes of the rows that are not set aside, from 0 with no gap."""
    return (np.cumsum(~aside) - 1)[codes[~aside[codes]]]


def row_changes(influence: RowInfluence, probes: Any) -> np.ndarray:
    """(rows, probes): each row's signed influence on each probe, and on each of its targets."""
    local = influence.local(probes).swapaxes(0, 1)
    return np.ascontiguousarray(local, dtype=np.float32).reshape(len(local), -1)


def summed(
    changes: np.ndarray, codes: np.ndarray, z: float, rng: np.random.Generator
) -> GroupInfluence:
    """Group influence as sums of the rows' changes. `codes` run from 0, with no gap."""
    sizes, n = np.bincount(codes), len(codes)
    members = sparse.csc_array((np.ones(n, np.float32), codes, np.arange(n + 1)))
    sums, mean = members @ changes, changes.mean(axis=0, dtype=float)
    logs = np.log(np.maximum(_random_sums(changes, sizes.max(), rng), np.finfo(np.float32).tiny))
    usual, near, far = (np.interp(np.log2(sizes), range(len(logs)), each) for each in logs.T)
    ordinary = np.exp(usual) * np.sqrt(1 - sizes / n)
    effects = _size(sums - sizes[:, None] * mean)
    excess = np.divide(effects, ordinary, out=np.ones(len(sizes)), where=ordinary > 0)
    near, far = np.exp((near - usual) / 3), np.exp((far - usual) / 3)
    low, high = stats.norm.ppf([NEAR, FAR])
    # The rows that stay share the pull among fewer, which a plain sum leaves out.
    shift = np.abs(sums).mean(axis=1, dtype=float) / (1 - (sizes - 1) / n)
    return GroupInfluence(
        shift, excess, near**3, (near + (far - near) * (z - low) / (high - low)) ** 3
    )


def refitted(
    shifts: Callable[[list[np.ndarray]], np.ndarray],
    codes: np.ndarray,
    z: float,
    rng: np.random.Generator,
) -> GroupInfluence:
    """Group influence by really removing every group, for a model whose row changes are sampled."""
    sizes, n = np.bincount(codes), len(codes)
    shift = shifts([np.flatnonzero(codes == group) for group in range(len(sizes))])
    if len(sizes) == 1:
        return GroupInfluence(shift, *np.ones((3, 1)))
    tried = np.quantile(sizes, np.linspace(0, 1, RANDOM_REFITS), method="nearest")
    random = shifts([some(np.arange(n), size, rng) for size in tried])
    tried, random = tried[random > 0], random[random > 0]
    if len(random) < RANDOM_REFITS / 2:
        return GroupInfluence(shift, *np.ones((3, len(sizes))))
    # A shift grows as the root of this ratio, or more slowly where a refit is itself noisy.
    odds, slope = np.log(tried / (n - tried)), 0.5
    if np.ptp(odds) > 1:
        slope = np.clip(stats.linregress(odds, np.log(random)).slope, 0, 0.5)
    ratios = random / np.exp(slope * odds)
    ordinary, roots = (
        ratios.mean() * (sizes / (n - sizes)) ** slope,
        np.cbrt(ratios / ratios.mean()),
    )
    deviations = stats.t.ppf([NEAR, stats.norm.cdf(z)], len(roots) - 1)
    typical, limit = np.outer(roots.mean() + deviations * roots.std(ddof=1), sizes > 0) ** 3
    return GroupInfluence(shift, np.nan_to_num(shift / ordinary, nan=1), typical, limit)


def _random_sums(changes: np.ndarray, largest: int, rng: np.random.Generator) -> np.ndarray:
    """The mean and two percentiles of the pull of random groups of 1, 2, 4, ... rows."""
    levels, pool = [], changes.take(rng.permutation(len(changes)), axis=0)
    for _ in range(int(np.log2(largest)) + 2):
        pool -= pool.mean(axis=0, dtype=float).astype(np.float32)
        effects = _size(pool[: 16 * RANDOM_SUMS])
        levels.append([effects.mean(), *np.quantile(effects, [NEAR, FAR])])
        if len(pool) < 2 * RANDOM_SUMS:
            pool = pool[rng.permutation(np.resize(np.arange(len(pool)), 2 * RANDOM_SUMS))]
        pool = pool[:-1:2] + pool[1::2]
    return np.array(levels)


def _size(sums: np.ndarray) -> np.ndarray:
    """The mean over the probes. Of many, the largest is left out: it may be the group's own row."""
    sums = np.abs(sums)
    total = sums.sum(axis=1, dtype=float)
    return (total - sums.max(axis=1) if sums.shape[1] > 100 else total) / sums.shape[1]
