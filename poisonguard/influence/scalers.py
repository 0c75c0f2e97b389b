"""The scale and centre that a Pipeline's last scaler would give each column without each row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from poisonguard.influence.matrices import dense

SMALL_CELLS = 2**22  # Scaled columns are made dense: up to this size, or 4 times the stored cells.
CONSTANT = 1e-6  # Of a column's scale: all that rounding leaves where one row was the only change.

Without = Callable[[np.ndarray], np.ndarray]  # From rows of values to a statistic without each.


class Scaling(NamedTuple):
    """In the units of the scaled values: their scale, then the scale and centre without a row."""

    scale: np.ndarray
    scale_without: Without
    centre_without: Without = np.zeros_like


@dataclass(frozen=True, eq=False)
class Stretches:
    """`parts` pairs each scaler with its columns of X, which holds the scaled training rows."""

    X: Any
    parts: list[tuple[np.ndarray, Any]]

    @property
    def count(self) -> int:
        return sum(len(columns) for columns, _ in self.parts)

    @cached_property
    def columns(self) -> np.ndarray:
        return np.concatenate([np.arange(0), *(columns for columns, _, _ in self._followed)])

    def scales(self, rows: Any) -> np.ndarray:
        """(rows, columns): each scale without the row, over the scale with it."""
        ratios = np.hstack([each.scale_without(values[rows]) for _, values, each in self._followed])
        return np.where(ratios > CONSTANT, ratios, 1)  # A constant column is not scaled.

    def centres(self, rows: Any) -> np.ndarray:
        """(rows, columns): the value that would be scaled to 0 without the row."""
        return np.hstack([each.centre_without(values[rows]) for _, values, each in self._followed])

    @cached_property
    def _followed(self) -> list[tuple[np.ndarray, np.ndarray, Scaling]]:
        """Only the columns of scale 1, which shows that the scaler was fitted on these rows."""
        is_sparse, rows, followed = sparse.issparse(self.X), self.X.shape[0], []
        X: Any = self.X.tocsr() if is_sparse else np.asarray(self.X, dtype=float)
        if rows < 3 or rows * self.count > max(SMALL_CELLS, 4 * X.size):
            return []
        for columns, scaler in self.parts:
            values = dense(X if len(columns) == X.shape[1] else X[:, columns])
            scaling = SCALINGS[type(scaler)](scaler, values)
            if not (unit := np.isclose(scaling.scale, 1, atol=1e-4)).all():
                columns, values = columns[unit], values[:, unit]
                scaling = SCALINGS[type(scaler)](scaler, values)
            followed.append((columns, values, scaling))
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
    elif type(step) in SCALINGS and len(columns) and step.scale_ is not None:
        yield columns, step


def _standard(scaler: Any, values: np.ndarray) -> Scaling:
    n, mean = len(values), values.mean(axis=0)
    centred = values if scaler.with_mean else values - mean
    variance = np.einsum("ij,ij->j", centred, centred) / n - scaler.with_mean * mean**2

    def scale(own: np.ndarray) -> np.ndarray:
        left = 1 - (own - mean) ** 2 / ((n - 1) * variance)
        return np.sqrt(np.maximum(left, 0) * (n / (n - 1)))

    return Scaling(
        np.sqrt(variance.clip(min=0)), scale, lambda own: own * scaler.with_mean / (1 - n)
    )


def _min_max(scaler: Any, values: np.ndarray) -> Scaling:
    (low, high), (bottom, lower) = scaler.feature_range, _quantile(values, 0)
    top, upper = _quantile(values, 1)

    def scale(own: np.ndarray) -> np.ndarray:
        return (upper(own) - lower(own)) / (high - low)

    return Scaling((top - bottom) / (high - low), scale, lambda own: lower(own) - low * scale(own))


def _robust(scaler: Any, values: np.ndarray) -> Scaling:
    (bottom, lower), (top, upper) = (_quantile(values, q / 100) for q in scaler.quantile_range)
    centre = _quantile(values, 0.5)[1] if scaler.with_centering else np.zeros_like
    return Scaling(top - bottom, lambda own: upper(own) - lower(own), centre)


def _max_abs(_: Any, values: np.ndarray) -> Scaling:
    top, upper = _quantile(np.abs(values), 1)
    return Scaling(top, lambda own: upper(np.abs(own)))


def _quantile(values: np.ndarray, share: float) -> tuple[np.ndarray, Without]:
    """Without a row, each sorted value from that row's place on gives way to the next."""
    n = len(values)
    place, part = divmod(share * (n - 2), 1)
    places = np.minimum(int(place) + np.arange(3), n - 1)
    near = np.array([np.sort(column)[places] for column in values.T]).reshape(-1, 3).T

    def without(own: np.ndarray) -> np.ndarray:
        below, above = (np.where(own > near[k], near[k], near[k + 1]) for k in (0, 1))
        return below + part * (above - below)

    return np.array([np.interp(part + share, range(3), each) for each in near.T]), without


SCALINGS: dict[type, Callable[[Any, np.ndarray], Scaling]] = {
    StandardScaler: _standard,
    MinMaxScaler: _min_max,
    RobustScaler: _robust,
    MaxAbsScaler: _max_abs,
}
