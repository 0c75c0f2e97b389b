"""What the engines for trees and networks share: the targets, a check, and sampling of points."""

import numpy as np

from poisonguard.data.containers import take
from poisonguard.estimators.predictions import predictions
from poisonguard.influence.engine import Fit
from poisonguard.influence.probing import weighted_sample

CHECKED_ROWS = 32  # A model that is read wrongly is wrong on nearly every row.
EVEN_SHARE = 0.1  # Of the probes, drawn without regard to importance. It bounds their weights.
# The ratio that is typical of all rows counts for this share of a row's expected evidence.
# Against the mean over all points, 0.1 gave half the error of 0.5.
SHRINKAGE = 0.1


def targets(fit: Fit, outputs: int) -> np.ndarray:
    """(outputs, rows) targets as numbers. A single output is for the second of two classes."""
    y = fit.data.y
    if fit.output == "target" or y.ndim > 1:
        return y.reshape(len(y), -1).T.astype(float)
    return (y == np.asarray(fit.model.classes_)[-outputs:, None]).astype(float)


def predicts(fit: Fit, rebuilt: np.ndarray, within: float) -> bool:
    """Whether the model gives these (outputs, rows) predictions for its first training rows."""
    given = predictions(fit.model, take(fit.data.X, np.arange(rebuilt.shape[1]))).T
    tolerance = within * np.abs(given).max()
    return given.shape == rebuilt.shape and np.allclose(given, rebuilt, rtol=0, atol=tolerance)


def draw_probes(importance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`weighted_sample`, with some chance for every point."""
    return weighted_sample(importance + EVEN_SHARE * (importance.mean() or 1), count)


def corrected_bound(
    bound: np.ndarray, probed_bound: np.ndarray, probed_shift: np.ndarray
) -> np.ndarray:
    """Each row's bound on all points, times its ratio of shift to bound on the probes.

    A plain mean over probes would miss the rows in small leaves. But a bound on each row's mean
    shift costs one pass over the leaves, on every point. Probes need only say how tight it is.
    """
    typical = probed_shift.sum() / probed_bound.sum() if probed_bound.any() else 1.0
    prior = SHRINKAGE * bound
    evidence = np.maximum(probed_bound + prior, np.finfo(float).tiny)
    return bound * (probed_shift + typical * prior) / evidence
