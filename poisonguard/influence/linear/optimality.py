"""The check that a fitted model minimises the objective that was read from its settings."""

import numpy as np

from poisonguard.influence import losses
from poisonguard.influence.linear.hessian import Curvature, curvature_at
from poisonguard.influence.linear.inverse_hessian import NARROW
from poisonguard.influence.linear.problem import Problem, minimise
from poisonguard.influence.matrices import forward

MATCH = 0.02  # A row's influence is in proportion to its residual, so this is its error too.
HINGE_MATCH = 0.1  # liblinear's default 1,000 passes leave a hinge up to this far off.
ROUNDING = 0.002  # Of the targets' spread: what default tolerances leave of a near-perfect fit.
STOPPED = 3e-4  # Of the gradient: scikit-learn's solvers stop at 1e-4 by default.
STILL = 0.01  # A move in raw scores that changes the curvature by about 1%.


def optimum(problem: Problem, fitted: np.ndarray, quick: bool) -> tuple[Curvature, str] | None:
    """The curvature at the minimum, and a note on the fit. None if the fit is not at the minimum.

    A default fit can lie further from the minimum than one row moves it, so it is polished first.
    """
    weights, quadratic = problem.objective.weighting.weights, problem.objective.quadratic
    raw = forward(fitted, problem.Z)
    before = problem.derivatives(raw, weights)
    if not np.isfinite(before.gradient).all():
        return None
    curvature = curvature_at(problem, fitted, before)
    tolerance = 1e-8 if quadratic or raw.size < 10_000 else 1e-2
    steps = 50
    if curvature.one_step:  # On small data, a second step mends rounding.
        steps = 2 if raw.size < 100_000 else 1
    theta = minimise(problem, fitted, weights[None], curvature.precondition, tolerance, steps)[0]
    polished = forward(theta, problem.Z)
    after = problem.derivatives(polished, weights)

    gap = _gap(problem, raw, polished)
    allowed = HINGE_MATCH if problem.objective.loss is losses.rounded_hinge else MATCH
    if not (gap <= allowed or _stopped_by_its_own_rule(problem, fitted, before)):
        return None
    same_set = not problem.has_l1 or ((theta == 0) == (fitted == 0)).all()
    is_costly = quick and theta.shape[1] > NARROW  # An estimate need not factor it twice.
    still = STILL if curvature.exact and not is_costly else 10 * STILL
    same_bend = np.abs(after.own - before.own).mean() <= still * before.own.mean()
    if same_set and same_bend:
        curvature.theta, curvature.derivatives = theta, after
        return curvature, shortfall(gap)
    return curvature_at(problem, theta, after), shortfall(gap)


def shortfall(gap: float) -> str:
    """What an engine's name says of a fit that is accepted although it misses the minimum."""
    return "" if gap <= MATCH else f", at the minimum (the fit stopped {gap:.0%} short of it)"


def _gap(problem: Problem, raw: np.ndarray, polished: np.ndarray) -> float:
    """How far polishing moved the predictions, as a share of the residuals."""
    y, predict = problem.objective.y, problem.objective.link.predict
    before, after = predict(raw)[-len(y) :], predict(polished)[-len(y) :]
    spread = np.abs(y - y.mean(axis=1, keepdims=True)).mean() + 1e-3 * np.abs(y).mean()
    scale = np.abs(y - after).mean() + spread * ROUNDING / MATCH
    return float(np.abs(after - before).mean() / max(scale, np.finfo(float).tiny))


def _stopped_by_its_own_rule(
    problem: Problem, fitted: np.ndarray, derivatives: losses.Derivatives
) -> bool:
    """With rare or unscaled columns, a converged fit can still be some way from the minimum."""
    objective, gradient = problem.objective, problem.gradient(fitted, derivatives.gradient)
    weights = objective.weighting.weights
    if objective.bias_column is not None:  # liblinear compares the gradient with that at zero.
        pulls = problem.derivatives(0 * derivatives.gradient, weights).gradient
        first = problem.gradient(0 * fitted, pulls)
        return bool(np.linalg.norm(gradient) <= STOPPED * np.linalg.norm(first))
    if objective.loss not in (losses.logistic, losses.multinomial) or not problem.l2.any():
        return False
    if problem.design.centre is not None:
        gradient[:, :-1] += gradient[:, -1:] * problem.design.centre
    return bool(np.abs(gradient).max() <= STOPPED * weights.sum())
