"""Row access that is the same for arrays, sparse matrices, frames and lists."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse


def indexable(X: Any) -> Any:
    """X itself where its rows can be taken by position, otherwise the nearest such container."""
    if sparse.issparse(X):
        return X if X.format in ("csr", "csc") else X.tocsr()
    if nw.dependencies.is_polars_lazyframe(X):
        return X.collect()
    return X if hasattr(X, "__getitem__") else np.asarray(X)


def n_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take(X: Any, rows: np.ndarray) -> Any:
    """The rows at these positions, or under this mask, in the container that X came in."""
    from sklearn.utils import _safe_indexing  # Commands that fit nothing need not load it.

    return _safe_indexing(X, np.flatnonzero(rows) if rows.dtype == bool else rows)


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)


def to_pandas(X: Any) -> pd.DataFrame:
    """Dense X as a frame with unique text column names, indexed by position. It may share memory.

    >>> list(to_pandas(np.zeros((3, 2)))), list(to_pandas(["spam", "ham"]))
    (['x0', 'x1'], ['text'])
    """
    if not isinstance(X, pd.DataFrame | pd.Series):
        X = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
        X = X.to_pandas() if isinstance(X, nw.DataFrame | nw.Series) else _unnamed(X)
    frame = X.to_frame(X.name or "x0") if isinstance(X, pd.Series) else X
    return frame.set_axis(unique_names(frame.columns), axis=1).reset_index(drop=True)


def as_text(column: pd.Series) -> pd.Index:
    """The cells as Python strings, whatever their types and characters. Missing ones are None."""
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pd.Index([None if missing else str(cell) for cell, missing in cells], dtype=object)


def unique_names(names: Any) -> list[str]:
    """The names as text, with repeats numbered.

    >>> unique_names(["a", 1, "a"])
    ['a', '1', 'a.1']
    """
    seen: dict[str, None] = {}
    for name in map(str, names):
        candidate, repeat = name, 0
        while candidate in seen:
            repeat += 1
            candidate = f"{name}.{repeat}"
        seen[candidate] = None
    return list(seen)


def _unnamed(X: Any) -> pd.DataFrame:
    if len(X) and isinstance(X[0], str | bytes):
        return pd.DataFrame({"text": pd.Series(X, dtype=object)})
    if len(X) and isinstance(X[0], dict):
        return pd.DataFrame(list(X))
    cells = X if isinstance(X, list | tuple) else np.asarray(X).reshape(len(X), -1)
    return pd.DataFrame(cells, copy=False).infer_objects().add_prefix("x")
