"""Regions around the wrong predictions, sources and periods, whose answers are unexpected.

This is a greedy scan over intervals of columns, after Friedman and Fisher's bump hunting.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poisonguard.forensics.mistakes import Rival
from poisonguard.forensics.reference import residuals
from poisonguard.forensics.views import Views

BINS = 24  # A bin holds about 4% of the rows, which is as much as a small attack plants.
CELLS = 10**7  # Rows times columns that are scanned.
STARTS = 6  # The best columns, each of which begins one region.
MOST_CONDITIONS = 4
KEPT = 2  # Regions from each scan.
EDGE_Z, EDGE_SHARE = 3, 1 / 3  # An edge must lean beyond chance, and a third as much as the core.
NEARBY = 0.08  # A region's poison bends the linear fit, so a second one leaves out this many rows.
FEWEST_NEAR = 8  # Rows in the smallest ball around the wrong predictions.


@dataclass(frozen=True, eq=False)
class Region:
    """`suspects` are those of its rows whose answers lean the wrong way, more than expected."""

    rows: np.ndarray
    suspects: np.ndarray
    z: float
    by_origin: bool = False


@dataclass(frozen=True, eq=False)
class _Grid:
    """Each row's bin in each column. An interval must reach down to `low` and up to `high`."""

    bins: np.ndarray
    low: np.ndarray
    high: np.ndarray
    first_origin: int  # The columns from here on are provenance.


def regions(views: Views, rival: Rival) -> Iterator[Region]:
    near = views.nearness(rival.mistakes)
    grid = _grid(views, rival, near)
    rows = views.sample(np.arange(len(near)), CELLS // grid.bins.shape[1])
    for trusted in (np.ones(len(near), bool), near.min(axis=1) > NEARBY):
        excess, variance = residuals(views, rival, trusted)
        for z, conditions in _scan(grid, rows, excess, variance):
            inside = np.flatnonzero(_meeting(grid, slice(None), conditions))
            suspects = inside[rival.side[inside] & (excess[inside] > 0)]
            by_origin = any(column >= grid.first_origin for column, _, _ in conditions)
            yield Region(inside, suspects, z, by_origin)


def _grid(views: Views, rival: Rival, near: np.ndarray) -> _Grid:
    (rows, wrong), (sources, times) = views.dense, views.origins
    sample = rows.scaled[views.sample(np.arange(len(near)), 20_000)]
    edges = np.quantile(sample, np.arange(1, BINS) / BINS, axis=0, method="lower").T
    own, theirs = (
        np.array([np.searchsorted(*pair) for pair in zip(edges, each.T, strict=True)], np.uint8).T
        for each in (rows.scaled, wrong.scaled[rival.mistakes])
    )
    radii = np.geomspace(min(FEWEST_NEAR / len(near), 0.25), 0.5, BINS - 1)
    parts: list[tuple] = [
        (own, theirs.min(axis=0), theirs.max(axis=0)),
        (np.searchsorted(radii, near), 0, 0),
        (views.shared(rival.mistakes)[1], 1, 1),
        (sources, 1, 1),
        (times * BINS, BINS, 0),
    ]
    bins = np.hstack([part[0].astype(np.uint8) for part in parts])
    low, high = (
        np.concatenate([np.broadcast_to(part[end], part[0].shape[1]) for part in parts])
        for end in (1, 2)
    )
    return _Grid(bins, low, high, bins.shape[1] - sources.shape[1] - times.shape[1])


def _scan(
    grid: _Grid, rows: np.ndarray, excess: np.ndarray, variance: np.ndarray
) -> list[tuple[float, list[tuple[int, int, int]]]]:
    """The regions with the highest z scores, each as its columns and their intervals."""
    found, first = {}, _intervals(grid, rows, excess, variance)
    for column in np.argsort(-first[0], kind="stable")[:STARTS]:
        (scores, starts, ends), inside, conditions = first, rows, []
        while True:
            z = float(scores[column])
            conditions.append((int(column), int(starts[column]), int(ends[column])))
            inside = inside[_meeting(grid, inside, conditions[-1:])]
            if len(conditions) == MOST_CONDITIONS:
                break
            scores, starts, ends = _intervals(grid, inside, excess, variance)
            # A further condition must add a twentieth, and more than chance adds (z² of 4).
            if max(scores[column := scores.argmax()], 0) ** 2 < 1.05 * z**2 + 4:
                break
        found[inside.tobytes()] = (z, conditions)
    best = sorted((each for each in found.values() if each[0] > 0), reverse=True)[:KEPT]
    return [(z, _widened(grid, rows, excess, variance, conditions)) for z, conditions in best]


def _widened(
    grid: _Grid, rows: np.ndarray, excess: np.ndarray, variance: np.ndarray, conditions: list
) -> list:
    """The highest z score is that of a region's core. Take in the edges that also lean its way."""
    inside = _meeting(grid, rows, conditions)
    least = EDGE_SHARE * excess[rows[inside]].mean()
    while True:
        options = [
            [*conditions[:at], (column, *wider), *conditions[at + 1 :]]
            for at, (column, start, end) in enumerate(conditions)
            for step in (1, 2, BINS)
            for wider in ((max(start - step, 0), end), (start, min(end + step, BINS)))
        ]
        edges = [rows[_meeting(grid, rows, option) & ~inside] for option in options]
        scores = [
            excess[edge].sum()
            / np.sqrt(variance[edge].sum() + 1)
            * (excess[edge].sum() > least * len(edge))
            for edge in edges
        ]
        if max(scores) < EDGE_Z:
            return conditions
        conditions = options[np.argmax(scores)]
        inside = _meeting(grid, rows, conditions)


def _intervals(
    grid: _Grid, rows: np.ndarray, excess: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column the z score, first bin and last bin of its best interval on these rows."""
    columns = np.ascontiguousarray(grid.bins[rows].T)

    def within(values: np.ndarray) -> np.ndarray:
        sums = np.array([np.bincount(column, values, BINS) for column in columns])
        upto = sums.cumsum(axis=1)
        return upto[:, None, :] - (upto - sums)[:, :, None]

    start, end = np.ogrid[:BINS, :BINS]
    allowed = (
        (start <= grid.low[:, None, None]) & (end >= grid.high[:, None, None]) & (start <= end)
    )
    z = within(excess[rows]) / np.sqrt(np.maximum(within(variance[rows]), 0) + 1)
    z = np.where(allowed, z, -np.inf).reshape(len(columns), -1)
    return z.max(axis=1), *np.divmod(z.argmax(axis=1), BINS)


def _meeting(grid: _Grid, rows: np.ndarray | slice, conditions: list) -> np.ndarray:
    bins = [(grid.bins[rows, column], start, end) for column, start, end in conditions]
    return np.all([(each >= start) & (each <= end) for each, start, end in bins], axis=0)
