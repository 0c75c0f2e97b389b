"""What an audit says about rows, and what a person answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Outcome = Literal["flagged", "held"]
Output = Literal["probability", "decision", "label", "target"]  # What a shift is measured on.


@dataclass(frozen=True, eq=False)
class Finding:
    """One row or one set. No row is in two findings of an audit.

    `reason` names columns and counts but never a cell's value, so it is safe to log where row
    values are not. `where` holds the values that pick the rows out, such as "supplier = acme".
    `shift` is how far removing the rows moves the predictions on average, in the prediction's
    units; it is None for rows that no model was fitted on.
    """

    rows: np.ndarray
    kind: str
    outcome: Outcome
    reason: str
    shift: float | None = None
    columns: tuple[str, ...] = ()
    where: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}" if self.where else self.reason


@dataclass(frozen=True, eq=False)
class Verdict:
    """A person's answer on some rows, given at an ISO 8601 `time` on the audit in `run_id`.

    `kind` is that of the finding that was answered, if there was one, and `share` is the part of
    that audit's rows that the finding covered. They tell whether the same question has grown.
    """

    rows: np.ndarray
    keep: bool
    author: str
    time: str
    run_id: str
    kind: str = ""
    share: float = 0.0


def mask(parts: Iterable[Finding | Verdict], n_rows: int) -> np.ndarray:
    """True at every row that one of the findings or verdicts covers."""
    covered = np.zeros(n_rows, dtype=bool)
    covered[np.concatenate([np.empty(0, dtype=int), *(part.rows for part in parts)])] = True
    return covered


def count_rows(count: int) -> str:
    """
    >>> count_rows(1), count_rows(1200)
    ('1 row', '1,200 rows')
    """
    return f"{count:,} row{'s' * (count != 1)}"
