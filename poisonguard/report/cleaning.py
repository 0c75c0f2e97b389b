"""The predictions of the first model and of the one refitted on the cleaned rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from poisonguard.data.containers import take
from poisonguard.errors import InputError
from poisonguard.estimators.predictions import distance, output_of, predictions
from poisonguard.explain.prediction import followed
from poisonguard.utils.statistics import some

if TYPE_CHECKING:
    from poisonguard.report.report import Report

SAMPLE = 5000  # A share measured on this many rows is within about one percentage point.


@dataclass(frozen=True, eq=False)
class Cleaning:
    """One number that each model predicts for the kept rows at the positions `rows`."""

    rows: np.ndarray
    subject: str
    before: np.ndarray
    after: np.ndarray
    shifts: np.ndarray
    relabelled: float | None  # The share of predicted labels that changed, for a classifier.

    @classmethod
    def of(cls, report: "Report") -> "Cleaning":
        evidence = report.evidence
        if evidence is None:
            raise InputError("A saved report has no models to compare. Plot it before pickling.")
        first, final = evidence.first_model, evidence.final_model
        rows = some(np.flatnonzero(~report.flagged), SAMPLE, np.random.default_rng(0))
        X, output = take(evidence.data.X, rows), output_of(first)
        before, after = predictions(first, X), predictions(final, X)
        shifts = distance(before - after, output, evidence.influence.norm)
        subject, columns = followed(first, evidence.data, before)
        relabelled, each = None, (np.arange(len(rows)), columns)
        if output != "target":
            relabelled = float(np.mean(np.asarray(first.predict(X)) != final.predict(X)))
        return cls(rows, subject, before[each], after[each], shifts, relabelled)
