"""What happens to predictions when sets of rows are really removed."""

import sys
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import is_classifier

from poisonguard.data.dataset import Dataset
from poisonguard.errors import RefitError
from poisonguard.estimators.fitting import refit, refittable, seeded, tolerant
from poisonguard.estimators.predictions import Output, distance, output_of, predictions
from poisonguard.utils.progress import parallel

OVERFLOW = 1e38  # Stands for an infinite prediction, such as a log link's for a typo left out.
LONG_SECONDS = 30
KEPT_BYTES = 2**29  # Refitted models are kept for the next question up to this size in all.


@dataclass(frozen=True, eq=False)
class Refitter:
    """Refits of `model` on `data` without sets of rows. `count` is how many sets it should keep."""

    model: Any
    data: Dataset
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool | None = None
    count: int = 0

    def possible(self, rows: np.ndarray) -> bool:
        """Whether a model of the same kind exists without these rows: no class may be lost."""
        if not refittable(self.model):
            return False
        y, classes = np.delete(self.data.y, rows, axis=0), classes_of(self.model, self.data)
        return len(y) > 1 if classes is None else len(pd.unique(y)) == len(classes)

    def without(self, rows: np.ndarray) -> Any:
        """The model fitted without the rows at these positions."""
        keep = np.ones(len(self.data), dtype=bool)
        keep[rows] = False
        return refit(tolerant(seeded(self.model, self.seed)), self.data, keep)

    def changes(self, sets: list[np.ndarray], X: Any) -> np.ndarray:
        """(sets, X, outputs): f(x) − f(x) without the set."""
        job = _Job(replace(self), X, predictions(self.baseline, X), self._keeps)
        items = [(rows, self.kept.get(rows.tobytes())) for rows in sets]
        results = parallel(job, items, "Refitting", self.n_jobs, self.verbose)
        self.kept.update((rows.tobytes(), m) for rows, (m, _) in zip(sets, results, strict=True))
        return np.stack([change for _, change in results])

    def shifts(self, sets: list[np.ndarray], X: Any, norm: float | None) -> np.ndarray:
        """The mean shift on X without each set of rows; NaN where there is no model without it."""
        if not sets or not refittable(self.model):
            return np.full(len(sets), np.nan)
        job = _Job(replace(self), X, predictions(self.baseline, X), keeps=False)
        measure = partial(job.shift, norm)
        return np.array(parallel(measure, sets, "Removing groups", self.n_jobs, self.verbose))

    def announce(self, count: int) -> None:
        """Say how long this many refits will take, if that is long. A log has no progress bar."""
        seconds = count * self._timed_baseline[1] / effective_n_jobs(self.n_jobs)
        if seconds > LONG_SECONDS and self.verbose is not False:
            wait = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
            name = type(self.model).__name__
            print(f"{count:,} refits of {name} will take about {wait}.", file=sys.stderr)

    @property
    def baseline(self) -> Any:
        """Fitted like the refits, seed included, or chance would pass for influence."""
        return self._timed_baseline[0]

    @cached_property
    def _timed_baseline(self) -> tuple[Any, float]:
        start = time.perf_counter()
        return self.without(np.zeros(0, int)), time.perf_counter() - start

    @cached_property
    def kept(self) -> dict[bytes, Any]:
        """The refitted models so far, by their set's positions."""
        return {}

    @cached_property
    def _keeps(self) -> bool:
        return len(cloudpickle.dumps(self.baseline)) * self.count <= KEPT_BYTES


@dataclass(frozen=True)
class _Job:
    """What a worker needs. Its refitter is a fresh copy, which carries no kept models."""

    refitter: Refitter
    X: Any
    base: np.ndarray
    keeps: bool

    def __call__(self, item: tuple[np.ndarray, Any]) -> tuple[Any, np.ndarray]:
        (rows, model), data, original = item, self.refitter.data, self.refitter.model
        classes = classes_of(original, data)
        counted = np.ones(len(data), bool) if data.sample_weight is None else data.sample_weight > 0
        counted[rows] = False
        if classes is not None and len(left := np.unique(data.y[counted])) == 1:
            return None, self.base - self._certain(classes == left)
        model = self.refitter.without(rows) if model is None else model
        try:
            values = self._aligned(predictions(model, self.X, classes), model, classes)
        except ValueError as error:
            raise RefitError(_failure(original, rows, str(error))) from error
        if np.isnan(values).any():
            raise RefitError(_failure(original, rows, "Its predictions are not numbers."))
        return model if self.keeps else None, self.base - values.clip(-OVERFLOW, OVERFLOW)

    @property
    def output(self) -> Output:
        return output_of(self.refitter.model)

    def shift(self, norm: float | None, rows: np.ndarray) -> float:
        if not self.refitter.possible(rows):
            return np.nan
        return float(distance(self((rows, None))[1], self.output, norm).mean())

    def _certain(self, only: np.ndarray) -> np.ndarray:
        """With one class left there is nothing to fit: every row belongs to it."""
        if self.output != "decision":
            return only
        return (2.0 * only - 1)[-self.base.shape[1] :] * np.abs(self.base).max()

    def _aligned(self, values: np.ndarray, model: Any, classes: np.ndarray | None) -> np.ndarray:
        """A class that the refit lost gets the lowest decision value that any row had."""
        if self.output != "decision" or classes is None or len(model.classes_) == len(classes):
            return values
        aligned = np.full(self.base.shape, self.base.min())
        both = values if values.shape[1] > 1 else values * [-1, 1]
        aligned[:, np.isin(classes, model.classes_)] = both
        return aligned


def classes_of(model: Any, data: Dataset) -> np.ndarray | None:
    """None unless each row has one label."""
    return model.classes_ if is_classifier(model) and data.y.ndim == 1 else None


def _failure(estimator: Any, rows: np.ndarray, cause: str) -> str:
    return (
        f"{type(estimator).__name__} could not predict once refitted without the rows at "
        f"{rows[:5].tolist()}{'...' * (len(rows) > 5)}: {cause}"
    )
