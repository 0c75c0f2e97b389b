"""Nearest neighbours, exactly: when a neighbour goes, the next nearest takes its place."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from poisonguard.data.containers import n_rows, take
from poisonguard.estimators.predictions import predictions
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.probing import sample, shown

QUERY_CELLS = 2**21  # Numbers in one block of neighbours' targets.
CHECKED_ROWS = 32


def build(fit: Fit) -> Engine | None:
    model = fit.model
    if type(model) not in (KNeighborsClassifier, KNeighborsRegressor) or callable(model.weights):
        return None
    if not model.n_neighbors < model.n_samples_fit_ == len(fit.data):
        return None
    engine, X = Neighbours(fit), sample(fit.data.X, CHECKED_ROWS, fit.seed)
    distances, found = model.kneighbors(X)
    weights = engine.weights(distances)[..., None]
    ours = (weights * engine.targets[found]).sum(axis=1) / weights.sum(axis=1)
    return engine if np.allclose(ours, predictions(model, X), rtol=1e-4) else None


class Neighbours:
    method = Method("exact leave-one-out")

    def __init__(self, fit: Fit) -> None:
        self.fit, self.k = fit, fit.model.n_neighbors
        self.targets = fit.data.y.reshape(len(fit.data), -1)
        if fit.output == "probability":
            self.targets = np.hstack([y[:, None] == np.unique(y) for y in self.targets.T])
        self.targets = self.targets.astype(float)

    def changes(self, X: Any) -> Changes:
        found, changed = (np.concatenate(parts) for parts in zip(*self._blocks(X), strict=True))
        m, outputs = len(found), changed.shape[2]
        cells = (
            np.repeat(found, outputs),
            np.repeat(np.arange(m * outputs).reshape(m, -1), self.k, 0),
        )
        shape = len(self.targets), m * outputs
        table = sparse.csr_array((changed.ravel(), (cells[0], cells[1].ravel())), shape=shape)
        return lambda rows: table[rows].toarray().reshape(len(rows), m, outputs)

    def scores(self, X: Any) -> np.ndarray:
        total = np.zeros(len(self.targets))
        for found, changed in self._blocks(X):
            np.add.at(total, found, self.fit.distance(changed))
        return total / n_rows(X)

    def weights(self, distances: np.ndarray) -> np.ndarray:
        """By distance, neighbours that coincide with the query share the whole vote."""
        if self.fit.model.weights != "distance":
            return np.ones_like(distances)
        same = distances == 0
        return np.where(same.any(axis=-1, keepdims=True), same, 1 / np.where(same, 1, distances))

    def _blocks(self, X: Any) -> Any:
        """Each query's k neighbours, and the (queries, k, outputs) changes when each goes."""
        k = self.k
        others = np.arange(k) + (np.arange(k) >= np.arange(k + 1)[:, None])
        width = (k + 1) * (k + self.targets.shape[1])
        for rows in shown(np.arange(n_rows(X)), width, self.fit, QUERY_CELLS):
            distances, found = self.fit.model.kneighbors(take(X, rows), k + 1)
            weights = np.zeros((len(rows), k + 1, k + 1))
            weights[:, np.arange(k + 1)[:, None], others] = self.weights(distances[:, others])
            without = weights @ self.targets[found] / weights.sum(axis=2, keepdims=True)
            yield found[:, :k], without[:, k:] - without[:, :k]
