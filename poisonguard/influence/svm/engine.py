"""Support vector machines with a hinge or ε-insensitive loss. Only support vectors matter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.linear.inverse_hessian import NARROW
from poisonguard.influence.linear.objectives import (
    MOST_ON_MARGIN,
    bias_column,
    indicators,
    parameters_of,
    targets,
)
from poisonguard.influence.linear.optimality import HINGE_MATCH, MATCH, shortfall
from poisonguard.influence.linear.weighting import Weighting, by_class, summed
from poisonguard.influence.matrices import dense, numeric, over
from poisonguard.influence.sampling import SVM_AGREEMENT, mean_shift
from poisonguard.influence.svm.dual import BESIDE, Dual, Kernel, recovered, reweighted
from poisonguard.influence.svm.leave_one_out import Removals, removals

NEAR_MARGIN = 0.01  # Of the targets' spread: liblinear leaves its margin vectors nearer than this.
TURNING = 0.005  # Share of the points that lie within a typical removal of a tied vote.
TALL = 100  # Rows for each column, above which a default fit leaves many on the wrong side.


@dataclass(frozen=True, eq=False)
class Machine:
    """One of a model's problems: its training positions, its targets and its solution.

    `gap` is how far the fitted values lie from that solution's, in units.
    """

    rows: np.ndarray
    target: np.ndarray
    dual: Dual
    gap: float = 0.0

    @property
    def unit(self) -> float:
        """The margin, or the spread of the targets."""
        if self.dual.low.any() and (self.dual.low * self.dual.high == 0).all():
            return 1.0
        return float(np.abs(self.target - self.target.mean()).mean()) or 1.0


def build(fit: Fit) -> Engine | None:
    model = fit.model
    if type(model) in (SVC, SVR):
        read, known = _libsvm, model.kernel != "sigmoid" and fit.output != "probability"
    else:
        read, known = _liblinear, type(model) in (LinearSVC, LinearSVR)
        known = known and model.loss in ("hinge", "epsilon_insensitive")
    if not known or getattr(model, "multi_class", "ovr") != "ovr":
        return None
    X, weighting = numeric(fit.data.X).astype(float, copy=False), _weighting(fit)
    machines, supports = [], np.zeros(X.shape[0], dtype=bool)
    for machine in read(fit, X, weighting.weights * model.C):
        near = None if machine is None else _near_rows(machine)
        if machine is None or near is None:
            return None
        machines.append((machine, near))
        supports[machine.rows] |= machine.dual.beta != 0
    solved = []
    for index, (machine, near) in enumerate(machines):
        # Through balanced class weights, one machine's support vector moves the others too.
        support = np.flatnonzero(supports[machine.rows] if weighting.varies else machine.dual.beta)
        codes, growth = (
            weighting.codes[machine.rows],
            _growth(weighting, machine.rows[support], index),
        )
        solved += [(index, r) for r in removals(machine.dual, near, support, codes, growth, fit)]
    return SupportVectors(fit, X, [machine for machine, _ in machines], solved)


class SupportVectors:
    """`solved` pairs a machine's number with some of its removals. Later ones replace earlier."""

    def __init__(
        self, fit: Fit, X: Any, machines: list[Machine], solved: list[tuple[int, Removals]]
    ) -> None:
        self.fit, self.X, self.machines, self.solved = fit, X, machines, solved
        note = shortfall(max(machine.gap for machine in machines))
        self.method = Method("support vectors' dual" + note, by_support_vectors=True)
        self.kernel = machines[0].dual.kernel
        self.slots = np.full((len(solved), X.shape[0]), -1, dtype=np.int32)
        for part, (index, found) in enumerate(solved):
            rows = machines[index].rows[found.support]
            self.slots[np.ix_([index == other for other, _ in solved], rows)] = -1
            self.slots[part, rows] = np.arange(len(rows))
        self.near = np.unique(np.concatenate([machines[i].rows[r.near] for i, r in solved]))
        shape = getattr(fit.model, "decision_function_shape", "")
        self.votes = len(machines) > 1 and shape == "ovr"

    def scores(self, X: Any) -> np.ndarray:
        support = np.flatnonzero((self.slots >= 0).any(axis=0))
        importance = None
        if self.votes:  # Most of a score comes from the few points at which a vote turns.
            nearest = np.abs(self._values(self._numbers(X))).min(axis=0)
            turning = np.quantile(nearest, TURNING) + np.finfo(np.float32).eps
            importance = (turning / (turning + nearest)) ** 2 + TURNING / 4
        return mean_shift(self, self.fit, X, support, SVM_AGREEMENT, importance)

    def changes(self, X: Any) -> Changes:
        X = self._numbers(X)
        moves = self._moves(X)
        if self.votes:
            return self._through_votes(X, moves)

        def changes(rows: np.ndarray) -> np.ndarray:
            changed = np.zeros((len(self.machines), len(rows), X.shape[0]))
            for index, moving, moved in moves(rows):
                changed[index, moving] = -moved
            return changed.transpose(1, 2, 0)

        return changes

    def _moves(self, X: Any) -> Any:
        """For each machine: which of the given rows it leans on, and how they move its values."""
        dtype = np.result_type(*(found.changes for _, found in self.solved))
        K_near = self.kernel(self.X[self.near], X).astype(dtype, copy=False)
        drifts = [self.kernel.expand(r.groups, self.machines[i].dual.X, X) for i, r in self.solved]

        def moves(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
            slots = self.slots[:, rows]
            active = (slots >= 0).any(axis=0)
            if not active.any():
                return
            K_own, places = self.kernel(self.X[rows[active]], X), np.cumsum(active) - 1
            for part in np.flatnonzero((slots >= 0).any(axis=1)).tolist():
                (index, found), moving = self.solved[part], slots[part] >= 0
                slot, K = slots[part, moving], K_near
                if len(found.near) < len(K):
                    K = K[np.searchsorted(self.near, self.machines[index].rows[found.near])]
                moved = found.changes[slot] @ K + found.shifts[slot, None]
                moved -= found.dropped[slot, None] * K_own[places[moving]]
                if found.growth.size:
                    moved += found.growth[slot] @ drifts[part]
                yield index, moving, moved

        return moves

    def _numbers(self, X: Any) -> Any:
        X = numeric(X).astype(float, copy=False)
        return sparse.csr_array(X) if sparse.issparse(self.X) else dense(X)

    def _values(self, X: Any) -> np.ndarray:
        """(machines, X): the decision value for each pair of classes."""
        betas = np.zeros((len(self.machines), self.X.shape[0]))
        for index, machine in enumerate(self.machines):
            betas[index, machine.rows] = machine.dual.beta
        return self.kernel.expand(betas, self.X, X) + self.fit.model.intercept_[:, None]

    def _through_votes(self, X: Any, moves: Any) -> Changes:
        """SVC's value for a class is its votes, plus its summed confidence squeezed into ±⅓."""
        pairs = np.array(list(combinations(range(len(self.fit.model.classes_)), 2)))
        signs = np.diff(np.eye(pairs.max() + 1)[pairs[:, ::-1]], axis=1)[:, 0].T
        values = self._values(X)
        confidence = signs @ values

        def changes(rows: np.ndarray) -> np.ndarray:
            after = np.repeat(confidence[:, None], len(rows), axis=1)
            lost = np.zeros_like(after)
            for index, moving, moved in moves(rows):
                flips = 1.0 * (values[index] >= 0) - (values[index] + moved >= 0)
                for side, sign in zip(pairs[index], (1, -1), strict=True):
                    after[side, moving] += sign * moved
                    lost[side, moving] += sign * flips
            return (lost + _squeezed(confidence)[:, None] - _squeezed(after)).transpose(1, 2, 0)

        return changes


def _squeezed(confidence: np.ndarray) -> np.ndarray:
    return confidence / (3 * (np.abs(confidence) + 1))


def _weighting(fit: Fit) -> Weighting:
    if fit.output == "target":
        return summed(fit)
    linear = type(fit.model) is LinearSVC
    return by_class(fit, count_weights=linear, own_output=linear and len(fit.model.classes_) > 2)


def _growth(weighting: Weighting, rows: np.ndarray, index: int) -> np.ndarray:
    """The share by which each class's weight grows when each of these rows goes."""
    if not weighting.varies:
        return np.zeros((len(rows), 0))
    before = weighting.factors(weighting.totals)
    after = weighting.factors_less(weighting.codes[rows], weighting.counts[rows])
    return (after * over(before) - 1)[:, index % len(before)]


def _near_rows(machine: Machine) -> np.ndarray | None:
    """None unless the machine meets the conditions for the optimum of its problem."""
    dual, (lower, upper) = machine.dual, machine.dual.allowed
    overdue = np.maximum(-dual.gap, 0).sum() / max(1, np.count_nonzero(dual.beta))
    if not overdue <= MATCH * machine.unit:
        return None
    # A row at its bound can lie on the margin too, as the copies of a free row do.
    free = np.count_nonzero(lower == upper)
    level = np.count_nonzero(dual.gap <= np.abs(dual.gap[lower == upper]).max(initial=0))
    near = dual.nearest(min(level, free + BESIDE))
    return near if near is not None and dual.kernel.convex_on(dual.X[near]) else None


def _box(fit: Fit, target: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    if fit.output == "target":
        return -limits, limits, fit.model.epsilon
    return np.minimum(target, 0) * limits, np.maximum(target, 0) * limits, 0.0


def _libsvm(fit: Fit, X: Any, limits: np.ndarray) -> Iterator[Machine | None]:
    model, kernel = fit.model, _kernel(fit.model, X)
    kept = np.flatnonzero(fit.weights > 0)  # `support_` does not count rows of zero weight.
    if model.shape_fit_[0] != X.shape[0] or model.support_.max(initial=-1) >= len(kept):
        yield None
        return
    coefficients = np.zeros((model.dual_coef_.shape[0], X.shape[0]))
    coefficients[:, kept[model.support_]] = dense(model.dual_coef_)
    for intercept, (rows, target, beta) in zip(model.intercept_, _pairs(fit, coefficients)):  # noqa: B905
        own = X if len(rows) == X.shape[0] else X[rows]
        residual = target - kernel.expand(beta, own, own) - intercept
        box = _box(fit, target, limits[0, rows])
        yield Machine(rows, target, Dual(kernel, own, *box, True, beta, residual))


def _pairs(fit: Fit, coefficients: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Each problem's rows, targets and β. Several classes meet in pairs, the first positive."""
    if len(coefficients) == 1:
        target = targets(fit) if fit.output == "target" else 2 * indicators(fit) - 1
        yield np.arange(len(fit.data)), target[0], coefficients[0]
        return
    codes = np.searchsorted(fit.model.classes_, fit.data.y)
    for first, second in combinations(range(len(fit.model.classes_)), 2):
        rows = np.flatnonzero((codes == first) | (codes == second))
        positive = codes[rows] == first
        yield rows, 2.0 * positive - 1, coefficients[np.where(positive, second - 1, first), rows]


def _kernel(model: Any, X: Any) -> Kernel:
    gamma = 1 / X.shape[1] if isinstance(model.gamma, str) else model.gamma
    if model.gamma == "scale":
        variance = (X * X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        gamma = gamma / variance if variance else 1.0
    return Kernel(model.kernel, {"gamma": gamma, "degree": model.degree, "coef0": model.coef0})


def _liblinear(fit: Fit, X: Any, limits: np.ndarray) -> Iterator[Machine | None]:
    """liblinear keeps only the coefficients, so β is found again from them."""
    kernel = Kernel("linear", {}, fit.model.fit_intercept * bias_column(fit.model) ** 2)
    y = targets(fit) if fit.output == "target" else 2 * indicators(fit) - 1
    for index, (theta, target) in enumerate(zip(parameters_of(fit.model), y, strict=True)):
        low, high, epsilon = _box(fit, target, limits[index % len(limits)])
        residual = target - X @ theta[:-1] - theta[-1]
        guess = Dual(kernel, X, low, high, epsilon, False, 0 * low, residual)
        narrow = X.shape[0] > TALL * len(theta) and len(theta) <= NARROW and not sparse.issparse(X)
        guess = guess.at(reweighted(guess, target) if narrow else residual)
        machine = Machine(np.arange(len(target)), target, guess)
        close = int(np.count_nonzero(guess.gap < NEAR_MARGIN * machine.unit))
        close = min(close, max(4 * len(theta), 500))
        dual = None if close > MOST_ON_MARGIN else recovered(guess, target, close)
        gap = np.inf if dual is None else np.abs(dual.residual - residual).mean() / machine.unit
        yield replace(machine, dual=dual or guess, gap=gap) if gap <= HINGE_MATCH else None
