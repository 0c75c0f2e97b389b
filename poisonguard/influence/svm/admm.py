"""ADMM (Boyd et al., 2011) for many changes to one quadratic problem in a box, from one inverse.

Each row has its own step size ρ: small if its β is free to move, and large if it is held at a
bound. The first step is then nearly the solution with the same rows on the margin, and the later
ones only mend the few that enter or leave it.
"""

import numpy as np
from scipy import linalg

from poisonguard.utils.blocks import slices

ROUNDING = 1e-12  # Of its trace: how far below zero rounding can take an eigenvalue of K.
RELAXATION = 1.7  # Boyd et al. advise 1.5 to 1.8.


class Splitting:
    """Changes u that minimise ½ uᵀKu − (residual + force)·u + ε‖β + u‖₁, given a solved β."""

    single = False  # Whether float32 is known to do throughout.

    def __init__(
        self,
        K: np.ndarray,
        rho: np.ndarray,
        beta: np.ndarray,
        residual: np.ndarray,
        epsilon: float,
        intercept: bool,
    ) -> None:
        # Within this range K + ρ is well conditioned, and K still counts.
        rho = np.clip(rho, np.trace(K) * 10 * ROUNDING, np.trace(K)) + (not np.trace(K))
        inverse = _inverse(K, rho)
        self.rho, self.beta = rho.astype(np.float32), beta
        self.lengths = lengths(K).astype(np.float32)
        self.kinks = ((epsilon * np.array([[-1], [1]]) - residual) / rho).astype(np.float32)
        # The response of u and the intercept to a push on each row, and to a change in Σu.
        self.response = np.zeros((len(K) + 1,) * 2)
        sums = np.append(inverse.sum(axis=0), -1) * intercept
        spread = sums / (sums[:-1].sum() or 1)
        for part in slices(*K.shape):
            self.response[:-1][part, :-1] = inverse[part] - np.outer(sums[:-1][part], spread[:-1])
        self.response[-1], self.response[:-1, -1] = spread, spread[:-1]
        self.quick = self.response.astype(np.float32)

    def solve(
        self, force: np.ndarray, box: np.ndarray, own: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns u and then the intercept's change, and u in its box, for each problem.

        `force` is (problems, rows + 1), and ends in Σu. `box` is the bounds on u, shaped
        (2, problems or 1, rows). The row `own` of each problem is removed, unless that is −1.
        """
        response: np.ndarray = self.quick if self.single else self.response
        base, pushed = np.zeros(force.shape, response.dtype), force.any(axis=1)
        base[pushed] = force[pushed].astype(response.dtype) @ response
        change, pushes, boxed = self._iterate(base, box.astype(np.float32), own, tolerance)
        # K magnifies any rounding in u, so the last step is taken again in float64.
        return change if self.single else self._step(response, pushes, base, own), boxed

    def _iterate(
        self, base: np.ndarray, box: np.ndarray, own: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        base, beta = base.astype(np.float32), self.beta.astype(np.float32)
        change, going = self._step(self.quick, None, base, own), np.arange(len(base))
        state = change[:, :-1].copy()
        pushes = np.zeros_like(state)
        found = np.empty_like(change), np.empty_like(state), np.empty_like(state)
        for iteration in range(int(30 / tolerance**0.5)):
            boxed = _clip(state - _clip(state + beta, *self.kinks), *box)
            if iteration:
                pushes = (2 * boxed - state) * self.rho
                change = self._step(self.quick, pushes, base, own)
            unsettled = change[:, :-1] - boxed
            state += RELAXATION * (iteration > 0) * unsettled
            if iteration < 4 or iteration % 4 == 0:
                found[0][going], found[1][going], found[2][going] = change, pushes, boxed
                rest, whole = (np.square(each) @ self.lengths**2 for each in (unsettled, boxed))
                left = rest > tolerance**2 * whole
                going, base, state, own = (a[left] for a in (going, base, state, own))
                box = box[:, left] if box.shape[1] > 1 else box
                if not len(going):
                    break
        return found

    def _step(
        self, response: np.ndarray, pushes: np.ndarray | None, base: np.ndarray, own: np.ndarray
    ) -> np.ndarray:
        """The response to these pushes, and to one more that takes each removed β to zero."""
        change = base.copy() if pushes is None else pushes @ response[:-1] + base
        if len(problems := np.flatnonzero(own >= 0)):
            rows = own[problems]
            push = (change[problems, rows] + self.beta[rows]) / response[rows, rows]
            change[problems] -= push[:, None] * response[rows]
        return change


def lengths(K: np.ndarray) -> np.ndarray:
    """Each row's length in the kernel's space, against the typical. A long row's β weighs more."""
    squares = np.diag(K)
    typical = np.median(squares[squares > 0]) if (squares > 0).any() else 1.0
    return np.sqrt(np.maximum(squares / typical, 0.01))


def convex(K: np.ndarray) -> bool:
    """Whether K is positive semidefinite. Otherwise the problem has many local minima."""
    return not linalg.lapack.dpotrf(K + np.eye(len(K)) * (np.trace(K) * ROUNDING or 1))[1]


def _clip(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)


def _inverse(K: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """(K + diag ρ)⁻¹, in the memory of one copy of K."""
    H = K.copy()
    H[np.diag_indices(len(K))] += rho
    factor = linalg.cholesky(H.T, overwrite_a=True, check_finite=False)
    lower = linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
    for part in slices(*K.shape):
        lower[part, part.start :] += np.tril(lower[part.start :, part], -1).T
    return lower
