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
from poisonguard.utils.statistics import distinct, excess

FEWEST, LARGEST = 5, 0.1  # A set has at least 5 rows, and at most this share of them all.
STEPS = 4
JUMP = 1.3  # The least fall in likeness at a set's edge.
FAINT = 0.02  # The cosine between unrelated texts.
CANDIDATES = 12
LEADING = 0.1  # The share of the rows that count as influential.
REASON = "Alike in their rare words, with one target that the rest of the data contradicts."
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
    pull = members @ context.influence[context.sample] * jumps / np.sqrt(members.sum(axis=1) + 1)
    ranked = np.argsort(-pull * (jumps > JUMP))[: np.count_nonzero(jumps > JUMP)]
    strong = np.quantile(context.influence[context.sample], 1 - LEADING)
    outside = np.setdiff1d(context.rows, context.sample)
    for place, seed in distinct(map(np.flatnonzero, members[ranked]), len(target), CANDIDATES):
        best = ranked[place]
        centre = sums[best].toarray()[0] / lengths[best]
        alike = outside[(context.points.ranked @ centre)[outside] > edges[best]]
        alike = alike[context.target[alike].same(target[seed].typical())[0]]
        rows = np.union1d(context.sample[seed], alike)
        where, choices = _words(context, centre), np.log(likeness.size)
        proposal = Proposal(rows, "cluster", REASON, choices, form="artificial", where=where)
        yield proposal
        pulling = np.sum(context.influence[rows] > strong)
        if pulling > PURE * len(rows):
            evidence = float(excess(pulling, len(rows), LEADING))
            yield replace(proposal, reason=PULLS, evidence=evidence, pulls=True)


def _words(context: SearchContext, centre: np.ndarray) -> str:
    """The three words that weigh most in a set, where the features have names."""
    names = context.space.encoder.names
    if names is None:
        return ""
    return "words such as " + ", ".join(names[np.argsort(-centre, kind="stable")[:3]])


def _edges(likeness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each centre: the sharpest fall in likeness, and the likeness halfway down it."""
    ordered = -np.sort(-likeness, axis=1).clip(max=0)
    sizes = np.arange(FEWEST, int(LARGEST * likeness.shape[1]))
    inner, outer = ordered[:, (0.8 * sizes).astype(int)], ordered[:, (1.1 * sizes).astype(int) + 1]
    jumps = inner / (outer + FAINT)
    each, best = np.arange(len(likeness)), (jumps * sizes**0.1).argmax(axis=1)
    return jumps[each, best], np.sqrt(inner * (outer + FAINT))[each, best]
