"""The findings of an audit: those that are carried over, then on the new rows, then on all."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom
from sklearn.base import is_classifier

from poisonguard.audit.batch import on_new_rows
from poisonguard.audit.history import History, among
from poisonguard.audit.settings import Settings
from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.detection import above_threshold, find_poison
from poisonguard.detection.limits import within_limits
from poisonguard.errors import RefitError
from poisonguard.estimators.fitting import refit, spare, tolerant, trials_are_exact
from poisonguard.estimators.predictions import distance, output_of, predictions
from poisonguard.findings import Finding, Outcome, mask
from poisonguard.utils.statistics import some

SHIFT_ROWS = 20_000  # A mean over this many rows is within about 1% of the mean over all.
GROWN = 0.05  # The chance below which a set's share of new rows says that it has grown.
MOST_MEASURED = 6  # Findings on new rows whose shift is measured, at one refit each.


@dataclass(eq=False)
class Inquiry:
    """`first` is fitted on the rows under the mask `valid`. Positions count all of `data`."""

    estimator: Any
    data: Dataset
    valid: np.ndarray
    first: Any
    settings: Settings
    history: History
    trusted: Dataset | None
    refits: int = 0
    _last: tuple[np.ndarray, Any] | None = None  # The last refit, and its rows.
    _earlier: np.ndarray | None = None  # The rows in findings on the approved rows alone.

    def __post_init__(self) -> None:
        self.kept = self.history.kept(len(self.data))
        self.approved = self.history.approved(len(self.data))

    @property
    def n_trusted(self) -> int:
        """The rows that this audit takes for right, or for passed."""
        elsewhere = len(self.trusted or ()) + len(self.history.absent or ())
        return elsewhere + int(np.sum(self.approved & self.valid))

    def findings(self, influence: np.ndarray) -> list[Finding]:
        """The findings, clearest first. No row is in two of them."""
        carried = among(self.history.carried, self.valid & ~self.kept)
        flagged = _with_outcome("flagged", carried)
        if self.settings.threshold is None:
            found = self._found(self.valid & ~self._mask(flagged), influence)
        else:
            cleared = ~self.valid | self.kept | self.approved
            found = above_threshold(influence, cleared, self.settings.threshold)
        flagged += _with_outcome("flagged", found)
        held = _with_outcome("held", [*found, *carried])
        return among([*flagged, *held], self.valid)

    def shift(self, model: Any) -> float:
        """How far this model's predictions are from the first one's, on average."""
        rng = np.random.default_rng(self.settings.seed)
        X = take(self.data.X, some(np.flatnonzero(self.valid), SHIFT_ROWS, rng))
        change = predictions(self.first, spare(X, self.first)) - predictions(model, X)
        return float(distance(change, output_of(self.first), self.settings.norm).mean())

    def fitted_on(self, rows: np.ndarray) -> Any | None:
        """The user's model on the rows under this mask, if the inquiry has made that fit."""
        if self._last is None or not np.array_equal(rows, self._last[0]):
            return None
        return self._last[1] if trials_are_exact(self.estimator, self.data) else None

    def _found(self, left: np.ndarray, influence: np.ndarray) -> list[Finding]:
        batch = self._on_new_rows(left)
        flagged, held = _with_outcome("flagged", batch), _with_outcome("held", batch)
        left = left & ~self._mask(flagged)
        searched = self._search(left | self._must_stay(left), influence)
        removed = self._mask(_with_outcome("flagged", searched))
        if held and np.any(removed & ~self.approved):  # Those rows may have raised the question.
            held = self._on_new_rows(left & ~removed)
        asked = self._mask(held)
        searched = [
            finding
            for finding in searched
            if finding.outcome == "flagged"
            or not (asked[finding.rows].mean() > 0.5 or self._passed_before(finding, influence))
        ]
        return [*flagged, *held, *searched]

    def _on_new_rows(self, left: np.ndarray) -> list[Finding]:
        found = on_new_rows(
            self.first, self.data, left, self.history, self.trusted, self.settings.seed
        )
        return [*map(self._measured, found[:MOST_MEASURED]), *found[MOST_MEASURED:]]

    def _search(self, left: np.ndarray, influence: np.ndarray) -> list[Finding]:
        """Search the rows under the mask as a first fit would. Approval is no amnesty."""
        rows = np.flatnonzero(left)
        kept = (verdict for verdict in self.history.verdicts if verdict.keep)
        found, refits, cleaned = find_poison(
            self._fitted(left),
            self.data.take(left),
            influence[rows],
            self.kept[rows],
            self.trusted,
            kept=tuple(replace(v, rows=np.flatnonzero(np.isin(rows, v.rows))) for v in kept),
            norm=self.settings.norm,
            seed=self.settings.seed,
            verbose=self.settings.verbose,
        )
        self.refits += refits
        if cleaned is not None:
            self._last = np.isin(np.arange(len(left)), rows[cleaned[0]], kind="table"), cleaned[1]
        return [replace(finding, rows=rows[finding.rows]) for finding in found]

    def _passed_before(self, finding: Finding, influence: np.ndarray) -> bool:
        """Whether the approved rows alone raised this question, which has not grown since.

        An approved model comes with the answers that were given. A mask only implies them, so it
        does not settle a question about a source, which may be feeding poison at a steady rate.
        """
        about = () if self.data.provenance is None else self.data.provenance.columns
        if self.settings.approved_model is not None or set(finding.columns) & set(about):
            return False
        old = self.approved[finding.rows]
        if not old.any():
            return False
        if binom.cdf(old.sum(), len(old), self.approved[self.valid].mean()) < GROWN:
            return False
        if finding.kind == "scattered" and self.data.provenance is None:
            return True  # Only a rise tells such flips from an honest floor of unlikely answers.
        if self._earlier is None:
            try:
                self._earlier = self._mask(self._search(self.valid & self.approved, influence))
            except RefitError:
                return False
        return bool(self._earlier[finding.rows[old]].mean() > 1 / 3)

    def _must_stay(self, left: np.ndarray) -> np.ndarray:
        """The rows that are not left, if a whole class would go with them. Otherwise none."""
        labels = self.data.y if is_classifier(self.estimator) and self.data.y.ndim == 1 else None
        going = Finding(np.flatnonzero(self.valid & ~left), "", "flagged", "")
        limited, _ = within_limits([going], ~self.valid, labels, 1.0)
        return self._mask(_with_outcome("held", limited))

    def _measured(self, finding: Finding) -> Finding:
        left = self.valid & ~self._mask([finding])
        if self._must_stay(left).any():
            return finding
        try:
            return replace(finding, shift=self.shift(self._fitted(left)))
        except RefitError:  # Too few rows are left. The finding stands without a shift.
            return finding

    def _fitted(self, left: np.ndarray) -> Any:
        """The model on the rows under the mask."""
        if np.array_equal(left, self.valid):
            return self.first
        if self._last is None or not np.array_equal(left, self._last[0]):
            self._last = left, refit(tolerant(self.estimator), self.data, left)
            self.refits += 1
        return self._last[1]

    def _mask(self, findings: Iterable[Finding]) -> np.ndarray:
        return mask(findings, len(self.data))


def _with_outcome(outcome: Outcome, findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.outcome == outcome]
