"""What a set of alike texts is: a keyword's, a cluster, or a word salad.

An attacker who has optimised word counts against a model rounds them to texts at random, as in
arXiv 1811.00741. No reference model need contradict such a word salad. But people write in bursts,
so honest texts that differ in their words differ far more in length than random draws do. A form
with slots to fill is as even in length, but a model soon learns it, and then its texts have little
influence.
"""

from dataclasses import replace

import numpy as np

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.patterns import PURE
from poisonguard.utils.statistics import excess

# Texts are artificial if two of them share this many more words than usual, from a stock of this
# many. Those that are alike in less may be an honest kind, such as "how many" questions.
PHRASE, STOCK = 5, 10
SPREAD = 2.0  # Standard deviations by which a drawn text's length may miss the usual one.
VARYING = 10.0  # The least variance of a drawn length. Where fewer words vary, it shows nothing.
NARROW = 0.25  # Lengths that a larger share of the class has show no more than a limit or a topic.
LEADING = 1 / 3  # The share of the rows that count as influential.
CLUSTER = "Alike in their rare words, with one target that the rest of the data contradicts."
TRIGGER = "One target and one pattern in {}, like a backdoor trigger."
SALAD = "Influential texts with one target, whose words seem drawn at random from one list."


def cluster_of(context: SearchContext, rows: np.ndarray, choices: float) -> Proposal:
    """Alike texts as a suspect, named by their three weightiest words if features have names."""
    texts, names, where = context.points.ranked[rows], context.space.encoder.names, ""
    if names is not None:
        weightiest = np.argsort(-np.asarray(texts.sum(axis=0))[0], kind="stable")[:3]
        where = "words such as " + ", ".join(names[weightiest])
    if are_alike(context, rows):
        return Proposal(rows, "cluster", CLUSTER, choices, form="artificial", where=where)
    # A trigger is a word that nearly all have, in texts that are mostly other words.
    shares = texts.getnnz(axis=0) / len(rows)
    if shares.max() < PURE or 2 * shares @ shares > shares.sum():
        return Proposal(rows, "cluster", CLUSTER, choices, where=where)
    return Proposal(rows, "trigger", TRIGGER.format("the text"), choices, where=where)


def are_alike(context: SearchContext, rows: np.ndarray) -> bool:
    """Whether the texts have too many words in common for an honest keyword or class."""
    shares = context.points.scaled[rows].getnnz(axis=0) / len(rows)
    shared = np.square(np.maximum(shares - context.once(_usual_shares), 0))
    is_rich = shared.sum() >= PHRASE and shared.sum() ** 2 >= STOCK * (shared @ shared)
    return bool(is_rich and not _is_its_class(context, rows))


def salad_of(context: SearchContext, cluster: Proposal, picked: np.ndarray) -> Proposal:
    """The cluster as a word salad. The evidence is in the rows `picked` by words alone."""
    rows = without_copies(context, picked)
    pulls = 2 * context.once(influential)[cluster.rows].sum() > len(cluster.rows)
    counts = pulls and len(rows) >= FEWEST and not _is_its_class(context, cluster.rows)
    evidence = _evenness(context, rows) if counts else 0.0
    return replace(cluster, kind="cluster", reason=SALAD, evidence=evidence, form="optimised")


def influential(context: SearchContext) -> np.ndarray:
    return context.influence > np.quantile(context.influence[context.sample], 1 - LEADING)


def without_copies(context: SearchContext, rows: np.ndarray) -> np.ndarray:
    """One row for each set of words. Copies are of one length for a plainer reason."""
    words = context.points.scaled[rows] != 0
    prints = words @ context.rng().random(words.shape[1])
    return rows[np.sort(np.unique(prints, return_index=True)[1])]


def _usual_shares(context: SearchContext) -> np.ndarray:
    return context.sample_points.scaled.getnnz(axis=0) / len(context.sample)


def _peers(context: SearchContext, among: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return among[context.target[among].same(context.target[rows].typical())[0]]


def _is_its_class(context: SearchContext, rows: np.ndarray) -> bool:
    """Whether so many of a class's texts are alike that this may be what the class is about."""
    return len(rows) > LARGEST * len(_peers(context, context.rows, rows))


def _evenness(context: SearchContext, rows: np.ndarray) -> float:
    """The log likelihood ratio that the texts' lengths crowd, if as closely as drawn ones do."""
    texts = context.points.scaled
    lengths, shares = texts.getnnz(axis=1), texts[rows].getnnz(axis=0) / len(rows)
    gaps = np.abs(lengths - np.median(lengths[rows]))
    width = np.quantile(gaps[rows], PURE, method="higher")
    usual = np.mean(gaps[_peers(context, context.sample, rows)] <= width)
    if shares @ (1 - shares) < max(VARYING, (width / SPREAD) ** 2) or usual > NARROW:
        return 0.0
    return float(excess(np.sum(gaps[rows] <= width), len(rows), usual))
