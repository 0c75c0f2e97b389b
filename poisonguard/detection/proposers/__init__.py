"""One module for each way of proposing suspects."""

from collections.abc import Callable, Iterable

from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers.far import far_rows
from poisonguard.detection.proposers.islands import islands
from poisonguard.detection.proposers.masked import masked_outliers
from poisonguard.detection.proposers.regions import regions
from poisonguard.detection.proposers.reversals import reversals
from poisonguard.detection.proposers.scattered import scattered
from poisonguard.detection.proposers.sources import sources
from poisonguard.detection.proposers.triggers import triggers
from poisonguard.detection.proposers.wordings import wordings
from poisonguard.detection.scene import Scene

Proposer = Callable[[Scene], Iterable[Proposal]]

# Gross faults go first, since they mislead the witnesses about honest rows. Then the more specific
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
