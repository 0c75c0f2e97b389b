"""Any training table as numbers that keep their meaning, so that rules can be read out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from poisonguard.data.columns import column_kind
from poisonguard.data.containers import unique_names
from poisonguard.data.periods import as_dates
from poisonguard.utils.formatting import visible

MOST_COLUMNS = 1000  # Enough for every pixel of a small image; wider tables are thinned evenly.
MOST_LEVELS = 30  # Rarer categories than a column's 30th cannot hold more than 3% of the rows.
MOST_WORDS = 200  # Of a text column, or of the columns of a sparse matrix.
CELLS = 1_000_000  # A shallow tree fits on this many cells in about a tenth of a second.
CHARACTERS = 2_000_000  # Of text, which take as long to split into words.
FEWEST_TEXTS = 200  # However long they are; a share among them is within 7 points.

Kind = Literal["number", "date", "category", "missing", "word", "sparse"]


@dataclass(frozen=True)
class Feature:
    """A number read off each row. `level` is the category, word or sparse column it stands for."""

    column: str
    kind: Kind
    level: Any = None
    other: str | None = None  # The column's only other category, if it has just two.

    @property
    def is_flag(self) -> bool:
        return self.kind in ("category", "missing", "word")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Named columns, beside a CSR matrix where X is sparse."""

    frame: pd.DataFrame
    sparse: Any = None

    @classmethod
    def of(cls, X: Any, *extras: pd.DataFrame | None) -> "FeatureTable":
        """`X` is a frame or CSR matrix, like `Dataset.features`; `extras` are further columns."""
        dense = isinstance(X, pd.DataFrame)
        first = X if dense else pd.DataFrame(index=pd.RangeIndex(X.shape[0]))
        if first.shape[1] > MOST_COLUMNS:
            first = first.iloc[:, np.linspace(0, first.shape[1] - 1, MOST_COLUMNS).astype(int)]
        frame = pd.concat([first, *extras], axis=1)
        return cls(frame.set_axis(unique_names(frame.columns), axis=1), None if dense else X)

    def __len__(self) -> int:
        return len(self.frame)

    def readable(self, most: int) -> int:
        """How many rows to sample: `most`, or fewer where their texts are long."""
        top = self.frame[:100].select_dtypes(exclude="number").to_numpy().ravel()
        length = sum(len(cell) for cell in top if isinstance(cell, str)) / min(len(self), 100)
        return min(most, max(FEWEST_TEXTS, int(CHARACTERS / (1 + length))))

    def features(self, rows: np.ndarray) -> list[Feature]:
        """Every number and date, and the categories and words that are common in these rows."""
        missing = np.isnan(self._read_numbers(self._numbers, rows)).any(axis=0).tolist()
        gaps = dict(zip(self._numbers, missing, strict=True))
        found = []
        for name in self.frame:
            if name in gaps:
                found += [Feature(name, "number"), Feature(name, "missing")][: 1 + gaps[name]]
            else:
                found += _features(self.frame[name], rows)
        if self.sparse is None:
            return found
        counts = np.bincount(self.sparse[rows].indices)
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_WORDS])
        return [Feature(f"x{j}", "sparse", int(j)) for j in common if counts[j]] + found

    def values(self, features: list[Feature], rows: np.ndarray) -> np.ndarray:
        """(rows, features) numbers. Dates are seconds, flags 0 or 1, and missing values NaN."""
        places, plain = defaultdict(list), {}
        for place, feature in enumerate(features):
            if feature.kind == "number" and feature.column in self._numbers:
                plain[place] = feature.column
            else:
                places[feature.column * (feature.kind != "sparse"), feature.kind].append(place)
        values = np.empty((len(rows), len(features)), order="F")
        values[:, list(plain)] = self._read_numbers(plain.values(), rows)
        for (column, kind), at in places.items():
            levels = [features[place].level for place in at]
            if kind == "sparse":
                values[:, at] = self.sparse[:, levels][rows].toarray()
            else:
                values[:, at] = _read(self.frame[column].iloc[rows], kind, levels)
        return values

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The positions of the columns of plain numbers. Many of them are read in one step."""
        kinds = enumerate(self.frame.dtypes.items())
        return {n: at for at, (n, k) in kinds if isinstance(k, np.dtype) and k.kind in "iuf"}

    def _read_numbers(self, names: Iterable[str], rows: np.ndarray) -> np.ndarray:
        chosen = [self._numbers[name] for name in names]
        # Of the rows and the columns, whichever leaves less is taken first.
        if len(chosen) * len(self) < len(rows) * self.frame.shape[1]:
            return self.frame.iloc[:, chosen].iloc[rows].to_numpy(float)
        return self.frame.iloc[rows].iloc[:, chosen].to_numpy(float)


def affordable(n_features: int) -> int:
    """How many rows to sample for a small model on this many features."""
    return int(np.clip(CELLS // max(n_features, 1), 2000, 20_000))


def as_words(cells: pd.Series) -> pd.Series:
    """The cells as text. Broken characters, which Arrow refuses, are spelled out."""
    try:
        return cells.astype(str).where(cells.notna())
    except UnicodeError:
        return cells.map(lambda cell: visible(str(cell)), na_action="ignore")


def _features(column: pd.Series, rows: np.ndarray) -> list[Feature]:
    name, cells = str(column.name), column.iloc[rows]
    missing = [Feature(name, "missing")] if cells.isna().any() else []
    kind = column_kind(
        column.iloc[np.union1d(rows, np.arange(0, len(column), 1 + len(column) // 1000))]
    )
    if kind == "number" or kind == "date":
        return [Feature(name, kind), *missing]
    counts = as_words(cells.dropna()).value_counts()
    if len(counts) == 2 and set(as_words(column).unique()) == set(counts.index):
        return [Feature(name, "category", *counts.index)]
    if kind == "text":
        split = CountVectorizer().build_analyzer()
        words = Counter(word for text in counts.index for word in sorted(set(split(text))))
        levels = [Feature(name, "word", word) for word, _ in words.most_common(MOST_WORDS)]
        return levels + missing
    return [Feature(name, "category", level) for level in counts.index[:MOST_LEVELS]] + missing


def _read(cells: pd.Series, kind: Kind, levels: list[Any]) -> np.ndarray:
    if kind == "missing":
        return cells.isna().to_numpy()[:, None]
    if kind == "number":
        return pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)[:, None]
    if kind == "date":
        dates = as_dates(cells)
        if dates is None:
            return np.full((len(cells), 1), np.nan)
        return ((dates - pd.Timestamp(0).as_unit("s")) / pd.Timedelta(seconds=1)).to_numpy()[
            :, None
        ]
    codes, texts = pd.factorize(as_words(cells).fillna("" if kind == "word" else np.nan))
    if kind == "category":
        wanted = texts.get_indexer(levels)
        return (codes[:, None] == wanted) & (wanted >= 0)
    words = pd.Index(levels).unique()
    counts = CountVectorizer(vocabulary=list(words), binary=True).transform(texts)
    return counts[:, words.get_indexer(levels)][codes].toarray()
