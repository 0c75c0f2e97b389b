"""Each row's mean shift, from no more of the predictions than it takes to rank the rows."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

from poisonguard.data.containers import n_rows, take
from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.probing import (
    TOP_PROBES,
    TOP_ROWS,
    count_outputs,
    count_probes,
    shown,
    top,
    weighted_sample,
)

AGREEMENT = 0.993  # The rank correlation with the true scores, below which more probes are taken.
SVM_AGREEMENT = 0.98  # The same for support vectors, whose aim is lower.
CHECKED_ROWS = 48  # They put the size of the errors within about a sixth.
MOST_GROWTH = 32  # In the number of probes. Scores that need more are all but equal.
BLOCK_CELLS = 2**20  # Changes in one block: enough rows to multiply a kernel at full speed.
RANKED = 1000  # Scores on which the effect of an error on their order is tried.


@dataclass(frozen=True)
class Check:
    """A few rows whose scores are known closely. They show how far the others' estimates err."""

    rows: np.ndarray
    truth: np.ndarray
    agreement: float = AGREEMENT

    def gain(self, scores: np.ndarray) -> float:
        """The factor by which the estimates fall short."""
        return float(np.exp(np.median(self._errors(scores))))

    def error(self, scores: np.ndarray) -> float:
        """The estimates' relative standard error, beside that factor."""
        return float(stats.iqr(self._errors(scores), scale="normal"))

    def growth(self, scores: np.ndarray) -> float:
        """How many times more probes would rank the rows well enough: 1 if these do.

        Lost rank correlation is in proportion to the errors' variance. The aim is to halve what is
        allowed, since so few rows measure it roughly.
        """
        logs = np.unique(np.log(scores[spaced(scores, RANKED)]))
        if len(logs) < TOP_ROWS:
            return 1.0
        noisy = logs + np.random.default_rng(0).choice(self._errors(scores), len(logs))
        lost = 1 - np.corrcoef(np.arange(len(logs)), noisy.argsort())[0, 1]
        excess = lost / (1 - self.agreement)
        return min(2 * excess, MOST_GROWTH) if excess > 1 else 1.0

    def _errors(self, scores: np.ndarray) -> np.ndarray:
        known = (self.truth > 0) & (scores[self.rows] > 0)
        return np.log(self.truth[known] / scores[self.rows][known]) if known.any() else np.zeros(1)


def spaced(scores: np.ndarray, count: int) -> np.ndarray:
    """Positions of at most `count` positive scores, evenly spaced in rank among a sample of them.

    >>> spaced(np.array([5, 0, 1, 4, 2, 3, 6]), 3)
    array([4, 3, 6])
    """
    rows = np.flatnonzero(scores > 0)
    rows = rows[:: max(1, len(rows) // 2**16)]
    places = (np.arange(count) + 0.5) * len(rows) / count
    return rows[np.argsort(scores[rows])[places.astype(int)]] if len(rows) > count else rows


def mean_shift(
    engine: Engine,
    fit: Fit,
    X: Any,
    rows: np.ndarray | None = None,
    agreement: float = AGREEMENT,
    importance: np.ndarray | None = None,
) -> np.ndarray:
    """Each training row's mean shift over X. Rows outside `rows`, if given, score 0.

    A large X is sampled, by `importance` if that is given. The rows that score highest are then
    done again on far more of it.
    """
    rows, outputs = np.arange(len(fit.data)) if rows is None else rows, count_outputs(fit)
    if importance is None:  # All alike, and in a random order.
        importance = 1 + 1e-9 * np.random.default_rng(fit.seed).random(n_rows(X))

    @cache
    def probed(count: int) -> tuple[Changes, np.ndarray]:
        probes, weights = weighted_sample(importance, count)
        return engine.changes(X if len(probes) == n_rows(X) else take(X, probes)), weights

    def score(rows: np.ndarray, count: int) -> np.ndarray:
        scores, (changes, weights) = np.zeros(len(fit.data)), probed(count)
        for block in shown(rows, len(weights) * outputs, fit, BLOCK_CELLS):
            scores[block] = fit.distance(changes(block)) @ weights
        return scores

    count = count_probes(len(rows) * outputs)
    scores = score(rows, count)
    if count >= min(n_rows(X), TOP_PROBES):
        return scores
    checked = spaced(scores, CHECKED_ROWS)
    check = Check(checked, score(checked, TOP_PROBES)[checked], agreement)
    if (growth := check.growth(scores)) > 1:
        scores = score(rows, min(int(growth * count), TOP_PROBES))
    scores *= check.gain(scores)
    highest = top(scores, TOP_ROWS)
    scores[highest] = score(highest, TOP_PROBES)[highest]
    return scores
