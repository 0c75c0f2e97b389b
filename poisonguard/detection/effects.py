"""Really removing rows: refit the user's model without them, and see what changes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.fitting import refit, spare, tolerant
from poisonguard.estimators.predictions import distance, output_of, predictions

NEGLIGIBLE = 0.004  # A change in the trusted rows' loss below this share is no evidence.


@dataclass(frozen=True)
class Effect:
    """What removing a set did. Losses are per row; the others are the probes outside the set."""

    model: Any
    rows: np.ndarray
    n_fitted: int
    shift: float
    own_shift: float
    own_loss: np.ndarray
    others_loss: np.ndarray
    gain: float  # The share of the others' loss that went.
    trusted_gain: float  # The fall in the trusted rows' loss, in standard errors.


@dataclass(frozen=True)
class Bench:
    """A model, the mask of the rows that it was fitted on, and the rows to measure it on."""

    model: Any
    data: Dataset
    fitted: np.ndarray
    probes: np.ndarray
    trusted: Dataset | None
    norm: float | None

    def effect(self, rows: np.ndarray) -> Effect:
        keep = self._without(rows)
        model = refit(tolerant(self.model), self.data, keep)
        probes = self.probes[self.fitted[self.probes]]
        moved, before, after = self._compare(model, self.data.take(np.r_[probes, rows]))
        others, is_own = np.flatnonzero(keep[probes]), slice(len(probes), None)
        return Effect(
            model,
            rows,
            int(keep.sum()),
            float(moved[: len(probes)].mean()),
            float(moved[is_own].mean()),
            after[is_own],
            after[others],
            float(1 - (after[others].sum() + 1e-12) / (before[others].sum() + 1e-12)),
            self._trusted_gain(model),
        )

    def after(self, effect: Effect) -> "Bench":
        """The bench once that removal has been made for good."""
        return replace(self, model=effect.model, fitted=self._without(effect.rows))

    def _without(self, rows: np.ndarray) -> np.ndarray:
        keep = self.fitted.copy()
        keep[rows] = False
        return keep

    def _trusted_gain(self, model: Any) -> float:
        if self.trusted is None:
            return 0.0
        _, before, after = self._compare(model, self.trusted)
        error = np.linalg.norm(before - after) + NEGLIGIBLE * before.sum() + 1e-12
        return float((before - after).sum() / error)

    def _compare(self, model: Any, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On each row: how far the two models differ, and the loss of the old and the new one."""
        classes, output = getattr(self.model, "classes_", None), output_of(self.model)
        old, new = (predictions(each, spare(data.X, each), classes) for each in (self.model, model))
        moved = distance(new - old, output, self.norm)
        if "ovo" in (value for value in self.model.get_params().values() if isinstance(value, str)):
            # One-vs-one scores have no column for each class, so count mistakes.
            before, after = (1.0 * (each.predict(data.X) != data.y) for each in (self.model, model))
            return moved, before, after
        return moved, losses(self.model, old, data.y), losses(self.model, new, data.y)


def losses(model: Any, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Squared error or the Brier score; for a decision function, the hinge loss of the margin."""
    output = output_of(model)
    if output == "target":
        return np.square(predicted - y.reshape(len(y), -1).astype(float)).sum(axis=1)
    truth = _truth(model.classes_, y, predicted.shape[1])
    if output != "decision":
        return np.square(predicted - truth).sum(axis=1)
    if (truth.sum(axis=1) != 1).any() or truth.shape[1] == 1:
        return np.maximum(0, 1 - np.where(truth, predicted, -predicted)).sum(axis=1)
    return np.maximum(0, 1 - predicted[truth] + np.where(truth, -np.inf, predicted).max(axis=1))


def _truth(classes: Any, y: np.ndarray, width: int) -> np.ndarray:
    """The answers as a mask with the columns of the predictions."""
    y = y.reshape(len(y), -1)
    if y.shape[1] == 1:
        return (y == classes)[:, -width:]
    if y.shape[1] == width:
        return y == y.max()
    return np.hstack([column[:, None] == known for column, known in zip(y.T, classes, strict=True)])
