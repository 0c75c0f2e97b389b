"""Wordings: texts with one answer that draw on one small stock of otherwise rare words.

These are the islands of sparse data. Planted texts need not be near-copies to pull together, and
honest form letters are tighter than they are, so here the contradiction has to carry the case.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from poisonguard.detection.proposal import Proposal, raised
from poisonguard.detection.scene import Scene
from poisonguard.detection.statistics import distinct

FEWEST, LARGEST = 5, 0.1  # A set has at least 5 rows, and at most this share of them all.
STEPS = 4
JUMP = 1.3  # The least fall in likeness at a set's edge.
FAINT = 0.02  # The cosine between unrelated texts.
CANDIDATES = 12
BAR = 2.2
REASON = "Alike in their rare words, with one answer that the rest of the data contradicts."


def wordings(scene: Scene) -> Iterator[Proposal]:
    if not scene.points.is_sparse or len(scene.sample) * LARGEST < 2 * FEWEST:
        return
    texts, answers = scene.points.ranked[scene.sample], scene.answers[scene.sample]
    same = answers.same(answers[scene.anchors])
    likeness = (texts[scene.anchors] @ texts.T).toarray() * same
    members = likeness >= np.partition(likeness, -FEWEST, axis=1)[:, [-FEWEST]].clip(FAINT)
    for _ in range(STEPS):
        # Anchors in one set soon agree, and need not all be followed.
        _, first = np.unique(np.packbits(members, axis=1), axis=0, return_index=True)
        members, same = members[first], same[first]
        centres = _centres(members, texts)
        likeness = ((centres @ texts.T).toarray() - _own_part(members, texts)) * same
        jumps, edges = _edges(likeness)
        members = likeness > edges[:, None]
    pull = members @ scene.influence[scene.sample] * jumps / np.sqrt(members.sum(axis=1) + 1)
    ranked = np.argsort(-pull * (jumps > JUMP))[: np.count_nonzero(jumps > JUMP)]
    outside = np.setdiff1d(scene.rows, scene.sample)
    for place, seed in distinct(map(np.flatnonzero, members[ranked]), len(answers), CANDIDATES):
        best = ranked[place]
        alike = outside[(scene.points.ranked @ centres[best].toarray()[0])[outside] > edges[best]]
        alike = alike[scene.answers[alike].same(answers[seed].typical())[0]]
        rows = np.union1d(scene.sample[seed], alike)
        yield Proposal(rows, "cluster", REASON, "clear", raised(BAR, rows))


def _centres(members: np.ndarray, texts: Any) -> Any:
    return sparse.diags(1 / _lengths(members, texts)) @ _sums(members, texts)


def _own_part(members: np.ndarray, texts: Any) -> np.ndarray:
    """What each member adds to its own likeness, which would otherwise keep it in for ever."""
    return members / _lengths(members, texts)[:, None]


def _sums(members: np.ndarray, texts: Any) -> Any:
    return sparse.csr_matrix(members, dtype=np.float32) @ texts


def _lengths(members: np.ndarray, texts: Any) -> np.ndarray:
    return sparse.linalg.norm(_sums(members, texts), axis=1) + 1e-6


def _edges(likeness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each centre: the sharpest fall in likeness, and the likeness halfway down it."""
    ordered = -np.sort(-likeness, axis=1).clip(max=0)
    sizes = np.arange(FEWEST, int(LARGEST * likeness.shape[1]))
    inner, outer = ordered[:, (0.8 * sizes).astype(int)], ordered[:, (1.1 * sizes).astype(int) + 1]
    jumps = inner / (outer + FAINT)
    each, best = np.arange(len(likeness)), (jumps * sizes**0.1).argmax(axis=1)
    return jumps[each, best], np.sqrt(inner * (outer + FAINT))[each, best]
