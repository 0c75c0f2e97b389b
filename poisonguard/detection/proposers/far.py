"""Far rows: values, errors or influence beyond the tail that the other rows draw."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from poisonguard.detection.proposal import Proposal
from poisonguard.detection.scene import Scene

TAIL = 0.1  # The share of rows that the tail is fitted on.
MARGIN = 3.0  # A far value is this many times what the tail predicts for its rank.
WILD = 6.0  # Values nearer the median than this many standard deviations are not far.
FEWEST = 5  # Rows needed to fit a tail.
FAR_VALUES = "Values far outside the range of the other rows, which contradict the answer."
FAR_ANSWER = "An answer far outside the range of the other rows."
FAR_INFLUENCE = "Far more influence than the other rows have, and they contradict the answer."


def far_rows(scene: Scene) -> Iterator[Proposal]:
    rows = scene.rows
    yield Proposal(rows[_far_values(scene)], "far", FAR_VALUES, "extreme")
    if scene.answers.values is not None:
        yield Proposal(rows[_wild(scene.answers.values[rows])], "far", FAR_ANSWER, "extreme")
    yield Proposal(rows[beyond_tail(scene.influence[rows])], "influence", FAR_INFLUENCE, "extreme")


def _far_values(scene: Scene) -> np.ndarray:
    """Each column has its own tail, so that a heavy one keeps the honest rows that anchor it."""
    scaled = scene.points.scaled
    if sparse.issparse(scaled):
        return beyond_tail(sparse.linalg.norm(scaled, axis=1)[scene.rows])
    far = np.zeros(len(scene.rows), dtype=bool)
    for column in np.flatnonzero(np.maximum(scaled.max(axis=0), -scaled.min(axis=0)) > WILD):
        far |= _wild(scaled[scene.rows, column])
    return far


def _wild(scaled: np.ndarray) -> np.ndarray:
    return beyond_tail(np.abs(scaled)) & (np.abs(scaled) > WILD)


def beyond_tail(sizes: np.ndarray) -> np.ndarray:
    """True where a size stands clear of a Pareto tail fitted to the largest ones.

    The tail's weight comes from two quantiles, so that neither ties nor a few outliers move it.

    >>> np.flatnonzero(beyond_tail(np.r_[np.linspace(1, 2, 99), 50.0]))
    array([99])
    """
    count = min(np.count_nonzero(sizes > 0) // 2, max(8, int(TAIL * len(sizes))))
    if count < FEWEST:
        return np.zeros(len(sizes), dtype=bool)
    top = np.log(-np.sort(np.partition(-sizes, count)[: count + 1]))
    ranks = np.arange(1, count + 1)
    weight = (top[count // 4] - top[-1]) / np.log((count + 1) / (count // 4 + 1))
    expected = top[-1] + weight * np.log((count + 1) / ranks)
    far = np.flatnonzero(top[:-1] > expected + np.log(MARGIN))
    return sizes >= np.exp(top[far[-1]]) * (1 - 1e-6) if len(far) else np.zeros(len(sizes), bool)
