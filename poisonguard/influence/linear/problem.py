"""An objective set out on its design matrix, and its minimum under any weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from poisonguard.influence import losses
from poisonguard.influence.engine import Fit
from poisonguard.influence.limits import check_parameters
from poisonguard.influence.linear.objectives import Objective, parameters_of
from poisonguard.influence.matrices import backward, dense, forward, numeric

DENSE_SHARE = 0.1  # With more of its cells filled, a matrix multiplies faster when dense.
SMALL_CELLS = 2**16  # A matrix this small is always worked on as a dense one.
LINE_STEPS = 20  # Each at least halves a step that overshoots.


@dataclass(frozen=True, eq=False)
class Design:
    """The map from X to Z: the columns in use, less `centre` where dense, then a constant."""

    columns: Any
    centre: np.ndarray | None

    def __call__(self, X: Any) -> Any:
        X = numeric(X)
        X = X if self.columns is None else X[:, self.columns]
        if self.centre is None:
            parts = [sparse.csr_array(X), sparse.csr_array(np.ones((X.shape[0], 1)))]
            return sparse.hstack(parts, format="csr", dtype=float)
        Z = np.empty((X.shape[0], X.shape[1] + 1))
        np.subtract(dense(X), self.centre, out=Z[:, :-1])
        Z[:, -1] = 1
        return Z


@dataclass(frozen=True, eq=False)
class Problem:
    """Parameters are shaped (..., outputs, columns of Z). Those not `free` never move."""

    objective: Objective
    design: Design
    Z: Any
    l2: np.ndarray
    l1: np.ndarray
    free: np.ndarray
    tilt: Any = 0.0  # A constant in the gradient.

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    def single(self) -> "Problem":
        """The same in float32, which halves the time of a rough solve."""
        objective = replace(self.objective, y=self.objective.y.astype(np.float32))
        Z, l2, l1 = (each.astype(np.float32) for each in (self.Z, self.l2, self.l1))
        return replace(self, objective=objective, Z=Z, l2=l2, l1=l1)

    def scaled(self, scales: np.ndarray, tilts: np.ndarray) -> "Problem":
        """One problem for each of (problems, columns) scales that the columns are divided by."""
        scales, tilts = scales[:, None].astype(self.l2.dtype), tilts.astype(self.l2.dtype)
        return replace(self, l2=self.l2 * scales**2, l1=self.l1 * scales, tilt=self.tilt + tilts)

    def only(self, keep: np.ndarray) -> "Problem":
        if self.l2.ndim == 2:
            return self
        return replace(self, l2=self.l2[keep], l1=self.l1[keep], tilt=self.tilt[keep])

    def derivatives(self, raw: np.ndarray, weights: np.ndarray) -> losses.Derivatives:
        return self.objective.loss(raw, self.objective.y).weighted(weights)

    def gradient(self, theta: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """The smallest subgradient of the objective, given each row's weighted loss gradient."""
        smooth = backward(pulls, self.Z) + self.l2 * theta + self.tilt
        if self.has_l1:
            smooth += np.where(theta == 0, -np.clip(smooth, -self.l1, self.l1), 0)
            smooth += self.l1 * np.sign(theta)
        return smooth * self.free


def set_out(fit: Fit, objective: Objective) -> tuple[Problem, np.ndarray]:
    """The problem, and the fitted model's parameters in its coordinates."""
    X, theta, columns = numeric(fit.data.X), parameters_of(fit.model), None
    if sparse.issparse(X):
        columns = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]))
        theta = theta[:, np.r_[columns, -1]]
    check_parameters(len(theta), theta.shape[1] - 1)
    cells = X.shape[0] * (theta.shape[1] - 1)
    stays_sparse = sparse.issparse(X) and cells > max(SMALL_CELLS, X.nnz / DENSE_SHARE)
    centre = None if stays_sparse else np.zeros(theta.shape[1] - 1)
    if centre is not None and objective.intercept and objective.bias_column is None:
        # A free intercept absorbs any shift, and centred columns keep the curvature accurate.
        weights = objective.weighting.weights[0]
        X_used = X if columns is None else X[:, columns]
        centre, first = weights / weights.sum() @ X_used, dense(X_used[[weights.argmax()]])[0]
        centre = np.where(np.isclose(centre, first, 1e-12, 0), first, centre)  # Constants go to 0.
        theta[:, -1] += theta[:, :-1] @ centre

    l2, l1 = np.ones_like(theta) * np.reshape(objective.l2, (-1, 1)), np.ones_like(theta)
    bias = 0.0 if objective.bias_column is None else 1 / objective.bias_column
    l2[:, -1] *= bias**2
    l1[:, -1] *= bias
    free = np.ones(theta.shape, dtype=bool)
    free[:, -1] = objective.intercept
    if objective.link is losses.FIRST:  # The second output is one number, the same for all rows.
        free[1] = np.arange(theta.shape[1]) == theta.shape[1] - 1
    design = Design(columns, centre)
    return Problem(objective, design, design(X), l2, l1 * objective.l1, free), theta


def minimise(
    problem: Problem,
    start: np.ndarray,
    weights: np.ndarray,
    precondition: Any,
    tolerance: float,
    iterations: int,
) -> np.ndarray:
    """The minimum under each of (problems, outputs or 1, rows) weights, all sought at once.

    Preconditioned conjugate gradients (Polak and Ribière), kept to one orthant at a time under an
    L1 penalty. It stops once each gradient has shrunk by `tolerance`.
    """
    theta = np.repeat(start[None], len(weights), axis=0)
    result, going = theta.copy(), np.arange(len(weights))
    raw = forward(start, problem.Z)[None]
    derivatives = problem.derivatives(raw, weights)
    direction, previous = np.zeros((2, *theta.shape), theta.dtype)
    before = np.zeros(len(theta), theta.dtype)
    for iteration in range(iterations):
        gradient = problem.gradient(theta, derivatives.gradient)
        newton = precondition(gradient).astype(theta.dtype, copy=False)
        size = _dot(gradient, newton)
        if iteration == 0:
            enough = size * tolerance**2
        memory = _ratio(np.maximum(size - _dot(previous, newton), 0), before)
        direction = _downhill(problem, theta, gradient, memory * direction - newton, -newton)
        keep = size > enough[going]
        if not keep.any():
            break
        theta, raw, derivatives = _line_search(
            problem, theta, raw, derivatives, weights, gradient, direction
        )
        result[going], previous, before = theta, gradient, size
        if keep.mean() < 0.7:  # Dropping the finished problems now saves more than it costs.
            state = going, theta, raw, weights, direction, previous, before
            going, theta, raw, weights, direction, previous, before = (a[keep] for a in state)
            problem = problem.only(keep)
            derivatives = problem.derivatives(raw, weights)
    return result


def _downhill(
    problem: Problem, theta: np.ndarray, gradient: np.ndarray, wanted: np.ndarray, safe: np.ndarray
) -> np.ndarray:
    """The wanted direction if it descends. A parameter at its kink may only leave it downhill."""
    if problem.has_l1:
        kink = (theta == 0) & (problem.l1 > 0)
        wanted, safe = (np.where(kink & (d * gradient >= 0), 0, d) for d in (wanted, safe))
    descends = _dot(wanted, gradient) < 0.1 * _dot(safe, gradient)
    return np.where(descends[:, None, None], wanted, safe)


def _line_search(
    problem: Problem,
    theta: np.ndarray,
    raw: np.ndarray,
    derivatives: losses.Derivatives,
    weights: np.ndarray,
    gradient: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, losses.Derivatives]:
    """A Newton step along the direction, cut short at the first kink or where it overshoots."""
    move, slope = forward(direction, problem.Z), _dot(gradient, direction)
    penalty, pull = _dot(direction, problem.l2 * direction), _dot(derivatives.gradient, move)
    # Along a line with no curvature, go a long way: the kinks and the overshoot test limit it.
    length = _ratio(
        -slope, np.maximum(derivatives.along(move).sum(axis=-1) + penalty, -slope * 1e-6)
    )
    kinks = np.full(1, np.inf)
    if problem.has_l1:
        crossing = (theta * direction < 0) & (problem.l1 > 0)
        kinks = np.divide(-theta, direction, out=np.full_like(theta, np.inf), where=crossing)
        length = np.minimum(length, kinks.min(axis=(1, 2), keepdims=True))
    for _ in range(LINE_STEPS):
        taken, moved = length, raw + length * move
        derivatives = problem.derivatives(moved, weights)
        after = slope + _dot(derivatives.gradient, move) - pull + length.ravel() * penalty
        overshot = after > np.abs(slope) / 2 + np.abs(pull) * 1e-12
        if not overshot.any():
            break
        shrink = np.clip(_ratio(-slope, after - slope), 0.1, 0.5)
        length = np.where(overshot[:, None, None], length * shrink, length)
    return np.where(kinks <= taken, 0, theta + taken * direction), moved, derivatives


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b).sum(axis=-1)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)[:, None, None]
