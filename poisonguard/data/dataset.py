"""The training rows in the user's own container, with their weights, provenance and hashes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data import hashing
from poisonguard.data.containers import indexable, is_frame, n_rows, take, to_pandas
from poisonguard.data.fit_params import FitParams
from poisonguard.errors import InputError

BY_ROW = ("y", "sample_weight", "row_ids", "originals")  # The arrays beside X.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows are identified by position throughout. Nothing here changes or copies the user's X."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None = None
    provenance: pd.DataFrame | None = None
    row_ids: np.ndarray | None = None
    target_names: tuple[str, ...] = ("target",)
    originals: np.ndarray | None = None  # Each row's text or image path, for people to look at.
    fit_params: FitParams = field(default_factory=FitParams)

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        provenance: Any = None,
        row_ids: Any = None,
        originals: Any = None,
        **fit_params: Any,
    ) -> "Dataset":
        """Gather the arguments of a `fit`, and refuse those that cannot describe the same rows."""
        if y is None:
            raise InputError("PoisonGuard requires y to be passed, but the target y is None.")
        if sparse.issparse(y):
            raise InputError("Sparse y is not supported. Pass y.toarray().")
        given, X = X, indexable(X)
        if not hasattr(X, "__len__") or isinstance(X, str | dict) or getattr(X, "ndim", 1) == 0:
            raise InputError(f"X must hold one entry per row, but it is a {type(X).__name__}.")
        if n_rows(X) == 0:
            raise InputError("X has no rows (0 samples). Check the step that loads or filters it.")
        data = cls(
            X,
            _array(y),
            None if sample_weight is None else _weights(sample_weight, n_rows(X)),
            None if provenance is None else _provenance(provenance),
            None if row_ids is None else _array(row_ids),
            _target_names(y),
            None if originals is None else _originals(originals),
            FitParams.of(fit_params, given, y) if fit_params else FitParams(),
        )
        for name in (*BY_ROW, "provenance"):
            _check_length(name, getattr(data, name), n_rows(X))
        _check_targets(data.y)
        return data

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Dataset":
        """The rows at these positions, or under this mask."""
        if rows.dtype == bool and rows.all():
            return self
        parts = {name: getattr(self, name) for name in ("X", *BY_ROW)}
        taken = {name: take(part, rows) for name, part in parts.items() if part is not None}
        if self.provenance is not None:
            taken["provenance"] = take(self.provenance, rows).reset_index(drop=True)
        return replace(self, fit_params=self.fit_params.take(rows), **taken)

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    @property
    def index(self) -> pd.Index | None:
        """The user's own row labels, where they say more than positions do."""
        if self.row_ids is not None:
            return pd.Index(self.row_ids)
        if not isinstance(self.X, pd.DataFrame | pd.Series):
            return None
        return None if self.X.index.equals(pd.RangeIndex(len(self))) else self.X.index

    @cached_property
    def features(self) -> Any:
        """X as a pandas frame indexed by position, or as a CSR matrix if it is sparse."""
        return sparse.csr_matrix(self.X) if self.is_sparse else to_pandas(self.X)

    @property
    def targets(self) -> pd.DataFrame:
        """y as a frame, one column per target."""
        columns = self.y.reshape(len(self), -1)
        return pd.DataFrame(columns, columns=list(self.target_names)).infer_objects()

    @cached_property
    def hashes(self) -> np.ndarray:
        """Each row's identity across fits: its features, or its id if given, and its answer."""
        content = self.features if self.row_ids is None else to_pandas(pd.Series(self.row_ids))
        return hashing.row_hashes([content, self.targets])

    def digest(self) -> str:
        """A SHA-256 of all the content as it is now, weights and provenance included."""
        extras = (self.sample_weight, self.provenance, self.row_ids)
        features = sparse.csr_matrix(self.X) if self.is_sparse else to_pandas(self.X)
        tables = [to_pandas(part) for part in extras if part is not None]
        return hashing.digest([features, self.targets, *tables])


def _array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype == object and array.ndim == 1:
        inferred = pd.Series(array, dtype=object).infer_objects()
        return inferred.to_numpy() if inferred.dtype.kind in "biuf" else array
    return array


def _target_names(y: Any) -> tuple[str, ...]:
    if is_frame(y):
        return tuple(to_pandas(y).columns)
    shape = np.asarray(y).shape
    if len(shape) > 1 and shape[1] > 1:
        return tuple(f"target{column}" for column in range(shape[1]))
    return (str(getattr(y, "name", None) or "target"),)


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.asarray(sample_weight, dtype=np.float64)
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError("sample_weight must hold one finite, non-negative number per row.")
    if not weights.any():
        raise InputError("Every sample weight is zero. Give at least one row a positive weight.")
    return weights


def _provenance(provenance: Any) -> pd.DataFrame:
    if isinstance(provenance, str):
        raise InputError(f"provenance takes the column itself, not its name: X[{provenance!r}].")
    if isinstance(provenance, dict):
        provenance = pd.DataFrame(provenance)
    frame = to_pandas(provenance)
    unnamed = frame.shape[1] == 1 and frame.columns[0] in ("x0", "text")
    return frame.set_axis(["source"], axis=1) if unnamed else frame


def _originals(originals: Any) -> np.ndarray:
    values = np.asarray(originals, dtype=object)
    if values.ndim != 1:
        raise InputError("originals must hold one text or one image path for each row.")
    return values


def _check_length(name: str, part: Any, rows: int) -> None:
    if part is not None and (part.ndim == 0 or len(part) != rows):
        raise InputError(
            f"X has {rows:,} rows but {name} has {len(np.atleast_1d(part)):,}: inconsistent "
            "numbers of samples. Filter them together."
        )


def _check_targets(y: np.ndarray) -> None:
    if y.dtype.kind == "c":
        raise InputError("Complex data not supported: y holds complex numbers.")
    bad = ~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)
    rows = np.flatnonzero(bad.reshape(len(y), -1).any(axis=1))
    if len(rows):
        raise InputError(
            f"Input y contains NaN, infinity or a missing value in {len(rows):,} of its rows, "
            f"first at position {rows[0]}. Drop those rows or fill in their answers."
        )
