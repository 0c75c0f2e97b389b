"""A support vector machine's dual: min ½ βᵀKβ − tᵀβ + ε‖β‖₁ within a box.

Σβ = 0 if the intercept is free. When it is solved again, only rows near the margin take part: the
others stay at their bounds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from poisonguard.influence.matrices import dense, gram
from poisonguard.influence.svm.admm import Splitting, convex, lengths
from poisonguard.utils.blocks import slices

FEW = 256  # So few rows can all take part, at no cost to speak of.
MOST_NEAR = 16_000  # Rows near the margin: their kernel matrix then takes 2 GB.
BESIDE = 512  # A removal pushes fewer rows than this onto the margin, however many are on it.
ROUGH = 0.01  # Share of a change left unsettled: enough to tell which rows lie on the margin.
RECOVERED = 1e-4  # The same in the end. The solution must be far closer than a row moves it.
CLOSE = 1e-4  # Of the mean residual: a move at which reweighting has settled.
REWEIGHTINGS = 40  # They leave few enough rows on the wrong side for the dual to mend quickly.
ROUNDS = 4  # Each takes in more rows. A fit that needs more is far from converged.


@dataclass(frozen=True)
class Kernel:
    """`bias` is added to a linear kernel where liblinear treats the intercept as a column."""

    metric: Any
    parameters: dict[str, float]
    bias: float = 0.0

    def __call__(self, A: Any, B: Any) -> np.ndarray:
        if not A.shape[0]:
            return np.zeros((0, B.shape[0]))
        if callable(self.metric):
            return dense(self.metric(A, B))
        if self.metric != "linear":
            return pairwise_kernels(A, B, self.metric, filter_params=True, **self.parameters)
        if A.shape[0] > B.shape[0]:
            return self(B, A).T
        parts = [(B @ dense(A[part]).T).T for part in slices(*A.shape)]
        return np.vstack(parts) + self.bias

    def convex_on(self, X: Any) -> bool:
        """A function, or a polynomial with a negative constant, need not be a true kernel."""
        doubtful = callable(self.metric) or (self.metric == "poly" and self.parameters["coef0"] < 0)
        return not doubtful or convex(self(X, X))

    def expand(self, coefficients: np.ndarray, A: Any, B: Any) -> np.ndarray:
        """coefficients @ K(A, B), without the whole of K."""
        if self.metric == "linear":
            return (coefficients @ A) @ B.T + self.bias * coefficients.sum(axis=-1, keepdims=True)
        used = np.flatnonzero(np.atleast_2d(coefficients).any(axis=0))
        total = np.zeros((*coefficients.shape[:-1], B.shape[0]))
        for rows in (used[part] for part in slices(len(used), B.shape[0])):
            total += coefficients[..., rows] @ self(A[rows], B)
        return total


@dataclass(frozen=True, eq=False)
class Dual:
    """One binary or regression problem. Each array has an entry for each of its rows."""

    kernel: Kernel
    X: Any
    low: np.ndarray
    high: np.ndarray
    epsilon: float
    sums_to_zero: bool
    beta: np.ndarray
    residual: np.ndarray

    @cached_property
    def allowed(self) -> tuple[np.ndarray, np.ndarray]:
        """The residuals t − f at which each row's β is optimal."""
        lower = np.where(self.beta > 0, self.epsilon, -self.epsilon)
        upper = np.where(self.beta < 0, -self.epsilon, self.epsilon)
        at_low, at_high = self.beta <= self.low * (1 - 1e-6), self.beta >= self.high * (1 - 1e-6)
        return np.where(at_low, -np.inf, lower), np.where(at_high, np.inf, upper)

    def at(self, residual: np.ndarray) -> "Dual":
        """The guess at a solution that these residuals give."""
        edge = self.epsilon + 1e-9  # liblinear's last row lies on the margin to within rounding.
        beta = np.where(residual > edge, self.high, np.where(residual < -edge, self.low, 0))
        return replace(self, beta=beta, residual=residual)

    @cached_property
    def gap(self) -> np.ndarray:
        """How far each row's prediction must move before its β does. Negative if overdue."""
        lower, upper = self.allowed
        return np.minimum(self.residual - lower, upper - self.residual)

    def nearest(self, on_margin: Any) -> np.ndarray | None:
        """The rows on the margin and the nearest beside it. None if they are too many."""
        if on_margin > MOST_NEAR:
            return None
        beside = min(on_margin + 64, BESIDE)
        return self.closest(on_margin + beside if len(self.beta) > FEW else FEW)

    def closest(self, count: int) -> np.ndarray:
        """The rows nearest to the margin, of those whose β can move at all."""
        return np.sort(np.argsort(self.gap)[: min(count, np.isfinite(self.gap).sum())])

    def splitting(
        self, near: np.ndarray, K: np.ndarray, moves: float = 0.0, changes: float = 0.0
    ) -> Splitting:
        """For problems that move the near rows' f and change their β by about so much, if known.

        ADMM converges fastest where ρ is the ratio of the two. A row first uses up its gap, if it
        is at a bound, or else the room that its β has.
        """
        moves = moves or np.abs(self.gap[near]).mean()
        changes = changes or np.abs(self.beta[near]).mean() or (self.high - self.low)[near].mean()
        beta, residual = self.beta[near], np.clip(self.residual, *self.allowed)[near]
        room = np.minimum(np.minimum(beta - self.low[near], self.high[near] - beta), np.abs(beta))
        gap, length = np.maximum(self.gap[near], 0), lengths(K)
        rho = (moves * length + gap) / (changes / length + np.maximum(room, 0))
        return Splitting(K, rho, beta, residual, self.epsilon, self.sums_to_zero)

    def box(self, near: np.ndarray, size: np.ndarray) -> np.ndarray:
        """(2, problems, near): how far β may change, with its bounds scaled by `size`."""
        return np.stack([size * self.low[near], size * self.high[near]]) - self.beta[near]


def reweighted(dual: Dual, target: np.ndarray) -> np.ndarray:
    """A linear model's residuals, brought near the minimum's by reweighted least squares.

    Each kink of the loss is bounded by the parabola that touches it at the current residual.
    """
    X, residual, kinks = dual.X, dual.residual, dual.epsilon * np.array([[1], [-1]])
    Z = np.column_stack([X, np.full(X.shape[0], dual.kernel.bias**0.5)])
    near, slopes = CLOSE * (np.abs(residual).mean() or 1), np.array([dual.high, -dual.low]) / 2
    for _ in range(REWEIGHTINGS):
        weights = slopes / np.maximum(np.abs(residual - kinks), near)
        pulls = (weights * (target - kinks)).sum(axis=0) + slopes[0] - slopes[1]
        H = gram(Z, weights.sum(axis=0)) + np.eye(Z.shape[1])
        before, residual = residual, target - Z @ np.linalg.solve(H, pulls @ Z)
        if np.abs(residual - before).mean() < near:
            break
    return residual


def recovered(dual: Dual, target: np.ndarray, on_margin: int) -> Dual | None:
    """The solution, from a guess whose residuals are nearly right. None if it is too large.

    A rough solution comes first. It shows which rows are on the margin, so fewer need finishing.
    """
    rough = _solved(dual, target, on_margin, ROUGH)
    if rough is None:
        return None
    return _solved(rough, target, max(on_margin, np.count_nonzero(rough.gap <= 0)), RECOVERED)


def _solved(dual: Dual, target: np.ndarray, on_margin: Any, tolerance: float) -> Dual | None:
    """If rows far from the margin cross it, the guess was rougher, so more rows take part."""
    kernel, X, size = dual.kernel, dual.X, dual.high - dual.low
    for _ in range(ROUNDS):
        near = dual.nearest(on_margin)
        if near is None:
            return None
        K = kernel(X[near], X[near])
        splitting = dual.splitting(near, K)
        fitted = kernel.expand(dual.beta, X, X[near]) + np.clip(dual.residual, *dual.allowed)[near]
        force, box = np.append(target[near] - fitted, 0), dual.box(near, np.ones((1, 1)))
        change, boxed = splitting.solve(force[None], box, np.full(1, -1), tolerance)
        beta, exact = dual.beta.copy(), dual.beta.copy()
        beta[near] += boxed[0]
        exact[near] += change[0, :-1]
        beta[np.abs(beta) < 1e-6 * size] = 0
        solved = replace(dual, beta=beta, residual=target - kernel.expand(exact, X, X))
        if (np.delete(solved.gap, near) >= 0).all():
            break
        on_margin = 3 * len(near) // 2
    return solved
