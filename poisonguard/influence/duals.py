"""A support vector machine's dual, solved again without each support vector.

The dual is min ½ βᵀKβ − tᵀβ + ε‖β‖₁ within a box, with Σβ = 0 if the intercept is free. Removing a
row closes its box and changes nothing else, so one factored matrix serves every row, and ADMM
(Boyd et al., 2011) solves a block of removals with one product per iteration. Only rows near the
margin take part: the others stay at their bounds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from poisonguard.influence.engine import Fit
from poisonguard.influence.inverses import inverse_root
from poisonguard.influence.matrices import dense, slices
from poisonguard.influence.probing import shown

MOST_NEAR = 10_000  # Rows near the margin: their kernel matrix then takes 800 MB.
FEW = 256  # So few rows can all take part, in float64, at no cost to speak of.
BESIDE = 512  # A removal pushes fewer rows than this onto the margin, however many are on it.
SINGLE_CONDITION = 1e5  # Trace of K over ρ, up to which float32 is precise enough.
RELAXATION = 1.7  # Boyd et al. advise 1.5 to 1.8.
SETTLED = 0.01  # Share of a row's change that is left unsettled: scores then err by about 1%.
QUICK_CELLS = 2**17  # Support vectors times near rows, up to which ten times less is left.
SLOW_CELLS = 2**22  # The same, beyond which three times as much is left.
PILOT_ROWS = 16  # Removals solved first, to set the step size for the rest.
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

    @cached_property
    def gap(self) -> np.ndarray:
        """How far each row's prediction must move before its β does. Negative if overdue."""
        lower, upper = self.allowed
        return np.minimum(self.residual - lower, upper - self.residual)

    def nearest(self, on_margin: Any) -> np.ndarray | None:
        """The rows on the margin and the nearest beside it. None if they are too many."""
        if on_margin > MOST_NEAR:
            return None
        count = on_margin + min(on_margin + 64, BESIDE) if len(self.beta) > FEW else FEW
        return np.sort(np.argsort(self.gap)[: min(count, np.isfinite(self.gap).sum())])


class Splitting:
    """ADMM for the change in the near rows' β, at one step size ρ."""

    def __init__(self, dual: Dual, near: np.ndarray, K: np.ndarray, rho: float) -> None:
        self.rho, self.beta, self.epsilon = rho, dual.beta[near], dual.epsilon
        self.residual = np.clip(dual.residual, *dual.allowed)[near]
        root = inverse_root(K + np.diag(np.full(len(K), rho)))
        self.inverse, self.spread, self.stiffness = root @ root.T, np.zeros(len(K)), 0.0
        if dual.sums_to_zero:
            self.stiffness = 1 / self.inverse.sum()
            self.spread = self.inverse.sum(axis=0) * self.stiffness
            self.inverse -= np.outer(self.spread, self.spread / self.stiffness)
        self.rest = self.residual @ self.inverse
        single = len(K) > FEW and np.trace(K) < SINGLE_CONDITION * rho
        self.step = (rho * self.inverse).astype(np.float32 if single else float)

    def solve(
        self, force: np.ndarray, total: np.ndarray, low: Any, high: Any, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Changes u, summing to `total`, that minimise ½ uᵀKu − (residual + force)·u + ε‖β + u‖₁.

        Each row of `force` is one problem. Returns u, the intercept's change, and u in its box.
        """
        dtype = self.step.dtype
        fixed = (
            (force / self.rho).astype(dtype) @ self.step + self.rest + np.outer(total, self.spread)
        )
        start = np.broadcast_to(self.residual / self.rho, force.shape)
        given = fixed, start, low - self.beta, high - self.beta, self.beta
        base, state, low, high, beta = (a.astype(dtype, order="C") for a in given)
        kink = float(self.epsilon / self.rho)
        result, going = np.zeros((3, *force.shape), dtype), np.arange(len(force))
        for iteration in range(1, int(30 / tolerance**0.5) + 1):
            shrunk = state - np.clip(state + beta, -kink, kink) if kink else state
            boxed = np.minimum(np.maximum(shrunk, low), high)
            mirrored = 2 * boxed - state
            unsettled = mirrored @ self.step + base - boxed
            state += RELAXATION * unsettled
            if iteration % (2 if iteration < 10 else 10) == 0:
                result[:, going] = boxed + unsettled, mirrored, boxed
                left = np.vecdot(unsettled, unsettled) > tolerance**2 * np.vecdot(boxed, boxed)
                going, base, state, low, high = (a[left] for a in (going, base, state, low, high))
                if not len(going):
                    break
        pushed = self.residual + force + self.rho * result[1]
        return result[0], pushed @ self.spread - total * self.stiffness, result[2]


def recovered(dual: Dual, target: np.ndarray, on_margin: int) -> Dual | None:
    """The solution, from a guess whose residuals are nearly right. None if it is too large.

    If rows far from the margin then cross it, the guess was rougher, so more rows take part.
    """
    kernel, X, size = dual.kernel, dual.X, dual.high - dual.low
    for _ in range(ROUNDS):
        near = dual.nearest(on_margin)
        if near is None:
            return None
        K = kernel(X[near], X[near])
        rho = _bounded(np.abs(dual.gap[near]).mean() / size[near].mean(), K)
        splitting = Splitting(dual, near, K, rho)
        force = target[near] - splitting.residual - kernel.expand(dual.beta, X, X[near])
        box = dual.low[None, near], dual.high[None, near]
        change, _, boxed = splitting.solve(force[None], np.zeros(1), *box, SETTLED**2)
        beta, exact = dual.beta.copy(), dual.beta.copy()
        beta[near] += boxed[0]
        exact[near] += change[0]
        beta[np.abs(beta) < 1e-6 * size] = 0
        solved = replace(dual, beta=beta, residual=target - kernel.expand(exact, X, X))
        if (np.delete(solved.gap, near) >= 0).all():
            break
        on_margin = 3 * len(near) // 2
    return solved


@dataclass(frozen=True, eq=False)
class Removals:
    """What the removal of each support vector does to β and the intercept.

    Beside `changes` in the near rows, its own β goes by `dropped` if it is not one of them. Where
    classes are balanced, the far rows of each class (`groups`) grow by `growth` with their boxes.
    """

    support: np.ndarray
    changes: np.ndarray
    shifts: np.ndarray
    dropped: np.ndarray
    groups: np.ndarray
    growth: np.ndarray


def removals(
    dual: Dual,
    near: np.ndarray,
    support: np.ndarray,
    codes: np.ndarray,
    growth: np.ndarray,
    fit: Fit,
) -> Removals:
    """`growth` is (support vectors, classes), or has no columns if the boxes never change."""
    kernel, X, far = dual.kernel, dual.X, dual.beta.copy()
    far[near] = 0
    groups = far * (codes == np.arange(growth.shape[1])[:, None])
    X_near, cells = X[near], len(support) * len(near)
    tolerance = SETTLED * (0.1 if cells <= QUICK_CELLS else 3 if cells > SLOW_CELLS else 1)
    K, group_force = kernel(X_near, X_near), kernel.expand(groups, X, X_near)

    def solve(splitting: Splitting, block: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, grown = support[block], growth[block]
        force = far[rows, None] * kernel(X[rows], X_near) - grown @ group_force
        size = (near != rows[:, None]) * (1 + grown[:, codes[near]] if grown.size else 1)
        total = far[rows] - grown @ groups.sum(axis=1)
        box = size * dual.low[near], size * dual.high[near]
        return *splitting.solve(force, total, *box, tolerance)[:2], force

    # ADMM converges fastest where ρ is the ratio of the changes in f to those in β.
    pilot = np.linspace(0, len(support) - 1, min(PILOT_ROWS, len(support))).astype(int)
    rho = _bounded(np.abs(dual.gap[near]).mean() / (dual.high - dual.low)[near].mean(), K)
    change, shift, force = solve(Splitting(dual, near, K, rho), pilot)
    moved = change @ K + shift[:, None] - force
    rho = _bounded(np.linalg.norm(moved) / (np.linalg.norm(change) or 1.0), K)
    splitting = Splitting(dual, near, K, rho)
    changes, shifts = (
        np.zeros((len(support), len(near)), splitting.step.dtype),
        np.zeros(len(support)),
    )
    for block in shown(np.arange(len(support)), min(len(near), 256), fit, 2**16):
        changes[block], shifts[block], _ = solve(splitting, block)
    return Removals(support, changes, shifts, far[support], groups, growth)


def _bounded(rho: Any, K: np.ndarray) -> float:
    """Within the range where K + ρI is well conditioned and K still counts."""
    return float(np.clip(rho, np.trace(K) * 1e-11, np.trace(K))) or 1.0
