"""Kernel ridge, exactly: without row i, the dual coefficients a move by A[i] aᵢ / A[i, i].

A is the inverse of K + α / weight.
"""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels

from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.linear.objectives import targets
from poisonguard.influence.matrices import numeric
from poisonguard.influence.probing import shown
from poisonguard.utils.blocks import slices

MATCH = 1e-3  # Of the targets' size: a fit in float32 comes this near.
KERNEL_CELLS = 2**23  # Numbers in one block of a sample's kernel: 64 MB.


def build(fit: Fit) -> Engine | None:
    if type(fit.model) is not KernelRidge or np.ptp(fit.model.alpha) or not np.all(fit.model.alpha):
        return None
    X, y, root = numeric(fit.data.X).astype(float), targets(fit).T, np.sqrt(fit.weights)[:, None]
    K = _kernel(fit.model, X, X)
    K *= root
    K *= root.T
    K[np.diag_indices_from(K)] += np.max(fit.model.alpha)
    fitted = np.reshape(fit.model.dual_coef_, (len(fit.model.dual_coef_), -1))
    if fitted.shape != y.shape:
        return None
    error = K @ (fitted / np.where(root > 0, root, 1)) - root * y
    if np.abs(error).mean() > MATCH * np.abs(root * y).mean():
        return None
    # In place, since this is the largest array that any engine holds. K is symmetric.
    factor, failed = linalg.lapack.dpotrf(K.T, overwrite_a=True)
    return (
        None
        if failed
        else KernelRidgeEngine(fit, X, linalg.lapack.dpotri(factor, overwrite_c=True)[0])
    )


class KernelRidgeEngine:
    method = Method("exact leave-one-out")

    def __init__(self, fit: Fit, X: Any, upper: np.ndarray) -> None:
        """`upper` is the upper triangle of the inverse of the weighted, penalised kernel."""
        self.fit, self.X, self.upper, self.root = fit, X, upper, np.sqrt(fit.weights)[:, None]
        self.pulls = self._solve(targets(fit).T) / np.diag(upper)[:, None]

    def changes(self, X: Any) -> Changes:
        reach = self._solve(_kernel(self.fit.model, numeric(X).astype(float), self.X).T)
        return lambda rows: reach[rows, :, None] * self.pulls[rows, None]

    def scores(self, X: Any) -> np.ndarray:
        if X is self.fit.data.X and self.root.all():
            return self._training_reach() * self.fit.distance(self.pulls)
        X, total = numeric(X).astype(float), np.zeros(len(self.pulls))
        for rows in shown(np.arange(X.shape[0]), len(total), self.fit, KERNEL_CELLS):
            total += np.abs(self._solve(_kernel(self.fit.model, X[rows], self.X).T)).sum(axis=1)
        return total / X.shape[0] * self.fit.distance(self.pulls)

    def _training_reach(self) -> np.ndarray:
        """On the training rows the product is known: (K + αI)⁻¹ K = I − α (K + αI)⁻¹."""
        alpha, scale = np.max(self.fit.model.alpha), 1 / self.root[:, 0]
        diagonal = alpha * np.diag(self.upper)
        total = (np.abs(1 - diagonal) - 2 * diagonal) * scale
        for part in slices(*self.upper.shape):
            block = alpha * np.abs(self.upper[:, part])
            total += block @ scale[part]
            total[part] += scale @ block
        return total / len(total)

    def _solve(self, columns: np.ndarray) -> np.ndarray:
        return linalg.blas.dsymm(1.0, self.upper, columns * self.root)


def _kernel(model: Any, A: Any, B: Any) -> np.ndarray:
    settings = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    settings = (model.kernel_params or {}) if callable(model.kernel) else settings
    return pairwise_kernels(A, B, model.kernel, filter_params=True, **settings)
