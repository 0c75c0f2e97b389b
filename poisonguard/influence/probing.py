"""The mean shift over a sample, without a pass over every pair of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from poisonguard.containers import n_rows, take
from poisonguard.influence.engine import Engine, Fit
from poisonguard.predictions import predictions

BLOCK_CELLS = 2**18  # Numbers in one block of changes: small enough to stay in a core's cache.
PROBES = 1024


def mean_shift(engine: Engine, fit: Fit, X: Any, rows: np.ndarray | None = None) -> np.ndarray:
    """Each training row's mean shift over X. Rows outside `rows`, if given, score 0."""
    rows = np.arange(len(fit.data)) if rows is None else rows
    if n_rows(X) > PROBES:
        X = take(X, np.sort(np.random.default_rng(fit.seed).permutation(n_rows(X))[:PROBES]))
    changes, scores = engine.changes(X), np.zeros(len(fit.data))
    for block in blocks(rows, predictions(fit.model, X).size):
        scores[block] = fit.distance(changes(block)).mean(axis=1)
    return scores


def blocks(rows: np.ndarray, width: int, cells: int = BLOCK_CELLS) -> Iterator[np.ndarray]:
    """The positions in pieces, for work that takes `width` numbers for each."""
    step = max(1, cells // max(1, width))
    return (rows[start : start + step] for start in range(0, len(rows), step))
