"""Rewriting cells of X, whatever container it came in."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data.containers import to_pandas


def overwrite(X: Any, edits: pd.DataFrame) -> Any:
    """A copy of X, in the same container, with the edits at their row and column positions."""
    if edits.empty:
        return X
    rows = edits.index.to_numpy()
    if sparse.issparse(X):
        changed = X.tolil()
        changed[np.ix_(rows, edits.columns)] = edits.to_numpy()
        return type(X)(changed)
    frame = to_pandas(X).copy()
    for column, values in edits.items():
        frame.iloc[rows, column] = values.array
    return _like(X, frame)


def _like(X: Any, frame: pd.DataFrame) -> Any:
    if isinstance(X, pd.DataFrame):
        return frame.set_axis(X.columns, axis=1).set_axis(X.index)
    if isinstance(X, pd.Series):
        return frame.iloc[:, 0].rename(X.name).set_axis(X.index)
    if isinstance(X, np.ndarray):  # Fixed-width strings would cut a longer text short.
        return frame.to_numpy(dtype=object if X.dtype.kind == "U" else X.dtype).reshape(X.shape)
    if isinstance(X, list | tuple):
        if isinstance(X[0], dict):
            return [row.dropna().to_dict() for _, row in frame.astype(object).iterrows()]
        return (
            frame.iloc[:, 0].tolist()
            if np.ndim(X[0]) == 0
            else frame.astype(object).values.tolist()
        )
    native = nw.from_native(X, eager_only=True, allow_series=True)
    original = native.to_frame() if isinstance(native, nw.Series) else native
    table = nw.from_arrow(frame.set_axis(original.columns, axis=1), backend=native.implementation)
    table = table.select(nw.col(name).cast(dtype) for name, dtype in original.schema.items())
    return (table[:, 0] if isinstance(native, nw.Series) else table).to_native()
