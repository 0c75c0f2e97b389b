"""Going through many rows a few at a time, so that no copy of a large table is made."""

from collections.abc import Iterator

import numpy as np

BLOCK_CELLS = 2**18  # Numbers in one block: few enough to stay in a core's cache.


def blocks(rows: np.ndarray, width: int, cells: int = BLOCK_CELLS) -> Iterator[np.ndarray]:
    """The positions in pieces, for work that takes `width` numbers for each.

    >>> list(blocks(np.arange(5), 3, 9))
    [array([0, 1, 2]), array([3, 4])]
    """
    step = max(1, cells // max(1, width))
    return (rows[start : start + step] for start in range(0, len(rows), step))


def slices(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that stay in cache, yet are long enough to multiply at full speed."""
    step = max(256, BLOCK_CELLS // 4 // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def turned(matrix: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """The transpose, stored by its own rows. For a large matrix, `.T.copy()` takes far longer.

    >>> turned(np.array([[1, 2, 3]]), float).tolist()
    [[1.0], [2.0], [3.0]]
    """
    result = np.empty(matrix.shape[::-1], dtype or matrix.dtype)
    for rows in slices(*matrix.shape):
        result[:, rows] = matrix[rows].T
    return result
