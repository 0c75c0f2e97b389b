"""A linear model's true minimum without a row, for the rows where one Newton step may not do."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poisonguard.influence import losses
from poisonguard.influence.linear.corrections import Drift, Rescaling
from poisonguard.influence.linear.hessian import Curvature
from poisonguard.influence.linear.inverse_hessian import NARROW
from poisonguard.influence.linear.problem import minimise
from poisonguard.influence.matrices import forward
from poisonguard.influence.probing import QUICKER, TOP_ROWS, top
from poisonguard.utils.blocks import blocks

SOLVE_CELLS = 2**18  # Rows solved in full, times all raw scores: about 20 ms.
LONG_STEP = 0.25  # Below this move in its own raw score, a row's Newton step errs by about 1%.
KINKED = 10  # A squared hinge errs at so much shorter steps, as other rows cross the margin.
BATCH_CELLS = 2**22  # Numbers in the largest array of a batch of solves.
# Shares of the gradient that are left: of a quadratic, of any other loss, and on wide data.
EXACTLY, CLOSELY, ROUGHLY = 1e-9, 5e-3, 2e-2


@dataclass(frozen=True)
class Solved:
    rows: np.ndarray  # In order.
    steps: np.ndarray  # (rows, outputs, columns)


@dataclass(frozen=True, eq=False)
class FullSolves:
    curvature: Curvature
    drifts: list[Drift]
    regression: bool
    quick: bool

    @cached_property
    def drifting(self) -> np.ndarray:
        """Whether each row's removal changes more of the objective than its own loss."""
        none = np.zeros(self.curvature.Z.shape[0], dtype=bool)
        return np.any([none, *(each.matters for each in self.drifts)], axis=0)

    @cached_property
    def needed(self) -> bool:
        return not self.curvature.one_step or bool(self.drifting.any())

    @cached_property
    def usual(self) -> Solved:
        """As many rows as are cheap, and those with the longest steps."""
        return self.solve(self._doubtful() if self.needed else np.arange(0))

    def including(self, rows: np.ndarray) -> Solved:
        """The usual rows, and those of these whose steps are long."""
        if not self.needed:
            return self.usual
        more = self.solve(np.setdiff1d(rows[self._long[rows]], self.usual.rows))
        both = np.r_[self.usual.rows, more.rows]
        order = np.argsort(both)
        return Solved(both[order], np.concatenate([self.usual.steps, more.steps])[order])

    def solve(self, rows: np.ndarray) -> Solved:
        """The steps to the true minima without each of these rows, which must be in order."""
        curvature, problem, start = self.curvature, self.curvature.problem, self.curvature.theta
        steps, weighting = [np.zeros((0, *start.shape))], problem.objective.weighting
        if not len(rows):
            return Solved(rows, steps[0])
        tolerance = EXACTLY if problem.objective.quadratic else CLOSELY
        if not curvature.exact or (self.quick and start.shape[1] > NARROW):
            tolerance = ROUGHLY
            if not self.regression:  # A target's size could swamp its residual in float32.
                problem, start = problem.single(), start.astype(np.float32)
        raw, weights = forward(start, problem.Z), weighting.weights.astype(start.dtype)
        left = problem.gradient(start, problem.derivatives(raw, weights).gradient)
        problem = replace(problem, tilt=-left)  # The gradient left with all rows counts as zero.
        rescaling = next((each for each in self.drifts if isinstance(each, Rescaling)), None)
        for block in blocks(rows, len(start) * max(problem.Z.shape), BATCH_CELLS):
            weights = weighting.without(block).astype(start.dtype, copy=False)
            each = rescaling.problem_without(problem, block) if rescaling else problem
            found = minimise(each, start, weights, curvature.precondition, tolerance, 50)
            steps.append(found - start)
        return Solved(rows, np.concatenate(steps))

    def _doubtful(self) -> np.ndarray:
        gradient = self.curvature.derivatives.gradient
        cells = SOLVE_CELLS // (QUICKER if self.quick else 1)
        most = cells // (len(gradient) * max(self.curvature.Z.shape))
        if most >= gradient.shape[1]:
            return np.flatnonzero(gradient.any(axis=0) | self.drifting)
        size = np.abs((self._own * gradient).sum(axis=0))
        chosen = [top(size, most if most >= TOP_ROWS else 0), top(size * self._long, TOP_ROWS)]
        chosen += [top(each.excess, max(most, TOP_ROWS)) for each in self.drifts]
        return np.unique(np.concatenate(chosen))

    @cached_property
    def _own(self) -> np.ndarray:
        return self.curvature.own_moves()

    @cached_property
    def _long(self) -> np.ndarray:
        """Whether each row's Newton step is too long to trust."""
        curvature, objective = self.curvature, self.curvature.problem.objective
        length = np.abs(self._own).max(axis=0)
        if objective.loss is losses.squared_hinge:
            length *= KINKED
        elif objective.link in (losses.IDENTITY, losses.FIRST):  # In the targets' units.
            residuals = objective.y - objective.link.predict(forward(curvature.theta, curvature.Z))
            length /= max(np.median(np.abs(residuals)), np.finfo(np.float32).tiny)
        return (length > LONG_STEP) | (not curvature.exact)
