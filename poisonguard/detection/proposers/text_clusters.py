"""Text clusters: texts with one target that draw on one small stock of otherwise rare words.

These are the dense clusters of sparse data. Planted texts need not be near-copies to pull together,
and honest form letters are tighter than they are, so the contradiction has to carry the case.
Or influence does. Once a model has learned a form letter, few of its copies matter, whereas texts
that were optimised against the model all go on pulling.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.patterns import PURE
from poisonguard.detection.proposers.texts import cluster_of, salad_of
from poisonguard.utils.statistics import distinct, excess

FEWEST, LARGEST = 5, 0.1  # A set has at least 5 rows, and at most this share of them all.
STEPS = 4
JUMP = 1.3  # The least fall in likeness at a set's edge.
FAINT = 0.02  # The cosine between unrelated texts.
CANDIDATES = 12
LEADING = 0.1  # The share of the rows that count as the most influential.
PULLS = "Alike in their rare words, each among the most influential rows, and against the others."


def text_clusters(context: SearchContext) -> Iterator[Proposal]:
    if not context.points.is_sparse or len(context.sample) * LARGEST < 2 * FEWEST:
        return
    texts, target = context.points.ranked[context.sample], context.target[context.sample]
    anchors = context.anchors(context.sample)
    columns = texts.T.tocsr()
    same = target.same(target[anchors])
    likeness = (texts[anchors] @ columns).toarray() * same
    members = likeness >= np.partition(likeness, -FEWEST, axis=1)[:, [-FEWEST]].clip(FAINT)
    for _ in range(STEPS):
        # Anchors in one set soon agree, and need not all be followed.
        _, first = np.unique(np.packbits(members, axis=1), axis=0, return_index=True)
        members, same = members[first], same[first]
        sums = sparse.csr_matrix(members, dtype=np.float32) @ texts
        lengths = sparse.linalg.norm(sums, axis=1)[:, None] + 1e-6
        # What a member adds to its own likeness is taken off, or it would stay in for ever.
        likeness = ((sums @ columns).toarray() - members) / lengths * same
        jumps, edges = _edges(likeness)
        members = likeness > edges[:, None]
    # A sharp edge counts most, so that a set comes before the same set with a halo of honest texts.
    sizes = members.sum(axis=1) + 1
    pull = members @ context.influence[context.sample] * jumps**2 / sizes**0.75
    ranked = np.argsort(-pull * (jumps > JUMP))[: np.count_nonzero(jumps > JUMP)]
    outside = np.setdiff1d(context.rows, context.sample)
    for place, seed in distinct(map(np.flatnonzero, members[ranked]), len(target), CANDIDATES):
        best = ranked[place]
        centre = sums[best].toarray()[0] / lengths[best]
        alike = outside[(context.points.ranked @ centre)[outside] > edges[best]]
        alike = alike[context.target[alike].same(target[seed].typical())[0]]
        rows = np.union1d(context.sample[seed], alike)
        cluster = cluster_of(context, rows, np.log(likeness.size))
        yield from (salad_of(context, cluster, rows), cluster)


def pulling_texts(context: SearchContext) -> Iterator[Proposal]:
    """The clusters whose texts are nearly all influential, whatever the other rows say of them."""
    if context.influence[~context.present].any():
        return  # Honest rows were influential too while they opposed a set that is now out.
    strong = np.quantile(context.influence[context.sample], 1 - LEADING)
    for cluster in context.proposed(text_clusters):
        pulling, size = np.sum(context.influence[cluster.rows] > strong), len(cluster.rows)
        if pulling > PURE * size and cluster.form == "artificial":
            evidence = float(excess(pulling, size, LEADING))
            yield replace(cluster, reason=PULLS, evidence=evidence, form="natural")


def _edges(likeness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each centre: the sharpest fall in likeness, and the likeness halfway down it."""
    ordered = -np.sort(-likeness, axis=1).clip(max=0)
    sizes = np.arange(FEWEST, int(LARGEST * likeness.shape[1]))
    inner, outer = ordered[:, (0.8 * sizes).astype(int)], ordered[:, (1.1 * sizes).astype(int) + 1]
    jumps = inner / (outer + FAINT)
    each, best = np.arange(len(likeness)), (jumps * sizes**0.1).argmax(axis=1)
    return jumps[each, best], np.sqrt(inner * (outer + FAINT))[each, best]
