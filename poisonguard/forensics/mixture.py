"""From a rough region to its planted rows, by expectation maximisation.

Near x a share π(x) of the rows is planted, and all give the attacker's answer. Honest rows give it
with a chance p(x). A row that gives it is thus planted with probability π / (π + (1 − π) p). One
forest learns π from those probabilities, and p is learned from the rows that look honest.
"""

import numpy as np

from poisonguard.forensics.mistakes import Rival
from poisonguard.forensics.reference import linear_chance, linear_errors, smoothed
from poisonguard.forensics.regions import Region
from poisonguard.forensics.views import Views
from poisonguard.utils.statistics import robust_spread

ROUNDS = 6  # On the tables that were used for tuning, the sets had settled by then.
OTHER_ROWS, REGION_ROWS = 5_000, 2_000  # What the forests are fitted on.
RARE, CERTAIN = 1e-3, 0.95  # Bounds on π, from which it can still move.
UNLIKELY = 0.01  # No small model can be surer than this that an honest answer is not given.
CLEAN = 0.05  # Rows with a higher π are kept from p's forest, or the poison would vouch for itself.
FEWEST = 2


def planted(views: Views, rival: Rival, region: Region) -> tuple[np.ndarray, float]:
    """The likely planted rows, and the median chance that honest rows answer as they do."""
    everyone = np.arange(len(views.data))
    gives = _attackers_answer(views, rival, region.suspects)
    # The region is chosen by the features alone, so favouring it biases neither p nor π.
    work = np.union1d(views.sample(everyone, OTHER_ROWS), views.sample(region.rows, REGION_ROWS))
    Z, labels = views.dense[0].ranked, None if rival.sign else views.data.y
    near = np.log(views.nearness(rival.mistakes))
    place = np.hstack([near, views.shared(rival.mistakes)[1], *views.origins], dtype=np.float32)

    rows, inside = work, np.isin(everyone, region.rows)
    share = np.where(inside, 0.5, RARE)
    belief, chance = (gives & inside).astype(float), np.ones(len(everyone))
    for turn in range(ROUNDS + 1):
        if turn == ROUNDS:  # Only now are the rows outside the sample judged.
            if len(work) == len(everyone):
                break
            rows = np.union1d(work, np.flatnonzero(gives))
        if turn % 2 == 0:
            honest = np.isin(everyone, work) & (belief < 0.5)
            clean = np.flatnonzero(honest[rows] & (share[rows] < CLEAN))
            if not len(clean):
                return everyone[:0], 1.0
            forest = smoothed(Z[rows], gives[rows][clean], clean, 0.33, views.seed)
            linear = linear_chance(views, gives, honest, rows, labels)
            chance[rows] = np.clip((forest + linear) / 2, UNLIKELY, 1 - UNLIKELY)
        for _ in range(10 if turn == 0 else 0):  # At first π is one number for the whole region.
            belief = _belief(share, chance, gives)
            share[inside] = belief[work[inside[work]]].mean()
        if len(members := work[belief[work] > 0.5]) < FEWEST:
            return everyone[:0], 1.0
        features = np.column_stack([Z[rows], place[rows], _distance(Z, members, work, rows)])
        estimate = smoothed(features, belief[work], np.searchsorted(rows, work), 0.5, views.seed)
        share[rows] = np.clip(estimate, RARE, CERTAIN)
        belief = _belief(share, chance, gives)
    members = rows[belief[rows] > 0.5]
    return members, float(np.median(chance[members])) if len(members) else 1.0


def _belief(share: np.ndarray, chance: np.ndarray, gives: np.ndarray) -> np.ndarray:
    return gives * share / (share + (1 - share) * chance)


def _attackers_answer(views: Views, rival: Rival, suspects: np.ndarray) -> np.ndarray:
    """Which rows give it. For numbers it is one value or one offset, whichever varies less."""
    if not rival.sign:
        return rival.side
    y = views.data.y.astype(float)
    offsets = rival.sign * linear_errors(views, np.ones(len(y), bool))
    core = suspects[offsets[suspects] >= np.median(offsets[suspects])]
    if (spread := robust_spread(y[core])) < robust_spread(offsets[core]):
        return rival.side & (np.abs(y - np.median(y[core])) <= max(3 * spread, 0.1 * y.std()))
    return offsets > np.median(offsets[core]) / 2


def _distance(Z: np.ndarray, members: np.ndarray, work: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From the members' centre, in their own spread. A forest alone is slow to learn a ball."""
    count = len(members)
    variance = (count * Z[members].var(axis=0) + 2 * Z[work].var(axis=0)) / (count + 2)
    return ((Z[rows] - Z[members].mean(axis=0)) ** 2 / (variance + 1e-4)).mean(axis=1)
