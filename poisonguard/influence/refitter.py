"""What happens to predictions when sets of rows are really removed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from sklearn.base import is_classifier

from poisonguard.errors import RefitError
from poisonguard.fitting import fit_clone, refit, seeded, tolerant
from poisonguard.influence.engine import Fit
from poisonguard.predictions import predictions
from poisonguard.progress import parallel

OVERFLOW = 1e38  # Stands for an infinite prediction, such as a log link's for a typo left out.
KEPT_BYTES = 2**29  # Refitted models are kept for the next question up to this size in all.


class Refitter:
    def __init__(self, fit: Fit, count: int) -> None:
        """`count` is how many sets it will be asked about."""
        self.fit, self.count, self.estimator = fit, count, tolerant(seeded(fit.model, fit.seed))
        self.kept: dict[bytes, Any] = {}

    def changes(self, sets: list[np.ndarray], X: Any) -> np.ndarray:
        """(sets, X, outputs): f(x) − f(x) without the set."""
        base = predictions(self.baseline, X)
        job = _Job(self.estimator, self.fit, X, base, self._keeps)
        items = [(rows, self.kept.get(rows.tobytes())) for rows in sets]
        results = parallel(job, items, "Refitting", self.fit.n_jobs, self.fit.verbose)
        self.kept.update((rows.tobytes(), m) for rows, (m, _) in zip(sets, results, strict=True))
        return np.stack([change for _, change in results])

    @cached_property
    def baseline(self) -> Any:
        """Fitted like the refits, seed included, or chance would pass for influence."""
        data = self.fit.data
        return fit_clone(self.estimator, data.X, data.y, data.sample_weight)

    @cached_property
    def _keeps(self) -> bool:
        return len(cloudpickle.dumps(self.baseline)) * self.count <= KEPT_BYTES


@dataclass(frozen=True)
class _Job:
    estimator: Any
    fit: Fit
    X: Any
    base: np.ndarray
    keeps: bool

    def __call__(self, item: tuple[np.ndarray, Any]) -> tuple[Any, np.ndarray]:
        (rows, model), data = item, self.fit.data
        keep = np.ones(len(data), dtype=bool)
        keep[rows] = False
        classes = classes_of(self.fit)
        counted = keep & (self.fit.weights > 0)
        if classes is not None and len(left := np.unique(data.y[counted])) == 1:
            return None, self.base - self._certain(classes == left)
        model = refit(self.estimator, data, keep) if model is None else model
        try:
            values = self._aligned(predictions(model, self.X, classes), model, classes)
        except ValueError as error:
            raise RefitError(_failure(self.estimator, rows, str(error))) from error
        if np.isnan(values).any():
            raise RefitError(_failure(self.estimator, rows, "Its predictions are not numbers."))
        return model if self.keeps else None, self.base - values.clip(-OVERFLOW, OVERFLOW)

    def _certain(self, only: np.ndarray) -> np.ndarray:
        """With one class left there is nothing to fit: every row belongs to it."""
        if self.fit.output != "decision":
            return only
        return (2.0 * only - 1)[-self.base.shape[1] :] * np.abs(self.base).max()

    def _aligned(self, values: np.ndarray, model: Any, classes: np.ndarray | None) -> np.ndarray:
        """A class that the refit lost gets the lowest decision value that any row had."""
        if self.fit.output != "decision" or classes is None or len(model.classes_) == len(classes):
            return values
        aligned = np.full(self.base.shape, self.base.min())
        both = values if values.shape[1] > 1 else values * [-1, 1]
        aligned[:, np.isin(classes, model.classes_)] = both
        return aligned


def classes_of(fit: Fit) -> np.ndarray | None:
    """None unless each row has one label."""
    return fit.model.classes_ if is_classifier(fit.model) and fit.data.y.ndim == 1 else None


def _failure(estimator: Any, rows: np.ndarray, cause: str) -> str:
    return (
        f"{type(estimator).__name__} could not predict once refitted without the rows at "
        f"{rows[:5].tolist()}{'...' * (len(rows) > 5)}: {cause}"
    )
