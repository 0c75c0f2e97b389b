"""Rows that set a column's scale, for which holding the preprocessing fixed would mislead.

One typo can inflate a scaler's spread until the penalty flattens that column for every other row.
Only a refit of the whole Pipeline gives the column back.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from poisonguard.errors import RefitError
from poisonguard.estimators.removal import Refitter
from poisonguard.estimators.structure import comes_from, final
from poisonguard.influence.engine import Changes, Engine, Fit, Method

SCALE_MATTERS = ("sklearn.linear_model", "sklearn.svm", "sklearn.neighbors", "sklearn.kernel_ridge")
DOMINANT = 0.5  # Without a row that holds this share of a column's variance, its penalty halves.
MOST_REFITS = 5


def with_refits(engine: Engine, fit: Fit, transformed: Any) -> Engine:
    last = final(fit.model)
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
    def method(self) -> Method:
        return replace(self.inner.method, scale_setters_refitted=True)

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
        return self.fit.refitter(len(self.rows))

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
