"""One module for each way of proposing suspects."""

from collections.abc import Callable, Iterable

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.boxes import boxes
from poisonguard.detection.proposers.confident_flips import confident_flips
from poisonguard.detection.proposers.dense_clusters import dense_clusters
from poisonguard.detection.proposers.directions import directions
from poisonguard.detection.proposers.gross_values import gross_values, influential_rows
from poisonguard.detection.proposers.label_noise import label_noise
from poisonguard.detection.proposers.sources import sources
from poisonguard.detection.proposers.spatial_scan import spatial_scan
from poisonguard.detection.proposers.text_clusters import pulling_texts, text_clusters
from poisonguard.detection.proposers.triggers import triggers
from poisonguard.detection.proposers.trimmed_regression import trimmed_regression
from poisonguard.detection.proposers.word_stocks import word_salads, word_stocks

Proposer = Callable[[SearchContext], Iterable[Proposal]]

# Gross faults go first, since they mislead the reference models about honest rows. Then the more
# specific a proposer, the earlier, so that a set gets the reason that says most about it.
PROPOSERS: tuple[Proposer, ...] = (
    gross_values,
    trimmed_regression,
    sources,
    dense_clusters,
    text_clusters,
    word_salads,
    triggers,
    word_stocks,
    pulling_texts,
    directions,
    sources,  # Again, since a planted set can hide a source's harm.
    confident_flips,
    boxes,
    label_noise,
    spatial_scan,
    influential_rows,
)
# These pick rows by how unlikely their targets are. Without those rows the reference models grow
# too sure, and a second pass would take honest ones.
SINGLE_PASS = (trimmed_regression, confident_flips, label_noise, influential_rows)
