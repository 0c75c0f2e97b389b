"""Choosing and going through rows, and probes: the points at which predictions are compared."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from poisonguard.data.containers import n_rows, take
from poisonguard.estimators.predictions import predictions
from poisonguard.influence.engine import Fit
from poisonguard.utils.blocks import BLOCK_CELLS, blocks
from poisonguard.utils.progress import track

ALL_PAIRS = 2**24  # Up to this many changes, a fraction of a second's work, none is left out.
FEWEST_PROBES = 128  # A mean of this many normal sizes is within 7%, far less than rows differ.
TOP_ROWS = 32  # Enough to hold the true top 20 when the first estimates are rough.
TOP_PROBES = 8192  # A mean of this many is within 1%.
QUICKER = 8  # Where an estimate will do, so many times less work counts as cheap enough to do.

ByRow = Callable[[np.ndarray], np.ndarray]  # From positions to something for each.


def count_outputs(fit: Fit) -> int:
    return predictions(fit.model, take(fit.data.X, np.arange(1))).shape[1]


def count_probes(cells_each: int, cells: int = ALL_PAIRS) -> int:
    return max(FEWEST_PROBES, cells // max(1, cells_each))


def sample(X: Any, count: int, seed: int) -> Any:
    """At most `count` of the rows, at random."""
    if n_rows(X) <= count:
        return X
    return take(X, np.sort(np.random.default_rng(seed).choice(n_rows(X), count, replace=False)))


def weighted_sample(
    importance: np.ndarray, count: int, order: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Positions drawn in proportion to importance, and the weights that give the mean over all.

    The draws are evenly spaced in order of importance, so they do not depend on row order.

    >>> weighted_sample(np.array([1.0, 2, 30, 3, 4]), 4)
    (array([3, 2]), array([0.66666667, 0.2       ]))
    """
    if len(importance) <= count:
        return np.arange(len(importance)), np.full(len(importance), 1 / len(importance))
    order = np.argsort(importance) if order is None else order
    cumulative = np.cumsum(importance[order])
    step = cumulative[-1] / count
    drawn = order[np.unique(np.searchsorted(cumulative, (np.arange(count) + 0.5) * step))]
    return drawn, np.maximum(step / importance[drawn], 1) / len(importance)


def top(values: np.ndarray, count: int) -> np.ndarray:
    """Positions of the largest positive values, at most `count` of them."""
    rows = np.flatnonzero(values > 0)
    return rows if len(rows) <= count else rows[np.argpartition(-values[rows], count)[:count]]


def shown(rows: np.ndarray, width: int, fit: Fit, cells: int = BLOCK_CELLS) -> Iterator[np.ndarray]:
    """`blocks`, under a progress bar."""
    parts = list(blocks(rows, width, cells))
    return track(parts, "Measuring influence", len(parts), fit.verbose)


def by_row_at_first(by_row: ByRow, for_all: Callable[[], ByRow], rows: int) -> ByRow:
    """`by_row` until that many rows have been asked for, and then what `for_all` prepares once."""
    asked, prepared = 0, cache(for_all)

    def either(positions: np.ndarray) -> np.ndarray:
        nonlocal asked
        asked += len(positions)
        return (by_row if asked < rows else prepared())(positions)

    return either
