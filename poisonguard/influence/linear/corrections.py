"""What else a row's removal changes in a linear model's objective, beside its own loss.

The other rows' weights change where classes are balanced or the loss is a mean. The penalty on a
column changes where a scaler, refitted without the row, would give that column another scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.svm import LinearSVC, LinearSVR

from poisonguard.influence.engine import Fit
from poisonguard.influence.linear.hessian import Curvature
from poisonguard.influence.linear.problem import Problem
from poisonguard.influence.matrices import backward, forward, over, row_squares
from poisonguard.influence.probing import ByRow
from poisonguard.utils.blocks import blocks

NEGLIGIBLE = 1e-4  # Of a row's own gradient: a change in the penalty's that is left out.
MOST_CELLS = 2**24  # Scaled columns times coefficients: the steps take 130 MB.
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
    problem_without: Callable[[Problem, np.ndarray], Problem]  # One for each of the rows.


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
    """One cause for each column's scale. An L2 penalty follows its square, and L1 the scale itself.

    The intercept absorbs a change in a column's centre. Where liblinear penalises the intercept,
    each centre is a cause too. An SVM follows no scaler, so that rows outside its margin score 0.
    """
    problem, theta, stretches = curvature.problem, curvature.theta, fit.stretches
    if stretches is None or type(fit.model) in (LinearSVC, LinearSVR):
        return None
    affordable = stretches.count * theta.size <= MOST_CELLS
    if not (affordable and problem.objective.intercept and len(stretches.columns)):
        return None
    used, count = problem.design.columns, len(stretches.columns)
    columns = stretches.columns if used is None else np.searchsorted(used, stretches.columns)
    ridge, lasso = problem.l2 * theta, problem.l1 * np.sign(theta)
    shifts = problem.objective.bias_column is not None
    gradients = np.zeros((count * (1 + shifts), *theta.shape))
    gradients[np.arange(count), :, columns] = (ridge + lasso / 2)[:, columns].T
    if shifts:
        gradients[count + np.arange(count), :, columns] = (ridge + lasso)[:, -1]
        gradients[count:, :, -1] = theta[:, columns].T * problem.l2[:, -1]

    steps = -curvature.solve(gradients)
    # The share of each column's curvature that is its penalty. A stretch changes that part too.
    own, coefficients = steps[np.arange(count), :, columns], theta[:, columns].T
    penalised = -np.vecdot(own, coefficients) * over(np.vecdot(coefficients, coefficients))
    penalised = penalised.clip(0, 1) * (not problem.has_l1)

    def loads(rows: Any) -> np.ndarray:
        squares = stretches.scales(rows) ** 2 - 1
        squares /= 1 + penalised * squares
        return np.hstack([squares, stretches.centres(rows)]) if shifts else squares

    def problem_without(problem: Problem, rows: np.ndarray) -> Problem:
        scales = np.ones((len(rows), theta.shape[1]))
        scales[:, columns] = stretches.scales(rows)
        return problem.scaled(scales, np.tensordot(loads(rows)[:, count:], gradients[count:], 1))

    matters, excess = _judged(curvature, loads, np.square(gradients).sum(axis=(1, 2)))
    return Rescaling(loads, steps, matters, excess, problem_without)


def _judged(curvature: Curvature, loads: ByRow, squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """`matters` and `excess`, given the squared size of each cause's gradient."""
    Z = curvature.Z
    own = np.square(curvature.derivatives.gradient).sum(axis=0) * row_squares(
        Z, np.ones(Z.shape[1])
    )
    pushes, largest = np.empty((2, len(own)))
    for rows in blocks(np.arange(len(own)), len(squares)):
        each = np.square(loads(rows))
        pushes[rows], largest[rows] = each @ squares, each.max(axis=1)
    matters = pushes > NEGLIGIBLE**2 * own
    return matters, matters * np.sqrt(largest) / 2 - LARGE_SHARE
