"""What the guard may remove: a bounded share of the rows, and never a whole class."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from poisonguard.findings import Finding

LAST_OF_CLASS = " Held, because removing it would leave a class with no rows."
OVER_LIMIT = " Held, because more than max_removed of the rows would go."


def within_limits(
    findings: Iterable[Finding],
    gone: np.ndarray,
    labels: np.ndarray | None,
    max_removed: float,
    dropped: int = 0,
) -> tuple[list[Finding], int]:
    """Hold the findings, given worst first, that cannot be flagged beside the rows already `gone`.

    Also counts the rows that were held only because of `max_removed`, which does not count
    the `dropped` ones that a person's verdict took out.
    """
    classes = np.zeros(len(gone), int) if labels is None else np.unique_inverse(labels)[1]
    left = np.bincount(classes[~gone], minlength=classes.max() + 1)
    room = int(max_removed * len(gone) + 1e-9) - int(gone.sum()) + dropped
    limited, over_limit = [], 0
    for finding in findings:
        if finding.outcome == "flagged":
            going = np.bincount(classes[finding.rows], minlength=len(left))
            if len(finding.rows) > room:
                over_limit += len(finding.rows)
                finding = replace(finding, outcome="held", reason=finding.reason + OVER_LIMIT)
            elif ((going > 0) & (going == left)).any():
                finding = replace(finding, outcome="held", reason=finding.reason + LAST_OF_CLASS)
            else:
                left, room = left - going, room - len(finding.rows)
        limited.append(finding)
    return limited, over_limit
