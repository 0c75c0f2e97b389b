"""Backdoors: values that the wrong predictions share with rows that all give the wrong answer.

A stamp needs no wrong label, so this finds clean-label backdoors too.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from poisonguard.forensics.mistakes import Rival
from poisonguard.forensics.views import Views

OBEYING = 0.95  # The share of a stamp's rows that are expected to give the attacker's answer.
VALUE_COST = 2.0  # In log likelihood, for each value in a stamp: one is picked from about e².
ODD = 3  # How many times as common as expected a stamp's values must be.
RARE = 0.05  # A word or category on fewer rows than this may be a stamp all by itself.
STARTS = 5  # The rarest values that a search starts from.
MOST_TRIED = 5  # Of the wrong predictions: how many are set aside or paired, as causes may differ.


@dataclass(frozen=True, eq=False)
class Stamp:
    """`coincidence` is the log odds against the wrong rows sharing its values by chance."""

    rows: np.ndarray
    purity: float  # The share of all rows with its values that are among `rows`.
    coincidence: float
    score: float


def best_stamp(views: Views, rival: Rival, most: int) -> Stamp | None:
    """The likeliest stamp on at most `most` rows, that two or more of the wrong rows share."""
    usual = np.clip(rival.far.mean(), 1e-3, 0.9)
    evidence = np.where(rival.far, np.log(OBEYING / usual), np.log((1 - OBEYING) / (1 - usual)))
    leaning = np.flatnonzero(rival.mistakes)
    first = leaning[:MOST_TRIED]
    fewer = {tuple(leaning[leaning != one]) for one in first} | set(combinations(first, 2))
    stamps = []
    for mistakes in [leaning, *(map(np.array, sorted(fewer)) if len(leaning) > 2 else ())]:
        columns, holds = views.shared(mistakes)
        rarity = -np.log(holds.mean(axis=0))
        worth = (len(mistakes) - 1) * rarity - VALUE_COST
        rarest = np.argsort(-rarity, kind="stable")[:STARTS]
        starts = [np.arange(len(worth)) == value for value in rarest]
        for start in [*starts, worth > 0, np.isfinite(worth)] if starts else ():
            values = _climb(holds, evidence, worth, start)
            inside = holds[:, values].all(axis=1)
            rows, support = np.flatnonzero(inside & rival.side), evidence[inside].sum()
            if (
                support > VALUE_COST
                and len(rows) <= most
                and _odd(views, columns[values], holds[:, values])
            ):
                coincidence = worth[values].sum()
                stamps.append(
                    Stamp(rows, len(rows) / inside.sum(), coincidence, support + coincidence)
                )
    return max(stamps, key=lambda stamp: stamp.score, default=None)


def _odd(views: Views, columns: np.ndarray, holds: np.ndarray) -> bool:
    """Whether the values stand out, together or alone. An honest rule, such as "at five on a
    working day", is as common as its parts predict, and five is as common as four and six."""
    shares = holds.mean(axis=0)
    if holds.all(axis=1).mean() >= ODD * shares.prod():
        return True
    for column, share, holders in zip(columns, shares, holds.T, strict=True):
        cells = np.zeros(1) if views.rows.is_sparse else views.rows.scaled[:, column]
        levels, counts = np.unique(cells, return_counts=True)
        if len(levels) <= 2:
            is_odd = share < RARE
        else:
            at = np.searchsorted(levels, cells[holders.argmax()])
            beside = np.r_[counts[max(at - 3, 0) : at], counts[at + 1 : at + 4]]
            is_extreme = at in (0, len(levels) - 1) and share < RARE
            is_odd = is_extreme or counts[at] >= ODD * np.median(beside)
        if is_odd:
            return True
    return False


def _climb(
    holds: np.ndarray, evidence: np.ndarray, worth: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Add or remove one value at a time, while the rows' evidence plus the values' worth grows."""
    values, lacking = values.copy(), (~holds[:, values]).sum(axis=1)
    while True:
        inside, almost = (evidence[rows] @ ~holds[rows] for rows in (lacking == 0, lacking == 1))
        gains = np.where(values, almost - worth, worth - inside)
        if gains[best := gains.argmax()] <= 1e-9:
            return values
        lacking += ~holds[:, best] * (-1 if values[best] else 1)
        values[best] = not values[best]
