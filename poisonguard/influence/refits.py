"""Real refits, for any estimator: one for each row where the budget allows, otherwise sampled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from poisonguard.errors import RefitError
from poisonguard.fitting import fit_clone, refit, seeded
from poisonguard.influence.engine import Changes, Fit
from poisonguard.influence.matrices import row_squares
from poisonguard.influence.probing import count_outputs, count_probes, sample, top
from poisonguard.predictions import predictions
from poisonguard.progress import parallel

MOST_REFITS = 1000
FEWEST_REFITS = 50  # Half go to groups, and the rest must still cover the top 20 rows.
FITTED_ROWS = 1_000_000  # Rows in all the refits together, where the two limits above allow.
KEPT_BYTES = 2**29  # Refitted models are kept for the next question up to this size in all.
CHECKED_SHARE = 0.2  # Of the single refits, these go to random rows and measure the error.
FITTED_PROBES = 1000  # Each refit predicts as many rows as it was fitted on, or this many.


def budget(rows: int) -> int:
    """How many refits are made for this many rows.

    >>> budget(300), budget(1000), budget(5000), budget(10**6)
    (300, 1000, 200, 50)
    """
    return min(rows, MOST_REFITS, max(FEWEST_REFITS, FITTED_ROWS // rows))


class Refitter:
    """Changes in predictions when sets of rows are really removed."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.estimator = fit, seeded(fit.model, fit.seed)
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
        return len(cloudpickle.dumps(self.baseline)) * budget(len(self.fit.data)) <= KEPT_BYTES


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
        classes = self.fit.model.classes_ if _has_classes(self.fit) else None
        counted = keep & (self.fit.weights > 0)
        if classes is not None and len(left := np.unique(data.y[counted])) == 1:
            return None, self.base - self._certain(classes == left)
        model = refit(self.estimator, data, keep) if model is None else model
        try:
            values = self._aligned(predictions(model, self.X, classes), model, classes)
        except ValueError as error:
            raise RefitError(_failure(self.estimator, rows, str(error))) from error
        if not np.isfinite(values).all() and np.isfinite(self.base).all():
            raise RefitError(_failure(self.estimator, rows, "Its predictions are not finite."))
        return model if self.keeps else None, self.base - values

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


class Refits:
    """Past the budget, half of it removes groups of rows, and half single rows.

    A group's change is shared among its rows by how wrong and how far out each is. The rows that
    then rank highest are refitted alone, and so are some random ones, which give the error bar.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, self.refitter = fit, Refitter(fit)
        self.rows = np.flatnonzero(fit.weights > 0)
        self.count = budget(len(self.rows))
        self.sampled = self.count < len(self.rows)
        self.probes = count_probes(self.count * count_outputs(fit))
        self.probes = min(self.probes, max(FITTED_PROBES, len(self.rows)))

    @property
    def name(self) -> str:
        if not self.sampled:
            return f"{self.count:,} real refits, one for each row"
        return (
            f"{self.count:,} real refits, sampled: {len(self._plan.singles):,} rows alone and the "
            f"rest in groups, with a typical error of {self._plan.error:.0%}"
        )

    def changes(self, X: Any) -> Changes:
        changed, plan = self.refitter.changes(self._plan.sets, X), self._plan
        return lambda rows: changed[plan.source[rows]] * plan.share[rows, None, None]

    def scores(self, X: Any) -> np.ndarray:
        known = self.sampled and X is self.fit.data.X
        shifts = self._plan.shifts if known else self._shifts(self._plan.sets, X)
        return shifts[self._plan.source] * self._plan.share

    def errors(self, scores: np.ndarray) -> np.ndarray:
        errors = scores * self._plan.error
        errors[self._plan.singles] = 0
        return errors

    def _shifts(self, sets: list[np.ndarray], X: Any) -> np.ndarray:
        probes = sample(X, self.probes, self.fit.seed)
        return self.fit.distance(self.refitter.changes(sets, probes)).mean(axis=1)

    @cached_property
    def _plan(self) -> "_Plan":
        source, share = np.zeros(len(self.fit.data), dtype=int), np.zeros(len(self.fit.data))
        singles, groups, shifts, error = self.rows, [], np.zeros(0), 0.0
        if self.sampled:
            shuffled = np.random.default_rng(self.fit.seed).permutation(self.rows)
            groups, prior = np.array_split(shuffled, self.count // 2), _prior(self.fit)
            for index, rows in enumerate(groups):
                source[rows], share[rows] = index, prior[rows] / np.linalg.norm(prior[rows])
            shifts = self._shifts(groups, self.fit.data.X)
            guess, spare = shifts[source] * share, self.count - len(groups)
            highest = top(guess + (share > 0) * 1e-300, round(spare * (1 - CHECKED_SHARE)))
            checked = np.setdiff1d(self.rows, highest)
            checked = sample(checked, spare - len(highest), self.fit.seed)
            singles = np.r_[checked, highest]
            alone = self._shifts(list(singles[:, None]), self.fit.data.X)
            # One row can account for its whole group's change: cap the others at the usual rate.
            rate = shifts / [np.linalg.norm(prior[rows]) for rows in groups]
            share *= np.minimum(1, 2 * np.median(rate) / np.maximum(rate, 1e-300))[source]
            guess, truth = (shifts[source] * share)[checked], alone[: len(checked)]
            error = float(np.abs(guess - truth).sum() / max(guess.sum(), 1e-300))
            shifts = np.r_[shifts, alone]
        source[singles], share[singles] = len(groups) + np.arange(len(singles)), 1
        return _Plan([*groups, *singles[:, None]], source, share, singles, shifts, error)


@dataclass(frozen=True)
class _Plan:
    """Row i changes predictions by share[i] times what removing sets[source[i]] does."""

    sets: list[np.ndarray]
    source: np.ndarray
    share: np.ndarray
    singles: np.ndarray
    shifts: np.ndarray
    error: float


def _prior(fit: Fit) -> np.ndarray:
    """Weight times residual times distance from the centre: the form of influence in a GLM."""
    answers, values = fit.data.y.reshape(len(fit.data), -1), predictions(fit.model, fit.data.X)
    if _has_classes(fit):
        answers = answers == fit.model.classes_
        if fit.output == "decision":
            answers, values = (2.0 * answers - 1)[:, -values.shape[1] :], values.clip(-1, 1)
    wrong = np.ones(len(values))
    if answers.shape == values.shape and answers.dtype.kind in "biuf":
        wrong = np.nan_to_num(np.linalg.norm(answers - values, axis=1))
    X = fit.data.features
    if sparse.issparse(X):
        far = row_squares(X.astype(float), np.ones(X.shape[1]))
    else:
        numbers = X.select_dtypes("number").astype(float)
        far = (((numbers - numbers.mean()) / numbers.std()) ** 2).sum(axis=1).to_numpy()
    return fit.weights * _floored(wrong) * np.sqrt(_floored(far))


def _floored(values: np.ndarray) -> np.ndarray:
    """A row that is fitted well, or lies in the centre, still has some influence."""
    return values + (values.mean() / 10 or 1.0)


def _has_classes(fit: Fit) -> bool:
    return bool(is_classifier(fit.model)) and fit.data.y.ndim == 1


def _failure(estimator: Any, rows: np.ndarray, cause: str) -> str:
    return (
        f"{type(estimator).__name__} could not predict once refitted without the rows at "
        f"{rows[:5].tolist()}{'...' * (len(rows) > 5)}: {cause}"
    )
