"""Word stocks: influential texts with one target and of about one length, from one list of words.

Texts that were drawn from a long list share few words pair by pair, so no text is near another.
A set is found as one component of a mixture of multinomials.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from poisonguard.detection.context import FEWEST, SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.texts import (
    SPREAD,
    cluster_of,
    influential,
    salad_of,
    without_copies,
)
from poisonguard.utils.statistics import distinct

GROWTH = (5, 10, 20)  # Sizes that a seed is made to pass, or it would settle on its first texts.
STEPS, CANDIDATES = 3, 4
PRIOR = 10.0  # For each word of a stock, this many at the usual rates are added to smooth it.
# Shares of a typical member's score: halfway to an unrelated text's, and less for a text that is
# of the set's length too.
SURE, LIKELY = 1 / 2, 1 / 3


@dataclass(frozen=True)
class Texts:
    """Rows by the words that they hold. Sets of them are (sets, texts) masks."""

    rows: np.ndarray
    words: sparse.csr_matrix

    @classmethod
    def of(cls, context: SearchContext, rows: np.ndarray) -> "Texts":
        return cls(rows, (context.points.scaled[rows] != 0).astype(np.float32))

    @cached_property
    def by_word(self) -> sparse.csr_matrix:
        return self.words.T.tocsr()

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.words.getnnz(axis=1).astype(np.float32)

    def as_long_as(self, lengths: np.ndarray) -> np.ndarray:
        """For each length, the texts that could have been drawn with that length in mind."""
        return np.abs(self.lengths - lengths[:, None]) <= SPREAD * np.sqrt(lengths[:, None])

    def scores(self, sets: np.ndarray, others: "Texts | None" = None) -> np.ndarray:
        """Each text's log likelihood ratio for each set's word rates, over the usual ones.

        A member is scored without itself. `others` are scored in place of these texts.
        """
        counts = sparse.csr_matrix(sets, dtype=np.float32) @ self.words
        kinds = counts.getnnz(axis=1)
        prior = PRIOR * kinds + 1
        rates = np.diff(self.by_word.indptr) / max(1, self.words.nnz)
        expected = np.repeat(prior, kinds) * rates[counts.indices]
        unseen = np.log1p(sets @ self.lengths / prior, dtype=np.float32)[:, None]

        def of(texts: Texts, less: int) -> np.ndarray:
            weights = counts.copy()
            weights.data = np.log1p((counts.data - less) / expected, dtype=np.float32)
            return (weights @ texts.by_word).toarray() - unseen * texts.lengths

        return of(others, 0) if others else np.where(sets, of(self, 1), of(self, 0))


Found = tuple[Proposal, np.ndarray]  # A set, and the rows of any length that its words alone pick.


def word_salads(context: SearchContext) -> Iterator[Proposal]:
    """The sets as they are judged by their lengths."""
    return (salad_of(context, *found) for found in context.once(_stocks))


def word_stocks(context: SearchContext) -> Iterator[Proposal]:
    """The same sets, as they are judged by the other rows."""
    return (cluster for cluster, _ in context.once(_stocks) if cluster.form == "artificial")


def _stocks(context: SearchContext) -> list[Found]:
    if not context.points.is_sparse:
        return []
    levels, anchors = context.target.levels, context.suspects[context.anchors(context.suspects)]
    anchors = anchors[context.once(influential)[anchors]]
    sample = without_copies(context, context.suspects)
    found: list[Found] = []
    for level in np.flatnonzero(np.bincount(levels[sample]) > 2 * GROWTH[-1]):
        texts = Texts.of(context, sample[levels[sample] == level])
        found += _settled(context, texts, _grown(context, texts, anchors[levels[anchors] == level]))
    return found


def _grown(context: SearchContext, texts: Texts, anchors: np.ndarray) -> np.ndarray:
    """A set around each anchor. It grows among texts of its length, or it would find a topic."""
    bands = texts.as_long_as(context.points.scaled[anchors].getnnz(axis=1))
    telling = bands.mean(axis=1) < 0.5
    anchors, bands = anchors[telling], bands[telling]
    scores = (context.points.ranked[anchors] @ context.points.ranked[texts.rows].T).toarray()
    for size in GROWTH:
        scores[~bands] = -np.inf
        scores = texts.scores(bands & (scores >= np.partition(scores, -size, axis=1)[:, [-size]]))
    return bands & (scores > SURE * _typical(scores * bands))


def _settled(context: SearchContext, texts: Texts, sets: np.ndarray) -> Iterator[Found]:
    """The sets that pull hardest, once their members have settled."""
    for _ in range(STEPS):
        stocks = sets[np.unique(np.packbits(sets, axis=1), axis=0, return_index=True)[1]]
        stocks = stocks[stocks.sum(axis=1) >= FEWEST]
        lengths = stocks @ texts.lengths / stocks.sum(axis=1)
        bands, scores = texts.as_long_as(lengths), texts.scores(stocks)
        typical = _typical(scores * bands)
        sets = bands & (scores > LIKELY * typical)
    strong = (sets & context.once(influential)[texts.rows]).sum(axis=1)
    pull = strong * typical[:, 0] * (2 * strong > sets.sum(axis=1))
    ranked, levels = np.argsort(-pull)[: np.count_nonzero(pull)], context.target.levels
    for place, own in distinct(map(np.flatnonzero, sets[ranked]), len(texts.rows), CANDIDATES):
        best = ranked[place]
        rest = np.setdiff1d(context.rows[levels[context.rows] == levels[texts.rows[0]]], texts.rows)
        others = Texts.of(context, rest)
        alike = texts.scores(stocks[[best]], others) > LIKELY * typical[best]
        rows = np.union1d(texts.rows[own], rest[(alike & others.as_long_as(lengths[[best]]))[0]])
        cluster = cluster_of(context, rows, 2 * np.log(len(texts.rows)))
        yield cluster, texts.rows[scores[best] > SURE * typical[best]]


def _typical(scores: np.ndarray) -> np.ndarray:
    """(sets, 1): a member's usual score, as the self-weighted mean of the positive ones."""
    scores = np.maximum(scores, 0)
    return (np.square(scores).sum(axis=1) / (scores.sum(axis=1) + 1e-9))[:, None]
