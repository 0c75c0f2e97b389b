"""A support vector machine's intercept where few rows, or none, lie on the margin to fix it."""

import numpy as np

from poisonguard.influence.svm.dual import Dual

BALANCED = 1e-7  # Of the largest box: a sum of β that is zero but for rounding.
ROOM = 0.01  # A range of best intercepts that is ten times libsvm's default tolerance.


def intercept_changes(
    dual: Dual,
    near: np.ndarray,
    pushed: np.ndarray,
    sums: np.ndarray,
    box: np.ndarray,
    own: np.ndarray,
) -> np.ndarray:
    """The best change for each problem, whose change in β has `pushed` the near rows' residuals.

    The changes in β add up to `sums` and lie in `box`, and the row `own` is removed. With no row on
    the margin a whole range is best, and libsvm takes its middle. Under class weights, rounding can
    leave it at one end, and refits then stay at that end.
    """
    residual, beta = dual.residual[near], dual.beta[near]
    bounds = np.array([dual.low[near], dual.high[near]])
    low, high = _best(residual[None], bounds[:, None], beta.sum(), dual.epsilon)[0]
    place = np.clip(low / (low - high), 0, 1) if high - low > ROOM else 0.5
    kept = (box + beta) * (np.arange(len(near)) != own[:, None])
    return _best(residual + pushed, kept, beta.sum() + sums, dual.epsilon) @ [1 - place, place]


def _best(
    residual: np.ndarray, bounds: np.ndarray, total: np.ndarray, epsilon: float
) -> np.ndarray:
    """(problems, 2): the ends of the range of best changes.

    As the intercept rises past a row's residual, that row's β falls, until they add up to `total`.
    """
    low, high = bounds
    kinks, falls = np.hstack([residual - epsilon, residual + epsilon]), np.hstack([high, -low])
    order = np.argsort(kinks)
    left = (high.sum(axis=1) - total)[:, None] - np.take_along_axis(falls, order, 1).cumsum(axis=1)
    ends = [(left > sign * BALANCED * falls.max(initial=0)).sum(axis=1) for sign in (1, -1)]
    places = np.take_along_axis(order, np.minimum(ends, order.shape[1] - 1).T, 1)
    return np.take_along_axis(kinks, places, 1)
