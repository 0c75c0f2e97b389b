"""The target as a few levels, so that classes and numbers are judged by the same statistics."""

from dataclasses import dataclass

import numpy as np

LEVELS = 16  # Quantile bins of a numeric target: narrow beside the errors that harm a model.
SAME = 0.4  # Numbers within this many standard deviations count as the same target.


@dataclass(frozen=True)
class BinnedTarget:
    """`levels` are class numbers, or bins between `edges`. `values` are in standard deviations."""

    levels: np.ndarray
    count: int
    values: np.ndarray | None = None
    edges: np.ndarray | None = None
    name: str = ""

    @classmethod
    def of(cls, y: np.ndarray, are_classes: bool, name: str) -> "BinnedTarget":
        if are_classes:
            classes, levels = np.unique_inverse(y)
            return cls(levels, len(classes), name=name)
        y = y.astype(float)
        spread = np.clip(y, *np.quantile(y, [0.02, 0.98])).std() or y.std() or 1.0
        values = (y - np.median(y)) / spread
        distinct = np.unique(values)
        cuts = np.quantile(values, np.arange(1, LEVELS) / LEVELS, method="lower")
        # An edge falls halfway between two values, on both sides of one that many rows share.
        below = np.searchsorted(distinct, cuts)
        below = np.union1d(below, below[1:][np.diff(below) == 0] - 1)
        below = below[(below >= 0) & (below < len(distinct) - 1)]
        edges = (distinct[below] + distinct[below + 1]) / 2
        return cls(np.searchsorted(edges, values), len(edges) + 1, values, edges, name)

    def __getitem__(self, rows: np.ndarray | slice) -> "BinnedTarget":
        values = None if self.values is None else self.values[rows]
        return BinnedTarget(self.levels[rows], self.count, values, self.edges, self.name)

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def encoded(self) -> np.ndarray:
        """(rows, columns) for a regression to fit: one column per class, or the values."""
        if self.values is None:
            return (self.levels[:, None] == np.arange(self.count)).astype(np.float32)
        return self.values[:, None]

    @property
    def range_levels(self) -> np.ndarray:
        """(kinds, levels): each class; or for a number, each run of a few levels."""
        steps = np.arange(self.count) - np.arange(self.count)[:, None]
        width = 0 if self.values is None else -(-(self.count - 2) // 7)
        return ((steps >= 0) & (steps <= width)).astype(np.float32)

    @property
    def ranges(self) -> np.ndarray:
        """(rows, kinds): whether each row's target is of each of those kinds."""
        return self.range_levels.T[self.levels]

    def same(self, other: "BinnedTarget") -> np.ndarray:
        """(len(other), rows): whether each row gives the target that each of `other` does."""
        if self.values is None or other.values is None:
            return other.levels[:, None] == self.levels
        return np.abs(other.values[:, None] - self.values) <= SAME

    def overlap(self) -> np.ndarray:
        """(rows, levels): how much of each level counts as the same target as each row's."""
        if self.values is None or self.edges is None:
            return self.encoded
        bounds = np.r_[self.edges[:1] - SAME, self.edges, self.edges[-1:] + SAME]
        values = np.clip(self.values, bounds[0], bounds[-1])[:, None]
        inside = np.diff(np.clip(bounds, values - SAME, values + SAME), axis=1)
        return (inside / np.diff(bounds)).astype(np.float32)

    def typical(self) -> "BinnedTarget":
        """The commonest class, or the median number, as a single row."""
        if self.values is None:
            return self[np.flatnonzero(self.levels == np.bincount(self.levels).argmax())[:1]]
        return self[np.argsort(self.values)[[len(self) // 2]]]
