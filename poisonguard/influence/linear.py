"""Linear models: a Newton step for each row, and a full solve where one step is not enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from poisonguard.influence import losses
from poisonguard.influence.curvature import Curvature
from poisonguard.influence.drifts import rescaling, reweighting
from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.linear_scores import linear_scores
from poisonguard.influence.matrices import forward
from poisonguard.influence.objectives import objective_of
from poisonguard.influence.optimum import optimum
from poisonguard.influence.probing import (
    TOP_PROBES,
    TOP_ROWS,
    ByRow,
    blocks,
    by_row_at_first,
    sample,
    top,
)
from poisonguard.influence.problem import minimise, set_out
from poisonguard.influence.sampling import Check

RESCALED = ", scales refitted"
SOLVE_CELLS = 2**18  # Rows solved in full, times all raw scores: about 20 ms.
LONG_STEP = 0.25  # Below this move in its own raw score, a row's Newton step errs by about 1%.
KINKED = 10  # A squared hinge errs at so much shorter steps, as other rows cross the margin.
BATCH_CELLS = 2**22  # Numbers in the largest array of a batch of solves.


def build(fit: Fit) -> Engine | None:
    objective = objective_of(fit)
    found = None if objective is None else optimum(*set_out(fit, objective))
    return None if found is None else Newton(fit, *found)


@dataclass(frozen=True)
class Solved:
    rows: np.ndarray
    steps: np.ndarray  # (rows, outputs, columns)


class Newton:
    def __init__(self, fit: Fit, curvature: Curvature, note: str) -> None:
        self.fit, self.curvature, self.theta = fit, curvature, curvature.theta
        self.problem, objective = curvature.problem, curvature.problem.objective
        self.link, self.weighting = objective.link, objective.weighting
        self.rescaling = rescaling(fit, curvature)
        self.drifts = [each for each in (reweighting(curvature), self.rescaling) if each]
        self.exact = objective.quadratic and curvature.exact
        drifting = any(each.matters.any() for each in self.drifts)
        self.name = "exact leave-one-out" if self.exact and not drifting else "Newton step"
        self.name += " on a rounded hinge" * (objective.loss is losses.rounded_hinge)
        self.name += "" if curvature.exact else ", approximate curvature"
        self.name += ", tuning held fixed" * type(fit.model).__name__.endswith("CV") + note
        self.name += RESCALED if self.rescaling else ""
        self.newton_suffices = self.exact and not drifting

    @cached_property
    def solved(self) -> Solved:
        """The rows for which one Newton step is least likely to do."""
        return self.solve(np.arange(0) if self.newton_suffices else self._doubtful())

    @cached_property
    def refined(self) -> Curvature:
        return self.curvature.refined()

    def changes(self, X: Any) -> Changes:
        return self.changes_at(self._design(X))

    def scores(self, X: Any) -> np.ndarray:
        return linear_scores(self, self._design(X))

    def steps(self, rows: np.ndarray, curvature: Curvature) -> np.ndarray:
        """(rows, outputs, columns): the Newton steps."""
        return self._drift([each.steps for each in self.drifts], rows, curvature.steps(rows))

    def moves(self, Z: Any, curvature: Curvature) -> ByRow:
        """The Newton steps' (rows, outputs, Z) moves in raw scores, prepared for many rows."""
        own, drift = curvature.moves(Z), self.drift_at(Z)
        return lambda rows: drift(rows, own(rows))

    def drift_at(self, Z: Any) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A function that adds rows' drifts to their moves at Z."""
        return partial(
            self._drift, [forward(each.steps, Z).astype(Z.dtype) for each in self.drifts]
        )

    def changes_at(self, Z: Any, solved: Solved | None = None) -> Changes:
        """By the solved steps for their rows, and by the Newton step for the others."""
        raw, solved = forward(self.theta, Z), solved or self.solved
        base = self.link.predict(raw)

        def by_row(rows: np.ndarray) -> np.ndarray:
            parts = blocks(rows, self.theta.size, BATCH_CELLS)
            return np.concatenate([forward(self.steps(each, self.refined), Z) for each in parts])

        moves = by_row_at_first(by_row, lambda: self.moves(Z, self.refined), Z.shape[0] // 4)

        def changes(rows: np.ndarray) -> np.ndarray:
            known, moved = np.isin(rows, solved.rows), np.empty((len(rows), *raw.shape))
            moved[known] = forward(solved.steps[np.searchsorted(solved.rows, rows[known])], Z)
            if not known.all():
                moved[~known] = self._gain * moves(rows[~known])
            return (base - self.link.predict(raw + moved)).swapaxes(1, 2)

        return changes

    def _design(self, X: Any) -> Any:
        return self.problem.Z if X is self.fit.data.X else self.problem.design(X)

    def _drift(self, effects: list[np.ndarray], rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
        for drift, effect in zip(self.drifts, effects, strict=True):
            drift.add(totals, rows, effect)
        return totals

    def solved_with(self, rows: np.ndarray) -> Solved:
        """`solved`, and those of these rows whose steps are long."""
        if self.newton_suffices:
            return self.solved
        more = self.solve(np.setdiff1d(rows[self._steps[0][rows]], self.solved.rows))
        both = np.r_[self.solved.rows, more.rows]
        order = np.argsort(both)
        return Solved(both[order], np.concatenate([self.solved.steps, more.steps])[order])

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row's Newton step is too long to trust, and its size by the curvature."""
        own, y = self.curvature.own_moves(), self.problem.objective.y
        length = np.abs(own).max(axis=0)
        if self.problem.objective.loss is losses.squared_hinge:
            length *= KINKED
        elif self.link in (losses.IDENTITY, losses.FIRST):  # Raw scores are in the answers' units.
            residuals = y - self.link.predict(forward(self.theta, self.problem.Z))
            length /= max(np.median(np.abs(residuals)), np.finfo(np.float32).tiny)
        size = np.abs((own * self.curvature.bends.gradient).sum(axis=0))
        return (length > LONG_STEP) | (not self.curvature.exact), size

    def _doubtful(self) -> np.ndarray:
        """The rows to solve in full, in order: as many as are cheap, and those with long steps."""
        drifts = self.drifts
        most = SOLVE_CELLS // (len(self.theta) * max(self.problem.Z.shape))
        if most >= len(self.fit.data):
            pulling = self.curvature.bends.gradient.any(axis=0)
            return np.flatnonzero(np.any([pulling, *(each.matters for each in drifts)], axis=0))
        doubtful, size = self._steps
        chosen = [top(size, most if most >= TOP_ROWS else 0), top(size * doubtful, TOP_ROWS)]
        chosen += [top(each.excess, max(most, TOP_ROWS)) for each in drifts]
        return np.unique(np.concatenate(chosen))

    def solve(self, rows: np.ndarray) -> Solved:
        """The steps to the true minima without each of these rows, which must be in order."""
        problem, steps = self.problem, [np.zeros((0, *self.theta.shape))]
        if not len(rows):
            return Solved(rows, steps[0])
        tolerance, start = 1e-9 if problem.objective.quadratic else 5e-3, self.theta
        if not self.curvature.exact:
            tolerance = 2e-2
            if self.fit.output != "target":  # A target's size could swamp its residual in float32.
                problem, start = problem.single(), start.astype(np.float32)
        raw, weights = forward(start, problem.Z), self.weighting.weights.astype(start.dtype)
        left = problem.gradient(start, problem.derivatives(raw, weights).gradient)
        problem = replace(problem, tilt=-left)  # The gradient left with all rows counts as zero.
        for block in blocks(rows, len(start) * max(problem.Z.shape), BATCH_CELLS):
            weights = self.weighting.without(block).astype(start.dtype, copy=False)
            each = self.rescaling.problem_without(problem, block) if self.rescaling else problem
            found = minimise(each, start, weights, self.curvature.precondition, tolerance, 50)
            steps.append(found - start)
        return Solved(rows, np.concatenate(steps))

    @cached_property
    def _gain(self) -> float:
        """An approximate curvature makes all steps too long or too short. The solved ones tell."""
        if self.curvature.exact:
            return 1.0
        Z, rows = sample(self.problem.Z, TOP_PROBES, 0), self.solved.rows
        slope = self.link.slope(forward(self.theta, Z))
        true, newton = (
            self.fit.distance(slope(forward(steps, Z)).swapaxes(1, 2)).mean(axis=1)
            for steps in (self.solved.steps, self.refined.steps(rows))
        )
        return Check(np.arange(len(rows)), true).gain(newton)
