"""Influence functions for neural networks (Koh and Liang 2017, arXiv 1703.04730).

Removing a row moves the weights by one Newton step on the loss without it. The step keeps the
leverage factor, and its effect on the raw outputs goes through the link unlinearised.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

from poisonguard.data.containers import n_rows, take
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.estimates import CHECKED_ROWS, draw_probes, predicts, targets
from poisonguard.influence.losses import Derivatives
from poisonguard.influence.neural.base import REGRESSION, Array, Block, Head, Network
from poisonguard.influence.neural.ekfac import (
    JACOBIAN_CELLS,
    DampedInverse,
    count_weights,
    invert,
    row_width,
)
from poisonguard.influence.neural.solves import solved_weights
from poisonguard.influence.probing import FEWEST_PROBES, TOP_ROWS, count_probes, shown, top
from poisonguard.utils.blocks import blocks

EXACT_WORK = 2**33  # Points × rows × outputs × weights that take about a fifth of a second.
TOP_PROBES = 2048  # Drawn by importance, these put a mean within about 2%.
POINT_CELLS = 2**25  # Numbers in the Jacobians of the points that are held at once.
MOST_SOLVED = 100  # Rows solved in full. With 32, agreement with retraining is 0.92, not 0.99.
SOLVE_WORK = 2**25  # Rows solved in full × rows × weights. On more rows, steps are shorter.
MOST_LEVERAGE = 0.9  # Past it a step would leave the region where a network is near linear.


def network_engine(fit: Fit, network: Network, head: Head, weights: np.ndarray) -> Engine | None:
    """None unless the network and the head give the model's own predictions."""
    raw = network.raw(fit.data.X).T
    y = targets(fit, len(raw))
    if raw.shape != y.shape or not np.isfinite(raw).all():
        return None
    if not predicts(fit, head.link(raw[:, :CHECKED_ROWS]), within=0.01):  # As near as bfloat16.
        return None
    loss = head.loss(raw, y)
    return NetworkEngine(fit, network, head, loss, weights, invert(network, fit, loss, weights))


@dataclass(frozen=True, eq=False)
class NetworkEngine:
    fit: Fit
    network: Network
    head: Head
    loss: Derivatives  # Of each training row, unweighted.
    weights: np.ndarray
    inverse: DampedInverse
    checks_rows: bool = True

    @property
    def method(self) -> Method:
        name = "network, by a damped Newton step (influence function)"
        return Method(name, checks_rows=self.checks_rows)

    def changes(self, X: Any) -> Changes:
        width = row_width(self.network, self.loss)
        parts = [
            self._jacobian(take(X, part))
            for part in blocks(np.arange(n_rows(X)), width, POINT_CELLS)
        ]
        raw = self.network.raw(X).T
        base = self.head.link(raw)

        def changes(rows: np.ndarray) -> np.ndarray:
            moves = [self._moves(part, parts) for part in self._in_pieces(rows, n_rows(X))]
            moved = raw + np.concatenate(moves)
            for place in np.flatnonzero(np.isin(rows, list(self._solved))):
                moved[place] = self.network.raw(X, self._solved[rows[place]]).T
            return (base - self.head.link(moved)).swapaxes(1, 2)

        return changes

    def scores(self, X: Any) -> np.ndarray:
        n, points = len(self.weights), n_rows(X)
        affordable = EXACT_WORK // (self.loss.gradient.size * count_weights(self.network))
        count = max(FEWEST_PROBES, min(affordable, count_probes(self.loss.gradient.size)))
        raw = self.network.raw(X).T
        # A point where the prediction is saturated hardly moves.
        importance = self.head.loss(raw, np.zeros_like(raw)).own.sum(axis=0)
        if self.head is REGRESSION:  # All are alike, so spread the probes over the predictions.
            importance = 1 + 1e-9 * rankdata(raw[0]) / points
        scores = self._weighted_shift(np.arange(n), X, *draw_probes(importance, count))
        if count < min(points, TOP_PROBES) and len(highest := top(scores, TOP_ROWS)):
            probes = draw_probes(importance, TOP_PROBES)
            scores[highest] = self._weighted_shift(highest, X, *probes)
        return scores

    @cached_property
    def _solved(self) -> dict[int, np.ndarray]:
        """The weights without each of the rows whose steps are longest, if at a minimum."""
        n, network, minimum = len(self.weights), self.network, self.inverse.minimum
        count = min(MOST_SOLVED, SOLVE_WORK // (n * count_weights(network)))
        if minimum is None or not count:
            return {}
        pieces = (self._steps(rows)[1:] for rows in self._in_pieces(np.arange(n), 0))
        rows = top(np.concatenate([stretch * size for stretch, size in pieces]), count)
        y = targets(self.fit, len(self.loss.gradient))
        X = self.fit.data.X
        return solved_weights(network, self.head, X, y, self.weights, minimum, rows)

    def _weighted_shift(
        self, rows: np.ndarray, X: Any, probes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        total, width = np.zeros(len(rows)), row_width(self.network, self.loss)
        for part in blocks(np.arange(len(probes)), width, POINT_CELLS):
            changes = self.changes(take(X, probes[part]))
            for some in shown(np.arange(len(rows)), len(part) * len(self.loss.gradient), self.fit):
                total[some] += self.fit.distance(changes(rows[some])) @ weights[part]
        return total

    def _in_pieces(self, rows: np.ndarray, points: int) -> Iterator[np.ndarray]:
        layouts = self.network.layouts
        widest = max(len(each.values) if each.values.shape[1] > 1 else 1 for each in layouts)
        width = count_weights(self.network) + row_width(self.network, self.loss) + points * widest
        return blocks(rows, width, JACOBIAN_CELLS)

    def _moves(self, rows: np.ndarray, points: list[list[Block]]) -> np.ndarray:
        """(rows, raw outputs, points): how far the raw outputs go when each row is removed."""
        steps, stretch, _ = self._steps(rows)
        moves = [self.network.get(sum(map(Block.moves, part, steps))) for part in points]
        return np.concatenate(moves).T * stretch[:, None, None]

    def _steps(self, rows: np.ndarray) -> tuple[list[Array], np.ndarray, np.ndarray]:
        """Each row's step with the row in the curvature, the factor that takes it out, its size."""
        jacobian = self._jacobian(take(self.fit.data.X, rows))
        loss = self.loss.at(rows).weighted(self.weights[rows])
        slopes = self.network.put(loss.gradient.T)[:, None]
        steps = self.inverse.solve([Block(slopes @ b.outputs, b.inputs) for b in jacobian])
        own = sum(
            b.outputs @ (step if b.inputs is None else step @ b.inputs[..., None])
            for b, step in zip(jacobian, steps, strict=True)
        )
        own = self.network.get(own)[..., 0].T
        gain = np.maximum((loss.gradient * own).sum(axis=0), np.finfo(float).tiny)
        return steps, gain / (gain - np.clip(loss.along(own), 0, MOST_LEVERAGE * gain)), gain

    def _jacobian(self, X: Any) -> list[Block]:
        return self.inverse.directions.turn(self.network.jacobian(X))
