"""Linear models: a Newton step for each row, and a full solve where one step is not enough."""

from typing import Any

import numpy as np

from poisonguard.influence import losses, probing
from poisonguard.influence.curvature import Curvature, Moves
from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.linear_scores import linear_scores
from poisonguard.influence.matrices import backward, forward, over
from poisonguard.influence.objectives import objective_of
from poisonguard.influence.optimum import optimum
from poisonguard.influence.probing import TOP_PROBES, TOP_ROWS, blocks, top
from poisonguard.influence.problem import minimise, set_out

SOLVE_CELLS = 2**18  # Rows solved in full, times all raw scores: about 20 ms.
LONG_STEP = 0.25  # Below this move in its own raw score, a row's Newton step errs by about 1%.
BATCH_CELLS = 2**22  # Numbers in the largest array of a batch of solves.


def build(fit: Fit) -> Engine | None:
    objective = objective_of(fit)
    found = None if objective is None else optimum(*set_out(fit, objective))
    return None if found is None else Newton(fit, *found)


class Newton:
    def __init__(self, fit: Fit, curvature: Curvature, note: str) -> None:
        self.fit, self.curvature, self.theta = fit, curvature, curvature.theta
        self.problem, objective = curvature.problem, curvature.problem.objective
        self.link, self.weighting = objective.link, objective.weighting
        self.exact = objective.quadratic and curvature.exact and not self.weighting.varies
        self.name = "exact leave-one-out" if self.exact else "Newton step"
        self.name += " on a rounded hinge" * (objective.loss is losses.rounded_hinge)
        self.name += "" if curvature.exact else ", approximate curvature"
        self.name += ", tuning held fixed" * type(fit.model).__name__.endswith("CV") + note
        self.drift = self._drift()
        self.solved_rows = np.arange(0) if self.exact else np.sort(self._doubtful())
        self.solved_steps = self._solve(self.solved_rows)
        self.gain = 1.0 if curvature.exact else self._gain()

    def changes(self, X: Any) -> Changes:
        return self.changes_at(self._design(X), len(self.fit.data))

    def scores(self, X: Any) -> np.ndarray:
        return linear_scores(self, self._design(X))

    def rough_changes(self, X: Any) -> Changes:
        """(rows, X) changes in the last output of a model with one raw score, to first order."""
        Z = self._design(X).astype(np.float32)
        raw, moves = forward(self.theta, Z), self.moves(Z, len(self.fit.data))
        slope = self.link.slope(raw)(-np.ones_like(raw))[-1].astype(np.float32)
        return lambda rows: moves(rows)[:, 0] * slope

    def _design(self, X: Any) -> Any:
        return self.problem.Z if X is self.fit.data.X else self.problem.design(X)

    def moves(self, Z: Any, count: int) -> Moves:
        newton, solved = self.curvature.moves(Z, count), forward(self.solved_steps, Z)
        drift = None if self.drift is None else forward(self.drift, Z).astype(Z.dtype)
        slots = np.full(len(self.fit.data), -1)
        slots[self.solved_rows] = np.arange(len(self.solved_rows))

        def moves(rows: np.ndarray) -> np.ndarray:
            moved = newton(rows)
            if self.gain != 1:
                moved *= self.gain
            if drift is not None:
                counts = self.weighting.counts[rows, None, None].astype(Z.dtype)
                moved += counts * drift[self.weighting.codes[rows]]
            slot = slots[rows]
            moved[slot >= 0] = solved[slot[slot >= 0]]
            return moved

        return moves

    def changes_at(self, Z: Any, count: int) -> Changes:
        raw, moves, predict = forward(self.theta, Z), self.moves(Z, count), self.link.predict
        base = predict(raw)
        return lambda rows: (base - predict(raw + moves(rows))).swapaxes(1, 2)

    def _drift(self) -> np.ndarray | None:
        """(classes, outputs, columns): the move from reweighting the rest, per count that goes."""
        weighting, problem = self.weighting, self.problem
        if not weighting.varies:
            return None
        classes = np.arange(len(weighting.totals))
        typical = weighting.totals / np.bincount(weighting.codes)
        change = weighting.factors_less(classes, typical) - weighting.factors(weighting.totals)
        pulls = problem.derivatives(forward(self.theta, problem.Z), weighting.sample).gradient
        members = (weighting.codes == code for code in classes)
        sums = np.stack([backward(pulls[:, rows], problem.Z[rows]) for rows in members])
        gradients = (change.swapaxes(0, 1) @ sums.swapaxes(0, 1)).swapaxes(0, 1)
        return -self.curvature.solve(gradients) * over(typical)[:, None, None]

    def _doubtful(self) -> np.ndarray:
        """The rows to solve in full: as many as are cheap, and those with long steps."""
        objective, weighting = self.problem.objective, self.weighting
        most = SOLVE_CELLS // (len(self.theta) * max(self.problem.Z.shape))
        if most >= len(self.fit.data):
            pulling = self.curvature.bends.gradient.any(axis=0)
            return np.flatnonzero(pulling | (weighting.varies & (weighting.counts > 0)))
        own, bends = self.curvature.own_moves(), self.curvature.bends
        length = np.abs(own).max(axis=0)
        if self.link in (losses.IDENTITY, losses.FIRST):  # Raw scores are in the answers' units.
            residuals = objective.y - self.link.predict(forward(self.theta, self.problem.Z))
            length /= max(np.median(np.abs(residuals)), np.finfo(np.float32).tiny)
        size = np.abs((own * bends.gradient).sum(axis=0))
        doubtful = (length > LONG_STEP) | (not self.curvature.exact)
        rows = np.union1d(
            top(size, most if most >= TOP_ROWS else 0), top(size * doubtful, TOP_ROWS)
        )
        if weighting.varies:  # A row that is much of its class changes the others' weights a lot.
            share = weighting.counts * over(weighting.totals)[weighting.codes]
            rows = np.union1d(rows, top(share * (share > 0.05), TOP_ROWS))
        return rows

    def _solve(self, rows: np.ndarray) -> np.ndarray:
        """The steps to the true minima without these rows."""
        problem, steps = self.problem, [np.zeros((0, *self.theta.shape))]
        if not len(rows):
            return steps[0]
        tolerance, start = 1e-9 if problem.objective.quadratic else 5e-3, self.theta
        if not self.curvature.exact:
            tolerance = 5e-2
            if self.fit.output != "target":  # A target's size could swamp its residual in float32.
                problem, start = problem.single(), start.astype(np.float32)
        raw, weights = forward(start, problem.Z), self.weighting.weights.astype(start.dtype)
        left = problem.gradient(start, problem.derivatives(raw, weights).gradient)
        for block in blocks(rows, len(start) * max(problem.Z.shape), BATCH_CELLS):
            weights = self.weighting.without(block).astype(start.dtype, copy=False)
            found = minimise(
                problem, start, weights, self.curvature.precondition, tolerance, 50, left
            )
            steps.append(found - start)
        return np.concatenate(steps)

    def _gain(self) -> float:
        """An approximate curvature makes all steps too long or too short. The solved ones tell."""
        Z = probing.sample(self.problem.Z, TOP_PROBES, 0)
        raw = forward(self.theta, Z)
        true, rough = (
            self.fit.distance(self.link.slope(raw)(forward(steps, Z)).swapaxes(1, 2)).mean(axis=1)
            for steps in (self.solved_steps, self.curvature.steps(self.solved_rows))
        )
        return float(np.median(true[rough > 0] / rough[rough > 0])) if rough.any() else 1.0
