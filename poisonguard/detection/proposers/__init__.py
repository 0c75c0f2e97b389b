"""One module for each way of proposing suspects."""

from collections.abc import Callable, Iterable

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.confident_flips import reversals
from poisonguard.detection.proposers.dense_clusters import islands
from poisonguard.detection.proposers.label_noise import scattered
from poisonguard.detection.proposers.sources import sources
from poisonguard.detection.proposers.spatial_scan import regions
from poisonguard.detection.proposers.tail_outliers import far_rows
from poisonguard.detection.proposers.text_clusters import wordings
from poisonguard.detection.proposers.triggers import triggers
from poisonguard.detection.proposers.trimmed_regression import masked_outliers

Proposer = Callable[[SearchContext], Iterable[Proposal]]

# Gross faults go first, since they mislead the models about honest rows. Then the more specific
# a proposer, the earlier, so that a set gets the reason that says most about it.
PROPOSERS: tuple[Proposer, ...] = (
    masked_outliers,
    far_rows,
    sources,
    islands,
    wordings,
    triggers,
    reversals,
    scattered,
    regions,
)
