"""What the model says about a finding's rows when it is trained with them, and without."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.errors import RefitError
from poisonguard.estimators.fitting import refit, spare, tolerant
from poisonguard.estimators.predictions import output_of, predictions
from poisonguard.findings import Finding
from poisonguard.report.policy import in_model
from poisonguard.utils.formatting import number, percent, plain
from poisonguard.utils.statistics import some

if TYPE_CHECKING:
    from poisonguard.report.report import Evidence, Report

MOST_REFITS = 10  # One for each finding that the page shows.
SAMPLE = 2000  # A mean over this many rows is within a few percent.


def with_and_without(report: "Report", finding: Finding) -> str:
    """One sentence, which may hold values. Empty where the two models cannot be had.

    Rows that are still in the model cost a refit, so the page and the cards share the sentences.
    """
    evidence = report.evidence
    if evidence is None or evidence.final_model is None or finding.shift is None:
        return ""
    if not in_model(finding, report):
        return _sentence(evidence.first_model, evidence.final_model, evidence.data, finding)
    if finding not in evidence.removals and len(evidence.removals) < MOST_REFITS:
        evidence.removals[finding] = _by_refit(report, evidence, finding)
    return evidence.removals.get(finding, "")


def _by_refit(report: "Report", evidence: "Evidence", finding: Finding) -> str:
    keep = np.zeros(report.n_rows, dtype=bool)
    keep[evidence.fitted_rows] = True
    keep &= report.trained_on_flagged | ~report.flagged
    keep[finding.rows] = False
    try:
        with warnings.catch_warnings(action="ignore"):  # The first fit has given them.
            without = refit(tolerant(evidence.final_model), evidence.data, keep)
    except RefitError:
        return ""
    return _sentence(evidence.final_model, without, evidence.data, finding)


def _sentence(trained_with: Any, without: Any, data: Dataset, finding: Finding) -> str:
    rows = data.take(some(finding.rows, SAMPLE, np.random.default_rng(0)))
    them, their = ("it", "its") if len(rows) == 1 else ("them", "their")
    models, output = (trained_with, without), output_of(trained_with)
    y = rows.y.reshape(len(rows), -1)
    if output == "probability" and data.y.ndim == 1:
        own = [
            (predictions(model, spare(rows.X, model)) * (y == model.classes_)).sum(axis=1).mean()
            for model in models
        ]
        claim, figures = (
            f"gives {their} own answer a probability of",
            (percent(each) for each in own),
        )
    else:
        said = [np.reshape(model.predict(spare(rows.X, model)), y.shape) for model in models]
        if output != "target":
            claim = f"agrees with {their} answers in"
            figures = (f"{percent(np.mean(each == y))} of cases" for each in said)
        else:
            errors = y.astype(float) - said[1]
            worst = int(np.abs(errors).mean(axis=0).argmax())
            name, answer = plain(data.target_names[worst], 30), y[:, worst].astype(float).mean()
            average = " on average" * (len(rows) > 1)
            claim = f"misses {their} {name} ({number(answer)}{average}) by"
            figures = (number(np.abs(y - each)[:, worst].mean()) for each in said)
    before, after = figures
    return f"Trained with {them}, the model {claim} {before}; without {them}, {after}."
