"""How a row is recognised in another table.

A row's key is the hash of its content and which copy of that content it is, so an answer on one
row says nothing of later copies. More weight is like more copies, so a key also notes the weight.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow
from pandas.api.types import infer_dtype

from poisonguard.data.columns import NUMBERS
from poisonguard.data.containers import to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.data.hashing import row_hashes

KEY = ["hash", "copy"]
KNOWN_BY = [*KEY, "doublings"]


@dataclass(frozen=True)
class Layout:
    """What is hashed besides a row's answer.

    "columns" are hashed in the order of their names and at float32 precision, so their order,
    their number types and any further columns do not matter. "exact" is how format 1 hashed.
    """

    basis: Literal["columns", "sparse", "ids", "exact"]
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: Dataset) -> "Layout":
        if data.row_ids is not None:
            return cls("ids")
        return cls("sparse") if data.is_sparse else cls("columns", tuple(data.features.columns))

    @classmethod
    def read(cls, stored: dict) -> "Layout":
        return cls(stored["basis"], tuple(stored["columns"]))

    @cached_property
    def id(self) -> str:
        """The same for all layouts that give a row the same hash."""
        hashed = json.dumps([self.basis, *sorted(self.columns)])
        return hashlib.sha256(hashed.encode()).hexdigest()[:16]


def keys_of(data: Dataset, layout: Layout) -> pd.DataFrame | None:
    """Each row's position and key, or None if the data lacks what the layout hashes.

    `doublings` is how often the median weight can be doubled within the row's own.
    """
    if (digests := _hashes(data, layout)) is None:
        return None
    hashes = pd.Series(pyarrow.array(digests).cast(pyarrow.large_string()), dtype="str")
    copies = hashes.groupby(hashes, sort=False).cumcount()
    weights = np.ones(len(data)) if data.sample_weight is None else data.sample_weight
    doublings = np.log2(np.maximum(weights / np.median(weights[weights > 0]), 1)).astype(np.int64)
    return pd.DataFrame(
        {"row": hashes.index, "hash": hashes, "copy": copies, "doublings": doublings}
    )


def matched(rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """The rows that have an earlier key, and whether each has `outgrown` its weight of then."""
    both = rows.merge(earlier, on=KEY, suffixes=("", "_then"))
    return both.assign(outgrown=both["doublings"] > both["doublings_then"] + 1)


def _hashes(data: Dataset, layout: Layout) -> np.ndarray | None:
    if layout.basis == "exact":
        return data.hashes
    if layout.basis == "ids":
        content = None if data.row_ids is None else to_pandas(pd.Series(data.row_ids))
    elif layout.basis == "sparse":
        content = data.features.astype(np.float32) if data.is_sparse else None
    else:
        content = None if data.is_sparse else _columns(data.features, layout.columns)
    return None if content is None else row_hashes([content, _rounded(data.targets)])


def _columns(features: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame | None:
    """The named columns. As many columns under other names are taken for the same ones."""
    if not set(names) <= set(features.columns):
        if len(names) != features.shape[1]:
            return None
        features = features.set_axis(names, axis=1)
    return _rounded(features[sorted(names)])


def _rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with every number as a float32, whichever type held it."""
    with np.errstate(over="ignore"):
        if all(kind.kind in "fiu" for kind in frame.dtypes):
            return frame.astype(np.float32)
        return pd.concat([_rounded_column(column) for _, column in frame.items()], axis=1)


def _rounded_column(column: pd.Series) -> pd.Series:
    values = column.cat.categories if column.dtype == "category" else column
    if infer_dtype(values, skipna=True) not in (*NUMBERS, "boolean"):
        return column
    cells = column.astype(object) if column.dtype.kind == "O" else column
    return cells.where(cells.notna(), np.nan).astype(np.float32)
