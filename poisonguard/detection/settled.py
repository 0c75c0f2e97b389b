"""One answer settles a kind: a question that a person answered with Keep is not asked again."""

import numpy as np
from scipy import stats

from poisonguard.detection.context import FALSE_ALARMS, SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.findings import Verdict

GROWN = 1.5  # Times its share of the rows when it was kept. A refit alone moves it by a quarter.
CHANGED = 1.0  # A difference in the errors of old and new rows, in standard deviations.


def is_settled(
    context: SearchContext, proposal: Proposal, cleared: np.ndarray, kept: tuple[Verdict, ...]
) -> bool:
    """Whether the set is one that was kept, with new rows like the old and no larger a share.

    A set that no verdict speaks of is settled if most of its rows are `cleared`.
    """
    rows, is_old = proposal.rows, cleared[proposal.rows]
    if is_old.all():
        return True
    if proposal.form != "natural":
        return False
    overlapping = (v for v in kept if 4 * np.isin(v.rows, rows).sum() > len(v.rows))
    share = max((v.share for v in overlapping if v.kind == proposal.kind), default=0.0)
    if not share:
        return bool(is_old.mean() >= 0.5) and not _differ(context, rows, is_old)
    return len(rows) <= GROWN * share * len(context.data) and not _differ(context, rows, is_old)


def _differ(context: SearchContext, rows: np.ndarray, is_old: np.ndarray) -> bool:
    """Whether the new rows miss their expected targets in another way than the old ones do."""
    errors = context.fit_reference(rows).on(rows).errors
    old, new = errors[is_old], errors[~is_old]
    gaps = np.abs(old.mean(axis=0) - new.mean(axis=0)) / (old.std(axis=0) + 1e-6)
    by_chance = stats.norm.isf(FALSE_ALARMS / 2 / len(gaps)) * np.sqrt(1 / len(old) + 1 / len(new))
    return bool(gaps.max() > max(CHANGED, by_chance))
