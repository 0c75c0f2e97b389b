"""Joining two sets of rows, in the container of the first."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data.containers import is_frame, to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError


def stacked(first: Dataset, second: Dataset) -> Dataset:
    """The features, answers and provenance of the first rows and then of the second.

    >>> one, other = Dataset.of(pd.DataFrame({"a": [1]}), [0]), Dataset.of(np.array([[2]]), [1])
    >>> stacked(one, other).X["a"].tolist()
    [1, 2]
    """
    if first.y.size // len(first) != second.y.size // len(second):
        raise InputError("The new and the approved rows must have as many columns in y.")
    y = np.concatenate([first.y, second.y.reshape(-1, *first.y.shape[1:])])
    provenance = first.provenance
    if provenance is not None:
        known = provenance[:0] if second.provenance is None else second.provenance
        known = known.reindex(index=range(len(second)), columns=provenance.columns)
        provenance = pd.concat([provenance, known], ignore_index=True)
    X = _stacked(first.X, second.X)
    return Dataset(X, y, provenance=provenance, target_names=first.target_names)


def _stacked(X: Any, more: Any) -> Any:
    if sparse.issparse(X) or isinstance(X, np.ndarray):
        _check_columns(X.shape[1:], np.shape(more)[1:])
        if sparse.issparse(X):
            return sparse.vstack([X, type(X)(more)], format=X.format)
        return np.concatenate([X, more.toarray() if sparse.issparse(more) else more])
    if isinstance(X, list | tuple):
        return [*X, *(more.to_numpy() if is_frame(more) else more)]
    frame, other = to_pandas(X), to_pandas(more)
    if is_frame(X) and is_frame(more):
        _check_columns(sorted(frame), sorted(other))
        other = other[frame.columns]
    _check_columns(frame.shape[1:], other.shape[1:])
    both = pd.concat([frame, other.set_axis(frame.columns, axis=1)], ignore_index=True)
    lost = [name for name in frame.select_dtypes("category") if both[name].dtype != "category"]
    both = both.astype(dict.fromkeys(lost, "category"))
    if isinstance(X, pd.DataFrame):
        return both.set_axis(X.columns, axis=1)
    if isinstance(X, pd.Series):
        return both.iloc[:, 0].rename(X.name)
    table = nw.from_arrow(both, backend=nw.get_native_namespace(X))
    return (table if is_frame(X) else table[:, 0]).to_native()


def _check_columns(new: Any, approved: Any) -> None:
    if new != approved:
        odd = sorted(set(new) ^ set(approved))[:5] if isinstance(new, list) else None
        detail = f"only one of them has {odd}" if odd else f"a row has shape {new} and {approved}"
        raise InputError(f"The new and the approved rows must have the same columns, but {detail}.")
