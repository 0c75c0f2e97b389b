"""A small, smooth network's true minimum without a row, where it has converged.

Its curvature changes within the length of a strong row's step, so one Newton step is not enough.
"""

from typing import Any

import numpy as np
from scipy import optimize

from poisonguard.influence.neural.base import Head, Network

EVALUATIONS = 20  # Of the loss, for each row. Against retraining, 30 and 100 do no better.
SETTLED = 1e-3  # Of a row's Newton step: what may be left of it.


def solved_weights(
    network: Network,
    head: Head,
    X: Any,
    targets: np.ndarray,
    weights: np.ndarray,
    minimum: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
) -> dict[int, np.ndarray]:
    """All the network's weights in one array, at the minimum without each of these rows.

    `minimum` is each weight's decay and the inverse Hessian, in whose units L-BFGS works. The
    gradient that is left with all the rows counts as zero.
    """
    (decays, inverse), start = minimum, np.concatenate([a.values.ravel() for a in network.layouts])
    root = np.linalg.cholesky((inverse + inverse.T) / 2)

    def objective(flat: np.ndarray, counted: np.ndarray) -> tuple[float, np.ndarray]:
        raw = network.raw(X, flat).T
        slope = network.slope(X, (head.loss(raw, targets).gradient * counted).T, flat)
        return head.value(raw, targets) @ counted + decays @ flat**2 / 2, slope + decays * flat

    left = objective(start, weights)[1]

    def tilted(units: np.ndarray, counted: np.ndarray) -> tuple[float, np.ndarray]:
        step = root @ units
        value, slope = objective(start + step, counted)
        return value - left @ step, (slope - left) @ root

    def without(row: int) -> np.ndarray:
        counted, origin = weights * (np.arange(len(weights)) != row), np.zeros(len(start))
        enough = SETTLED * np.abs(tilted(origin, counted)[1]).max()
        options = {"maxfun": EVALUATIONS, "ftol": 0, "gtol": enough}
        found = optimize.minimize(tilted, origin, (counted,), "L-BFGS-B", True, options=options)
        return start + root @ found.x

    return {row: without(row) for row in rows.tolist()}
