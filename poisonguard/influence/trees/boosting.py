"""Gradient boosting: scikit-learn's two kinds, LightGBM, XGBoost and CatBoost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.estimates import CHECKED_ROWS, corrected_bound, draw_probes, predicts
from poisonguard.influence.probing import TOP_ROWS, ByRow, by_row_at_first, shown, top
from poisonguard.influence.trees.booster import Booster
from poisonguard.influence.trees.leaf_refit import Chain, replay
from poisonguard.influence.trees.readers import read
from poisonguard.utils.blocks import blocks

EXACT_WORK = 2**27  # Points × rows × trees that take about a tenth of a second.
PROBES = 96  # Twice as many raise the rank correlation with the full mean by less than 0.01.
TOP_PROBES = 2**16  # For the highest rows. Far more than elsewhere, as leaves can be small.
SENSITIVITY_CELLS = 2**26  # A quarter of a gigabyte.


def build(fit: Fit) -> Engine | None:
    booster = read(fit)
    if booster is None:
        return None
    raw = booster.raw(booster.training_leaves[..., :CHECKED_ROWS])
    if not predicts(fit, booster.objective.link(raw), within=1e-4):  # XGBoost adds in float32.
        return None
    chains = replay(booster)
    return None if chains is None else Boosting(booster, chains)


@dataclass(frozen=True, eq=False)
class Boosting:
    booster: Booster
    chains: list[Chain]

    @property
    def method(self) -> Method:
        name = "boosting, with the leaves refitted and the splits held fixed"
        return Method(name, checks_rows=not self.booster.rough)

    def changes(self, X: Any) -> Changes:
        return self._changes(self.booster.leaves(X))

    def scores(self, X: Any) -> np.ndarray:
        leaves, n = self.booster.leaves(X), len(self.booster.fit.data)
        points = leaves.shape[2]
        evenly = np.full(points, 1 / points)
        if points <= PROBES + TOP_ROWS or leaves.size * n <= EXACT_WORK:
            return self._weighted_shift(leaves, evenly)
        slope = self.booster.slope(self.booster.raw(leaves))
        importance = sum(
            slope[k] * np.bincount(own, np.abs(push), size)[leaf]
            for k, own, push, leaf, size in self._trees(leaves)
        )
        probes, weights = draw_probes(np.asarray(importance), PROBES)
        scores = corrected_bound(
            self._bound(leaves, slope * evenly),
            self._bound(leaves[..., probes], slope[:, probes] * weights),
            self._weighted_shift(leaves[..., probes], weights),
        )
        if len(highest := top(scores, TOP_ROWS)):
            probes, weights = draw_probes(np.asarray(importance), TOP_PROBES)
            changes = self._changes(leaves[..., probes])(highest)
            scores[highest] = self.booster.fit.distance(changes) @ weights
        return scores

    def _weighted_shift(self, leaves: np.ndarray, weights: np.ndarray) -> np.ndarray:
        fit, all_leaves = self.booster.fit, sum(int(chain.starts[-1]) for chain in self.chains)
        total = np.zeros(len(fit.data))
        for part in blocks(np.arange(len(weights)), all_leaves, SENSITIVITY_CELLS):
            changes = self._changes(leaves[..., part], asked=len(total))
            for rows in shown(np.arange(len(total)), len(leaves) * len(part), fit):
                total[rows] += fit.distance(changes(rows)) @ weights[part]
        return total

    def _changes(self, leaves: np.ndarray, asked: int = 0) -> Changes:
        """One pass through the trees serves one row and all points, or one point and all rows.

        Passes go by row until as many rows have been asked for as there are points.
        """
        raw, link = self.booster.raw(leaves), self.booster.objective.link
        base = link(raw)

        def by_row(rows: np.ndarray) -> np.ndarray:
            pairs = zip(self.chains, leaves, strict=True)
            return np.stack([chain.moves(rows, at) for chain, at in pairs], axis=1)

        def by_point() -> ByRow:
            pairs = [(c, c.sensitivity(at)) for c, at in zip(self.chains, leaves, strict=True)]
            return lambda rows: np.stack([c.pushes(rows) @ each for c, each in pairs], axis=1)

        moves = by_row_at_first(by_row, by_point, leaves.shape[2] - asked)
        return lambda rows: (base - link(raw - moves(rows))).swapaxes(1, 2)

    def _bound(self, leaves: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each row's weighted shift if none of its pushes cancelled and none were taken back."""
        return np.asarray(
            sum(
                np.abs(push) * np.bincount(leaf, weights[k], size).take(own)
                for k, own, push, leaf, size in self._trees(leaves)
            )
        )

    def _trees(self, leaves: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """For each tree: its output, the rows' leaves and pushes, the points' leaves, its size."""
        for k, chain in enumerate(self.chains):
            for parts in zip(
                chain.leaves, chain.direct, leaves[k], np.diff(chain.starts), strict=True
            ):
                yield k, *parts
