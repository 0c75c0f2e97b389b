"""Rows that set a column's scale, for which holding the preprocessing fixed would mislead.

One typo can inflate a scaler's spread until the penalty flattens that column for every other row.
Only a refit of the whole Pipeline gives the column back.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from poisonguard.errors import RefitError
from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.refitter import Refitter
from poisonguard.influence.registry import comes_from

SCALE_MATTERS = ("sklearn.linear_model", "sklearn.svm", "sklearn.neighbors", "sklearn.kernel_ridge")
DOMINANT = 0.5  # Without a row that holds this share of a column's variance, its penalty halves.
MOST_REFITS = 5


def with_refits(engine: Engine, fit: Fit, transformed: Any) -> Engine:
    last = getattr(fit.model[-1], "best_estimator_", fit.model[-1])
    if sparse.issparse(transformed) or not comes_from(last, SCALE_MATTERS):
        return engine
    rows = _dominant(np.asarray(transformed, dtype=float))
    rows = rows[fit.weights[rows] > 0]
    return Refitted(engine, fit, rows) if len(rows) else engine


@dataclass(frozen=True, eq=False)
class Refitted:
    inner: Engine
    fit: Fit
    rows: np.ndarray

    @property
    def name(self) -> str:
        return f"{self.inner.name} but for rows that set a column's scale"

    def changes(self, X: Any) -> Changes:
        inner, refitted = self.inner.changes(X), self._refitted(X)

        def changes(rows: np.ndarray) -> np.ndarray:
            changed = inner(rows)
            for row, change in refitted.items():
                changed[rows == row] = change
            return changed

        return changes

    def scores(self, X: Any) -> np.ndarray:
        scores = self.inner.scores(X)
        for row, change in self._refitted(X).items():
            scores[row] = self.fit.distance(change).mean()
        return scores

    @cached_property
    def _refitter(self) -> Refitter:
        return Refitter(self.fit, len(self.rows))

    def _refitted(self, X: Any) -> dict[int, np.ndarray]:
        refitted = {}
        for row in self.rows:
            try:
                refitted[row] = self._refitter.changes([np.array([row])], X)[0]
            except RefitError:  # Such as the only row of a category: the formula's value stands.
                continue
        return refitted


def _dominant(X: np.ndarray) -> np.ndarray:
    """Positions, largest share first. The only row of a one-hot column sets no scale."""
    low, high, mean = X.min(axis=0), X.max(axis=0), X.mean(axis=0)
    spread = np.einsum("ij,ij->j", X, X) - len(X) * mean**2
    share = np.maximum(high - mean, mean - low) ** 2 / np.where(spread > 0, spread, np.inf)
    columns = [j for j in np.argsort(-share) if share[j] > DOMINANT and (low[j], high[j]) != (0, 1)]
    rows = (np.abs(X[:, j] - mean[j]).argmax() for j in columns)
    return np.array(list(dict.fromkeys(rows))[:MOST_REFITS], dtype=int)
