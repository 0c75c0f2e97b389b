"""A linear model's mean shifts: all rows through the link's slope, then the highest in full."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from poisonguard.influence.curvature import Curvature, Separate
from poisonguard.influence.engine import Changes
from poisonguard.influence.inverses import ByColumns
from poisonguard.influence.losses import SOFTMAX, rounded_hinge
from poisonguard.influence.matrices import backward, column_squares, forward, over, row_squares
from poisonguard.influence.probing import (
    FEWEST_PROBES,
    TOP_PROBES,
    TOP_ROWS,
    blocks,
    count_probes,
    shown,
    top,
    weighted_sample,
)
from poisonguard.influence.problem import DENSE_SHARE
from poisonguard.influence.sampling import CHECKED_ROWS, Check, spaced

if TYPE_CHECKING:
    from poisonguard.influence.linear import Newton

EXACT_PAIRS = 25_000**2  # Least squares takes every pair of rows up to here: a second at most.
TILE = 384  # Rows and columns of a block of pairs that stays in a core's cache.
FULL_CELLS = 2**21  # Changes worked out through the link itself, not its slope: about 30 ms.
PROBES = 256  # The fewest: their mean is within 5%, and rows differ by far more.
MOST_PRODUCTS = 2**36  # Sparse multiplications for further probes, where scores are nearly equal.
CURVATURE_AGREEMENT = 0.998  # Sampling has used the rest of the error that the order can bear.
FEWER = 3  # A rough move errs by a quarter of its size, so its correction takes far fewer probes.
HELD_CELLS = 2**26  # Numbers that one batch of probes holds, solved against the curvature.


def linear_scores(engine: "Newton", Z: Any) -> np.ndarray:
    rows, size = np.arange(len(engine.fit.data)), Z.shape[0] * len(engine.theta)
    if engine.exact and len(rows) * size <= EXACT_PAIRS:
        return _all_pairs(engine, Z)
    probes = _Probes(engine, Z)
    if len(rows) * size <= FULL_CELLS:
        return probes.closely(rows, engine.changes_at(probes.many))
    scores, count = probes.all_rows()
    if not engine.curvature.exact:
        return _corrected(probes, scores, count)
    rows = np.union1d(top(scores, max(TOP_ROWS, FULL_CELLS // 4 // size)), engine.solved.rows)
    scores[rows] = probes.closely(rows, engine.changes_at(probes.many))
    return scores


def _corrected(probes: "_Probes", scores: np.ndarray, count: int) -> np.ndarray:
    """Scores from an approximate curvature and `count` probes, with the highest solved in full.

    Those show how far the curvature errs. Where that would upset the order, fewer probes go through
    it and through the refined one, and each row's score takes the ratio of the two.
    """
    engine, curvature = probes.engine, probes.engine.curvature
    newton = engine.steps_at(probes.many, curvature)
    rows = top(scores, 4 * TOP_ROWS)
    scores[rows] = probes.closely(rows, newton)
    rows = np.sort(top(scores, TOP_ROWS))
    truth = probes.closely(rows, engine.steps_at(probes.many, curvature, engine.solve(rows)))
    check, few = Check(rows, truth, CURVATURE_AGREEMENT), min(count, probes.most // 2) // FEWER
    # On a hinge the two curvatures differ too much, pair by pair, for a few probes to tell.
    smooth = engine.problem.objective.loss is not rounded_hinge
    if smooth and few >= FEWEST_PROBES and engine.refined is not curvature:
        if check.growth(scores) > 1:
            ratios = probes.sampled(few, engine.refined) * over(probes.sampled(few, curvature))
            scores = min(scores, scores * ratios, key=check.error)
    scores *= check.gain(scores)
    scores[rows] = truth
    return scores


class _Probes:
    """Means over samples of Z, drawn by how far each prediction is likely to move."""

    def __init__(self, engine: "Newton", Z: Any) -> None:
        self.engine, self.Z, self.steepness = engine, Z, _steepness(engine, Z)
        self.rows, steepest = np.arange(len(engine.fit.data)), self.steepness.max(axis=0)
        farness = np.sqrt(row_squares(Z, over(column_squares(Z, np.ones(Z.shape[0])))))
        self.importance = farness * (steepest + steepest.mean() / 100 + np.finfo(np.float32).tiny)
        # Sparse rows resemble few others, so their mean takes more probes.
        count = max(TOP_PROBES * (2 if sparse.issparse(Z) else 1), FULL_CELLS // len(self.rows))
        probes, self.weights = weighted_sample(self.importance, count)
        self.many, own, outputs = Z[probes], engine.problem.Z, len(engine.theta)
        # `size` counts only a sparse matrix's stored cells, which are slower to multiply.
        products = own.size * (1 if sparse.issparse(own) else DENSE_SHARE) + own.shape[0]
        self.most = int(MOST_PRODUCTS / (outputs * products))

    def closely(self, rows: np.ndarray, changes: Changes) -> np.ndarray:
        """These rows' scores, from their changes at `many` probes."""
        parts = blocks(rows, len(self.weights) * len(self.engine.theta), FULL_CELLS // 2)
        shifts = (self.engine.fit.distance(changes(part)) @ self.weights for part in parts)
        return np.concatenate([[], *shifts])

    def all_rows(self) -> tuple[np.ndarray, int]:
        """Each row's score by its Newton step, and how many probes that took."""
        curvature, outputs = self.engine.curvature, len(self.engine.theta)
        count = max(count_probes(len(self.rows) * outputs), PROBES // min(outputs, 2))
        scores = self.sampled(count, curvature)
        if count >= min(self.Z.shape[0], self.most):
            return scores, count
        rows = spaced(scores, CHECKED_ROWS)
        truth = self.closely(rows, self.engine.steps_at(self.many, curvature))
        more = min(int(count * Check(rows, truth).growth(scores)), self.most)
        return self.sampled(more, curvature) if more > count else scores, more

    def sampled(self, count: int, curvature: Curvature) -> np.ndarray:
        """Every row's score from a sample, through the link's slope."""
        probes, weights = weighted_sample(self.importance, count)
        if sparse.issparse(self.Z) and not curvature.exact:
            return self._controlled(probes, weights, curvature)
        Z = self.Z[probes].astype(np.float32)
        return _linearised(self.engine, curvature, self.rows, Z, weights)

    def _controlled(
        self, probes: np.ndarray, weights: np.ndarray, curvature: Curvature
    ) -> np.ndarray:
        """In wide sparse data, much of a row's influence can fall on a few rows that a sample misses.

        One is the row itself, which is counted apart. The others share its rare columns, and move
        the way that it does. The mean signed move is known, so it serves as a control variate.
        """
        engine, n, Z = self.engine, len(self.rows), self.Z[probes].astype(np.float32)
        signs, among = _signs(engine), self.Z is engine.problem.Z
        scores, excess, unsigned, covariance, variance = sums = np.zeros((5, n))
        for part, batches in _batches(engine, curvature, self.rows, Z):
            shifts, places = _shifts(engine, Z[part], weights[part]), np.full(n, -1)
            steepness = (self.steepness[:, probes[part]] * weights[part]).astype(np.float32)
            if among:
                places[probes[part]] = np.arange(len(part))
            for rows, moved in batches:
                selves = np.flatnonzero(places[rows] >= 0)
                moved[selves, :, places[rows[selves]]] = 0
                control = np.einsum("rkm,rk->rm", moved * steepness, signs[rows])
                size = np.abs(control)
                moments = np.vecdot(size, control), np.vecdot(size, size)
                sums[:, rows] += shifts(moved), control.sum(axis=1), size.sum(axis=1), *moments
        means = engine.moves(backward(self.steepness, self.Z) / self.Z.shape[0], curvature)
        for rows in blocks(self.rows, len(engine.theta) ** 2):
            excess[rows] -= np.einsum("rkk,rk->r", means(rows), signs[rows])
        own = 0.0
        if among:
            moved, raw, predict = curvature.own_moves(), forward(engine.theta, self.Z), engine.link.predict
            own = engine.fit.distance((predict(raw + moved) - predict(raw)).T) / n
            excess += (moved * self.steepness * signs.T).sum(axis=0) / n
        return own + scores * np.maximum(1 - covariance * over(variance) * excess * over(unsigned), 0)


def _all_pairs(engine: "Newton", Z: Any) -> np.ndarray:
    rows, evenly = np.arange(len(engine.fit.data)), np.full(Z.shape[0], 1 / Z.shape[0])
    drifting = np.any([rows < 0, *(each.matters for each in engine.drifts)], axis=0)
    scores = None if drifting.mean() > 0.5 else _symmetric(engine, Z)
    scores, rows = (0.0 * rows, rows) if scores is None else (scores, rows[drifting])
    scores[rows] = _linearised(engine, engine.curvature, rows, Z, evenly)
    changes = engine.changes_at(Z)
    for block in blocks(engine.solved.rows, Z.shape[0] * len(engine.theta)):
        scores[block] = engine.fit.distance(changes(block)) @ evenly
    return scores


def _symmetric(engine: "Newton", Z: Any) -> np.ndarray | None:
    """Least squares on many of its own rows, where zᵢᵀ H⁻¹ zⱼ serves both rows and every output.

    Whitened rows are well scaled, so float32 leaves the means right to six digits.
    """
    curvature, n = engine.curvature, Z.shape[0]
    if Z is not engine.problem.Z or sparse.issparse(Z) or n <= 4 * TILE:
        return None
    assert isinstance(curvature, Separate)
    inverse, *others = set(curvature.inverses)
    if others or not isinstance(inverse, ByColumns):
        return None
    white, sums, ones = (
        (inverse.Z @ inverse.root).astype(np.float32),
        np.zeros(n),
        np.ones(TILE, "f"),
    )
    for first, second in combinations_with_replacement(range(0, n, TILE), 2):
        rows, columns = slice(first, first + TILE), slice(second, second + TILE)
        sizes = white[rows] @ white[columns].T
        sums[rows] += np.abs(sizes, out=sizes) @ ones[: sizes.shape[1]]
        if first != second:
            sums[columns] += ones @ sizes
    return engine.fit.distance(curvature.pulls.T) * sums / n


def _linearised(
    engine: "Newton", curvature: Curvature, rows: np.ndarray, Z: Any, weights: np.ndarray
) -> np.ndarray:
    """These rows' weighted sums of shifts, through the link's slope and in Z's own precision."""
    scores = np.zeros(len(engine.fit.data))
    for part, batches in _batches(engine, curvature, rows, Z):
        shifts = _shifts(engine, Z[part], weights[part])
        for some, moved in batches:
            scores[some] += shifts(moved)
    return scores[rows]


def _batches(
    engine: "Newton", curvature: Curvature, rows: np.ndarray, Z: Any
) -> Iterator[tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray]]]]:
    """Some of the probes at a time, with blocks of rows and their (rows, outputs, probes) moves."""
    outputs, columns = engine.theta.shape
    held = outputs * (columns if curvature.exact else len(engine.fit.data))
    for part in blocks(np.arange(Z.shape[0] if len(rows) else 0), held, HELD_CELLS):
        moves = engine.moves(Z[part], curvature)
        each = shown(rows, min(outputs * len(part), 4096), engine.fit)
        yield part, ((some, moves(some)) for some in each)


def _shifts(engine: "Newton", Z: Any, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows' moves at Z, which it may overwrite, to their weighted shifts."""
    weights = weights.astype(Z.dtype)
    if len(engine.theta) == 1:
        steepness = _steepness(engine, Z)[0].astype(Z.dtype) * weights
        return lambda moved: np.abs(moved, out=moved)[:, 0] @ steepness
    slope = engine.link.slope(forward(engine.theta, Z).astype(Z.dtype))
    return lambda moved: engine.fit.distance(slope(moved).swapaxes(1, 2)) @ weights


def _steepness(engine: "Newton", Z: Any) -> np.ndarray:
    """(outputs, Z): the shift in each prediction for a unit move in each of its raw scores."""
    raw = forward(engine.theta, Z)
    if len(raw) == 1:
        return engine.fit.distance(engine.link.slope(raw)(np.ones_like(raw)).T)[None]
    p = SOFTMAX.predict(raw)
    return p * (1 - p) if engine.link is SOFTMAX else np.ones_like(raw)


def _signs(engine: "Newton") -> np.ndarray:
    """(rows, outputs): the direction in which each row pulls its own raw scores."""
    pulls = engine.curvature.bends.gradient
    return (pulls * over(np.abs(pulls).max(axis=0))).T.astype(np.float32)
