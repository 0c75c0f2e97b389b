"""Each row's Newton step on the objective without it, from one inverse of the curvature.

The step keeps the factor 1 / (1 − leverage) that the classic influence function omits
(arXiv 2506.06656). Under an L1 penalty it moves the active set only (arXiv 1801.10243).
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from poisonguard.influence.inverses import Inverse, inverse_root, invert
from poisonguard.influence.losses import Derivatives
from poisonguard.influence.matrices import column_squares, dense, forward, gram, slices
from poisonguard.influence.probing import blocks
from poisonguard.influence.problem import Problem

LARGEST = 2048  # Rows of the largest matrix that is factored: about a quarter of a second.
LARGEST_EXACT = 6000  # The same where scores are otherwise exact: about five seconds.
ALONE = 1e-8  # A row whose leverage is this near 1 is the only one in some direction.

Moves = Callable[[np.ndarray], np.ndarray]


class Curvature:
    """The curvature at `theta`. Parameters outside `active` have no part in any row's step."""

    exact = True

    def __init__(self, problem: Problem, theta: np.ndarray, bends: Derivatives) -> None:
        self.problem, self.Z, self.theta, self.bends = problem, problem.Z, theta, bends
        self.active = problem.free & ((theta != 0) | (problem.l1 == 0))

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """H⁻¹ v for each (outputs, columns) vector."""
        raise NotImplementedError

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """(rows, outputs, columns): how the parameters move when each row goes."""
        raise NotImplementedError

    def own_moves(self) -> np.ndarray:
        """(outputs, rows): how each row's step moves its own raw scores."""
        raise NotImplementedError

    def moves(self, Z: Any, count: int) -> Moves:
        """A function from positions, `count` in all, to (positions, outputs, Z) raw moves."""
        return lambda rows: forward(self.steps(rows).astype(Z.dtype, copy=False), Z)

    def precondition(self, vectors: np.ndarray) -> np.ndarray:
        solved = self.solve(vectors)
        return solved + vectors * self._idle if self.problem.has_l1 else solved

    @cached_property
    def _idle(self) -> np.ndarray:
        diagonal = column_squares(self.Z, self.bends.own) + self.problem.l2
        idle = ~self.active & (diagonal > 0)
        return np.divide(1, diagonal, out=np.zeros_like(diagonal), where=idle)


def curvature_at(problem: Problem, theta: np.ndarray, bends: Derivatives) -> Curvature:
    columns = (problem.free & ((theta != 0) | (problem.l1 == 0))).any(axis=0).sum()
    if bends.outer is not None and columns * len(theta) <= LARGEST:
        return Coupled(problem, theta, bends)
    return Separate(problem, theta, bends)


class Separate(Curvature):
    """One inverse for each output: exact, unless the loss couples the outputs."""

    def __init__(self, problem: Problem, theta: np.ndarray, bends: Derivatives) -> None:
        super().__init__(problem, theta, bends)
        self.inverses: list[Inverse] = []
        own, quadratic = bends.own, problem.objective.quadratic
        shared = quadratic and (problem.l2 == problem.l2[0]).all()
        largest = (LARGEST_EXACT if quadratic else LARGEST) / (1 if shared else len(own)) ** (1 / 3)
        for weights, l2, active in zip(own[: 1 if shared else None], problem.l2, self.active):  # noqa: B905
            Z = self.Z if active.all() else self.Z[:, active]
            self.inverses.append(invert(Z, weights, l2[active], largest))
        self.inverses *= len(own) // len(self.inverses)
        self.exact = bends.outer is None and all(inverse.exact for inverse in self.inverses)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return np.stack([self._solve(k, vectors[:, k]) for k in range(len(self.theta))], axis=1)

    def steps(self, rows: np.ndarray) -> np.ndarray:
        return self.solve(self.pulls.T[rows, :, None] * dense(self.Z[rows])[:, None])

    def own_moves(self) -> np.ndarray:
        return self.pulls * [inverse.reach for inverse in self.inverses]

    def moves(self, Z: Any, count: int) -> Moves:
        if count <= Z.shape[0]:  # Solve for whichever side has fewer rows.
            return super().moves(Z, count)
        solved = np.vstack(
            [self._solve(k, dense(Z)).astype(Z.dtype) for k in range(len(self.theta))]
        )
        solved, pulls = np.ascontiguousarray(solved.T), self.pulls.T.astype(Z.dtype)

        def moves(rows: np.ndarray) -> np.ndarray:
            kernel = self.Z[rows].astype(Z.dtype, copy=False) @ solved
            kernel = kernel.reshape(len(rows), len(self.theta), -1)
            kernel *= pulls[rows, :, None]
            return kernel

        return moves

    @cached_property
    def pulls(self) -> np.ndarray:
        """(outputs, rows): a row's step is H⁻¹ z times this."""
        pulls = self.bends.gradient.copy()
        for k, (inverse, weights) in enumerate(zip(self.inverses, self.bends.own, strict=True)):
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

    def __init__(self, problem: Problem, theta: np.ndarray, bends: Derivatives) -> None:
        super().__init__(problem, theta, bends)
        self.columns = np.flatnonzero(self.active.any(axis=0))
        self.used = self.Z if len(self.columns) == theta.shape[1] else self.Z[:, self.columns]
        active = self.active[:, self.columns].ravel()
        root = np.zeros((len(active), 0))
        if active.any():
            part = inverse_root(self._matrix()[np.ix_(active, active)])
            root = np.zeros((len(active), part.shape[1]))
            root[active] = part
        self.inverse = root @ root.T

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self._widen(self._solve(vectors[..., self.columns]))

    def steps(self, rows: np.ndarray) -> np.ndarray:
        return self._widen(self._steps(rows)[0])

    def own_moves(self) -> np.ndarray:
        parts = slices(self.Z.shape[0], len(self.inverse))
        return np.hstack([self._steps(part)[1] for part in parts])

    def _steps(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        Z, bends = dense(self.used[rows]), self.bends.at(rows)
        steps = self._solve(bends.gradient.T[:, :, None] * Z[:, None])
        own = np.einsum("rkd,rd->kr", steps, Z)
        gain = np.maximum((own * bends.gradient).sum(axis=0), np.finfo(float).tiny)
        slack = np.maximum(1 - bends.along(own) / gain, np.sqrt(ALONE))
        return steps / slack[:, None, None], own / slack

    def _matrix(self) -> np.ndarray:
        bends, (outputs, width) = self.bends, self.theta[:, self.columns].shape
        assert bends.outer is not None
        H = np.diag(self.problem.l2[:, self.columns].ravel())
        for part in slices(self.Z.shape[0], len(H)):
            outer = bends.outer.T[part, :, None] * dense(self.used[part])[:, None]
            outer = outer.reshape(len(outer), -1)
            H += bends.sign * (outer.T @ outer)
        each = H.reshape(outputs, width, outputs, width)
        for k in np.flatnonzero(bends.diagonal.any(axis=1)):
            each[k, :, k] += gram(self.used, bends.diagonal[k])
        if bends.sign < 0 and self.active[:, -1].all():
            # Adding the same to every class's intercept changes nothing. Pin that direction.
            each[:, -1, :, -1] += bends.own.mean(axis=0).sum()
        return H

    def _solve(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors.reshape(len(vectors), -1) @ self.inverse).reshape(vectors.shape)

    def _widen(self, vectors: np.ndarray) -> np.ndarray:
        if self.used is self.Z:
            return vectors
        wide = np.zeros((len(vectors), *self.theta.shape))
        wide[..., self.columns] = vectors
        return wide
