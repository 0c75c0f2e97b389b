"""The names and types that a model takes and gives, noted at its fit. No cell's value is kept."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

# The column types that an MLflow signature lets through to the model, with its names for them.
COLUMN_TYPES = {
    "bool": "boolean",
    **dict.fromkeys(["int8", "int16", "int32", "uint8", "uint16"], "integer"),
    **dict.fromkeys(["int64", "uint32"], "long"),
    "float32": "float",
    "float64": "double",
    **dict.fromkeys([f"datetime64[{unit}]" for unit in ("s", "ms", "us", "ns")], "datetime"),
}

Tensor = tuple[str, tuple[int, ...]]  # A numpy type, and a shape with -1 for the rows.


class Interface(TypedDict):
    """With neither `columns` nor `tensor`, a signature would refuse or alter the training rows."""

    columns: dict[str, str] | None
    tensor: Tensor | None
    output: Tensor


def interface(X: Any, y: np.ndarray, is_classifier: bool) -> Interface:
    """
    >>> interface(pd.DataFrame({"age": [31], "town": ["Ely"]}), np.array([2]), False)
    {'columns': {'age': 'long', 'town': 'string'}, 'tensor': None, 'output': ('float64', (-1,))}
    """
    is_tensor = isinstance(X, np.ndarray | sparse.csr_matrix | sparse.csc_matrix)
    label = y.dtype.name if y.dtype.kind in "biuf" else "str"
    return Interface(
        columns=_columns(X) if isinstance(X, pd.DataFrame) else None,
        tensor=(X.dtype.name, (-1, *X.shape[1:])) if is_tensor and X.dtype.kind in "biuf" else None,
        output=(label if is_classifier else "float64", (-1, *y.shape[1:])),
    )


def _columns(X: pd.DataFrame) -> dict[str, str] | None:
    columns = {}
    for name, column in X.items():
        is_text = column.dtype == object or isinstance(column.dtype, pd.StringDtype)
        is_text = is_text and infer_dtype(column) == "string"
        kind = "string" if is_text else COLUMN_TYPES.get(str(column.dtype))
        if kind is None or not isinstance(name, str) or name in columns:
            return None
        columns[name] = kind
    return columns
