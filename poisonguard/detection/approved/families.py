"""Rows that come in families: copies, oversampled rows, or several visits of one customer.

A family is one piece of evidence, not many. Left whole, an approved row would be predicted from
its twins, so that every new row looked worse, and one odd new row would count many times.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

PROBES = 200  # Rows of each side whose neighbours are looked up.
# Twins are within these shares of the way from a new row to an approved one: the nearest, and any.
NEAREST, ANY = 0.5, 0.2
ROUNDING = 1e-3  # Exact copies come out about this far apart in float32.
# The share of rows with a twin on their own side, beyond chance, that calls for thinning. Poison
# comes in families too, so among new rows they must be the rule.
APPROVED_TWINS, NEW_TWINS = 0.2, 0.5
FEWEST_FAMILIES = 10  # A batch of fewer is not a sample of anything.
BLOCK_ROWS = 3_000  # Twins are sought among this many rows that are close along one direction.


@dataclass(frozen=True)
class Families:
    """Each row's family, named by its first row, and which rows stand for their families."""

    family: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, X: Any, is_new: np.ndarray, rng: np.random.Generator) -> Self:
        """The rows are in random order."""
        family, tested = np.arange(len(is_new)), np.ones(len(is_new), dtype=bool)
        old, new = np.flatnonzero(~is_new), np.flatnonzero(is_new)
        to_old, to_new = _distances(X, old, new), _distances(X, new, old)
        apart = np.median(euclidean_distances(X[old[:PROBES]], X[new[:PROBES]]))
        radius = max(min(NEAREST * np.median(to_old[1]), ANY * apart), ROUNDING)
        for rows, (own, other), limit in ((old, to_old, APPROVED_TWINS), (new, to_new, NEW_TWINS)):
            noise = np.sqrt(1 / len(own) + 1 / len(other))  # Two standard errors at most.
            if np.mean(own <= radius) - np.mean(other <= radius) <= max(limit, noise):
                continue
            leaders = rows[_leaders(X[rows], radius, rng)]
            members = pd.Series(leaders).groupby(leaders)
            if members.ngroups >= FEWEST_FAMILIES:
                # A new family that is larger than the others keeps its weight against them.
                usual = np.median(members.size()) if rows is new else len(rows)
                family[rows], tested[rows] = leaders, members.cumcount() % np.ceil(usual) == 0
        return cls(family, tested)

    def whole(self, rows: np.ndarray) -> np.ndarray:
        """All the rows of the families that these positions among the tested rows mostly cover."""
        tested = self.family[self.tested]
        covered, sizes = (
            np.bincount(f, minlength=len(self.family)) for f in (tested[rows], tested)
        )
        return np.flatnonzero((2 * covered > sizes)[self.family])


def _distances(X: Any, side: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To the nearest row of one side: from some of its own rows, and from some of the other's."""
    index = NearestNeighbors(n_neighbors=min(2, len(side)), algorithm="brute").fit(X[side])
    own, others = (index.kneighbors(X[rows[:PROBES]])[0] for rows in (side, other))
    return own[:, -1], others[:, 0]


def _leaders(X: Any, radius: float, rng: np.random.Generator) -> np.ndarray:
    """For each row, the first row within the radius."""
    along = np.argsort(X @ rng.normal(size=X.shape[1]), kind="stable")
    leaders = np.empty(len(along), dtype=int)
    for block in map(np.sort, np.array_split(along, -(-len(along) // BLOCK_ROWS))):
        near = euclidean_distances(X[block].astype(float)) <= radius
        leaders[block] = block[near.argmax(axis=1)]
    return leaders[leaders[leaders]]  # A twin's twin is of the family too.
