"""Linear models: a Newton step for each row, and a full solve where one step is not enough."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from poisonguard.influence import losses
from poisonguard.influence.engine import Changes, Engine, Fit, Method
from poisonguard.influence.linear.corrections import rescaling, reweighting
from poisonguard.influence.linear.exact_loo import FullSolves, Solved
from poisonguard.influence.linear.hessian import Curvature
from poisonguard.influence.linear.objectives import objective_of
from poisonguard.influence.linear.optimality import optimum
from poisonguard.influence.linear.problem import set_out
from poisonguard.influence.linear.scores import linear_scores
from poisonguard.influence.matrices import forward
from poisonguard.influence.probing import TOP_PROBES, ByRow, by_row_at_first, sample
from poisonguard.influence.sampling import Check
from poisonguard.utils.blocks import blocks

STEP_CELLS = 2**22  # Numbers in one block of Newton steps.


def build(fit: Fit) -> Engine | None:
    objective = objective_of(fit)
    found = None if objective is None else optimum(*set_out(fit, objective), fit.quick)
    return None if found is None else Newton(fit, *found)


class Newton:
    def __init__(self, fit: Fit, curvature: Curvature, note: str) -> None:
        self.fit, self.curvature, self.theta = fit, curvature, curvature.theta
        self.problem, objective = curvature.problem, curvature.problem.objective
        scales, self.link = rescaling(fit, curvature), objective.link
        self.drifts = [each for each in (reweighting(curvature), scales) if each]
        self.solves = FullSolves(curvature, self.drifts, fit.output == "target", fit.quick)
        name = "Newton step" if self.solves.needed else "exact leave-one-out"
        name += " on a rounded hinge" * (objective.loss is losses.rounded_hinge)
        name += "" if curvature.exact else ", approximate curvature"
        is_tuned = hasattr(fit.model, "cv")
        self.method = Method(name + note, scales_refitted=bool(scales), tuning_fixed=is_tuned)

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
        effects = [forward(each.steps, Z).astype(Z.dtype) for each in self.drifts]
        return partial(self._drift, effects)

    def changes_at(self, Z: Any, solved: Solved | None = None) -> Changes:
        """By the solved steps for their rows, and by the Newton step for the others."""
        raw, solved = forward(self.theta, Z), solved or self.solves.usual
        base = self.link.predict(raw)

        def by_row(rows: np.ndarray) -> np.ndarray:
            parts = blocks(rows, self.theta.size, STEP_CELLS)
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

    @cached_property
    def _gain(self) -> float:
        """An approximate curvature makes all steps too long or too short. The solved ones tell."""
        if self.curvature.exact:
            return 1.0
        Z, solved = sample(self.problem.Z, TOP_PROBES, 0), self.solves.usual
        slope = self.link.slope(forward(self.theta, Z))
        true, newton = (
            self.fit.distance(slope(forward(steps, Z)).swapaxes(1, 2)).mean(axis=1)
            for steps in (solved.steps, self.refined.steps(solved.rows))
        )
        return Check(np.arange(len(true)), true).gain(newton)
