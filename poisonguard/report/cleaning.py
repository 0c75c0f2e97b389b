"""The predictions of the first model and of the one refitted on the cleaned rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from poisonguard.containers import take
from poisonguard.explain.features import some
from poisonguard.predictions import distance, output_of, predictions
from poisonguard.report.wording import plain

if TYPE_CHECKING:
    from poisonguard.report.report import Evidence

SAMPLE = 5000  # A share measured on this many rows is within about one percentage point.


@dataclass(frozen=True, eq=False)
class Cleaning:
    """One number that each model predicts for the training rows at the positions `rows`."""

    rows: np.ndarray
    subject: str
    before: np.ndarray
    after: np.ndarray
    shifts: np.ndarray
    relabelled: float | None  # The share of predicted labels that changed, for a classifier.

    @classmethod
    def of(cls, evidence: "Evidence") -> "Cleaning":
        first, final = evidence.first_model, evidence.final_model
        rows = some(evidence.fitted_rows, SAMPLE, np.random.default_rng(0))
        X, output = take(evidence.data.X, rows), output_of(first)
        before, after = predictions(first, X), predictions(final, X)
        shifts = distance(before - after, output, evidence.influence.norm)
        if output == "target":
            subject = f"Predicted {plain(evidence.data.target_names[0])}"
            return cls(rows, subject, before[:, 0], after[:, 0], shifts, None)
        changed = np.asarray(first.predict(X)) != np.asarray(final.predict(X))
        what = {"probability": "Probability of", "decision": "Score for", "label": "Vote for"}
        if before.shape[1] > 2:
            subject, at = "the class first predicted", before.argmax(axis=1)
        else:
            subject, at = plain(first.classes_[-1]), np.full(len(rows), -1)
        each = np.arange(len(rows)), at
        subject = f"{what[output]} {subject}"
        return cls(rows, subject, before[each], after[each], shifts, float(changed.mean()))
