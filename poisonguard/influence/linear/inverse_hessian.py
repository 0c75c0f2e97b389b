"""The inverse of one output's curvature H = Zᵀ diag(w) Z + diag(l2), in exact forms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse

from poisonguard.influence.matrices import dense, gram
from poisonguard.utils.blocks import slices

NULL = 1e-13  # Of a curvature with unit diagonal, eigenvalues below this share are rounding.
NARROW = 512  # Up to this many columns, factoring the curvature takes no time to speak of.


class Inverse:
    """`reach` is zᵀ H⁻¹ z for each training row. Times its weight w, this is its leverage."""

    exact = True
    Z: Any
    reach: np.ndarray
    squares: np.ndarray | None = None  # Σⱼ wⱼ (zᵀ H⁻¹ zⱼ)², for each training row.

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ v for each row v."""
        raise NotImplementedError

    def against(self, probes: Any) -> Callable[[np.ndarray], np.ndarray]:
        """A function from positions to zᵀ H⁻¹ x for each probe x, in the probes' precision."""
        solved = self.solve(dense(probes)).T.astype(probes.dtype, order="C")
        return lambda rows: self.Z[rows].astype(probes.dtype, copy=False) @ solved

    def refined(self) -> "Inverse":
        """A slower and closer form, if this one is not exact."""
        return self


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
        root = inverse_root(gram(Z, weights) + np.diag(l2))
        shares = np.ones((root.shape[1], 1))
        if len(root) <= NARROW:  # Turned so that each direction has its own share of the penalty.
            penalty, turn = np.linalg.eigh((root.T * l2) @ root)
            root, shares = root @ turn, np.column_stack([shares, 1 - penalty])
        self.Z, self.root = Z, np.ascontiguousarray(root)
        parts = (Z[part] @ self.root for part in slices(*Z.shape))
        self.reach, *rest = np.vstack([np.square(each, out=each) @ shares for each in parts]).T
        self.squares = rest[0] if rest else None

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.root @ self.root.T


class ByRows(Inverse):
    """Woodbury's identity, for fewer rows than columns. It targets for rows of nonzero weight.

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
