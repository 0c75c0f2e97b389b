"""Rows as sets of items: a column's value, category or narrow range, or a word that is present."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data.columns import column_kind
from poisonguard.data.containers import as_text
from poisonguard.detection.context import LARGEST, SearchContext
from poisonguard.detection.proposers.spikes import are_spikes
from poisonguard.utils.blocks import turned
from poisonguard.utils.statistics import excess

RANGES = 24  # Quantile ranges per column. A value that several rows share gets one of its own.
SHARED = 0.003
RANGE_ENDS = 40  # Candidate ends when a range is fitted to some rows.


@dataclass(frozen=True, slots=True)
class ItemRange:
    column: int
    low: float
    high: float
    is_spike: bool = field(default=False, compare=False)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)


@dataclass(frozen=True)
class Items:
    """`matrix` is (sample rows, items); item i holds where `conditions[i]` does."""

    sample: np.ndarray
    table: Any  # Every row: the user's frame, or the model's sparse features.
    values: Any  # The sample's rows as numbers, categories by their codes.
    categories: dict[int, pd.Index]
    conditions: list[ItemRange]
    columns: np.ndarray
    matrix: sparse.csc_matrix
    words: np.ndarray | None = None  # The names of sparse features that come from a text.
    ranks: Any = None  # Of dense `values`, in each column.

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.table))

    @classmethod
    def all_of(cls, context: SearchContext, sample: np.ndarray) -> Iterator["Items"]:
        """The user's own columns, and the words of a text if the model sees any."""
        if context.data.is_sparse:
            yield cls._of_words(context.data.features, sample, None)
            return
        yield (own := cls._of_frame(context.data.features, sample))
        has_text = any(len(values) > len(sample) / 4 for values in own.categories.values())
        if context.points.is_sparse or (has_text and context.space.encoder.common is not None):
            table = context.points.scaled
            table = table if context.points.is_sparse else sparse.csr_matrix(table > 0)
            yield cls._of_words(table, sample, context.space.encoder.names)

    @classmethod
    def _of_words(cls, table: Any, sample: np.ndarray, words: np.ndarray | None) -> "Items":
        present = sparse.csc_matrix(table[sample] != 0, dtype=np.float32)
        columns = np.arange(table.shape[1])
        conditions = [ItemRange(column, 1, 1) for column in columns.tolist()]
        return cls(sample, table, present, {}, conditions, columns, present, words)

    @classmethod
    def _of_frame(cls, table: pd.DataFrame, sample: np.ndarray) -> "Items":
        frame = table.iloc[sample]
        categories = {
            place: pd.Index(list(dict.fromkeys(as_text(column.dropna()))), dtype=object)
            for place, (_, column) in enumerate(frame.items())
            if column_kind(column) not in ("number", "boolean")
        }
        values = np.array(
            [
                _numbers(column, categories.get(place))
                for place, (_, column) in enumerate(frame.items())
            ]
        )
        conditions: list[ItemRange] = []
        codes, ranks = np.empty(values.shape, np.int32), np.empty(values.shape, np.float32)
        for place, column in enumerate(values):
            distinct, which, counts = np.unique(column, return_inverse=True, return_counts=True)
            ends = _ranges(distinct, counts, place in categories)
            codes[place] = (len(conditions) + np.searchsorted(ends[1], distinct))[which]
            ranks[place] = (np.cumsum(counts) - counts / 2)[which]
            listed = zip(*(each.tolist() for each in ends), strict=True)
            conditions += [ItemRange(place, *each) for each in listed]
        starts = np.arange(0, codes.size + 1, len(codes))
        cells = (np.ones(codes.size, np.float32), turned(codes).ravel(), starts)
        matrix = sparse.csr_matrix(cells, shape=(len(frame), len(conditions))).tocsc()
        columns = np.array([condition.column for condition in conditions])
        return cls(sample, table, values.T, categories, conditions, columns, matrix, ranks=ranks.T)

    def rows_with(self, items: tuple[int, ...], among: np.ndarray) -> np.ndarray:
        starts, rows = self.matrix.indptr, self.matrix.indices
        first, last = (rows[starts[item] : starts[item + 1]] for item in (items[0], items[-1]))
        both = np.intersect1d(first, last, assume_unique=True)
        return both[among[both]]

    def match(self, conditions: list[ItemRange]) -> np.ndarray:
        """Which rows of the sample meet every condition."""
        columns = self.values[:, [condition.column for condition in conditions]]
        columns = (columns.toarray() if self.is_sparse else columns).T
        return np.all([each.holds(v) for each, v in zip(conditions, columns, strict=True)], axis=0)

    def select(self, conditions: list[ItemRange], rows: np.ndarray) -> np.ndarray:
        """Those of `rows`, in the sample or not, that meet every condition."""
        for condition in conditions:
            if self.is_sparse:
                values = self.table[:, [condition.column]].toarray()[rows, 0] != 0
            else:
                column = self.table.iloc[:, condition.column].iloc[rows]
                values = _numbers(column, self.categories.get(condition.column))
            rows = rows[condition.holds(values)]
        return rows

    def tighten(self, condition: ItemRange, rows: np.ndarray) -> ItemRange:
        """The range of the condition's column in which these sample rows are most crowded."""
        if self.is_sparse or condition.column in self.categories or not rows.any():
            return condition
        everyone = np.sort(self.values[:, condition.column])
        own = np.sort(self.values[rows, condition.column])
        ends = np.unique(own[np.linspace(0, len(own) - 1, RANGE_ENDS).astype(int)])
        hits, share = (
            np.maximum(np.searchsorted(v, ends, "right") - np.searchsorted(v, ends)[:, None], 0)
            for v in (own, everyone)
        )
        evidence = excess(hits, len(own), share / len(everyone))
        low, high = np.unravel_index(evidence.argmax(), evidence.shape)
        return replace(condition, low=ends[low], high=ends[high]) if evidence.any() else condition

    def crowded_ranges(self, scores: np.ndarray) -> Iterator[ItemRange]:
        """In each column, the range whose rows' scores add up highest, if rows crowd into it."""
        for place in (
            () if self.is_sparse else set(range(self.values.shape[1])) - set(self.categories)
        ):
            order = np.argsort(self.values[:, place])
            column, totals = self.values[order, place], np.r_[0, scores[order].cumsum()]
            end = (totals - np.minimum.accumulate(totals)).argmax()
            start = totals[: end + 1].argmin()
            if totals[end] - totals[start] > np.log(self.values.size):
                low, high = column[start], column[end - 1]
                if -np.inf < low < high < np.inf:
                    flanks = np.searchsorted(column, [2 * low - high, 2 * high - low])
                    if end - start >= 2 * max(start - flanks[0], flanks[1] - end):
                        # The crowd goes on until a wider gap than any inside it.
                        steps = np.diff(column[flanks[0] : flanks[1]], prepend=-np.inf)
                        runs = np.cumsum(steps > 1.5 * np.diff(column[start:end]).max())
                        run = column[flanks[0] : flanks[1]][runs == runs[start - flanks[0]]]
                        yield ItemRange(place, run[0], run[-1])

    def variety(self, rows: np.ndarray, but: int) -> float:
        """These sample rows' spread over everyone's, without the `but` columns that vary least."""
        if self.is_sparse or np.count_nonzero(self._variances) <= but:
            return 1.0
        varying = self._variances > 0
        own, usual = self.ranks[rows].var(axis=0)[varying], self._variances[varying]
        free = np.argsort(own / usual)[but:]
        return float(np.sqrt(own[free].sum() / usual[free].sum()))

    @cached_property
    def _variances(self) -> np.ndarray:
        return self.ranks.var(axis=0)

    @cached_property
    def spikes(self) -> set[int]:
        """The items that are one value, shared by far more rows than the values around it."""
        return {item for item, condition in enumerate(self.conditions) if condition.is_spike}

    def is_spike(self, condition: ItemRange) -> bool:
        return any(condition == self.conditions[item] for item in self.spikes)

    def is_end(self, condition: ItemRange) -> bool:
        """Whether no row has a value beyond the condition's, on one side."""
        column = self.values[:, condition.column]
        return bool(
            condition.high == column.max() or condition.low == column[column > -np.inf].min()
        )

    def coupling(self, conditions: list[ItemRange]) -> float:
        """The share of other rows in which these columns fix each other, as shops do addresses."""
        cells = self.values[~self.match(conditions)][:, [each.column for each in conditions]]
        codes = [np.unique_inverse(column)[1] for column in cells.T]
        shares, loose = [], sum(map(self.is_spike, conditions)) < 2
        for one, other in combinations(codes, 2):
            # Far values of two correlated columns meet often, but not at the same exact spikes.
            if loose and np.ptp(one) and np.ptp(other) and abs(np.corrcoef(one, other)[0, 1]) > 0.7:
                shares.append(1.0)
                continue
            both = np.unique_inverse(one * (other.max() + 1) + other)[1]
            sizes = [np.bincount(each)[each] for each in (one, other, both)]
            # Rows with a very common value in both, such as two zeros, show nothing.
            telling = np.minimum(sizes[0], sizes[1]) < LARGEST * len(cells)
            fixed = (sizes[2] > 1) & (2 * sizes[2] > np.maximum(sizes[0], sizes[1]))
            shares.append(fixed[telling].mean() if telling.any() else fixed.mean())
        return float(np.median(shares))

    def name(self, condition: ItemRange) -> str:
        if self.is_sparse:
            return f"x{condition.column}" if self.words is None else self.words[condition.column]
        return str(self.table.columns[condition.column])

    def describe(self, condition: ItemRange) -> str:
        name, low, high = self.name(condition), condition.low, condition.high
        if self.is_sparse:
            return f"{name} is present"
        if high == -np.inf:
            return f"{name} is missing"
        if condition.column in self.categories:
            return f"{name} = {self.categories[condition.column][int(low)]}"
        return f"{name} = {low:g}" if low == high else f"{low:g} ≤ {name} ≤ {high:g}"


def _numbers(column: pd.Series, categories: pd.Index | None) -> np.ndarray:
    """The column as floats. A missing value becomes −inf, so that it is a value like any other."""
    if categories is None:
        values = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(values), -np.inf, values)
    return np.where(column.isna(), -np.inf, categories.get_indexer(as_text(column)))


def _ranges(values: np.ndarray, counts: np.ndarray, is_category: bool) -> tuple[np.ndarray, ...]:
    """The lowest and highest value of each item of a column, and whether it is a spike."""
    spikes, total = are_spikes(values, counts) & (not is_category), counts.sum()
    alone = is_category | (counts >= max(5, SHARED * total)) | spikes | (values == -np.inf)
    quantile = (np.cumsum(counts) - counts) * RANGES // total
    starts = np.flatnonzero(np.r_[True, alone[1:] | alone[:-1] | (np.diff(quantile) > 0)])
    return values[starts], values[np.r_[starts[1:], len(values)] - 1], spikes[starts]
