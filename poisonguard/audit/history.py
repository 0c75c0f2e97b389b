"""What earlier audits and people have decided about the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import Finding, Verdict, count_rows, mask


@dataclass(frozen=True, eq=False)
class History:
    """What earlier audits say about the rows of this fit."""

    verdicts: tuple[Verdict, ...] = ()
    new_rows: np.ndarray | None = None  # Positions of the rows that no audit has passed.
    seen: np.ndarray | None = None  # Those of them that only a numeric threshold took out.
    absent: Dataset | None = None  # Approved rows that this fit lacks, in the container of X.
    carried: tuple[Finding, ...] = ()  # Flagged for the approved model, or held since.
    inherits: tuple[str, ...] = ()  # Audits with flagged rows that this fit lacks, as RUN/AUDIT.

    @classmethod
    def of(cls, approved: Any, n_rows: int) -> "History":
        """The history that the `approved` mask of a fit tells, if it was given one."""
        if approved is None:
            return cls()
        marks = np.asarray(approved)
        if marks.dtype != bool or marks.shape != (n_rows,):
            raise InputError(
                f"approved must be a mask with True or False for each of the {count_rows(n_rows)}, "
                f"but it holds {marks.dtype} values of shape {marks.shape}."
            )
        return cls(new_rows=np.flatnonzero(~marks))

    def with_verdicts(self, more: tuple[Verdict, ...]) -> "History":
        """The history with these verdicts too. Where two cover a row, the later one stands."""
        standing, decided = [], np.empty(0, dtype=int)
        for verdict in sorted((*self.verdicts, *more), key=lambda each: each.time)[::-1]:
            if len(rows := np.setdiff1d(verdict.rows, decided)):
                standing.append(replace(verdict, rows=rows))
                decided = np.r_[decided, rows]
        return replace(self, verdicts=tuple(standing[::-1]))

    def kept(self, n_rows: int) -> np.ndarray:
        """True at the rows that a person has kept."""
        return mask((verdict for verdict in self.verdicts if verdict.keep), n_rows)

    def approved(self, n_rows: int) -> np.ndarray:
        """True at the rows that an earlier audit passed."""
        approved = np.full(n_rows, self.new_rows is not None)
        approved[[] if self.new_rows is None else self.new_rows] = False
        return approved

    def dropped(self, rejected: np.ndarray) -> list[Finding]:
        """A finding on the rows with a Drop, but for those that the schema has `rejected`."""
        drops = (verdict for verdict in self.verdicts if not verdict.keep)
        rows = np.flatnonzero(mask(drops, len(rejected)) & ~rejected)
        reason = f"{count_rows(len(rows))} dropped by an earlier verdict."
        return [Finding(rows, "verdict", "flagged", reason)] if len(rows) else []


def among(findings: Iterable[Finding], free: np.ndarray) -> list[Finding]:
    """The findings on the rows under the mask `free`, with each row in only the first."""
    free, left = free.copy(), []
    for finding in findings:
        if len(rows := finding.rows[free[finding.rows]]):
            free[rows] = False
            left.append(replace(finding, rows=rows))
    return left
