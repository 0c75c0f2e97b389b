"""The wrong predictions: how wrong they are, and which answers pull them that way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.predictions import output_of, predictions

RIVALS = 2  # A weak attack's class may be only the second likeliest of the wrong ones.
RIVAL_SHARE = 0.25  # A second rival with less of the first one's error is not worth a search.


@dataclass(frozen=True, eq=False)
class Rival:
    """A wrong class, or too high or too low a value, and the training rows that would teach it."""

    mistakes: np.ndarray  # Mask of the wrong predictions that lean this way.
    side: np.ndarray  # Mask of the rows whose answer lies this way from the right one.
    far: np.ndarray  # Those of them whose answer is nearer to the prediction than to the truth.
    sign: int = 0  # 1 for too high, -1 for too low, and 0 for a class.


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Rows that the model gets wrong, with their right answers. `classes` is None for a number."""

    X: Any
    right: np.ndarray
    classes: np.ndarray | None

    @classmethod
    def of(cls, model: Any, X_wrong: Any, y_right: Any) -> "Mistakes":
        try:
            given = Dataset.of(X_wrong, np.atleast_1d(y_right))
            predictions(model, given.X)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"In X_wrong and y_right: {error}") from error
        classes = getattr(model, "classes_", None)
        right = given.y.reshape(len(given))
        if classes is not None and len(strangers := right[~_is_class(right, classes).any(axis=1)]):
            raise InputError(
                f"y_right holds {strangers.tolist()[0]!r}, which is none of the model's classes. "
                "Spell the right answers as they are spelled in y."
            )
        if classes is None and right.dtype.kind not in "biuf":
            raise InputError("y_right must hold numbers, since the model predicts numbers.")
        return cls(given.X, right, classes)

    def take(self, chosen: np.ndarray) -> "Mistakes":
        return Mistakes(take(self.X, chosen), self.right[chosen], self.classes)

    def gaps(self, model: Any) -> np.ndarray:
        """Each prediction's distance from the right value, or the wrong classes' probability."""
        return np.abs(self.errors(model)).sum(axis=1)

    def errors(self, model: Any) -> np.ndarray:
        """The error of each prediction, or the probability of each wrong class."""
        values = predictions(model, self.X)
        if self.classes is None:
            return values - self.right[:, None]
        if output_of(model) == "decision":
            values = softmax(values if values.shape[1] > 1 else values * [-1, 1], axis=1)
        return values * ~_is_class(self.right, self.classes)

    def rivals(self, model: Any, y: np.ndarray) -> list[Rival]:
        """The directions in which the predictions err most."""
        errors = self.errors(model)
        ways = errors if self.classes is not None else np.maximum(errors * [1, -1], 0)
        totals, rivals = ways.sum(axis=0), []
        for way in np.argsort(-totals, kind="stable")[:RIVALS]:
            if totals[way] <= RIVAL_SHARE * totals.max():
                break
            if self.classes is not None:
                side = y == self.classes[way]
                rivals.append(Rival(self.right != self.classes[way], side, side))
            else:
                sign, leaning = (1, -1)[way], ways[:, way] > 0
                right = sign * self.right[leaning]
                halfway = np.mean(right + ways[leaning, way] / 2)
                rivals.append(Rival(leaning, sign * y > right.min(), sign * y > halfway, sign))
        return rivals


def _is_class(answers: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return answers.astype(object)[:, None] == classes.astype(object)
