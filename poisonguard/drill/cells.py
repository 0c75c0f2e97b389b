"""Reading and rewriting the cells of X, whatever container it came in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, normalize

from poisonguard.data.columns import column_kind
from poisonguard.data.dataset import Dataset

SPARSE_COLUMNS = 64  # An attack rewrites only the fullest columns, so that sparse stays sparse.
REWRITABLE = ("integer", "floating", "mixed-integer-float", "boolean", "categorical", "string")
CATEGORY_STEP = 0.35  # Puts two categories half as far apart as the two ends of a number column.


@dataclass(frozen=True, eq=False)
class Cells:
    """The columns that an attack may rewrite, each named by its position in X.

    Dates, constant columns and cells of any other type are left alone.
    """

    frame: pd.DataFrame
    numbers: list[int]
    categories: list[int]  # With booleans and numbers that take two values.
    texts: list[int]

    @classmethod
    def of(cls, data: Dataset) -> "Cells":
        if data.is_sparse:
            fullest = np.argsort(-data.features.getnnz(axis=0), kind="stable")[:SPARSE_COLUMNS]
            frame = pd.DataFrame(data.features[:, fullest].toarray(), columns=fullest)
        else:
            frame = data.features.set_axis(range(data.features.shape[1]), axis=1)
        kinds = {column: _kind(values) for column, values in frame.items()}
        numbers, categories, texts = (
            [column for column in kinds if kinds[column] == kind]
            for kind in ("number", "category", "text")
        )
        return cls(frame, numbers, categories, texts)

    @cached_property
    def amounts(self) -> pd.DataFrame:
        """The number columns as floats, with NaN for what is missing or infinite."""
        amounts = self.frame[self.numbers].astype(float)
        return amounts.where(np.isfinite(amounts))

    def stored(self, amounts: pd.DataFrame) -> pd.DataFrame:
        """New values for number columns, in the types that those columns have."""
        columns = {column: storable(amounts[column], self.frame[column]) for column in amounts}
        return pd.DataFrame(columns, index=amounts.index)


def _kind(values: pd.Series) -> str | None:
    if infer_dtype(values) not in REWRITABLE:
        return None
    kind, distinct = column_kind(values), values.nunique()
    if kind == "text" or (kind == "number" and distinct > 2):
        return kind
    is_id = kind == "category" and distinct > len(values) / 10 and values.dtype != "category"
    return None if kind == "date" or is_id or distinct < 2 else "category"


def storable(new: pd.Series, column: pd.Series) -> pd.Series:
    """The new values as the column would hold them: whole if it is, and within its type.

    >>> storable(pd.Series([2.6, 300.0]), pd.Series([1, 7], dtype="uint8")).tolist()
    [3, 255]
    """
    known = column.dropna().to_numpy(dtype=float)
    if (known == known.round()).all():
        new = new.round()
    if column.dtype.kind in "iu":
        limits = np.iinfo(getattr(column.dtype, "numpy_dtype", column.dtype))
        # As a float, the largest 64-bit integer rounds up to one that does not fit.
        new = new.clip(limits.min, min(limits.max, 2**62))
    return new.astype(column.dtype)


def coordinates(data: Dataset) -> sparse.csr_matrix:
    """Each row as a point, so that rows alike lie close: ranks, categories and words."""
    if data.is_sparse:
        return normalize(data.features)
    cells = Cells.of(data)
    blocks = [sparse.csr_matrix(cells.amounts.rank(pct=True).fillna(0.5).to_numpy())]
    for column in cells.categories:
        codes = pd.factorize(cells.frame[column])[0]
        blocks.append(CATEGORY_STEP * OneHotEncoder().fit_transform(codes[:, None]))
    for column in cells.texts:
        blocks.append(HashingVectorizer().transform(cells.frame[column].fillna("")))
    return sparse.csr_matrix(sparse.hstack(blocks))
