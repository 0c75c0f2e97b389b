"""The inverse of one output's curvature H = Zᵀ diag(w) Z + diag(l2), in the cheapest form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse

from poisonguard.influence.matrices import column_squares, dense, gram, over, row_squares, slices

NULL = 1e-13  # Of a curvature with unit diagonal, eigenvalues below this share are rounding.
NARROW = 512  # Up to this many columns, factoring the curvature takes no time to speak of.
RANK = 48  # Directions kept in full beside the diagonal: text has about so many strong topics.
SETTLED = 0.01  # A change in the rows' weights that is far below the approximation's own error.
MOST_ROUNDS = 20  # A logistic loss settles in two, and the stiff corner of a hinge in about ten.
PASSES = 6  # That find them. With half of each, scores on text err by 5%, not 3.5%.


class Inverse:
    """`reach` is zᵀ H⁻¹ z for each training row. Times its weight w, this is its leverage."""

    exact = True
    Z: Any
    reach: np.ndarray

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ v for each row v."""
        raise NotImplementedError

    def against(self, probes: Any) -> Callable[[np.ndarray], np.ndarray]:
        """A function from positions to zᵀ H⁻¹ x for each probe x, in the probes' precision."""
        solved = self.solve(dense(probes)).T.astype(probes.dtype, order="C")
        return lambda rows: self.Z[rows].astype(probes.dtype, copy=False) @ solved


def invert(Z: Any, weights: np.ndarray, l2: np.ndarray, largest: float) -> Inverse:
    """Exact, unless that means factoring a matrix of more than `largest` rows."""
    columns, curved = Z.shape[1], np.count_nonzero(weights)
    if columns > NARROW and curved < min(columns, largest) and l2[:-1].all():
        return ByRows(Z, np.maximum(weights, 0), l2)
    if columns <= max(largest, NARROW):
        return ByColumns(Z, weights, l2)
    return LowRank(Z, np.maximum(weights, 0), l2)


def inverse_root(H: np.ndarray) -> np.ndarray:
    """S such that S Sᵀ is the pseudo-inverse of H, whatever the units of its columns."""
    diagonal = np.diag(H)
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    unit = H * scale * scale[:, None]
    factor, failed = linalg.lapack.dpotrf(unit)
    if not failed and len(H) and np.diag(factor).min() ** 2 > np.sqrt(NULL):
        return scale[:, None] * linalg.lapack.dtrtri(factor)[0]
    values, vectors = np.linalg.eigh(unit)
    kept, vectors = values > NULL * values.max(initial=0), vectors * scale[:, None]
    root, null = vectors[:, kept] / np.sqrt(values[kept]), np.linalg.qr(vectors[:, ~kept]).Q
    return root - null @ (null.T @ root)


class ByColumns(Inverse):
    """H itself, factored."""

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.root = Z, np.ascontiguousarray(inverse_root(gram(Z, weights) + np.diag(l2)))
        parts = (Z[part] @ self.root for part in slices(*Z.shape))
        self.reach = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.root @ self.root.T


class ByRows(Inverse):
    """Woodbury's identity, for fewer rows than columns. It answers for rows of nonzero weight.

    An unpenalised intercept is given a penalty, which one rank-one update then takes back.
    """

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.curved = Z, np.flatnonzero(weights)
        self.scale, self.roots = 1 / np.where(l2 > 0, l2, l2[0]), np.sqrt(weights[self.curved])
        self.B = sparse.diags_array(self.roots) @ Z[self.curved]
        self.scaled = self.B @ sparse.diags_array(self.scale)
        root = inverse_root(dense(self.scaled @ self.B.T) + np.eye(len(self.curved)))
        self.inverse, self.intercept = root @ root.T, np.zeros(len(l2))
        if l2[-1] == 0 and len(self.curved):
            last = self.solve(np.eye(1, len(l2), len(l2) - 1))[0]
            self.intercept = last / np.sqrt(self.scale[-1] - last[-1])
        self.reach = (Z @ self.intercept) ** 2
        self.reach[self.curved] += np.maximum(1 - np.diag(self.inverse), 0) / self.roots**2

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        solved = vectors * self.scale - vectors @ self.scaled.T @ self.inverse @ self.scaled
        return solved + np.outer(vectors @ self.intercept, self.intercept)

    def against(self, probes: Any) -> Callable[[np.ndarray], np.ndarray]:
        kernel = np.outer(self.Z @ self.intercept, probes @ self.intercept)
        kernel[self.curved] += self.inverse @ dense(self.scaled @ probes.T) / self.roots[:, None]
        return lambda rows: kernel[rows].astype(probes.dtype, copy=False)


class LowRank(Inverse):
    """The diagonal of H and its strongest directions, for many rows and many columns.

    This leaves out what any one row adds off the diagonal, so it stands for the curvature without
    that row, and needs no correction for leverage. Each row counts by w / (1 + w · reach), the
    deterministic equivalent of a random matrix's inverse.
    """

    exact = False

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.reach = Z, np.zeros(len(weights))
        for _ in range(MOST_ROUNDS):
            counted = weights / (1 + weights * self.reach)
            diagonal = column_squares(Z, counted) + l2
            self.reach = row_squares(Z, over(diagonal))
            if (weights / (1 + weights * self.reach)).sum() >= (1 - SETTLED) * counted.sum():
                break
        self.diagonal, single = over(diagonal).astype(np.float32), Z.astype(np.float32)
        scale, w, penalty = (
            column.astype(np.float32)[:, None]
            for column in (
                self.diagonal**0.5,
                weights / (1 + weights * self.reach),
                l2 * self.diagonal,
            )
        )
        image = np.random.default_rng(0).standard_normal((len(l2), RANK), dtype=np.float32)
        for _ in range(PASSES):  # Subspace iteration (Halko, Martinsson and Tropp).
            basis = image @ inverse_root(gram(image, np.ones(len(l2)))).astype(np.float32)
            image = scale * (single.T @ (w * (single @ (scale * basis)))) + penalty * basis
        values, vectors = np.linalg.eigh(basis.T @ image)
        self.basis = scale * (basis @ vectors) * np.sqrt(1 - 1 / np.maximum(values, 1))
        self.single, self.along = single, single @ self.basis

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return vectors * self.diagonal - vectors @ self.basis @ self.basis.T

    def against(self, probes: Any) -> Callable[[np.ndarray], np.ndarray]:
        """The probes stay sparse where they meet the basis, which is as wide as the data."""
        dtype = probes.dtype
        scaled = np.multiply(dense(probes.T), self.diagonal[:, None], order="C")
        along = (probes @ self.basis).T.astype(dtype)
        return lambda rows: self.single[rows] @ scaled - self.along[rows] @ along
