"""Far rows: values, errors or influence beyond the tail that the other rows draw."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import COSTLY, Proposal

TAIL = 0.1  # The share of rows that the tail is fitted on.
FAR, GROSS = 3.0, 8.0  # Times what the tail predicts for a value of that rank.
WILD = 6.0  # Values nearer the median than this many standard deviations are not far.
FIRST = 3  # The farthest rows, which are judged apart from the rest.
FEWEST = 5  # Rows needed to fit a tail.
FAR_VALUES = "Values far outside the range of the other rows, which contradict the answer."
FAR_ANSWER = "An answer far outside the range of the other rows."
FAR_INFLUENCE = "Far more influence than the other rows have, and they contradict the answer."


def far_rows(context: SearchContext) -> Iterator[Proposal]:
    rows, values = context.rows, context.answers.values
    found = [(_values(context), FAR_VALUES)]
    if values is not None:
        found.append((_wild(values[rows]), FAR_ANSWER))
    for overshoot, reason in found:
        # So gross a value is wrong even where it is too rare to have done much harm yet.
        yield Proposal(rows[overshoot > GROSS], "far", reason, "extreme", -np.inf)
        # The worst few go alone first, or their harm would take honest rows with them.
        worst = np.argsort(-overshoot, kind="stable")[: np.count_nonzero(overshoot > FAR)]
        for size in (np.count_nonzero(overshoot > GROSS) + FIRST, len(worst)):
            yield Proposal(np.sort(rows[worst[:size]]), "far", reason, "extreme", COSTLY)
    far = beyond_tail(context.influence[rows]) > FAR
    yield Proposal(rows[far], "influence", FAR_INFLUENCE, "extreme", COSTLY)


def _values(context: SearchContext) -> np.ndarray:
    """Each column has its own tail, so that a heavy one keeps the honest rows that anchor it."""
    scaled = context.points.scaled
    if sparse.issparse(scaled):
        return beyond_tail(sparse.linalg.norm(scaled, axis=1)[context.rows])
    overshoot = np.zeros(len(context.rows))
    for column in np.flatnonzero(np.maximum(scaled.max(axis=0), -scaled.min(axis=0)) > WILD):
        overshoot = np.maximum(overshoot, _wild(scaled[context.rows, column]))
    return overshoot


def _wild(scaled: np.ndarray) -> np.ndarray:
    return beyond_tail(np.abs(scaled)) * (np.abs(scaled) > WILD)


def beyond_tail(sizes: np.ndarray) -> np.ndarray:
    """How many times larger each size, or a smaller one, is than a Pareto tail predicts there.

    The tail's weight comes from two quantiles, so that neither ties nor a few outliers move it.

    >>> np.flatnonzero(beyond_tail(np.r_[np.linspace(1, 2, 99), 50.0]) > FAR)
    array([99])
    """
    overshoot = np.zeros(len(sizes))
    count = min(int(np.count_nonzero(sizes > 0)) // 2, max(2 * FEWEST, int(TAIL * len(sizes))))
    if count >= FEWEST:
        top = np.argpartition(-sizes, count)[: count + 1]
        top = top[np.argsort(sizes[top])]
        logs, rarity = (
            np.log(sizes[top] / sizes[top[0]]),
            -np.log(np.linspace(1, 0, count + 2)[:-1]),
        )
        quartile = count - count // 4
        excess = logs - rarity * logs[quartile] / rarity[quartile]
        overshoot[top] = np.exp(np.maximum.accumulate(excess))
    return overshoot
