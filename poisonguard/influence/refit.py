"""Real refits, for any estimator: one for each row where the budget allows, otherwise sampled.

Past the budget, half of it removes groups of rows, and each group's change is shared among its rows
by how wrong and how far out each is. The rows that then rank highest are refitted alone. So are
some random rows, which calibrate the shares and give the error bar.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, stats

from poisonguard.estimators.predictions import predictions
from poisonguard.estimators.removal import classes_of
from poisonguard.influence.engine import Changes, Fit, Method
from poisonguard.influence.matrices import over, row_squares
from poisonguard.influence.probing import count_outputs, count_probes, sample

MOST_REFITS = 1000
FEWEST_REFITS = 60  # Half go to groups, and the rest must cover the top 20 rows and 10 others.
QUICK_ROWS = 200  # Where an estimate will do, only so few rows each get a refit of their own.
FITTED_ROWS = 1_000_000  # Rows in all the refits together, where the two limits above allow.
FITTED_PROBES = 1000  # Each refit predicts no more rows than it was fitted on, or this many.
COVERED = 2 / 3  # Share of the rows that lie within their error bar, as for a standard error.


def budget(rows: int) -> int:
    """How many refits are made for this many rows.

    >>> budget(300), budget(1000), budget(5000), budget(10**6)
    (300, 1000, 200, 60)
    """
    return min(rows, MOST_REFITS, max(FEWEST_REFITS, FITTED_ROWS // rows))


@dataclass(frozen=True)
class Plan:
    """Row i changes predictions by share[i] times what removing sets[source[i]] does.

    `error` is relative to each score. `shifts` holds the sets' shifts on the training rows.
    """

    sets: list[np.ndarray]
    source: np.ndarray
    share: np.ndarray
    error: np.ndarray
    shifts: np.ndarray | None = None


class Refits:
    def __init__(self, fit: Fit, most: int | None = None) -> None:
        self.fit, self.rows = fit, np.flatnonzero(fit.weights > 0)
        if most is None and fit.quick and len(self.rows) > QUICK_ROWS:
            most = FEWEST_REFITS
        self.count = min(budget(len(self.rows)), most or MOST_REFITS)
        self.sampled, self.refitter = self.count < len(self.rows), fit.refitter(self.count)
        affordable = count_probes(self.count * count_outputs(fit))
        self.probes = min(affordable, max(FITTED_PROBES, len(self.rows)))

    @property
    def method(self) -> Method:
        return Method(self._name(), by_refits=True)

    def _name(self) -> str:
        if not self.sampled:
            return f"{self.count:,} real refits, one for each row"
        return (
            f"{self.count:,} real refits, sampled: {self.count - self.count // 2:,} rows alone, "
            f"and the rest in groups with an error bar of {self.plan.error.max():.0%}"
        )

    def changes(self, X: Any) -> Changes:
        changed, plan = self.refitter.changes(self.plan.sets, X), self.plan
        return lambda rows: changed[plan.source[rows]] * plan.share[rows, None, None]

    def scores(self, X: Any) -> np.ndarray:
        shifts = self.plan.shifts if X is self.fit.data.X else None
        shifts = self._shifts(self.plan.sets, X) if shifts is None else shifts
        return shifts[self.plan.source] * self.plan.share

    @cached_property
    def plan(self) -> Plan:
        self.refitter.announce(self.count)
        if self.sampled:
            return self._sampled_plan()
        counted = self.fit.weights > 0
        return Plan(list(self.rows[:, None]), counted.cumsum() - 1, 1.0 * counted, 0.0 * counted)

    def _shifts(self, sets: list[np.ndarray], X: Any) -> np.ndarray:
        probes = sample(X, self.probes, self.fit.seed)
        return self.fit.distance(self.refitter.changes(sets, probes)).mean(axis=1)

    def _sampled_plan(self) -> Plan:
        rng, prior, X = np.random.default_rng(self.fit.seed), _prior(self.fit), self.fit.data.X
        groups = np.array_split(rng.permutation(self.rows), self.count // 2)
        source, guess = np.zeros(len(prior), dtype=int), np.zeros(len(prior))
        together = self._shifts(groups, X)
        for index, rows in enumerate(groups):
            # Rows pull in unrelated directions, so their changes add in squares.
            source[rows] = index
            guess[rows] = together[index] * prior[rows] / np.linalg.norm(prior[rows])

        spare = self.count - len(groups)
        ranked = self.rows[np.lexsort((-prior[self.rows], -guess[self.rows]))]
        highest, rest = np.split(ranked, [spare - spare // 3])
        checked = rng.choice(rest, spare // 3, replace=False)
        singles = np.r_[checked, highest]
        alone = self._shifts(list(singles[:, None]), X)

        guess = _calibrated(guess, singles, alone, len(checked))
        misses = np.abs(alone[: len(checked)] - guess[checked]) * over(guess[checked])
        share, error = guess * over(together)[source], np.quantile(misses, COVERED) + 0 * guess
        source[singles], share[singles], error[singles] = len(groups) + np.arange(spare), 1, 0
        return Plan([*groups, *singles[:, None]], source, share, error, np.r_[together, alone])


def _calibrated(guess: np.ndarray, rows: np.ndarray, truth: np.ndarray, random: int) -> np.ndarray:
    """The guesses, put on the power law that best predicts the truth. The first rows are random."""
    known = (guess[rows] > 0) & (truth > 0)
    if len(np.unique(guess[rows][known])) < 2 or not known[:random].any():
        return guess
    power = np.clip(stats.theilslopes(np.log(truth[known]), np.log(guess[rows][known])).slope, 0, 1)
    bent = np.where(guess > 0, guess**power, 0)
    return bent * np.median((truth * over(bent[rows]))[:random][known[:random]])


def _prior(fit: Fit) -> np.ndarray:
    """Weight times residual times distance from the centre: the form of influence in a GLM."""
    targets, values = fit.data.y.reshape(len(fit.data), -1), predictions(fit.model, fit.data.X)
    if classes_of(fit.model, fit.data) is not None:
        targets = targets == fit.model.classes_
        if fit.output == "decision":
            targets, values = (2.0 * targets - 1)[:, -values.shape[1] :], values.clip(-1, 1)
    wrong = np.ones(len(values))
    if targets.shape == values.shape and targets.dtype.kind in "biuf":
        wrong = np.nan_to_num(np.linalg.norm(targets - values, axis=1))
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
