"""What else a row's removal changes in a linear model's objective, beside its own loss.

The other rows' weights change where classes are balanced or the loss is a mean. The penalty on a
column changes where a scaler, refitted without the row, would give that column another scale.
"""

from dataclasses import dataclass

import numpy as np

from poisonguard.influence.curvature import Curvature
from poisonguard.influence.engine import Fit
from poisonguard.influence.matrices import backward, forward, over, row_squares, slices
from poisonguard.influence.probing import ByRow

NEGLIGIBLE = 1e-4  # Of a row's own gradient: a change in the penalty's that is left out.
LARGE_SHARE = 0.05  # Of a class or of a column's scale. Below it, first order errs by under 5%.


@dataclass(frozen=True, eq=False)
class Drift:
    """To first order, removing a row moves the parameters by its loads times `steps`."""

    loads: ByRow  # (rows, causes)
    steps: np.ndarray  # (causes, outputs, columns)
    matters: np.ndarray  # Whether each row's loads count at all.
    excess: np.ndarray  # Positive for the rows whose loads are too large for first order.

    def add(self, totals: np.ndarray, rows: np.ndarray, effects: np.ndarray) -> None:
        """Add the rows' loads times what each cause does, which is `steps` or follows from it."""
        matters = self.matters[rows]
        some = np.s_[:] if matters.all() else matters
        totals[some] += np.tensordot(self.loads(rows[some]).astype(totals.dtype), effects, 1)


@dataclass(frozen=True, eq=False)
class Rescaling(Drift):
    scales: ByRow  # (rows, columns): each scale without the row, over the scale with it.


def reweighting(curvature: Curvature) -> Drift | None:
    """One cause for each class, and a row's load is the count that it takes from its own."""
    problem, weighting = curvature.problem, curvature.problem.objective.weighting
    if not weighting.varies:
        return None
    classes, counts = np.arange(len(weighting.totals)), weighting.counts
    typical = weighting.totals / np.bincount(weighting.codes)
    change = weighting.factors_less(classes, typical) - weighting.factors(weighting.totals)
    pulls = problem.derivatives(forward(curvature.theta, problem.Z), weighting.sample).gradient
    members = (weighting.codes == code for code in classes) if len(classes) > 1 else [np.s_[:]]
    sums = np.stack([backward(pulls[:, rows], problem.Z[rows]) for rows in members])
    gradients = (change.swapaxes(0, 1) @ sums.swapaxes(0, 1)).swapaxes(0, 1)
    return Drift(
        lambda rows: counts[rows, None] * (weighting.codes[rows, None] == classes),
        -curvature.solve(gradients) * over(typical)[:, None, None],
        counts > 0,
        counts * over(weighting.totals)[weighting.codes] - LARGE_SHARE,
    )


def rescaling(fit: Fit, curvature: Curvature) -> Rescaling | None:
    """One cause for each scaled column. An L2 penalty follows its scale squared, and L1 its scale.

    A scaler also shifts its columns, so this needs a free intercept, which absorbs that.
    """
    problem, theta, stretches = curvature.problem, curvature.theta, fit.stretches
    free = problem.objective.intercept and problem.objective.bias_column is None
    if stretches is None or not free or not len(stretches.columns):
        return None
    used = problem.design.columns
    columns = stretches.columns if used is None else np.searchsorted(used, stretches.columns)
    slopes = (problem.l2 * theta + problem.l1 * np.sign(theta) / 2)[:, columns].T
    gradients = np.zeros((len(columns), *theta.shape))
    gradients[np.arange(len(columns)), :, columns] = slopes

    def loads(rows: np.ndarray) -> np.ndarray:
        return stretches.of(rows) ** 2 - 1

    def scales(rows: np.ndarray) -> np.ndarray:
        each = np.ones((len(rows), theta.shape[1]))
        each[:, columns] = stretches.of(rows)
        return each

    own = np.square(curvature.bends.gradient).sum(axis=0)
    own *= row_squares(problem.Z, np.ones(theta.shape[1]))
    pushes, largest = np.empty((2, len(own)))
    for part in slices(len(own), len(columns)):
        squares = np.square(stretches.of(part) ** 2 - 1)
        pushes[part], largest[part] = squares @ np.vecdot(slopes, slopes), squares.max(axis=1)
    matters = pushes > NEGLIGIBLE**2 * own
    excess = matters * np.sqrt(largest) / 2 - LARGE_SHARE
    return Rescaling(loads, -curvature.solve(gradients), matters, excess, scales)
