"""The inverse curvature where both rows and columns are too many to factor a matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from poisonguard.influence.linear.inverse_hessian import Inverse, inverse_root
from poisonguard.influence.matrices import column_squares, gram, over, row_squares

RANK = 48  # Directions kept in full beside the diagonal: text has about so many strong topics.
SETTLED = 0.01  # A change in the rows' weights that is far below the approximation's own error.
MOST_ROUNDS = 20  # A logistic loss settles in two, and the stiff corner of a hinge in about ten.
PASSES = 4  # That find the strong directions. More do not bring scores closer to refits.
SHIFT = 0.8  # Weak directions have eigenvalues near 1. Less this, they fade in a few passes.
SKETCHED = 2**21  # Stored cells that the first passes see. The last pass sees all.
WIDTH = 64  # Vectors multiplied at once. More of them fall out of cache, at twice the cost each.
UNSOLVED = 0.15  # The residual at which conjugate gradients stop. Scores are then within 1%.
MOST_STEPS = 30  # A logistic loss takes two or three, and a hinge about fifteen.


class Wide(Inverse):
    """Z is in float32. Probes are made dense only a few at a time."""

    def against(self, probes: Any) -> Callable[[np.ndarray], np.ndarray]:
        starts = range(0, probes.shape[0], WIDTH)
        parts = [self._kernel(probes[at : at + WIDTH].astype(np.float32)) for at in starts]
        return lambda rows: np.hstack([part[rows] for part in parts], dtype=probes.dtype)

    def _kernel(self, probes: Any) -> np.ndarray:
        """(training rows, probes)"""
        raise NotImplementedError


class LowRank(Wide):
    """The diagonal of H and its strongest directions.

    This leaves out what any one row adds off the diagonal, so it stands for the curvature without
    that row, and needs no correction for leverage. Each row counts by w / (1 + w · reach), the
    deterministic equivalent of a random matrix's inverse.
    """

    exact = False

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.weights, self.l2 = (each.astype(np.float32) for each in (Z, weights, l2))
        counted = self.weights
        for _ in range(MOST_ROUNDS):
            self.diagonal = over(column_squares(self.Z, counted) + self.l2)
            self.reach = row_squares(self.Z, self.diagonal)
            before, counted = counted.sum(), self.weights / (1 + self.weights * self.reach)
            if counted.sum() >= (1 - SETTLED) * before:
                break
        self.basis, self.along = self._strongest(counted)
        self.reach = np.maximum(self.reach - np.vecdot(self.along, self.along), 0)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        columns = vectors.T
        solved = np.multiply(columns, self.diagonal[:, None], order="C")
        solved -= self.basis @ (self.basis.T @ columns)
        return solved.T

    def refined(self) -> Inverse:
        return Refined(self)

    def _kernel(self, probes: Any) -> np.ndarray:
        kernel = self.Z @ _columns(probes * self.diagonal)
        kernel -= self.along @ (probes @ self.basis).T
        return kernel

    def _strongest(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """B such that H⁻¹ is about the diagonal less B Bᵀ, and Z B.

        By subspace iteration on H with a unit diagonal (Halko, Martinsson and Tropp).
        """
        scale, penalty = self.diagonal[:, None] ** 0.5, (self.l2 * self.diagonal)[:, None]
        every = max(1, self.Z.size // SKETCHED)
        sketch = (self.Z[::every], every * counted[::every]) if every > 1 else (self.Z, counted)
        basis = np.random.default_rng(0).standard_normal((len(scale), RANK), dtype=np.float32)
        for Z, weights in [sketch] * (PASSES - 1) + [(self.Z, counted)]:
            image = scale * (Z.T @ (weights[:, None] * (Z @ (scale * basis))))
            basis = _orthonormal(image + (penalty - SHIFT) * basis)
        along = self.Z @ (scale * basis)
        projected = (along.T * counted) @ along + basis.T @ (penalty * basis)
        values, vectors = np.linalg.eigh(projected)
        vectors *= np.sqrt(1 - 1 / np.maximum(values, 1))
        return scale * (basis @ vectors), along @ vectors


class Refined(Wide):
    """H itself, by conjugate gradients from the low-rank form. Only the leverages stay rough."""

    def __init__(self, rough: LowRank) -> None:
        self.rough, self.Z = rough, rough.Z
        stiffness = 1 + rough.weights * rough.reach.astype(float)
        self.reach = rough.reach / stiffness
        # The factor for a row's leverage magnifies what is left unsolved.
        typical = np.average(stiffness, weights=stiffness - 1 + np.finfo(float).eps)
        self.tolerance = UNSOLVED / typical**0.5

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        scale = np.abs(vectors).max(axis=1)  # A well-fitted row's gradient underflows in float32.
        rough, left = self.rough, (vectors.T * over(scale)).astype(np.float32, order="C")
        direction = guess = rough.solve(left.T).T
        solved, size = np.zeros_like(left), _dot(left, guess)
        enough = self.tolerance**2 * size
        for _ in range(MOST_STEPS):
            image = self.Z.T @ (rough.weights[:, None] * (self.Z @ direction))
            image += rough.l2[:, None] * direction
            length = size * over(_dot(direction, image))
            solved += length * direction
            left -= np.multiply(image, length, out=image)
            guess = rough.solve(left.T).T
            before, size = size, _dot(left, guess)
            if (size <= enough).all():
                break
            direction *= size * over(before)
            direction += guess
        return ((solved + length * guess) * scale).T  # One step more, for no further product.

    def _kernel(self, probes: Any) -> np.ndarray:
        return self.Z @ self.solve(_columns(probes).T).T


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _columns(probes: Any) -> np.ndarray:
    return probes.T.toarray(order="C") if sparse.issparse(probes) else probes.T


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    return vectors @ inverse_root(gram(vectors, np.ones(len(vectors)))).astype(np.float32)
