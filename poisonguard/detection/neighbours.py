"""Distances from a few centres to many rows: linear in the rows, unlike a neighbour graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisonguard.detection.features import BLOCK_ROWS, Points
from poisonguard.utils.blocks import blocks

SIDES = 16  # Columns that are tried on every row before its distance is, the narrowest first.
FARTHEST = 30.0  # Scaled values are clipped here, which keeps float32 distances accurate.


@dataclass(frozen=True)
class View:
    """Dense points in one system of coordinates, seen from `anchors`, places in the sample.

    Noise on ranks and noise on values each leave a compact set in only one of the two systems.
    """

    points: Points
    by_rank: bool
    sample: np.ndarray
    anchors: np.ndarray
    weights: np.ndarray | float = 1.0  # Of the columns.

    @cached_property
    def coordinates(self) -> np.ndarray:
        return self._of(self.sample)

    @cached_property
    def gaps(self) -> np.ndarray:
        """(anchors, sample) distances."""
        return distances(self.coordinates[self.anchors], self.coordinates)

    def around(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre of these places in the sample, and its distance to each row of the sample."""
        centre = self.coordinates[places].mean(axis=0, keepdims=True)
        return centre, distances(centre, self.coordinates)[0]

    def ball(self, centre: np.ndarray, radius: float, rows: np.ndarray) -> np.ndarray:
        """Those of `rows`, in the sample or not, within `radius` of `centre`."""
        radius *= 1.0001  # The margin covers rounding in float32.
        if len(rows) > BLOCK_ROWS:
            rows = self._boxed(rows, centre, radius)
        gaps = (distances(centre, self._of(part))[0] for part in blocks(rows, 1, BLOCK_ROWS))
        return rows[np.concatenate([[], *gaps]) <= radius]

    def _boxed(self, rows: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
        """The rows that no one column puts outside a ball. That spares the others their ranks."""
        values, offsets = self.points.scaled[self.sample], self.coordinates - centre
        low = values.max(axis=0, where=offsets < -radius, initial=-np.inf)
        high = values.min(axis=0, where=offsets > radius, initial=np.inf)
        for column in np.argsort((np.abs(offsets) <= radius).mean(axis=0))[:SIDES]:
            cells = self.points.scaled[rows, column]
            rows = rows[(cells > low[column]) & (cells < high[column])]
        return rows

    def _of(self, rows: np.ndarray) -> np.ndarray:
        if self.by_rank:
            return self.points[rows].ranked * self.weights
        return np.clip(self.points.scaled[rows], -FARTHEST, FARTHEST)


def distances(centres: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(centres, rows) Euclidean distances."""
    squares = -2 * centres @ rows.T
    squares += np.einsum("ij,ij->i", rows, rows)
    squares += np.einsum("ij,ij->i", centres, centres)[:, None]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
