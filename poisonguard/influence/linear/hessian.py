"""Each row's Newton step on the objective without it, from one inverse of the curvature.

The step keeps the factor 1 / (1 − leverage) that the classic influence function omits
(arXiv 2506.06656). Under an L1 penalty it moves the active set only (arXiv 1801.10243).
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from poisonguard.influence.linear.inverse_hessian import (
    NARROW,
    ByColumns,
    ByRows,
    Inverse,
    inverse_root,
)
from poisonguard.influence.linear.low_rank import LowRank
from poisonguard.influence.linear.problem import Problem
from poisonguard.influence.losses import Derivatives
from poisonguard.influence.matrices import column_squares, dense, forward, over, row_squares
from poisonguard.influence.probing import ByRow, top
from poisonguard.utils.blocks import blocks, slices

LARGEST = 2048  # Rows of the largest matrix that is factored: about a quarter of a second.
LARGEST_EXACT = 6000  # The same where scores are otherwise exact: about five seconds.
ALONE = 1e-8  # A row whose leverage is this near 1 is the only one in some direction.
FLAT = 1e-10  # Of the largest curvature: too little to matter.
SINGLE_CONDITION = 1e4  # Curvature over penalty, up to which float32 keeps three digits.
NEGLIGIBLE = 1e-15  # Products of smaller values are denormal in float32, and very slow.
SCREENED = 1024  # Rows among which the few dozen longest steps are sought.

Measured = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Curvature:
    """The curvature at `theta`. Parameters outside `active` have no part in any row's step."""

    exact = knows_squares = True

    def __init__(self, problem: Problem, theta: np.ndarray, derivatives: Derivatives) -> None:
        self.problem, self.Z, self.theta, self.derivatives = problem, problem.Z, theta, derivatives
        self.active = problem.free & ((theta != 0) | (problem.l1 == 0))

    @property
    def one_step(self) -> bool:
        """Whether one Newton step reaches the minimum."""
        return self.problem.objective.quadratic and self.exact

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ v for each (outputs, columns) vector."""
        raise NotImplementedError

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs, columns): how the parameters move when each row goes."""
        raise NotImplementedError

    def own_moves(self) -> np.ndarray:
        """(outputs, rows): how each row's step moves its own raw scores."""
        raise NotImplementedError

    def moves(self, Z: Any) -> ByRow:
        """A function from positions to (positions, outputs, Z) raw moves."""
        return lambda rows: forward(self.steps(rows).astype(Z.dtype, copy=False), Z)

    def moves_and_squares(self, Z: Any) -> Measured:
        """`moves`, with each step's curvature summed over all training rows, if `knows_squares`."""
        raise NotImplementedError

    def refined(self) -> "Curvature":
        """A slower and closer form, if there is one."""
        return self

    def precondition(self, vectors: np.ndarray) -> np.ndarray:
        solved = self.solve(vectors)
        if self.problem.has_l1:
            solved += vectors * over(self.diagonal) * ~self.active
        return solved

    @cached_property
    def diagonal(self) -> np.ndarray:
        return column_squares(self.Z, self.derivatives.own) + self.problem.l2


def curvature_at(problem: Problem, theta: np.ndarray, derivatives: Derivatives) -> Curvature:
    columns = (problem.free & ((theta != 0) | (problem.l1 == 0))).any(axis=0).sum()
    if derivatives.outer is not None and columns * len(theta) <= LARGEST:
        return Coupled(problem, theta, derivatives)
    return Separate(problem, theta, derivatives)


class Separate(Curvature):
    """One inverse for each output: exact, unless the loss couples the outputs."""

    def __init__(self, problem: Problem, theta: np.ndarray, derivatives: Derivatives) -> None:
        super().__init__(problem, theta, derivatives)
        self.inverses: list[Inverse] = []
        own, quadratic = derivatives.apart, problem.objective.quadratic
        # Every row that pulls is given some curvature, so that each kind of inverse covers it.
        own = np.where(
            (np.abs(own) < FLAT * own.max()) & (derivatives.gradient != 0), FLAT * own.max(), own
        )
        shared = quadratic and (problem.l2 == problem.l2[0]).all()
        largest = (LARGEST_EXACT if quadratic else LARGEST) / (1 if shared else len(own)) ** (1 / 3)
        for weights, l2, active in zip(own[: 1 if shared else None], problem.l2, self.active):  # noqa: B905
            Z = self.Z if active.all() else self.Z[:, active]
            self.inverses.append(_invert(Z, weights, l2[active], largest))
        self.inverses *= len(own) // len(self.inverses)
        self.exact = derivatives.outer is None and all(inverse.exact for inverse in self.inverses)
        self.knows_squares = self.exact and all(each.squares is not None for each in self.inverses)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return np.stack([self._solve(k, vectors[:, k]) for k in range(len(self.theta))], axis=1)

    def steps(self, rows: np.ndarray) -> np.ndarray:
        return self.solve(self.pulls.T[rows, :, None] * dense(self.Z[rows])[:, None])

    def own_moves(self) -> np.ndarray:
        return self.pulls * [inverse.reach for inverse in self.inverses]

    def moves(self, Z: Any) -> ByRow:
        pulls, actives = (
            self.pulls.T.astype(Z.dtype),
            dict(zip(self.inverses, self.active, strict=True)),
        )
        kernels = {each: each.against(Z if a.all() else Z[:, a]) for each, a in actives.items()}

        def moves(rows: np.ndarray) -> np.ndarray:
            found = [kernel(rows)[:, None] for kernel in kernels.values()]
            return (found[0] if len(found) == 1 else np.hstack(found)) * pulls[rows, :, None]

        return moves

    def moves_and_squares(self, Z: Any) -> Measured:
        each = np.array([inverse.squares for inverse in self.inverses])
        moves, squares = self.moves(Z), (np.square(self.pulls) * each).sum(axis=0)
        return lambda rows: (moves(rows), squares[rows])

    def refined(self) -> Curvature:
        closer, refined = {each: each.refined() for each in self.inverses}, copy(self)
        refined.inverses = [closer[each] for each in self.inverses]
        vars(refined).pop("pulls", None)
        return self if refined.inverses == self.inverses else refined

    @cached_property
    def pulls(self) -> np.ndarray:
        """(outputs, rows): a row's step is H⁻¹ z times this."""
        pulls = self.derivatives.gradient.copy()
        for k, (inverse, weights) in enumerate(
            zip(self.inverses, self.derivatives.apart, strict=True)
        ):
            if inverse.exact:
                slack = 1 - weights * inverse.reach
                pulls[k] /= np.maximum(slack, ALONE)
                for rows in blocks(np.flatnonzero(slack < ALONE), self.Z.shape[1]):
                    pulls[k, rows] = self._lone_pulls(k, rows)
        return pulls

    def _lone_pulls(self, k: int, rows: np.ndarray) -> np.ndarray:
        """No other row holds these directions, so the refit takes the smallest coefficients."""
        lost = self._solve(k, dense(self.Z[rows]))[:, :-1]
        return -(lost @ self.theta[k, :-1]) / np.maximum(
            np.vecdot(lost, lost), np.finfo(float).tiny
        )

    def _solve(self, k: int, vectors: np.ndarray) -> np.ndarray:
        active = self.active[k]
        if active.all():
            return self.inverses[k].solve(vectors)
        solved = np.zeros(vectors.shape)
        solved[:, active] = self.inverses[k].solve(vectors[:, active])
        return solved


class Coupled(Curvature):
    """One inverse over all outputs. A row's leverage is taken along its own step."""

    def __init__(self, problem: Problem, theta: np.ndarray, derivatives: Derivatives) -> None:
        super().__init__(problem, theta, derivatives)
        self.columns = np.flatnonzero(self.active.any(axis=0))
        self.used = self.Z if len(self.columns) == theta.shape[1] else self.Z[:, self.columns]
        tame = (self.diagonal <= SINGLE_CONDITION * problem.l2)[:, :-1].all()
        self.dtype: Any = np.float32 if tame and len(theta) > 2 else np.float64
        active = np.flatnonzero(self.active[:, self.columns])
        H = self._matrix(self.diagonal[:, self.columns].mean(axis=0))
        root, self.inverse = inverse_root(H[np.ix_(active, active)]), np.zeros_like(H, self.dtype)
        self.inverse[np.ix_(active, active)] = root @ root.T

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self._widen(self._solve(vectors[..., self.columns])).astype(float)

    def steps(self, rows: np.ndarray) -> np.ndarray:
        return self._widen(self._steps(rows)[0])

    def moves_and_squares(self, Z: Any) -> Measured:
        l2 = self.problem.l2[:, self.columns].ravel().astype(self.dtype)
        Z = Z if self.used is self.Z else Z[:, self.columns]

        def measured(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            steps, _, squares = self._steps(rows)
            penalty = np.square(steps).reshape(len(rows), -1) @ l2
            return forward(steps.astype(Z.dtype, copy=False), Z), squares - penalty

        return measured

    def own_moves(self) -> np.ndarray:
        """Only for rows that pull hard and lie far out, since each costs as much as its step."""
        own, rough = (
            np.zeros(self.derivatives.gradient.shape),
            row_squares(self.Z, over(self.diagonal.max(axis=0))),
        )
        rows = top(rough * np.abs(self.derivatives.gradient).max(axis=0), SCREENED)
        own[:, rows] = self._steps(rows)[1]
        return own

    def _steps(self, rows: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps, their moves at their own rows, and the whole curvature along each."""
        Z, derivatives = (
            dense(self.used[rows]).astype(self.dtype, copy=False),
            self.derivatives.at(rows),
        )
        # At unit size, the gradient of a row that is fitted very well does not underflow.
        size = np.maximum(np.abs(derivatives.gradient).max(axis=0), np.finfo(float).tiny)
        pull = derivatives.gradient / size
        steps = self._solve(_spread(pull, Z))
        own = (steps @ Z[:, :, None])[..., 0].T.astype(float)
        gain = np.maximum((own * pull).sum(axis=0), np.finfo(float).tiny)
        length = size / np.maximum(1 - derivatives.along(own) / gain, np.sqrt(ALONE))
        steps *= length.astype(self.dtype)[:, None, None]
        return steps, own * length, gain * length**2

    def _matrix(self, typical: np.ndarray) -> np.ndarray:
        derivatives, (outputs, width) = self.derivatives, self.theta[:, self.columns].shape
        assert derivatives.outer is not None
        H = np.diag(self.problem.l2[:, self.columns].ravel())
        each = H.reshape(outputs, width, outputs, width)
        for part in slices(self.Z.shape[0], len(H) // 32):
            Z = dense(self.used[part]).astype(self.dtype, copy=False)
            outer = _spread(derivatives.outer[:, part], Z).reshape(len(Z), -1)
            H += derivatives.sign * (outer.T @ outer)
        if derivatives.sign < 0:
            # Classes: each row of the curvature sums to zero, which gives the diagonal blocks.
            # Adding the same to every class changes nothing, so those directions are pinned.
            blocks = each.sum(axis=2) - [np.diag(l2) for l2 in self.problem.l2[:, self.columns]]
            each[np.arange(outputs), :, np.arange(outputs)] -= blocks
            unkinked = (self.problem.l1[0] == 0)[self.columns]
            each += np.diag(typical * unkinked)[:, None]
        return H

    def _solve(self, vectors: np.ndarray) -> np.ndarray:
        flat = vectors.reshape(len(vectors), len(self.inverse)).astype(self.dtype, copy=False)
        return (flat @ self.inverse).reshape(vectors.shape)

    def _widen(self, vectors: np.ndarray) -> np.ndarray:
        if self.used is self.Z:
            return vectors
        wide = np.zeros((len(vectors), *self.theta.shape))
        wide[..., self.columns] = vectors
        return wide


def _invert(Z: Any, weights: np.ndarray, l2: np.ndarray, largest: float) -> Inverse:
    """Exact, unless that means factoring a matrix of more than `largest` rows."""
    columns, curved = Z.shape[1], np.count_nonzero(weights)
    if columns > NARROW and curved < min(columns, largest) and l2[:-1].all():
        return ByRows(Z, np.maximum(weights, 0), l2)
    if columns <= max(largest, NARROW):
        return ByColumns(Z, weights, l2)
    return LowRank(Z, np.maximum(weights, 0), l2)


def _spread(values: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """(rows, outputs, columns): each row of Z times each of its (outputs, rows) values."""
    values = np.where(np.abs(values) < NEGLIGIBLE, 0, values).T.astype(Z.dtype, order="C")
    return np.einsum("rk,rd->rkd", values, Z)
