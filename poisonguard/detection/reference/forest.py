"""A small forest of random trees, used to average any quantity over each row's neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from poisonguard.utils.blocks import turned
from poisonguard.utils.statistics import some

TREES = 40  # Each sees half the rows, so about 20 of them have not seen any given row.
LEAF_ROWS = 3
SPLIT_COLUMNS = 16  # Columns tried per split: a third of them, up to this many.
TREE_COLUMNS = 256  # Of a wider table each tree reads so many, which then stay in the cache.
ALL = slice(None)

Tree = tuple[Any, np.ndarray | slice]  # A fitted tree's nodes, and the columns that it reads.


@dataclass(frozen=True)
class NeighbourForest:
    trees: list[Tree]
    members: sparse.csr_matrix  # (leaves, fitted rows): each leaf's rows, with weights adding to 1.
    unseen: sparse.csr_matrix  # (fitted rows, leaves): each row's leaves in trees not grown on it.

    @classmethod
    def grow(
        cls, X: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> "NeighbourForest":
        n_rows, columns = X.shape
        tried = min(SPLIT_COLUMNS, max(-(-columns // 3), int(np.sqrt(columns))))
        # Trees come in pairs on opposite halves, so every row is unseen by exactly half of them.
        halves = np.array([rng.permutation(n_rows) % 2 == 0 for _ in range(TREES // 2)])
        bags = np.vstack([halves, ~halves])
        state = np.random.RandomState(rng.integers(2**31))
        by_column, trees, leaves = turned(X), [], []
        with config_context(skip_parameter_validation=True, assume_finite=True):
            for bag in bags:  # Rows of weight 0 are not read.
                own = some(np.arange(columns), TREE_COLUMNS, rng) if columns > TREE_COLUMNS else ALL
                cells = by_column[own].T
                tree = ExtraTreeRegressor(
                    min_samples_leaf=LEAF_ROWS, max_features=tried, random_state=state
                ).fit(cells, targets, bag.astype(float), check_input=False)
                trees.append((tree.tree_, own))
                leaves.append(tree.tree_.apply(cells))
        places, total = _numbered(trees, leaves)
        seen = _indicator(places[bags.T].reshape(n_rows, -1), total).T.tocsr()
        seen.data = 1 / np.repeat(np.diff(seen.indptr), np.diff(seen.indptr))
        return cls(trees, seen, _indicator(places[~bags.T].reshape(n_rows, -1), total))

    def leaves(self, X: np.ndarray) -> sparse.csr_matrix:
        """(rows, leaves) for new rows, from as many trees as judge a fitted row."""
        trees = self.trees[: TREES // 2]
        places, _ = _numbered(trees, [tree.apply(X[:, own]) for tree, own in trees])
        return _indicator(places, self.members.shape[0])

    def average(self, leaves: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
        """The mean of the fitted rows' `values` around each row that `leaves` places."""
        return leaves @ (self.members @ values)


def _numbered(trees: list[Tree], leaves: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """(rows, trees): each row's leaves, numbered through all the trees, and the count of nodes."""
    starts = np.cumsum([0, *(tree.node_count for tree, _ in trees)])
    return np.column_stack(leaves) + starts[:-1], int(starts[-1])


def _indicator(leaves: np.ndarray, total: int) -> sparse.csr_matrix:
    n_rows, each = leaves.shape
    starts = np.arange(0, leaves.size + 1, each)
    weights = np.full(leaves.size, 1 / each)
    return sparse.csr_matrix((weights, leaves.ravel(), starts), shape=(n_rows, total))
