"""The rule that says whether an audit passes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from poisonguard.findings import count_rows

if TYPE_CHECKING:
    from poisonguard.report.report import Report


@dataclass(frozen=True)
class Policy:
    """`max_removed` is the share of rows that may go; by default, the guard's own setting."""

    max_removed: float | None = None

    def objections(self, report: "Report") -> list[str]:
        """Why the audit does not pass, each with the next step. Empty when it does."""
        limit = report.max_removed if self.max_removed is None else self.max_removed
        flagged, held = int(report.flagged.sum()), int(report.held.sum())
        objections = []
        if held:
            objections.append(f"{count_rows(held)} held for review. Give each finding a verdict.")
        if report.trained_on_flagged:
            objections.append("The model was trained on flagged rows. Fit again with refit=True.")
        if flagged + report.over_limit > limit * report.n_rows:
            objections.append(f"More than {limit:.0%} of the rows had to go. Check the data.")
        return objections
