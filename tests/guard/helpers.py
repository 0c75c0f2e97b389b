"""Generated data with known poison."""

import numpy as np
import pandas as pd

from poisonguard import PoisonGuard

COLUMNS = list("abcdefgh")
SLOPES = np.array([2.0, -1.5, 1.0, 1.0, -0.5, 0.0, 0.0, 0.0])


def table(rows=1200, task="binary", seed=0):
    """A frame, its answers, and the true linear score behind them."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    score = X.to_numpy() @ SLOPES
    if task == "regression":
        return X, score + rng.normal(0, 0.7, rows), score
    noisy = score + rng.logistic(0, 0.5, rows)
    return X, np.digitize(noisy, [0] if task == "binary" else [-1.5, 1.5]), score


def with_cluster(rows=600, task="binary", seed=0):
    """The first 4% of the rows are near-copies of one obvious row, with the opposite answer."""
    X, y, score = table(rows, task, seed)
    poison = np.arange(rows) < rows // 25
    model_row = X.iloc[np.argsort(score)[rows // 10]].to_numpy()
    X.loc[poison] = model_row + np.random.default_rng(seed).normal(0, 0.05, (poison.sum(), 8))
    y[poison] = np.quantile(y, 0.95, method="nearest")
    return X, y, poison


def guarded(estimator, X, y, **given):
    return PoisonGuard(estimator, random_state=0).fit(X, y, **given)


def kinds(guard):
    return {finding.kind for finding in guard.report_.findings}


def embedded(rows=2000, columns=128, seed=0):
    """Three classes in many columns. 40 rows of other classes are pushed one way and called 0."""
    rng = np.random.default_rng(seed)
    y, poison = rng.integers(0, 3, rows), np.zeros(rows, bool)
    X = rng.normal(size=(rows, columns)) + 0.25 * rng.normal(size=(3, columns))[y]
    poison[np.flatnonzero(y != 0)[:40]] = True
    X[poison], y[poison] = X[poison] + 0.65 * rng.normal(size=columns), 0
    return X, y, poison
