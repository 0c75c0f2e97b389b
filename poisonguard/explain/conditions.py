"""Conditions on features: which rows meet them, and how they read."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poisonguard.explain.features import Feature, FeatureTable
from poisonguard.utils.formatting import plain

STEPS = 30  # Cuts are round numbers, at least this many of them across a column's middle range.
TIME_STEPS = (86_400, 3600, 60, 1)  # Seconds in a day, an hour and a minute.
FLAGS = {
    "category": ("{} ≠ {}", "{} = {}"),
    "missing": ("{} is known", "{} is missing"),
    "word": ('{} lacks "{}"', '{} contains "{}"'),
}


@dataclass(frozen=True)
class Condition:
    """low < feature ≤ high, or equality where the two are the same. It reads as it is tested."""

    feature: Feature
    low: float = -np.inf
    high: float = np.inf
    or_missing: bool = False

    def holds(self, values: np.ndarray) -> np.ndarray:
        if self.low == self.high:
            return values == self.low
        above = values > self.low if self.low > -np.inf else True
        return (above & (values <= self.high)) | (self.or_missing & np.isnan(values))

    def __str__(self) -> str:
        """
        >>> str(Condition(Feature("age", "number"), 30, 67.5))
        '30 < age ≤ 67.5'
        >>> str(Condition(Feature("complaint", "category", "back pain"), low=0))
        'complaint = back pain'
        """
        name = plain(self.feature.column, 120)
        if self.feature.other is not None and self.low < 0:
            return f"{name} = {plain(self.feature.other)}"
        if self.feature.is_flag:
            return FLAGS[self.feature.kind][self.low >= 0].format(name, plain(self.feature.level))
        if self.low == self.high:
            return f"{name} = {self._shown(self.low)}"
        if self.high == np.inf:
            text = f"{name} > {self._shown(self.low)}"
        else:
            text = f"{name} ≤ {self._shown(self.high)}"
            text = text if self.low == -np.inf else f"{self._shown(self.low)} < {text}"
        return f"({text} or missing)" if self.or_missing else text

    def _shown(self, value: float) -> str:
        if self.feature.kind == "date":
            return plain(pd.Timestamp(round(value), unit="s"))
        return plain(value) if self.low == self.high else f"{value + 0.0:.14g}"


def sentence(conditions: list[Condition]) -> str:
    """The conditions joined by "and", each feature once, less those that another implies."""
    merged: dict[Feature, Condition] = {}
    for condition in conditions:
        old = merged.setdefault(condition.feature, condition)
        merged[condition.feature] = replace(
            old,
            low=max(old.low, condition.low),
            high=min(old.high, condition.high),
            or_missing=old.or_missing and condition.or_missing,
        )
    fixed = {f.column for f, c in merged.items() if f.kind == "category" and c.low >= 0}
    kept = (c for f, c in merged.items() if f.column not in fixed or c.low >= 0)
    return " and ".join(map(str, kept))


def meeting(table: FeatureTable, condition: Condition, rows: np.ndarray) -> np.ndarray:
    """True for each of the rows that meets the condition."""
    return condition.holds(table.values([condition.feature], rows)[:, 0])


def step(feature: Feature, values: np.ndarray) -> float:
    """The spacing of the round numbers at which this feature is worth cutting."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return 1.0
    fine = (distinct[3 * len(distinct) // 4] - distinct[(len(distinct) - 1) // 4]) / STEPS
    if feature.kind == "date":
        return next((size for size in TIME_STEPS if size <= 10 * fine), 1)
    return 10.0 ** np.floor(np.log10(fine)) if (distinct % 1).any() or fine > 1 else 1.0


def rounded_up(values: np.ndarray, size: float | np.ndarray) -> np.ndarray:
    """Each value as the number of the first step at or above it."""
    return np.ceil(np.round(values / size, 6))


def cut(feature: Feature, below: float, above: float) -> float:
    """The roundest number from `below` up to, but not including, `above`.

    >>> x = Feature("x", "number")
    >>> cut(x, 3.217, 9.4), cut(x, 0.31, 0.33), cut(x, 67, 68)
    (6.0, 0.32, 67.0)
    """
    below, above = float(below), float(above)
    if feature.is_flag:
        return 0.0
    if not np.isfinite(below + above):
        return below if np.isfinite(below) else above - 1
    middle, coarse = (below + above) / 2, int(np.ceil(np.log10(above - below)))
    sizes = TIME_STEPS if feature.kind == "date" else [10.0**-k for k in range(-coarse, 2 - coarse)]
    for size in sizes:
        for count in (np.floor(middle / size), np.ceil(middle / size)):
            candidate = float(f"{count * size:.14g}")
            if below <= candidate < above:
                return candidate
    return below
