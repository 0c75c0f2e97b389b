"""Masked outliers in a small regression, found from a least trimmed squares start.

In a few dozen rows, a handful of outliers own the fit and look ordinary under it. The start is
Rousseeuw and Van Driessen's FAST-LTS (2006); rows then rejoin while they fit.
"""

from collections.abc import Iterator

import numpy as np
from scipy import stats
from scipy.special import comb

from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.utils.statistics import robust_spread

MOST_ROWS, ROWS_PER_COLUMN, MOST_COLUMNS = 300, 3, 12
TIED = 0.3  # With this share of equal target, as in counts, a flat line through them fits best.
STARTS, STEPS = 200, 4
REJOIN = 3.0  # In standard errors of prediction; so is the next.
OUTLYING = 4.0
GAP = (0.5, 0.7)  # Parts of the outliers' median error between which next to no row may lie.
REASON = "Far off the line that the other rows follow."


def trimmed_regression(context: SearchContext) -> Iterator[Proposal]:
    rows, values = context.rows, context.target.values
    if values is None or context.points.is_sparse or len(rows) > MOST_ROWS:
        return
    X, y = np.c_[np.ones(len(rows)), context.points.scaled[rows]], values[rows]
    if X.shape[1] > min(MOST_COLUMNS, len(rows) / ROWS_PER_COLUMN):
        return
    if np.unique_counts(y).counts.max() > TIED * len(y):
        return
    inside = _trimmed(X, y, context.rng())
    for _ in rows:
        errors = _errors(X, y, inside)
        if not (rejoining := ~inside & (errors < REJOIN)).any():
            break
        inside |= rejoining
    outlying = ~inside & (errors > OUTLYING)
    if _stand_apart(errors[outlying], errors):
        count, freedom = outlying.sum(), max(1, inside.sum() - X.shape[1])
        evidence = -(stats.t.logsf(errors[outlying], freedom) + np.log(2)).sum()
        choices = np.log(comb(len(rows), count))
        yield Proposal(rows[outlying], "outlier", REASON, choices, evidence, scope=rows)


def _stand_apart(outlying: np.ndarray, errors: np.ndarray) -> bool:
    """Whether the outliers are a group of their own. A skewed or curved target trails off."""
    if not len(outlying):
        return False
    low, high = np.median(outlying) * np.array(GAP)
    between = np.sum((errors > min(low, REJOIN)) & (errors < high))
    return bool(between <= max(2, len(outlying) / 4))


def _trimmed(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mask of the rows near the line that fits just over half of them best."""
    n_rows, columns = X.shape
    half = (n_rows + columns + 1) // 2
    chosen = rng.random((STARTS, n_rows)).argsort(axis=1)[:, : columns + 1]
    for _ in range(STEPS):
        part = X[chosen]
        gram = part.mT @ part + 1e-8 * np.eye(columns)
        coef = np.linalg.solve(gram, part.mT @ y[chosen][..., None])[..., 0]
        misses = np.abs(y - coef @ X.T)
        chosen = misses.argsort(axis=1)[:, :half]
    best = misses[np.square(np.take_along_axis(misses, chosen, axis=1)).sum(axis=1).argmin()]
    # The median of so close a fit is too small; the factor is Rousseeuw and Leroy's correction.
    spread = (1 + 5 / (n_rows - columns)) * robust_spread(best, about_zero=True)
    return best <= 2 * spread + 1e-9


def _errors(X: np.ndarray, y: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Each row's miss under the fit on the rows inside, in standard errors of prediction."""
    inverse = np.linalg.pinv(X[inside])
    misses = y - X @ (inverse @ y[inside])
    variance = np.square(misses[inside]).sum() / max(1, inside.sum() - X.shape[1])
    return np.abs(misses) / np.sqrt((variance + 1e-10) * (1 + np.square(X @ inverse).sum(axis=1)))
