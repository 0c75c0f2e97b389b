"""Sources and periods, alone and crossed, whose targets like rows from elsewhere contradict."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from poisonguard.data.periods import grouped
from poisonguard.detection.context import FEWEST, SearchContext
from poisonguard.detection.decision import BAR
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.reference.predictions import Prediction
from poisonguard.influence.groups import GroupInfluence, compare, renumbered, summed

MOST_ROWS = 200_000  # Rows tested, which leaves a thousand sources 200 each.
REASON = "All from one {}, with targets that like rows from elsewhere contradict."


@dataclass(frozen=True, eq=False)
class Group:
    names: tuple[str, ...]
    where: str
    rows: np.ndarray
    excess: float
    bar: float  # The excess that chance can reach among the groups that were tested.


def sources(context: SearchContext) -> Iterator[Proposal]:
    if context.data.provenance is None:
        return
    tested = np.sort(context.order[context.present[context.order]][:MOST_ROWS])
    errors = context.flexible.on(tested).errors
    columns = {name: grouped(column) for name, column in context.data.provenance.items()}
    splits = [*combinations(columns, 1), *combinations(columns, 2)]
    found = []
    for names in splits:
        shape = [len(columns[name][1]) for name in names]
        cells = np.ravel_multi_index([columns[name][0] for name in names], shape)
        for cell, excess, bar in _unusual(context, cells[tested], errors, len(splits)):
            places = zip(names, np.unravel_index(cell, shape), strict=True)
            where = " and ".join(f"{name} = {columns[name][1][at]}" for name, at in places)
            rows = context.rows[cells[context.rows] == cell]
            found.append(Group(names, where, rows, excess, bar))
    for group in sorted(found, key=lambda group: -group.excess):
        if not _is_better_told_by_parts(group, found):
            yield Proposal(
                _to_blame(context.flexible.on(group.rows), group.rows),
                "source",
                REASON.format(" and one ".join(map(repr, group.names))),
                choices=0.0,
                evidence=np.inf,  # The test has counted the groups, and the rate, itself.
                scope=group.rows,
                columns=group.names,
                where=group.where,
            )


def _unusual(
    context: SearchContext, cells: np.ndarray, errors: np.ndarray, splits: int
) -> Iterator[tuple[int, float, float]]:
    codes, groups = pd.factorize(cells, sort=True)
    sizes, rng = np.bincount(codes), context.rng()
    z = stats.norm.isf(np.exp(-BAR) / splits / len(sizes))

    def judge(aside: np.ndarray, fresh: bool) -> GroupInfluence:
        return summed(errors[~aside[codes]], renumbered(codes, aside), z, rng)

    _, excess, unusual = compare(judge, sizes, z, fresh_fits=0)
    for group in np.flatnonzero(unusual & (sizes >= FEWEST)):
        yield groups[group], excess[group], z


def _is_better_told_by_parts(group: Group, found: list[Group]) -> bool:
    """Whether a few cells of the group, such as a supplier's bad months, explain its excess."""
    surplus: dict[tuple[str, ...], float] = {}
    for part in found:
        if set(group.names) < set(part.names) and np.isin(part.rows[0], group.rows):
            surplus[part.names] = surplus.get(part.names, 0) + part.excess**2 - part.bar**2
    return max(surplus.values(), default=0) > group.excess**2


def _to_blame(predicted: Prediction, rows: np.ndarray) -> np.ndarray:
    """The source's rows; or only its unlikely ones, if they are a minority that explains it."""
    levels, noise = predicted.target.levels, np.full(predicted.target.count, 0.01)
    for _ in range(30):  # Expectation-maximisation of the source's own label noise.
        doubt = noise[levels] / (noise[levels] + (1 - noise.sum()) * predicted.chance + 1e-12)
        noise = np.bincount(levels, doubt, len(noise)) / len(levels)
    wrong, errors = doubt > 0.5, predicted.errors
    if not 0 < wrong.mean() < 0.5:
        return rows
    before, after = (np.abs(part.mean(axis=0)).sum() for part in (errors, errors[~wrong]))
    return rows[wrong] if after < before / 2 else rows
