"""Products that are the same for dense and sparse matrices of rows."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from poisonguard.errors import InputError
from poisonguard.utils.blocks import slices


def numeric(X: Any) -> Any:
    """X as a float array or a CSR array. It may share memory with X."""
    try:
        X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32])
    except ValueError as error:
        raise InputError(f"The model cannot predict for these rows: {error}") from error
    return sparse.csr_array(X) if sparse.issparse(X) else X


def dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def forward(theta: np.ndarray, Z: Any) -> np.ndarray:
    """(..., columns) parameters to (..., rows) raw scores."""
    flat = theta.reshape(-1, theta.shape[-1]) @ Z.T
    return np.ascontiguousarray(flat).reshape(*theta.shape[:-1], Z.shape[0])


def backward(values: np.ndarray, Z: Any) -> np.ndarray:
    """(..., rows) multipliers to the (..., columns) sums of the rows that they multiply."""
    return forward(values, Z.T)


def gram(Z: Any, weights: np.ndarray) -> np.ndarray:
    """Zᵀ diag(weights) Z"""
    if sparse.issparse(Z):
        return (Z.T @ (sparse.diags_array(weights) @ Z)).toarray()
    total = np.zeros((Z.shape[1], Z.shape[1]))
    roots, negative = np.sqrt(np.abs(weights))[:, None], weights < 0
    for part in slices(*Z.shape):
        rooted = Z[part] * roots[part]
        total += rooted.T @ rooted  # A matrix times itself takes half the work.
    if negative.any():
        total -= 2 * gram(Z[negative], -weights[negative])
    return total


def row_squares(Z: Any, scale: np.ndarray) -> np.ndarray:
    """Σⱼ scaleⱼ Zᵢⱼ², for each row."""
    if sparse.issparse(Z):
        return _squared(Z) @ scale
    return np.concatenate([np.square(Z[part]) @ scale for part in slices(*Z.shape)])


def column_squares(Z: Any, weights: np.ndarray) -> np.ndarray:
    """Σᵢ weightsᵢ Zᵢⱼ², for each column and each (..., rows) set of weights."""
    if sparse.issparse(Z):
        return weights @ _squared(Z)
    return np.sum([weights[..., part] @ np.square(Z[part]) for part in slices(*Z.shape)], axis=0)


def over(values: np.ndarray) -> np.ndarray:
    """1 / values where they are positive, and 0 elsewhere."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def _squared(Z: Any) -> Any:
    return sparse.csr_array((Z.data**2, Z.indices, Z.indptr), shape=Z.shape)
