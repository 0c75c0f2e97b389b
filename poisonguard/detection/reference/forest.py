"""A small forest of random trees, used to average any quantity over each row's neighbours."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

TREES = 40  # Each sees half the rows, so about 20 of them have not seen any given row.
LEAF_ROWS = 3
SPLIT_COLUMNS = 16  # Columns tried per split: a third of them, up to this many.


@dataclass(frozen=True)
class NeighbourForest:
    trees: list[ExtraTreeRegressor]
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
        trees = [
            ExtraTreeRegressor(min_samples_leaf=LEAF_ROWS, max_features=tried, random_state=state)
            for _ in bags
        ]
        by_column = np.asfortranarray(X)
        with config_context(skip_parameter_validation=True, assume_finite=True):
            for tree, bag in zip(trees, bags, strict=True):  # Rows of weight 0 are not read.
                tree.fit(by_column, targets, bag.astype(float), check_input=False)
        leaves, total = _leaves(trees, X)
        seen = _indicator(leaves[bags.T].reshape(n_rows, -1), total).T.tocsr()
        seen.data = 1 / np.repeat(np.diff(seen.indptr), np.diff(seen.indptr))
        return cls(trees, seen, _indicator(leaves[~bags.T].reshape(n_rows, -1), total))

    def leaves(self, X: np.ndarray) -> sparse.csr_matrix:
        """(rows, leaves) for new rows, from as many trees as judge a fitted row."""
        return _indicator(_leaves(self.trees[: TREES // 2], X)[0], self.members.shape[0])

    def average(self, leaves: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
        """The mean of the fitted rows' `values` around each row that `leaves` places."""
        return leaves @ (self.members @ values)


def _leaves(trees: list[ExtraTreeRegressor], X: np.ndarray) -> tuple[np.ndarray, int]:
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in trees)])
    leaves = np.column_stack([tree.tree_.apply(X) for tree in trees])
    return leaves + starts[:-1], int(starts[-1])


def _indicator(leaves: np.ndarray, total: int) -> sparse.csr_matrix:
    n_rows, each = leaves.shape
    starts = np.arange(0, leaves.size + 1, each)
    weights = np.full(leaves.size, 1 / each)
    return sparse.csr_matrix((weights, leaves.ravel(), starts), shape=(n_rows, total))
