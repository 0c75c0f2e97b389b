"""The findings of one fit, and the rows and models behind them."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from poisonguard.findings import Finding, Verdict, count_rows, mask
from poisonguard.report.policy import Policy

if TYPE_CHECKING:  # The gate reads reports, and need not wait for scikit-learn.
    from poisonguard.data.dataset import Dataset
    from poisonguard.estimators.predictions import Output
    from poisonguard.explain.analysis import Influence


@dataclass(frozen=True, eq=False)
class Evidence:
    """The training rows and what was computed from them. It stays in memory and is never saved."""

    data: "Dataset"
    fitted_rows: np.ndarray  # Positions of the rows in the first fit, which `influence` covers.
    influence: "Influence"
    first_model: Any
    final_model: Any
    X_deploy: Any = None
    removals: dict[Finding, str] = field(default_factory=dict)  # Kept by `with_and_without`.

    @classmethod
    def of_rows(cls, data: "Dataset") -> "Evidence":
        """The rows alone, where no model of them is at hand."""
        return cls(data, np.empty(0, dtype=int), cast("Influence", None), None, None)


@dataclass(frozen=True, eq=False)
class Report:
    """The findings of one fit, worst first. Row numbers are positions in the X that was given."""

    findings: tuple[Finding, ...]
    influence: np.ndarray
    output: "Output"
    engine: str
    estimator: str
    threshold: float | None  # None for "auto".
    max_removed: float
    digest: str
    trained_on_flagged: bool = False
    over_limit: int = 0  # Rows held only because flagging them would pass `max_removed`.
    shift: float = 0.0  # How far the refit on the cleaned rows moved the predictions.
    refits: int = 0
    schema_checked: bool = False
    n_trusted: int = 0
    verdicts: tuple[Verdict, ...] = ()
    approved_model: str | None = None
    new_rows: np.ndarray | None = None  # Positions of rows not in the approved model's data.
    inherits: tuple[str, ...] = ()  # Earlier audits whose flagged rows may yet come back.
    evidence: Evidence | None = field(default=None, repr=False)
    batch: bool = False  # Of `check_batch`: new rows alone, on which no model was trained.
    log_rows: bool = True  # Whether its text, its page and its pickle may hold values of rows.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.shareable()) | {"evidence": None}

    def shareable(self) -> "Report":
        """The report itself, or with `log_rows=False` a copy whose findings name no value."""
        if self.log_rows:
            return self
        findings = tuple(replace(each, where="") if each.where else each for each in self.findings)
        return replace(self, findings=findings)

    @property
    def n_rows(self) -> int:
        return len(self.influence)

    @property
    def flagged(self) -> np.ndarray:
        return mask((f for f in self.findings if f.outcome == "flagged"), self.n_rows)

    @property
    def held(self) -> np.ndarray:
        return mask((f for f in self.findings if f.outcome == "held"), self.n_rows)

    @property
    def reasons(self) -> list[str]:
        """Why the default policy blocks the model, each with the next step. Empty if it passes."""
        if self.batch:
            count = count_rows(int((self.flagged | self.held).sum()))
            return [f"Keep the {count} flagged or held out of training."] * bool(self.findings)
        return Policy().objections(self)

    @property
    def passed(self) -> bool:
        return not self.reasons

    def describe(self, finding: Finding) -> str:
        """The finding's rows as a rule in the user's own columns."""
        from poisonguard.explain.description import describe

        return (
            finding.where if self.evidence is None else describe(self.evidence.data, finding.rows)
        )

    def to_html(self, rows: bool | None = None, logged_as: tuple[str, str] | None = None) -> str:
        """The report as one self-contained page.

        Parameters
        ----------
        rows : bool, optional
            Whether the page may hold values, labels and sources. By default, the guard's
            `log_rows`.
        logged_as : (str, str), optional
            The ids of the run and the audit, for the review commands that the page writes.

        Returns
        -------
        str
            HTML that fetches nothing.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> from poisonguard import PoisonGuard
        >>> report = PoisonGuard(Ridge()).fit(*load_diabetes(return_X_y=True)).report_
        >>> "nothing flagged in 442 rows" in report.to_html(rows=False)
        True
        """
        from poisonguard.report.html.page import render

        return render(self, self.log_rows if rows is None else rows, logged_as)

    def _repr_html_(self) -> str:
        from poisonguard.report.html.page import notebook

        return notebook(self)

    def __str__(self) -> str:
        from poisonguard.report.summary import text

        return text(self.shareable())
