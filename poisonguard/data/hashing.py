"""Cryptographic hashes of table content, the same whichever container or number type holds it."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data.containers import as_text

HASH_BYTES = 16
BLOCK_CELLS = 1 << 20  # Cells encoded at a time, which bounds the extra memory to a few MB.
EXACT_INTEGERS = 2**53  # A float64 tells integers apart up to here.


def row_hashes(parts: Sequence[Any]) -> np.ndarray:
    """A 32-digit hexadecimal hash of each row across frames and CSR matrices of one length."""
    rows = zip(*map(_row_bytes, parts), strict=True)
    hashes = [hashlib.blake2b(b"".join(row), digest_size=HASH_BYTES).hexdigest() for row in rows]
    return np.array(hashes, dtype=f"S{2 * HASH_BYTES}")


def digest(parts: Sequence[Any]) -> str:
    """A SHA-256 of every cell of the frames and CSR matrices, in order, with names and shapes."""
    total = hashlib.sha256()
    for part in parts:
        total.update(repr((part.shape, list(getattr(part, "columns", ())))).encode())
        for block in _sparse_arrays(part) if sparse.issparse(part) else _blocks(part):
            total.update(block.data)
    return total.hexdigest()


def _row_bytes(part: Any) -> Iterator[bytes]:
    if sparse.issparse(part):
        starts, columns, values = _sparse_arrays(part)
        for row in map(slice, starts[:-1], starts[1:]):
            yield columns[row].tobytes() + values[row].tobytes()
    else:
        for block in _blocks(part):
            yield from block.view(f"V{8 * block.shape[1]}").ravel().tolist()


def _sparse_arrays(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


def _blocks(frame: pd.DataFrame) -> Iterator[np.ndarray]:
    """Runs of rows at a fixed width: numbers as float64, then each other cell as its hash."""
    is_number = np.array([_fits_float(column) for _, column in frame.items()], dtype=bool)
    numbers = frame if is_number.all() else frame.loc[:, is_number]
    others = [_cell_hashes(column) for _, column in frame.loc[:, ~is_number].items()]
    step = max(1, BLOCK_CELLS // max(1, frame.shape[1]))
    for start in range(0, len(frame), step):
        rows = slice(start, start + step)
        cells = numbers.iloc[rows].to_numpy(np.float64, na_value=np.nan)
        cells = np.add(cells, 0.0, order="C")  # Adding zero makes -0.0 and 0.0 one value.
        cells[np.isnan(cells)] = np.nan  # NaN has many bit patterns.
        hashed = [table[codes[rows]] for codes, table in others]
        yield np.hstack([cells.view(np.uint64), *hashed]) if others else cells.view(np.uint64)


def _fits_float(column: pd.Series) -> bool:
    if column.dtype.kind in "iu":
        return not ((column > EXACT_INTEGERS) | (column < -EXACT_INTEGERS)).any()
    return column.dtype.kind in "fb"


def _cell_hashes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's code and each code's hash. Missing cells have code -1, whose hash is zero."""
    if column.dtype == object:
        texts = as_text(column)
        values = pd.Index([text for text in dict.fromkeys(texts) if text is not None], dtype=object)
        codes = values.get_indexer(texts)
    else:
        codes, values = pd.factorize(column)
    hashes = b"".join(
        hashlib.blake2b(str(value).encode(errors="surrogatepass"), digest_size=HASH_BYTES).digest()
        for value in values.tolist()
    )
    return codes, np.frombuffer(hashes + bytes(HASH_BYTES), np.uint64).reshape(-1, HASH_BYTES // 8)
