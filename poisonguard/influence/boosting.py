"""Gradient boosting: scikit-learn's two kinds, LightGBM and XGBoost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisonguard.containers import take
from poisonguard.influence.booster import Booster
from poisonguard.influence.booster_readers import read
from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.leaf_refit import Chain, replay
from poisonguard.influence.leaf_sampling import corrected_bound
from poisonguard.influence.probing import shown, top, weighted_sample
from poisonguard.predictions import predictions

EXACT_WORK = 2**27  # Points × rows × trees that take about a tenth of a second.
PROBES = 96  # Twice as many raise the rank correlation with the full mean by less than 0.01.
REDONE = 32  # The highest rows are measured again on every point. These hold the true top 20.
EVEN_SHARE = 0.1  # Of the probes, drawn without regard to importance. It bounds their weights.
SENSITIVITY_CELLS = 2**26  # A quarter of a gigabyte.
CHECKED_ROWS = 32


def build(fit: Fit) -> Engine | None:
    booster = read(fit)
    if booster is None or not _predicts_alike(booster):
        return None
    chains = replay(booster)
    return None if chains is None else Boosting(booster, chains)


def _predicts_alike(booster: Booster) -> bool:
    """Whether the leaves add up to the model's predictions, as far as float32 goes."""
    rows = np.arange(min(CHECKED_ROWS, len(booster.fit.data)))
    given = predictions(booster.fit.model, take(booster.fit.data.X, rows)).T
    rebuilt = booster.objective.link(booster.raw(booster.training_leaves[..., rows]))
    tolerance = 1e-4 * np.abs(given).max()
    return given.shape == rebuilt.shape and np.allclose(given, rebuilt, rtol=0, atol=tolerance)


@dataclass(frozen=True, eq=False)
class Boosting:
    booster: Booster
    chains: list[Chain]
    name: str = "boosting, with the leaves refitted and the splits held fixed"

    def changes(self, X: Any) -> Changes:
        return self._changes(self.booster.leaves(X))

    def scores(self, X: Any) -> np.ndarray:
        leaves, n = self.booster.leaves(X), len(self.booster.fit.data)
        points = leaves.shape[2]
        evenly = np.full(points, 1 / points)
        if points <= PROBES + REDONE or leaves.size * n <= EXACT_WORK:
            return self._weighted_shift(leaves, evenly, np.arange(n))
        slope = self.booster.slope(self.booster.raw(leaves))
        importance = sum(
            slope[k] * np.bincount(own, np.abs(push), size)[leaf]
            for k, own, push, leaf, size in self._trees(leaves)
        )
        probes, weights = weighted_sample(
            importance + EVEN_SHARE * (np.mean(importance) or 1), PROBES
        )
        scores = corrected_bound(
            self._bound(leaves, slope * evenly),
            self._bound(leaves[..., probes], slope[:, probes] * weights),
            self._weighted_shift(leaves[..., probes], weights, np.arange(n)),
        )
        if len(highest := top(scores, REDONE)):
            scores[highest] = self._weighted_shift(leaves, evenly, highest)
        return scores

    def _weighted_shift(
        self, leaves: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        fit, changes = self.booster.fit, self._changes(leaves, len(rows))
        parts = shown(rows, len(leaves) * len(weights), fit) if len(rows) > REDONE else [rows]
        return np.concatenate([fit.distance(changes(part)) @ weights for part in parts])

    def _changes(self, leaves: np.ndarray, expected: int = 0) -> Changes:
        """One pass through the trees serves one row and all points, or one point and all rows.

        Passes go by row until more rows have been asked for than there are points.
        """
        raw, points = self.booster.raw(leaves), leaves.shape[2]
        base, asked = self.booster.objective.link(raw), expected
        affordable = points * sum(int(c.starts[-1]) for c in self.chains) <= SENSITIVITY_CELLS
        sensitivities: list[np.ndarray] = []

        def changes(rows: np.ndarray) -> np.ndarray:
            nonlocal asked
            if affordable and not sensitivities and max(asked, len(rows)) >= points:
                sensitivities.extend(map(Chain.sensitivity, self.chains, leaves))
            asked += len(rows)
            if sensitivities:
                moves = [
                    c.pushes(rows) @ s for c, s in zip(self.chains, sensitivities, strict=True)
                ]
            else:
                moves = [c.moves(rows, at) for c, at in zip(self.chains, leaves, strict=True)]
            return (base - self.booster.objective.link(raw - np.stack(moves, 1))).swapaxes(1, 2)

        return changes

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
