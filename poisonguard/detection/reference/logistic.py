"""A quick logistic regression, for where least squares cannot order the surest rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from poisonguard.detection.features import Points
from poisonguard.detection.neighbours import FARTHEST
from poisonguard.detection.reference.model import LOWEST_SCORE
from poisonguard.detection.reference.targets import BinnedTarget


@dataclass(frozen=True)
class Logistic:
    model: LogisticRegression | None  # None if the rows had one class.
    classes: np.ndarray
    count: int

    @classmethod
    def fit(cls, points: Points, target: BinnedTarget) -> "Logistic":
        classes, model = np.unique(target.levels), None
        if len(classes) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # A rough fit orders rows too.
                warnings.filterwarnings("ignore", "The number of unique classes")
                model = LogisticRegression(tol=1e-3, max_iter=60).fit(
                    _features(points), target.levels
                )
        return cls(model, classes, target.count)

    def scores(self, points: Points) -> np.ndarray:
        """(classes, rows): each class's log odds against the likeliest."""
        known = np.zeros((1, len(points)))
        if self.model is not None:
            values = self.model.decision_function(_features(points))
            known = np.vstack([known, values]) if values.ndim == 1 else values.T
        known = known - known.max(axis=0)
        scores = np.full((self.count, len(points)), min(LOWEST_SCORE, known.min()))
        scores[self.classes] = known
        return scores


def _features(points: Points) -> Any:
    if points.is_sparse:
        return 3 * points.ranked  # Unit rows need a weaker penalty than the default.
    return np.clip(points.scaled, -FARTHEST, FARTHEST)
