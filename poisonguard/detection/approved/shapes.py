"""What new values say beside the approved ones: clocks, extremes, stamps and new ranges."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from poisonguard.detection.approved import evidence
from poisonguard.detection.approved.comparison import MOSTLY_POISON, Cause, Comparison, Suspects
from poisonguard.detection.approved.expectation import FITTED_ROWS
from poisonguard.detection.features import Points
from poisonguard.detection.proposers.triggers import RARE
from poisonguard.detection.reference.ridge import Line
from poisonguard.utils import statistics

MANY_VALUES = 12  # A column with more values is a measurement, which rarely repeats by design.
STAMPED_ROWS = 5  # Fewer rows share a value by chance.
NEARLY_ALL = 0.9
FAR, GROSS = 3.0, 20.0  # Past the approved rows' last value, in its distances from their median.
LIGHTEST_TAIL = 1 / 3  # A column's tail is taken to fall no faster than the inverse cube.
TAIL_ROWS = 10
MOST_MARKS = 12  # Values that are tried in pairs.
VARIED = 0.6  # Stamped rows keep this share of the usual spread in their other columns.
UNFORESEEN = 0.85  # How well those foretell the answer, over how well they do where it is honest.
SAME_ANSWER = 0.75  # Numbers within this many standard deviations of each other count as one.


def without_clocks(points: Points, is_new: np.ndarray) -> Points:
    """The points without dates and counters, which tell every new row from every approved one."""
    if points.is_sparse:
        return points
    old = points.scaled[~is_new]
    low, high = old.min(axis=0), old.max(axis=0)
    first, middle = np.quantile(points.scaled[is_new][:2000], [1 - NEARLY_ALL, 0.5], axis=0)
    clocks = np.flatnonzero((first > high) & (middle <= 2 * high - low))
    if not 0 < len(clocks) < len(low):
        return points
    return Points(np.delete(points.scaled, clocks, 1), np.delete(points.ranked, clocks, 1))


def gross(rows: Comparison) -> Iterator[Suspects]:
    """New rows with values that no honest row could have."""
    farthest, anywhere = _farthest(rows)
    if (farthest > FAR).any() and np.median(farthest[farthest > FAR]) > GROSS:
        found = np.flatnonzero((farthest > FAR) | ((anywhere > FAR) & rows.expected.disagrees))
        # If most of the batch is so, a unit has changed, or much time has passed.
        yield Suspects(found, "gross" if len(found) <= rows.is_new.sum() / 2 else "unfamiliar")


def far_out(rows: Comparison) -> Iterator[Suspects]:
    """New rows far outside the approved ones, unless their answers fit, as a new kind's do."""
    found, wrong = np.flatnonzero(_farthest(rows)[0] > FAR), rows.expected.disagrees
    if len(found) and wrong[found].mean() > 2 * wrong[~rows.is_new].mean():
        yield Suspects(found, "unfamiliar")


def _farthest(rows: Comparison) -> np.ndarray:
    """How far out each open new row is: in columns whose tail cannot account for it, and in any."""
    values = [] if rows.points.is_sparse else list(np.ascontiguousarray(rows.points.scaled.T))
    values += [] if rows.expected.has_classes else [rows.expected.answer]
    new, farthest = np.flatnonzero(rows.is_new & rows.open), np.zeros((2, len(rows.open)))
    for end in (sign * column for column in values for sign in (1, -1)):
        old = end[~rows.is_new]
        if end[new].max(initial=-np.inf) <= old.max():
            continue
        middle = np.median(old)
        sizes = np.unique(np.abs(old[old != middle] - middle))[-TAIL_ROWS - 1 :]
        if len(sizes) < 2:
            continue
        weight = max(np.log(sizes[1:] / sizes[0]).mean(), LIGHTEST_TAIL)  # Hill's estimator.
        far = (end[new] - middle) / sizes[-1]
        gaps = np.sort(far[far > FAR])[::-1]
        # By chance, neither would the farthest rows all be new, nor would such a gap follow them.
        strength = np.log(gaps) / weight - np.log(rows.is_new.mean()) * (1 + np.arange(len(gaps)))
        counts = strength.max(initial=0) > rows.bar + np.log(2 * len(values))
        farthest[:, new] = np.maximum(farthest[:, new], [far * counts, far])
    return farthest


def stamps(rows: Comparison) -> Iterator[Suspects]:
    """New rows of all sorts with one answer, and the same rare values in two measurements.

    Such a stamp teaches its answer even where that answer is right.
    """
    marks, odds = _marks(rows), rows.is_new.sum() / np.sum(~rows.is_new)
    pairs = sorted((one & other for one, other in combinations(marks, 2)), key=lambda m: -m.sum())
    taken = ~rows.open
    for marked in pairs:
        new = np.flatnonzero(marked & rows.is_new)
        if len(new) < STAMPED_ROWS or taken[new].mean() > 0.5:
            continue
        same = _same_answer(rows, new)
        strength = evidence.returns(rows.is_new[marked], odds, evidence.BETS[-2]).sum()
        if strength > rows.bar + np.log(len(pairs)) and same[new].mean() > NEARLY_ALL:
            members, taken[new] = new[same[new] & ~taken[new]], True
            if len(members) and (cause := _without_stamp(rows, members, same)):
                yield Suspects(members, cause)


def _without_stamp(rows: Comparison, members: np.ndarray, same: np.ndarray) -> Cause | None:
    """What the other columns say of stamped rows. An honest kind is alike in those too."""
    X, old = rows.points.ranked, np.flatnonzero(~rows.is_new)[:FITTED_ROWS]
    varies = X[old].std(axis=0) > 0
    free = varies & (np.ptp(rows.points.scaled[members], axis=0) > 0)
    if free.sum() < varies.sum() / 4 or not same[old].any():
        return None
    if np.median(X[members][:, free].std(axis=0) / X[old][:, free].std(axis=0)) < VARIED:
        return None
    line = Line.fit(X[old][:, free], same[old, None].astype(float))
    foreseen = line.predict(X[members][:, free]).mean() / line.unseen[same[old]].mean()
    if foreseen > 1 / UNFORESEEN:
        return None
    return "stamp" if foreseen < UNFORESEEN and not rows.restless else "unfamiliar"


def _marks(rows: Comparison) -> list[np.ndarray]:
    """Masks of the rows with one value in one measurement, where too many of them are new."""
    if rows.points.is_sparse:
        return []
    odds, found = rows.is_new.sum() / np.sum(~rows.is_new), []
    for column in np.ascontiguousarray(rows.points.scaled.T):
        values, counts = np.unique_counts(column[rows.is_new & rows.open])
        values, counts = values[counts >= STAMPED_ROWS], counts[counts >= STAMPED_ROWS]
        old = np.sort(column[~rows.is_new]) if len(values) else values
        if np.count_nonzero(np.diff(old)) < MANY_VALUES:
            continue
        honest = odds * (np.searchsorted(old, values, "right") - np.searchsorted(old, values))
        strength = statistics.excess(counts, counts + honest / odds, odds / (1 + odds))
        found += [
            (each, column, value)
            for each, value, more in zip(strength, values, counts > 2 * honest, strict=True)
            if more
        ]
    found.sort(key=lambda mark: -mark[0])
    return [(column == value) & rows.open for _, column, value in found[:MOST_MARKS]]


def settled(rows: Comparison, found: Suspects) -> Suspects:
    """The set with all rows that share its stamp, or as unfamiliar if it lies in a new range."""
    if rows.points.is_sparse or found.cause not in ("poison", "unclear") or found.source:
        return found
    X, old = rows.points.scaled, rows.points.scaled[~rows.is_new]
    own = X[found.rows]
    middle = np.sort(own, axis=0)[len(own) // 2]
    shares = (own == middle).mean(axis=0) * (len(own) >= STAMPED_ROWS)
    stamp = [
        column
        for column in np.flatnonzero(shares > np.maximum(0.5, 2 * (old == middle).mean(axis=0)))
        if len(np.unique(old[:, column])) > MANY_VALUES
    ]
    outside = ((own < old.min(axis=0)) | (own > old.max(axis=0))).mean(axis=0) > 0.5
    if np.delete(outside, stamp).any():
        return replace(found, cause="unfamiliar")
    stamped = (X[:, stamp] == middle[stamp]).all(axis=1) & _same_answer(rows, found.rows)
    joining = np.setdiff1d(np.flatnonzero(stamped & rows.is_new & rows.open), found.rows)
    honest = np.sum(stamped & ~rows.is_new) * rows.is_new.sum() / len(old)
    is_common = (old[:, stamp] == middle[stamp]).all(axis=1).mean() > RARE  # Such as a zero.
    if is_common or len(joining) < MOSTLY_POISON * honest:
        return found
    return replace(found, rows=np.r_[found.rows, joining])


def _same_answer(rows: Comparison, members: np.ndarray) -> np.ndarray:
    answer = rows.expected.answer
    if rows.expected.has_classes:
        return answer == np.bincount(answer[members]).argmax()
    return np.abs(answer - np.median(answer[members])) <= SAME_ANSWER
