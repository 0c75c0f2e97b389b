"""Completing a set with the rows that look right only because the set vouches for them.

A proposer often sees just the plainest part of a planted group, since the other rows teach the
reference models their target. Left in, those would go on teaching it to the user's model.
"""

import numpy as np
from scipy import sparse

from poisonguard.detection.context import SearchContext
from poisonguard.detection.features import BLOCK_ROWS
from poisonguard.detection.proposers.patterns import PURE
from poisonguard.detection.proposers.spatial_scan import UNEXPECTED
from poisonguard.utils.blocks import blocks

STEPS = 4
VOUCHED = 0.25  # Of a row's neighbours with the set's target, the share that is in the set.
POCKET = 1 / 16  # Growth past this share of the rows is following a curve that the line misses.


def completed(context: SearchContext, rows: np.ndarray) -> np.ndarray:
    """The rows, and those with their target that lie among them and are unlikely without them."""
    forced = context.target[rows].typical()
    same = context.target.same(forced)[0]
    if same[rows].mean() < PURE or (forest := context.flexible.model.forest) is None:
        return rows
    fitted = context.flexible.fitted

    def joining(places: np.ndarray, leaves: sparse.csr_matrix) -> np.ndarray:
        own, alike = forest.average(leaves, np.c_[np.isin(fitted, rows), same[fitted]]).T
        near = places[same[places] & (own > VOUCHED * alike) & (places < len(context.data))]
        near = np.setdiff1d(near, rows)
        return near[linear.on(near).chance_of(forced)[0] < 2 * UNEXPECTED]

    for _ in range(STEPS):
        linear = context.fit_reference(rows, like=context.linear)
        more = joining(fitted, forest.unseen)
        if np.isin(fitted, rows).sum() + len(more) > POCKET * len(fitted):
            return rows
        if not len(more):
            break
        rows = np.union1d(rows, more)
    others = np.setdiff1d(context.rows[same[context.rows]], fitted)
    parts = blocks(others, 1, BLOCK_ROWS)
    found = [joining(part, forest.leaves(context.points[part].ranked)) for part in parts]
    return np.unique(np.concatenate([rows, *found]))
