"""A support vector machine's dual, solved again without each support vector.

Removing a row closes its box and changes nothing else, so one inverse serves every row, and a block
of removals takes one product per iteration. A few pilot rows show how far to iterate.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

from poisonguard.influence.engine import Fit
from poisonguard.influence.probing import FEWEST_PROBES, TOP_ROWS, sample, shown, top
from poisonguard.influence.svm.admm import lengths
from poisonguard.influence.svm.dual import FEW, Dual
from poisonguard.influence.svm.intercepts import intercept_changes
from poisonguard.utils.blocks import blocks, slices

# Shares of a row's change that may be left unsettled. How far scores then err varies by kernel.
TOLERANCES = tuple(0.2 / 2**halvings for halvings in range(9))
CLOSER = 8  # The pilot rows and the highest rows are solved so many times more closely.
CLOSEST = 1e-4  # For the highest rows where few take part. Its cost grows with their square.
OF_SPREAD = 0.1  # The error allowed on the pilot rows. It keeps the rank correlation above 0.98.
SCORE_ERRORS = (0.005, 0.05)  # The least and the most that this may be, of the mean score.
PILOT_TOLERANCE = 0.05  # Enough to tell the size of the changes.
QUICK_CELLS = 2**16  # Support vectors times near rows, up to which the tightest takes no time.
BLOCK_CELLS = 2**16  # ADMM's half a dozen arrays of this size stay in a core's cache.
WIDEST = 2048  # Where more rows take part anyway, they absorb a removal before it reaches further.
CROSSING = 8  # Of the far rows that a removal pushes across the margin, so many join in each round.
FAR_ACROSS = 0.1  # Of a removal's largest move, as for the few other rows of a rare category.
MOST_ROUNDS = 6  # Two do, unless thousands of rows lie just beside the margin.
SETTLED = 0.03  # A change in the highest rows' sizes, from one round to the next.
TOO_FEW = 0.15  # A change in the highest rows' sizes. Ordinary rows reach less far, and err less.
SINGLE_CANCELLING = 1e3  # A change in β over the move that it makes, up to which float32 will do.
ROUNDED = 1e-3  # The error in scores that float32 may add.
FEW_FREE = 32  # Rows on the margin. With fewer, a removal may leave none to fix the intercept.
PILOT_ROWS = 32  # Removals solved first, to set the step sizes and the tolerance for the rest.


@dataclass(frozen=True, eq=False)
class Removals:
    """What the removal of each support vector does to β and the intercept.

    Beside `changes` in the near rows, its own β goes by `dropped` if it is not one of them. Where
    classes are balanced, the far rows of each class (`groups`) grow by `growth` with their boxes.
    """

    near: np.ndarray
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
) -> list[Removals]:
    """All the removals, then the highest again, more closely and with more rows taking part.

    If that changes them much, too few rows took part at first, and all are done again.
    `growth` is (support vectors, classes), or has no columns if the boxes never change.
    """
    every = np.arange(len(support))
    for _ in range(MOST_ROUNDS):
        solver = _Solver(dual, near, support, codes, growth)
        quick = len(support) * len(near) <= QUICK_CELLS
        tolerance = TOLERANCES[-1] if quick else solver.tolerance()
        changes = np.zeros((len(support), len(near) + 1), solver.dtype)
        step = max(BLOCK_CELLS // (len(near) + 1), 256, len(near) // 8)
        for block in shown(every, 1, fit, step):
            changes[block] = solver.solve(block, tolerance)
        found, own = solver.found(every, changes), solver.own_sizes(every, changes)
        sizes = solver.sizes(every, changes, own)
        if not len(highest := np.union1d(top(sizes, 2 * TOP_ROWS), top(own, TOP_ROWS))):
            return [found]
        affordable = CLOSEST * max(len(near) / FEW, 1) ** 2
        again, closer = _widened(solver, highest, min(tolerance / CLOSER, affordable))
        if len(again.near) == len(near) or _alike(sizes[highest], closer, TOO_FEW):
            break
        near = again.near
    return [found, again]


def _widened(solver: "_Solver", block: np.ndarray, tolerance: float) -> tuple[Removals, np.ndarray]:
    """These removals and their sizes, once the rows that they push across the margin take part."""
    sizes = np.zeros(len(block))
    for left in reversed(range(MOST_ROUNDS)):
        changes = solver.solve(block, tolerance)
        before, sizes = sizes, solver.sizes(block, changes)
        if not left or len(solver.near) > WIDEST:
            break
        # Once the sizes have settled, only rows that are pushed far across can still matter.
        least = FAR_ACROSS if _alike(before, sizes, SETTLED) else 0.0
        if not len(crossing := solver.crossing(block, changes, least)):
            break
        solver, block = solver.widened(crossing, block), np.arange(len(block))
    return solver.found(block, changes), sizes


def _alike(sizes: np.ndarray, truth: np.ndarray, error: float) -> bool:
    return bool(np.abs(sizes - truth).sum() <= error * truth.sum())


class _Solver:
    """Removals are named by their positions in `support`. Each change ends in the intercept's."""

    def __init__(
        self,
        dual: Dual,
        near: np.ndarray,
        support: np.ndarray,
        codes: np.ndarray,
        growth: np.ndarray,
    ) -> None:
        self.dual, self.near, self.support, self.growth = dual, near, support, growth
        self.far, self.places = dual.beta.copy(), np.full(len(dual.beta), -1)
        self.far[near], self.places[near] = 0, np.arange(len(near))
        self.groups = self.far * (codes == np.arange(growth.shape[1])[:, None])
        self.X_near, self.codes = dual.X[near], codes
        self.group_force = dual.kernel.expand(self.groups, dual.X, self.X_near)
        self.probes = sample(dual.X, FEWEST_PROBES, 0)
        self.pilot = np.linspace(0, len(support) - 1, min(PILOT_ROWS, len(support))).astype(int)
        self._tune()

    def _tune(self) -> None:
        """Set the step sizes, from how far the pilot's removals move the other near rows."""
        K, pilot = self.dual.kernel(self.X_near, self.X_near), self.pilot
        loose = np.count_nonzero(np.equal(*self.dual.allowed)) < FEW_FREE
        self.K = K if loose and self.dual.sums_to_zero else None
        self.splitting = self.dual.splitting(self.near, K)
        change = self.solve(pilot, PILOT_TOLERANCE)
        moved = change[:, :-1] @ K + change[:, -1:] - self._force(pilot)[:, :-1]
        others = self.near != self.support[pilot, None]
        length = lengths(K)
        moves, changes = (_typical(a[others]) for a in (moved / length, change[:, :-1] * length))
        single = len(K) > FEW and np.median(np.diag(K)) * changes < SINGLE_CANCELLING * moves
        self.dtype: Any = np.float32 if single else np.float64
        del self.splitting  # Before the next is made: it may take gigabytes.
        self.splitting = self.dual.splitting(self.near, K, moves, changes)
        if single:  # The pilot tries whether float32 does for every step, which halves the time.
            truth = self.sizes(pilot, self.solve(pilot, PILOT_TOLERANCE))
            self.splitting.single = True
            rough = self.sizes(pilot, self.solve(pilot, PILOT_TOLERANCE))
            self.splitting.single = _alike(rough, truth, ROUNDED)

    def tolerance(self) -> float:
        """The loosest that gives the pilot rows about the same sizes as a much closer one."""
        sizes = cache(lambda each: self.sizes(self.pilot, self.solve(self.pilot, each)))
        for tolerance in TOLERANCES[:-1]:
            truth = sizes(tolerance / CLOSER)
            spread = stats.iqr(truth, scale="normal") / (truth.mean() or 1)
            if _alike(sizes(tolerance), truth, np.clip(OF_SPREAD * spread, *SCORE_ERRORS)):
                return tolerance
        return TOLERANCES[-1]

    def found(self, block: np.ndarray, changes: np.ndarray) -> Removals:
        changes = changes.astype(self.dtype, copy=False)
        rows, parts = self.support[block], (changes[:, :-1], changes[:, -1])
        return Removals(self.near, rows, *parts, self.far[rows], self.groups, self.growth[block])

    def solve(self, block: np.ndarray, tolerance: float) -> np.ndarray:
        size = np.ones((1, 1))
        if self.growth.size:
            size = size + self.growth[block][:, self.codes[self.near]]
        box, own = self.dual.box(self.near, size), self.places[self.support[block]]
        force = self._force(block)
        change = self.splitting.solve(force, box, own, tolerance)[0]
        if self.K is not None:
            pushed = force[:, :-1] - change[:, :-1] @ self.K
            change[:, -1] = intercept_changes(self.dual, self.near, pushed, force[:, -1], box, own)
        return change

    def sizes(
        self, block: np.ndarray, changes: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """Each removal's mean shift, from a few of the rows and its own."""
        own = self.own_sizes(block, changes) if own is None else own
        return np.abs(self._moves(block, changes, self.probes)).mean(axis=1) + own / len(self.far)

    def own_sizes(self, block: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """About how far each removal moves its own row. A sample misses a row that is far out."""
        kernel, moved = self.dual.kernel, changes[:, -1].astype(float)
        for part in blocks(np.arange(len(block)), 1, FEW):
            rows = self.support[block[part]]
            X = self.dual.X[rows]
            moved[part] += np.vecdot(changes[part, :-1], kernel(X, self.X_near))
            moved[part] -= self.far[rows] * np.diag(kernel(X, X))
        return np.abs(moved)

    def crossing(self, block: np.ndarray, changes: np.ndarray, least: float) -> np.ndarray:
        """The far rows that each removal pushes furthest across, by `least` of its largest move."""
        dual, (lower, upper) = self.dual, self.dual.allowed
        parts = slices(len(dual.beta), len(self.near))
        moved = np.hstack([self._moves(block, changes, dual.X[part]) for part in parts])
        overdue = np.maximum(lower - dual.residual + moved, dual.residual - moved - upper)
        overdue[:, self.near] = overdue[np.arange(len(block)), self.support[block]] = 0
        overdue -= least * np.abs(moved).max(axis=1, keepdims=True)
        return np.unique(np.concatenate([top(each, CROSSING) for each in overdue]))

    def widened(self, rows: np.ndarray, block: np.ndarray) -> "_Solver":
        """For these removals alone, with more rows taking part."""
        near = np.union1d(self.near, rows)
        return _Solver(self.dual, near, self.support[block], self.codes, self.growth[block])

    def _moves(self, block: np.ndarray, changes: np.ndarray, X: Any) -> np.ndarray:
        kernel, rows = self.dual.kernel, self.support[block]
        moved = changes[:, :-1] @ kernel(self.X_near, X).astype(changes.dtype) + changes[:, -1:]
        moved += self.growth[block] @ kernel.expand(self.groups, self.dual.X, X)
        moved -= self.far[rows, None] * kernel(self.dual.X[rows], X)
        return moved

    def _force(self, block: np.ndarray) -> np.ndarray:
        """What the far rows' changes do to the near rows' residuals, and then to their Σβ."""
        rows, grown = self.support[block], self.growth[block]
        lost, outside = self.far[rows], np.flatnonzero(self.far[rows])
        force = np.column_stack([-grown @ self.group_force, lost - grown @ self.groups.sum(axis=1)])
        K = self.dual.kernel(self.dual.X[rows[outside]], self.X_near)
        force[outside, :-1] += lost[outside, None] * K
        return force


def _typical(values: np.ndarray) -> float:
    """The mean size of the values, each counted by its size."""
    return float(np.square(values).sum() / (np.abs(values).sum() or 1))
