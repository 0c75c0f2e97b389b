"""Boosting with its splits held fixed: what removing a row does to every leaf.

A row moves its own leaf in each tree. That moves the other rows of the leaf, and later trees take
part of it back. To first order this is a triangular linear system over all the leaves, which one
pass through the trees solves (LeafInfluence: Sharchilev et al. 2018, arXiv 1802.06640).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from poisonguard.influence.trees.booster import SOFTMAX, Booster
from poisonguard.utils.blocks import blocks

# Squared relative errors allowed between a tree's leaf values and those rebuilt from the rows.
MISFIT = 1e-4  # Gradients in float32 leave 1e-10, and a wrong weight or penalty leaves over 1e-3.
ROUGH_MISFIT = 0.6  # Trees that each saw a random half of the rows leave up to 0.5 on pure noise.
# How far the other rows of a leaf have moved with a removed row, as a share of its own move.
# Chosen against exact leaf refits, whose agreement changes little between 0.1 and 0.4.
FOLLOWING = 0.2
# A row pushes its own class up and its rivals down. Classes are followed one at a time, so each
# feels its own move this many times: between 1, if their leaves never overlap, and 2.
RIVALRY = 1.5
SWEEP_CELLS = 2**22  # Numbers that one pass carries from tree to tree.
SWEEP_ROWS = 2**15  # Added at a time, so that no second array is as long as the data.
SWEEP_COLUMNS = 32  # Fewer columns than this leave a sparse product waiting on its indices.


@dataclass(frozen=True, eq=False)
class Chain:
    """The trees that add up to one raw output. The arrays are shaped (trees, training rows)."""

    leaves: np.ndarray
    direct: np.ndarray  # How far each row moves its own leaf.
    feedback: np.ndarray  # How far a leaf falls for each unit that a row's raw score has risen.
    starts: np.ndarray  # Each tree's first leaf, with all leaves numbered in a row; then the end.

    def sensitivity(self, leaves: np.ndarray) -> np.ndarray:
        """(all leaves, points): how far each point moves for a unit push on each leaf."""
        return self._sweep(self.membership(leaves).T.toarray(order="C"), backward=True)

    def moves(self, rows: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """(rows, points): how far each of these training rows moves each point."""
        moved = self._sweep(self.pushes(rows).T.toarray(order="C"), backward=False)
        parts = blocks(np.arange(leaves.shape[1]), len(leaves))
        return np.vstack([self.membership(leaves[:, part]) @ moved for part in parts]).T

    def pushes(self, rows: np.ndarray) -> sparse.csr_array:
        return self.membership(self.leaves[:, rows], self.direct[:, rows])

    def membership(self, leaves: np.ndarray, values: np.ndarray | None = None) -> sparse.csr_array:
        """(points, all leaves), with a value in each leaf that a point falls in."""
        columns = np.add(leaves.T, self.starts[:-1], order="C")
        data = np.ones(columns.shape, np.float32) if values is None else values.T
        return _by_row(data, columns, self.starts[-1])

    def _sweep(self, pushes: np.ndarray, backward: bool) -> np.ndarray:
        """Add, in place, the feedback between the trees to each column of pushes on the leaves."""
        trees, n = self.leaves.shape
        ones, cells = np.ones(n, np.float32), max(SWEEP_CELLS, SWEEP_COLUMNS * n)
        for part in blocks(np.arange(pushes.shape[1]), n, cells):
            moved = np.zeros((n, len(part)), np.float32)
            for tree in range(trees)[:: -1 if backward else 1]:
                own = pushes[self.starts[tree] : self.starts[tree + 1], part[0] : part[-1] + 1]
                leaf = self.leaves[tree, :, None].astype(np.int32)
                read, write = (ones, self.feedback[tree])[:: 1 if backward else -1]
                own -= _by_row(read, leaf, len(own)).T @ moved
                for start in range(0, n, SWEEP_ROWS):
                    rows = slice(start, start + SWEEP_ROWS)
                    moved[rows] += _by_row(write[rows], leaf[rows], len(own)) @ own
            del moved  # Before the next one is made.
        return pushes


def _by_row(data: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    return sparse.csr_array((data.ravel(), columns.ravel(), starts), (len(columns), width))


def replay(booster: Booster) -> list[Chain] | None:
    """Go through the boosting rounds again. None if the rows do not give the model's leaves."""
    leaves = booster.training_leaves
    direct, feedback = np.empty((2, *leaves.shape), np.float32)
    errors, sizes = np.zeros((2, *leaves.shape[:2]))
    raw = booster.training_start
    own = np.zeros_like(raw)
    gradient, hessian = booster.derivatives(raw)
    stiffness = (RIVALRY if booster.objective is SOFTMAX else 1) / booster.curvature
    for tree in range(leaves.shape[1]):
        members = leaves[:, tree].astype(np.intp)
        raw += [values[tree][leaf] for values, leaf in zip(booster.values, members, strict=True)]
        previous, (gradient, hessian) = (gradient, hessian), booster.derivatives(raw)
        rule = booster.rule if tree else booster.first_rule
        for k, (leaf, g, h) in enumerate(zip(members, *previous, strict=True)):
            fitted = booster.values[k][tree]
            G, H = (np.bincount(leaf, each, len(fitted)) for each in (g, h))
            value, total = rule.value(G, H), H[leaf]
            errors[k, tree], sizes[k, tree] = H @ (value - fitted) ** 2, H @ fitted**2
            reach = np.abs(value).max() + booster.objective.trust
            push = value[leaf] - rule.value(G[leaf] - g, total - h).clip(-reach, reach)
            # The leaf's denominator moves too, by about as much as this round has changed it.
            pull = np.clip(hessian[k] - (1 - stiffness * rule.rate) * h, 0, h)
            pull /= rule.denominator(total)
            # The linear system lets a removed row go on pulling its leaf back. Cancel that.
            direct[k, tree], feedback[k, tree] = push + pull * own[k], pull
            own[k] += push - FOLLOWING * own[k] * (np.bincount(leaf, pull)[leaf] - pull)
    if _misfit(errors, sizes) > (ROUGH_MISFIT if booster.rough else MISFIT):
        return None
    starts = [np.cumsum([0, *map(len, values)], dtype=np.int32) for values in booster.values]
    return [Chain(*parts) for parts in zip(leaves, direct, feedback, starts, strict=True)]


def _misfit(errors: np.ndarray, sizes: np.ndarray) -> float:
    """The squared relative error of the typical tree, where larger trees count for more."""
    if not np.isfinite(errors).all():
        return np.inf
    errors, sizes = errors[:, 1:].ravel(), sizes[:, 1:].ravel() + np.finfo(float).eps
    return float(np.quantile(errors / sizes, 0.5, weights=sizes, method="inverted_cdf"))
