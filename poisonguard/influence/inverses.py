"""The inverse of one output's curvature H = Zᵀ diag(w) Z + diag(l2), in the cheapest form."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import linalg, sparse

from poisonguard.influence.matrices import column_squares, dense, gram, row_squares, slices

NULL = 1e-13  # Of a curvature with unit diagonal, eigenvalues below this share are rounding.
NARROW = 512  # Up to this many columns, factoring the curvature takes no time to speak of.
RANK = 24  # Directions kept in full beside the diagonal: text has about so many strong topics.


class Inverse(Protocol):
    exact: bool

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ v for each row v."""

    @property
    def reach(self) -> np.ndarray:
        """zᵀ H⁻¹ z for each training row. Times its weight w, this is its leverage."""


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


class ByColumns:
    """H itself, factored."""

    exact = True

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.root = Z, np.ascontiguousarray(inverse_root(gram(Z, weights) + np.diag(l2)))

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.root @ self.root.T

    @cached_property
    def reach(self) -> np.ndarray:
        parts = (self.Z[part] @ self.root for part in slices(*self.Z.shape))
        return np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])


class ByRows:
    """Woodbury's identity, for fewer rows than columns.

    An unpenalised intercept is given a penalty, which one rank-one update then takes back.
    """

    exact = True

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.Z, self.weights, self.curved = Z, weights, np.flatnonzero(weights)
        self.scale = 1 / np.where(l2 > 0, l2, l2[0])
        self.B = sparse.diags_array(np.sqrt(weights[self.curved])) @ Z[self.curved]
        kernel = dense(self.B @ sparse.diags_array(self.scale) @ self.B.T)
        self.root = inverse_root(kernel + np.eye(len(kernel)))
        self.intercept = np.zeros(len(l2))
        if l2[-1] == 0 and len(kernel):
            last = self.solve(np.eye(1, len(l2), len(l2) - 1))[0]
            self.intercept = last / np.sqrt(self.scale[-1] - last[-1])

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        absorbed = (vectors * self.scale) @ self.B.T @ self.root @ self.root.T @ self.B
        return (vectors - absorbed) * self.scale + np.outer(
            vectors @ self.intercept, self.intercept
        )

    @cached_property
    def reach(self) -> np.ndarray:
        reach = row_squares(self.Z, self.scale)  # A bound, which serves rows with no curvature.
        leverage = np.maximum(1 - np.vecdot(self.root, self.root), 0)
        reach[self.curved] = np.minimum(reach[self.curved], leverage / self.weights[self.curved])
        return reach + (self.Z @ self.intercept) ** 2


class LowRank:
    """The diagonal of H and its strongest directions, for many rows and many columns.

    This leaves out what any one row adds off the diagonal, so it stands for the curvature without
    that row, and needs no correction for leverage. Each row counts by w / (1 + w · reach), the
    deterministic equivalent of a random matrix's inverse.
    """

    exact = False

    def __init__(self, Z: Any, weights: np.ndarray, l2: np.ndarray) -> None:
        self.reach = np.zeros(len(weights))
        for _ in range(2):
            diagonal = column_squares(Z, weights / (1 + weights * self.reach)) + l2
            self.reach = row_squares(Z, _over(diagonal))
        self.scale, single = np.sqrt(_over(diagonal)), Z.astype(np.float32)
        scale, w, penalty = (
            column.astype(np.float32)[:, None]
            for column in (self.scale, weights / (1 + weights * self.reach), l2 * self.scale**2)
        )
        image = np.random.default_rng(0).standard_normal((len(l2), RANK), dtype=np.float32)
        for _ in range(3):  # Subspace iteration (Halko, Martinsson and Tropp).
            basis = image @ inverse_root(gram(image, np.ones(len(l2)))).astype(np.float32)
            image = scale * (single.T @ (w * (single @ (scale * basis)))) + penalty * basis
        values, vectors = np.linalg.eigh(basis.T @ image)
        self.basis, self.relief = basis @ vectors, 1 - 1 / np.maximum(values, 1)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        scaled = vectors * self.scale
        return (scaled - (scaled @ self.basis * self.relief) @ self.basis.T) * self.scale


def _over(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
