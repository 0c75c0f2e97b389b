"""Label noise: a rate of wrong targets that stays, however sure the reference model grows."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.decision import BAR
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.reference.calibration import Calibration
from poisonguard.detection.reference.logistic import Logistic
from poisonguard.detection.reference.model import LOWEST_SCORE
from poisonguard.detection.reference.predictions import Prediction

CUTS = (0.125, 0.25, 0.5, 0.75, 0.875)  # Quantiles at which a number is made into two classes.
DOUBT = 0.43  # Under a half, since the wrong targets that stay in all pull one way.
# So much noise is hard to tell from features that say little, where any slight misfit adds up.
# It must then bring this much evidence, in nats, for each row that it casts doubt on.
WEAK = 0.1
MOST = 0.2  # The threat model's share. One answer should not remove more on such evidence.
STEPS, FOLDS = 2, 4
REASON = "Targets that the rest of the data contradicts, more of them than chance explains."


def label_noise(context: SearchContext) -> Iterator[Proposal]:
    predicted = context.flexible_view
    doubted, levels = predicted.doubt > DOUBT, predicted.target.levels
    if doubted.sum() < FEWEST:
        return
    # The noise is tested on a model that saw every row: one that is kept from the doubted rows
    # would find them wrong whatever they are. It does place them better.
    evidence = max(
        _evidence(_normal_scores(odds), classes) for odds, classes in _problems(predicted)
    )
    choices = predicted.target.count if predicted.target.values is None else 2 + np.log(len(CUTS))
    if context.flexible.calibration.floor.sum() > LARGEST:
        choices += WEAK * doubted.sum()
    if evidence - choices > BAR:
        # The forest's own slips look like noise too, so a linear model must see some of it.
        linear = max(_evidence(*problem) for problem in _linear_problems(context))
        evidence = min(evidence, linear + BAR / 2)
    if evidence - choices <= BAR:
        return
    for _ in range(STEPS):
        model = context.fit_reference(context.sample[doubted], flexible=True)
        opinion = model.opinion(context.sample)
        calibration = Calibration.fit(opinion.scores, levels)
        doubted = Prediction(opinion, calibration, predicted.target).doubt > DOUBT
    predicted = Prediction(model.opinion(context.rows), calibration, context.target[context.rows])
    doubt = predicted.doubt
    worst = np.argsort(-doubt, kind="stable")[: int(MOST * len(doubt))]
    rows = np.sort(context.rows[worst[doubt[worst] > DOUBT]])
    yield Proposal(
        rows, "scattered", REASON, choices, evidence, scope=context.rows, is_partial=True
    )


def _problems(predicted: Prediction) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(classes, rows) odds and the rows' classes. Cutting a number assumes no law of its errors."""
    chances, levels = predicted.chances.astype(float), predicted.target.levels
    if predicted.target.values is None:
        yield chances / (chances.sum(axis=0) - chances + 1e-9), levels
        return
    for cut in np.unique(np.quantile(levels, CUTS, method="lower").clip(max=levels.max() - 1)):
        yield np.array([-predicted.opinion.mean, predicted.opinion.mean]), 1 * (levels > cut)


def _linear_problems(context: SearchContext) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same with a linear model's own scores, each row's from a fit that did not see it."""
    points, target = context.sample_points, context.target[context.sample]
    if target.values is not None:
        yield from _problems(context.fit_reference(basis=context.basis(False)).on(context.sample))
        return
    scores, folds = np.empty((target.count, len(target))), np.arange(len(target)) % FOLDS
    for out in folds == np.arange(FOLDS)[:, None]:
        scores[:, out] = Logistic.fit(points[~out], target[~out]).scores(points[out])
    yield np.maximum(scores, LOWEST_SCORE), target.levels


def _normal_scores(odds: np.ndarray) -> np.ndarray:
    """Only the order of the odds, because a forest's votes have the noise built in."""
    return ndtri((odds.argsort(axis=1).argsort(axis=1) + 0.5) / odds.shape[1])


def _evidence(scores: np.ndarray, classes: np.ndarray) -> float:
    """The log likelihood ratio for noise, given (classes, rows) scores."""
    kinds = scores.astype(np.float32)[None]
    with_noise, without = (Calibration.fit(kinds, classes, floor) for floor in (True, False))
    return with_noise.likelihood - without.likelihood
