"""Scattered wrong answers: a floor of them that stays however sure the model grows."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.reference.calibration import Calibration
from poisonguard.detection.reference.predictions import Prediction

# Log likelihood ratios for a floor. Errors in a number never quite follow the assumed law, which
# alone gave up to 26 in tuning.
EVIDENCE_FOR_CLASSES, EVIDENCE_FOR_NUMBERS = 12.0, 40.0
LEAST_SHARE = 0.012  # Honest tables often have up to 1% of wrong answers.
DOUBT = 0.43  # Under a half, since the wrong answers that stay in all pull one way.
STEPS = 2
BAR = 1.0
REASON = "Answers that the rest of the data contradicts, more of them than chance explains."


def scattered(context: SearchContext) -> Iterator[Proposal]:
    heard = context.flexible_view
    doubted, levels = heard.doubt > DOUBT, heard.answers.levels
    if doubted.mean() < LEAST_SHARE:
        return
    are_classes = heard.answers.values is None
    scores = _normal_scores(heard) if are_classes else heard.opinion.scores
    evidence = Calibration.fit(scores, levels).likelihood
    evidence -= Calibration.fit(scores, levels, floor=False).likelihood
    evidence /= EVIDENCE_FOR_CLASSES if are_classes else EVIDENCE_FOR_NUMBERS
    if evidence < (0.5 if len(context.trusted) else 1):
        return
    # The floor is tested on a model that saw every row: one that is kept from the doubted rows
    # would find them wrong whatever they are. It does place them better.
    for _ in range(STEPS):
        model = context.fit_reference(context.sample[doubted], flexible=True)
        opinion = model.opinion(context.sample)
        calibration = Calibration.fit(opinion.scores, levels)
        doubted = Prediction(opinion, calibration, heard.answers).doubt > DOUBT
    heard = Prediction(model.opinion(context.rows), calibration, context.answers[context.rows])
    rows = context.rows[heard.doubt > DOUBT]
    yield Proposal(rows, "scattered", REASON, "clear" if evidence >= 1 else "pocket", BAR)


def _normal_scores(heard: Prediction) -> np.ndarray:
    """Only the order of the model's odds, because a forest's votes have the floor built in."""
    odds = heard.chances / (heard.chances.sum(axis=0, dtype=float) - heard.chances + 1e-9)
    ranks = odds.argsort(axis=1).argsort(axis=1)
    return ndtri((ranks + 0.5) / ranks.shape[1]).astype(np.float32)[None]
