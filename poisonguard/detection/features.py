"""The rows as numbers that can be compared: the model's own features, on a common scale."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import normalize

from poisonguard.data.columns import column_kind
from poisonguard.data.containers import as_text, n_rows, take, to_pandas
from poisonguard.estimators.structure import preprocessing
from poisonguard.utils.blocks import blocks, slices, turned

BLOCK_ROWS = 8_192  # Rows transformed or scored at a time.
RANKED_ROWS = 100_000  # A search reads fewer rows' ranks than this, counting repeats.
LARGEST = 1e9  # In standard deviations: far enough, and its square fits in a float32.
NARROW = 300  # A sparse matrix of at most this many columns is treated as a dense one.
WIDEST = 2_000  # Dense columns kept, by variance: the linear model is cubic in their number.
CATEGORIES = 30  # The most common values of a raw category column, which each get a column.
WORDS = 2**14  # Hash buckets for raw text that the model encodes out of sight.


@dataclass(frozen=True)
class Encoder:
    """From the user's rows to the features that the model's last step sees."""

    steps: Pipeline | None
    categories: dict[str, pd.Index]
    is_text: bool = False
    common: np.ndarray | None = None  # The columns kept of a sparse matrix that is really a table.

    @classmethod
    def of(cls, steps: Pipeline | None, features: Any) -> "Encoder":
        """`features` is what the steps make of a sample of the rows."""
        if sparse.issparse(features):
            return cls(steps, {}, common=_table_columns(sparse.csr_matrix(features)))
        if _is_numeric(features):
            return cls(steps, {})
        frame = to_pandas(features)
        other = frame.loc[:, [not _is_amount(column) for _, column in frame.items()]]
        counts = {name: as_text(column).value_counts() for name, column in other.items()}
        categories = {name: count.index[:CATEGORIES] for name, count in counts.items()}
        return cls(steps, categories, is_text=list(frame) == ["text"] == list(other))

    def __call__(self, X: Any) -> Any:
        return self.encode(X if self.steps is None else self.steps.transform(X))

    def encode(self, features: Any) -> Any:
        """What the steps gave, as a matrix of numbers."""
        if sparse.issparse(features):
            features = sparse.csr_matrix(features, dtype=np.float32)
            features.data = np.nan_to_num(features.data)
            return features if self.common is None else features[:, self.common].toarray()
        if not _is_numeric(features):
            frame = to_pandas(features)
            if self.is_text:
                words = HashingVectorizer(n_features=WORDS, alternate_sign=False, norm=None)
                return words.transform(frame["text"].fillna("")).astype(np.float32)
            features = np.column_stack([self._numbers(*column) for column in frame.items()])
        return features.reshape(len(features), -1)

    @cached_property
    def names(self) -> np.ndarray | None:
        """The features' names, where the steps can tell them."""
        if self.steps is None:
            return None
        try:
            names = self.steps.get_feature_names_out()
        except (AttributeError, ValueError):
            return None
        return names if self.common is None else names[self.common]

    def _numbers(self, name: str, column: pd.Series) -> np.ndarray:
        if name in self.categories:
            codes = self.categories[name].get_indexer(as_text(column))
            return codes[:, None] == np.arange(len(self.categories[name]))
        return pd.to_numeric(column).where(column.notna()).to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class Scale:
    """Each column's centre, spread and quantiles, from a sample. A gap goes to the centre."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    ladders: list[tuple[np.ndarray, np.ndarray]]  # Per column: scaled values, and their ranks.

    @classmethod
    def of(cls, sample: np.ndarray) -> "Scale":
        ordered = turned(sample, float)
        for place in np.flatnonzero(~np.isfinite(ordered).all(axis=1)):
            known = np.isfinite(ordered[place])
            ordered[place, ~known] = np.median(ordered[place, known]) if known.any() else 0
        columns = np.arange(len(ordered))
        if len(columns) > WIDEST:
            columns = np.sort(np.argsort(-ordered.std(axis=1), kind="stable")[:WIDEST])
            ordered = ordered[columns]
        ordered.sort(axis=1)
        centre = ordered[:, len(sample) // 2].copy()
        spread = np.array([_spread(column) for column in ordered])
        scaled = zip(ordered, centre, spread, strict=True)
        ladders = [_ladder(((cells - mid) / unit).astype("f4")) for cells, mid, unit in scaled]
        return cls(columns, centre, spread, ladders)

    def scaled(self, features: np.ndarray) -> np.ndarray:
        features = features if len(self.columns) == features.shape[1] else features[:, self.columns]
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = ((features - self.centre) / self.spread).astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        return np.clip(scaled, -LARGEST, LARGEST, out=scaled)

    def ranked(self, scaled: np.ndarray) -> np.ndarray:
        """Each value's mid-rank in its column, on a scale whose standard deviation is up to 1."""
        ranks = np.empty(scaled.shape[::-1], np.float32)
        for out, column, ladder in zip(ranks, turned(scaled), self.ladders, strict=True):
            out[:] = np.interp(column, *ladder)
        return turned(ranks)


@dataclass(frozen=True)
class Points:
    """Two views of the same rows. `scaled` keeps distances; `ranked` evens out skewed columns.

    For a wide sparse matrix, `scaled` is the matrix itself and `ranked` its damped unit rows.
    """

    scaled: Any
    ranks: Any  # Or, for a large table, the function that ranks the rows that are asked for.

    @cached_property
    def ranked(self) -> Any:
        return self.ranks(self.scaled) if callable(self.ranks) else self.ranks

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.scaled))

    def __getitem__(self, rows: Any) -> "Points":
        waits = callable(self.ranks) and "ranked" not in vars(self)
        return Points(self.scaled[rows], self.ranks if waits else self.ranked[rows])

    def __add__(self, other: "Points") -> "Points":
        stack = sparse.vstack if self.is_sparse else np.vstack
        ranks = self.ranks if callable(self.ranks) else stack([self.ranked, other.ranked])
        return Points(stack([self.scaled, other.scaled]), ranks)

    def only(self, shown: np.ndarray) -> "Points":
        """The dense points with zeros in the columns that are not under this mask."""
        if callable(self.ranks):
            return Points(self.scaled * shown, lambda scaled: self.ranks(scaled) * shown)
        return Points(self.scaled * shown, self.ranked * shown)

    def __len__(self) -> int:
        return int(self.scaled.shape[0])


@dataclass(frozen=True)
class Space:
    """Turns rows in the user's container into points."""

    encoder: Encoder
    scale: Scale | None
    rarity: np.ndarray | None = None  # For sparse features: the log of how rare each one is.

    @classmethod
    def of(cls, encoder: Encoder, features: Any) -> "Space":
        if not sparse.issparse(features):
            return cls(encoder, Scale.of(features))
        holders = np.bincount(features.indices, minlength=features.shape[1])
        return cls(encoder, None, np.log((1 + features.shape[0]) / (1 + holders)) + 0.1)

    def ranks(self, scaled: np.ndarray, columns: list[int]) -> np.ndarray:
        """The ranks of these few dense columns alone."""
        assert self.scale is not None
        return replace(self.scale, ladders=[self.scale.ladders[at] for at in columns]).ranked(
            scaled
        )

    def name(self, place: int) -> str:
        """What the points' column at this place is called."""
        column = place if self.scale is None else self.scale.columns[place]
        if self.encoder.names is not None:
            return str(self.encoder.names[column])
        return f"x{column if self.encoder.common is None else self.encoder.common[column]}"

    def points(self, X: Any) -> Points:
        total = n_rows(X)
        if self.encoder.steps is None and self.scale is not None and _is_numeric(X):
            return self.placed([self.encoder(X)], total)
        parts = blocks(np.arange(total), 1, total if self.scale is None else BLOCK_ROWS)
        return self.placed((self.encoder(take(X, rows)) for rows in parts), total)

    def placed(self, parts: Iterable[Any], total: int) -> Points:
        """The points of so many encoded rows. Sparse ones come in one part."""
        if self.scale is None:
            (features,) = parts
            damped = features.copy()
            damped.data = np.sign(damped.data) * np.sqrt(np.abs(damped.data))
            damped.data *= np.asarray(self.rarity)[damped.indices]
            return Points(features, normalize(damped))
        scaled, start = np.empty((total, len(self.scale.columns)), np.float32), 0
        for part in parts:
            for rows in slices(*part.shape):
                scaled[start : start + len(part)][rows] = self.scale.scaled(part[rows])
            start += len(part)
        return Points(
            scaled, self.scale.ranked if total > RANKED_ROWS else self.scale.ranked(scaled)
        )


def embed(model: Any, X: Any, sample: np.ndarray) -> tuple[Space, Points]:
    """The space that the rows at these sorted positions span, and all the rows' points in it."""
    steps, rows = preprocessing(model), take(X, sample)
    transformed = rows if steps is None else steps.transform(rows)
    encoder = Encoder.of(steps, transformed)
    features = encoder.encode(transformed)
    space = Space.of(encoder, features)
    is_whole = len(sample) == n_rows(X)  # The steps can cost as much as a fit, as for long texts.
    return space, space.placed([features], len(sample)) if is_whole else space.points(X)


def _table_columns(features: sparse.csr_matrix) -> np.ndarray | None:
    """The fullest columns of a one-hot table, whose rows all have about as many entries."""
    entries = features.getnnz(axis=1)
    if features.shape[1] > NARROW and not entries.std() < entries.mean() / 10 < NARROW / 40:
        return None
    return np.sort(np.argsort(-features.getnnz(axis=0), kind="stable")[:NARROW])


def _is_numeric(features: Any) -> bool:
    return isinstance(features, np.ndarray) and features.dtype.kind in "biuf"


def _spread(ordered: np.ndarray) -> float:
    """A sorted column's unit: the step between its two values, or else its standard deviation."""
    if ordered[0] == ordered[-1]:
        return np.inf
    if ordered[np.searchsorted(ordered, ordered[0], "right")] == ordered[-1]:
        return ordered[-1] - ordered[0]
    # Winsorising keeps a few huge values from making every other one look the same.
    cut = max(1, len(ordered) // 100)
    return ordered.clip(ordered[cut], ordered[-cut - 1]).std() or ordered.std() or np.inf


def _ladder(ordered: np.ndarray, rungs: int = 64) -> tuple[np.ndarray, np.ndarray]:
    values = np.unique(ordered[np.linspace(0, len(ordered) - 1, rungs).astype(int)])
    if len(values) <= 2 and ordered[-1] - ordered[0] <= 1.001:
        return values, values
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return values, (ranks / (2 * len(ordered)) - 0.5) * np.sqrt(12)


def _is_amount(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or column_kind(column) in ("number", "boolean")
