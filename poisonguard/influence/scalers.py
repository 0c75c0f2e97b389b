"""The scale that a Pipeline's last scaler would give each column without each row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

MOST_CELLS = 2**28  # Rows times scaled columns, which are made dense.
MOST_COLUMNS = 2048  # Each takes one solve against the curvature.
CONSTANT = 1e-6  # Of a column's scale: all that rounding leaves where one row was the only change.

# The scale of each column of some values, then a function from rows of them to the scales without.
Scales = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]


@dataclass(frozen=True, eq=False)
class Stretches:
    """`parts` pairs each scaler with its columns of X, which holds the scaled training rows."""

    X: Any
    parts: list[tuple[np.ndarray, Any]]

    @cached_property
    def columns(self) -> np.ndarray:
        return np.concatenate([np.arange(0), *(columns for columns, _, _ in self._followed)])

    def of(self, rows: Any) -> np.ndarray:
        """(rows, columns): each scale without the row, over the scale with it."""
        ratios = np.hstack([less(values[rows]) for _, values, less in self._followed])
        return np.where(ratios > CONSTANT, ratios, 1)  # A constant column is not scaled.

    @cached_property
    def _followed(self) -> list[tuple[np.ndarray, np.ndarray, Any]]:
        """Only the columns of scale 1, which shows that the scaler was fitted on these rows."""
        followed, count = [], sum(len(columns) for columns, _ in self.parts)
        if count > min(MOST_COLUMNS, MOST_CELLS // self.X.shape[0]) or self.X.shape[0] < 3:
            return []
        X = self.X.tocsr() if hasattr(self.X, "tocsr") else np.asarray(self.X, dtype=float)
        for columns, scaler in self.parts:
            values = X if len(columns) == X.shape[1] else X[:, columns]
            values = values.toarray() if hasattr(values, "toarray") else values
            scale, less = SCALES[type(scaler)](scaler, values)
            if not (unit := np.isclose(scale, 1, atol=1e-4)).all():
                columns, values = columns[unit], values[:, unit]
                less = SCALES[type(scaler)](scaler, values)[1]
            followed.append((columns, values, less))
        return followed


def stretches(step: Any, transformed: Any) -> Stretches | None:
    """None unless the step that gave these rows ends in a known scaler."""
    if getattr(transformed, "ndim", 2) != 2 or not hasattr(transformed, "shape"):
        return None
    parts = list(_scalers(step, np.arange(transformed.shape[1])))
    return Stretches(transformed, parts) if parts else None


def _scalers(step: Any, columns: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
    if type(step) is Pipeline:
        yield from _scalers(step[-1], columns)
    elif type(step) is ColumnTransformer:
        for name, inner, _ in step.transformers_:
            yield from _scalers(inner, columns[step.output_indices_[name]])
    elif type(step) in SCALES and len(columns) and step.scale_ is not None:
        yield columns, step


def _deviation(_: Any, values: np.ndarray) -> Scales:
    n, mean = len(values), values.mean(axis=0)
    variance = np.einsum("ij,ij->j", values, values) / n - mean**2

    def less(own: np.ndarray) -> np.ndarray:
        left = 1 - (own - mean) ** 2 / ((n - 1) * variance)
        return np.sqrt(np.maximum(left, 0) * n / (n - 1))

    return np.sqrt(np.maximum(variance, 0)), less


def _between(values: np.ndarray, low: float, high: float, width: float) -> Scales:
    """The distance between two quantiles, which the scaler has made `width`."""
    (bottom, lower), (top, upper) = _quantile(values, low), _quantile(values, high)
    return (top - bottom) / width, lambda own: (upper(own) - lower(own)) / width


def _quantile(values: np.ndarray, share: float) -> Scales:
    """Without a row, each value from that row's place on is replaced by the next one."""
    n = len(values)
    place, part = divmod(share * (n - 2), 1)
    places = np.minimum(int(place) + np.arange(3), n - 1)
    near = np.array([np.sort(column)[places] for column in values.T]).reshape(-1, 3).T

    def less(own: np.ndarray) -> np.ndarray:
        below, above = (np.where(own > near[k], near[k], near[k + 1]) for k in (0, 1))
        return below + part * (above - below)

    return np.array([np.interp(part + share, range(3), each) for each in near.T]), less


def _robust(scaler: Any, values: np.ndarray) -> Scales:
    low, high = np.divide(scaler.quantile_range, 100)
    return _between(values, low, high, 1)


def _largest(_: Any, values: np.ndarray) -> Scales:
    scale, less = _quantile(np.abs(values), 1)
    return scale, lambda own: less(np.abs(own))


SCALES: dict[type, Callable[[Any, np.ndarray], Scales]] = {
    StandardScaler: _deviation,
    MinMaxScaler: lambda scaler, values: _between(values, 0, 1, np.ptp(scaler.feature_range)),
    RobustScaler: _robust,
    MaxAbsScaler: _largest,
}
