"""Single trees, random forests and extra trees, with the splits and the bags held fixed.

A removed row gives up its share of its leaf, and the mean of the rows around it takes that share.
In a large leaf with differing targets this is exactly the change in the leaf's mean. But a fully
grown tree ends in leaves with one answer each, whose means no row would change. So "around it" is
the nearest node above that is large and mixed, and half of the share is given up in the leaf and
half in the small branch that holds the leaf, where a refit would move the splits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.utils.class_weight import compute_sample_weight

from poisonguard.data.containers import n_rows
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.estimates import corrected_bound
from poisonguard.influence.matrices import over
from poisonguard.influence.probing import shown
from poisonguard.utils.blocks import blocks
from poisonguard.utils.progress import track

TREES = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)
FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BRANCH_ROWS = 20  # The largest small branch. Against real refits, 8 to 64 do about as well.
EXACT_WORK = 2**24  # Meetings of a row and a point in a cell that take a fraction of a second.
PROBES_PER_CELL = 32  # In the typical row's cell. The median score is then within 1%.
PRODUCT_CELLS = 2**22  # Numbers in one block of a sparse product.


@dataclass(frozen=True, eq=False)
class Nodes:
    """What is known of each node. A cell is a leaf, or a small branch with several leaves."""

    branch: np.ndarray  # The largest small branch that holds the node, or else the node itself.
    unit_share: np.ndarray  # The share of a cell that each unit of a row's weight gives up.
    around: np.ndarray  # (nodes, outputs) the mean answer of the nearest large, mixed node.
    around_weight: np.ndarray


def build(fit: Fit) -> Engine | None:
    if type(fit.model) not in TREES + FORESTS or (fit.output != "target" and fit.data.y.ndim > 1):
        return None
    return _read(fit, by_weight=True) or _read(fit, by_weight=False)


def _read(fit: Fit, by_weight: bool) -> Engine | None:
    trees = [each.tree_ for each in getattr(fit.model, "estimators_", [fit.model])]
    starts = np.cumsum([0] + [each.node_count for each in trees[:-1]])
    leaves, targets = fit.model.apply(fit.data.X).reshape(len(fit.data), -1), _answers(fit)
    weights, parts = np.empty(leaves.shape, np.float32), []
    for t, bag in enumerate(track(_bags(fit, by_weight), "Reading trees", len(trees), fit.verbose)):
        if len(bag) != len(leaves) or not _gives_leaves(trees[t], leaves[:, t], bag, targets):
            return None
        weights[:, t] = bag
        parts.append(_describe(trees[t], starts[t], len(trees)))
    nodes = Nodes(*map(np.concatenate, zip(*parts, strict=True)))
    return Forest(fit, nodes, starts, np.add(leaves, starts, order="C"), weights, targets)


@dataclass(frozen=True, eq=False)
class Forest:
    fit: Fit
    nodes: Nodes  # Of all the trees, numbered in a row.
    starts: np.ndarray
    leaves: np.ndarray  # (training rows, trees)
    weights: np.ndarray  # (training rows, trees) 0 for a row outside the tree's bag.
    targets: np.ndarray
    method = Method("trees, with the leaves updated and the splits and bags held fixed")

    def changes(self, X: Any) -> Changes:
        points = self._points(self._apply(X))

        def changes(rows: np.ndarray) -> np.ndarray:
            dense = (self._pushes(rows) @ points).toarray()
            return dense.reshape(len(rows), -1, points.shape[1]).swapaxes(1, 2)

        return changes

    def scores(self, X: Any) -> np.ndarray:
        leaves = self._apply(X)
        evenly = np.full(len(leaves), 1 / len(leaves))
        crowd = self._crowd(leaves, evenly)
        # Every push of a classifier's row is towards its own class, so none cancel.
        if self.fit.output != "target" and (self.fit.norm is None or self.targets.shape[1] == 2):
            return self._bound(crowd)
        rows_in = self._crowd(self.leaves, np.ones(len(self.leaves)))
        work = len(leaves) * (crowd @ rows_in)
        allowed = max(EXACT_WORK, PROBES_PER_CELL * rows_in.sum())
        if work <= allowed:
            return self._weighted_shift(leaves, evenly, work)
        count = max(1, int(len(leaves) * allowed / work))
        probes = np.random.default_rng(self.fit.seed).choice(len(leaves), count, replace=False)
        weights = np.full(count, 1 / count)
        return corrected_bound(
            self._bound(crowd),
            self._bound(self._crowd(leaves[probes], weights)),
            self._weighted_shift(leaves[probes], weights, allowed),
        )

    def _weighted_shift(self, leaves: np.ndarray, weights: np.ndarray, work: float) -> np.ndarray:
        points, n, shifts = self._points(leaves), len(self.leaves), []
        width = (int(work / n) + self.leaves.shape[1]) * self.targets.shape[1]
        for rows in shown(np.arange(n), width, self.fit, PRODUCT_CELLS):
            product = self._pushes(rows) @ points
            shifts.append(self._shifts(product) @ weights)
        return np.concatenate(shifts)

    def _bound(self, crowd: np.ndarray) -> np.ndarray:
        """Each row's weighted shift if none of its pushes cancelled."""
        parts = blocks(np.arange(len(self.leaves)), self.leaves.shape[1] * self.targets.shape[1])
        return np.concatenate([self._shifts(self._pushes(rows)) @ crowd for rows in parts])

    def _shifts(self, changes: sparse.bsr_array) -> sparse.csr_array:
        sizes = self.fit.distance(changes.data[..., 0])
        shape = len(changes.indptr) - 1, changes.shape[1]
        return sparse.csr_array((sizes, changes.indices, changes.indptr), shape)

    def _pushes(self, rows: np.ndarray) -> sparse.bsr_array:
        """(rows × outputs, nodes): how far each row moves the predictions in each of its cells."""
        weights, nodes, outputs = self.weights[rows], self.nodes, self.targets.shape[1]
        row, tree, cells = self._cells(self.leaves[rows], weights > 0)
        own, total = weights[row, tree], nodes.around_weight[cells]
        # The mean around a row includes it. Without it, the gap is wider by total / (total − own).
        shares = own * nodes.unit_share[cells] * total / np.maximum(total - own, 1e-7 * total)
        pushes = shares[:, None] * (self.targets[rows][row] - nodes.around[cells])
        shape = len(rows) * outputs, len(nodes.branch)
        starts = np.searchsorted(row, np.arange(len(rows) + 1))
        return sparse.bsr_array((pushes[..., None], cells, starts), shape, blocksize=(outputs, 1))

    def _points(self, leaves: np.ndarray) -> sparse.bsr_array:
        """(nodes, points), with a one for each cell that a point falls in."""
        point, _, cells = self._cells(leaves, np.True_)
        shape = len(self.nodes.branch), len(leaves)
        return sparse.csr_array((np.ones(len(cells)), (cells, point)), shape).tobsr((1, 1))

    def _cells(self, leaves: np.ndarray, wanted: Any) -> tuple[np.ndarray, ...]:
        """The row, the tree and the cell of each membership, row by row."""
        cells = np.hstack([leaves, self.nodes.branch[leaves]])
        distinct = cells[:, leaves.shape[1] :] != leaves
        kept = np.hstack([np.broadcast_to(wanted, leaves.shape), wanted & distinct])
        row, column = np.nonzero(kept)
        return row, column % leaves.shape[1], cells[kept]

    def _crowd(self, leaves: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the points in each cell."""
        branch = self.nodes.branch
        in_leaf = np.bincount(leaves.ravel(), weights.repeat(leaves.shape[1]), len(branch))
        return np.maximum(in_leaf, np.bincount(branch, in_leaf, len(branch)))

    def _apply(self, X: Any) -> np.ndarray:
        if X is self.fit.data.X:
            return self.leaves
        return self.fit.model.apply(X).reshape(n_rows(X), -1) + self.starts


def _answers(fit: Fit) -> np.ndarray:
    y = fit.data.y.reshape(len(fit.data), -1)
    return (y if fit.output == "target" else y == fit.model.classes_).astype(float)


def _bags(fit: Fit, by_weight: bool) -> Iterator[np.ndarray]:
    """Each tree's row weights.

    Newer releases of scikit-learn draw a bootstrap, and balance a forest's classes, `by_weight`.
    Older ones do both by rows, and multiply the weights in afterwards.
    """
    model, y = fit.model, fit.data.y
    class_weight, weights = getattr(model, "class_weight", None), fit.weights
    is_drawn = getattr(model, "bootstrap", False)
    by_bag = is_drawn and class_weight == "balanced_subsample"
    if isinstance(class_weight, str) and by_weight and type(model) in FORESTS:
        codes = np.searchsorted(model.classes_, y)
        totals = np.bincount(codes, weights)
        weights = weights * over(totals)[codes] * totals.mean()
    elif class_weight and not by_bag:
        named = "balanced" if isinstance(class_weight, str) else class_weight
        weights = weights * compute_sample_weight(named, y)
    if not is_drawn:
        yield from [weights] * len(getattr(model, "estimators_", [model]))
        return
    for bag in model.estimators_samples_:
        counts = np.bincount(bag, minlength=len(y))
        if len(counts) == len(y):
            counts = counts * (1 if by_weight else weights)
            counts = counts * (compute_sample_weight("balanced", y, indices=bag) if by_bag else 1)
        yield counts


def _gives_leaves(fitted: Any, leaf: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> bool:
    """Whether each leaf is the weighted mean of these rows. A median is not."""
    ends, size = fitted.children_left < 0, fitted.node_count
    total = np.bincount(leaf, weights, size)[ends]
    if not np.allclose(total, fitted.weighted_n_node_samples[ends], rtol=1e-9, atol=0):
        return False
    sums = np.transpose([np.bincount(leaf, weights * each, size)[ends] for each in targets.T])
    errors = sums / total[:, None] - fitted.value.reshape(size, -1)[ends]
    return bool(np.abs(errors).max() <= 1e-9 * np.abs(targets).max())


def _describe(fitted: Any, start: int, trees: int) -> tuple[np.ndarray, ...]:
    """The fields of `Nodes` for one tree."""
    node, forks = np.arange(fitted.node_count), np.flatnonzero(fitted.children_left >= 0)
    parent = np.zeros_like(node)
    parent[fitted.children_left[forks]] = parent[fitted.children_right[forks]] = forks
    small, weight = fitted.n_node_samples <= BRANCH_ROWS, fitted.weighted_n_node_samples
    mixed = fitted.impurity > 1e-9 * fitted.impurity[0]  # Equal targets leave only rounding.
    branch = _climb(np.where(small[parent], parent, node), fitted.max_depth)
    around = _climb(np.where(small | ~mixed, parent, node), fitted.max_depth)
    alone = (branch == node) & (fitted.children_left < 0)
    unit_share = np.where(alone, 1, 0.5) / (weight * trees)
    return branch + start, unit_share, fitted.value.reshape(len(node), -1)[around], weight[around]


def _climb(step: np.ndarray, depth: int) -> np.ndarray:
    """Where each node ends up if it keeps taking its step."""
    for _ in range(int(depth).bit_length()):
        step = step[step]
    return step
