"""A ridge regression that also predicts each fitted row from the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

PENALTIES = np.array([1e-3, 1e-1, 1e1, 1e2, 1e3, 1e4])  # For columns of about unit spread.
SPARSE_PENALTY, SPARSE_FOLDS = 1.0, 4  # For rows of unit length.


@dataclass(frozen=True)
class Line:
    coef: np.ndarray
    intercept: np.ndarray
    unseen: np.ndarray  # (fitted rows, targets), each predicted without itself.

    @classmethod
    def fit(cls, X: Any, targets: np.ndarray) -> "Line":
        return _by_folds(X, targets) if sparse.issparse(X) else _by_leverage(X, targets)

    def predict(self, X: Any) -> np.ndarray:
        return X @ self.coef + self.intercept


def _by_leverage(X: np.ndarray, targets: np.ndarray) -> Line:
    """Exact leave-one-out, with the penalty that does best by it. `RidgeCV` takes twice as long."""
    centre, level = X.mean(axis=0, dtype=float), targets.mean(axis=0, dtype=float)
    X = X - centre
    spectrum, axes = np.linalg.eigh(X.T @ X)
    X = X @ axes
    shrink = 1 / (np.maximum(spectrum, 0)[:, None] + PENALTIES)
    free = np.maximum(1 - 1 / len(X) - np.square(X) @ shrink, 1e-6)
    moments = X.T @ (targets - level)
    misses = [
        (targets - level - X @ (moments * each[:, None])) / room[:, None]
        for each, room in zip(shrink.T, free.T, strict=True)
    ]
    best = np.argmin([np.square(miss).sum() for miss in misses])
    coef = axes @ (moments * shrink[:, [best]])
    return Line(coef.astype(np.float32), level - centre @ coef, targets - misses[best])


def _by_folds(X: Any, targets: np.ndarray) -> Line:
    if targets.shape[1] == 2 and (targets.sum(axis=1) == 1).all():  # Two classes need one solve.
        one = _by_folds(X, targets[:, :1])
        return Line(
            one.coef * [1, -1], one.intercept * [1, -1] + [0, 1], one.unseen * [1, -1] + [0, 1]
        )
    folds = np.arange(X.shape[0]) % SPARSE_FOLDS
    unseen, models = np.zeros(targets.shape), []
    for fold in np.unique(folds):
        out = folds == fold
        model = Ridge(SPARSE_PENALTY, solver="lsqr", tol=1e-3).fit(X[~out], targets[~out])
        unseen[out] = model.predict(X[out]).reshape(out.sum(), -1)
        models.append(model)
    coef = np.mean([model.coef_ for model in models], axis=0).reshape(targets.shape[1], -1)
    return Line(coef.T, np.mean([model.intercept_ for model in models], axis=0), unseen)
