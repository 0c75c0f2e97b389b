"""A linear model's mean shifts: all rows through the link's slope, then the highest in full."""

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from poisonguard.influence.curvature import Separate
from poisonguard.influence.inverses import RANK, ByColumns
from poisonguard.influence.losses import SOFTMAX
from poisonguard.influence.matrices import backward, column_squares, forward, over, row_squares
from poisonguard.influence.probing import (
    TOP_PROBES,
    TOP_ROWS,
    blocks,
    count_probes,
    shown,
    top,
    weighted_sample,
)

if TYPE_CHECKING:
    from poisonguard.influence.linear import Newton

EXACT_PAIRS = 25_000**2  # Least squares takes every pair of rows up to here: a second at most.
TILE = 384  # Rows and columns of a block of pairs that stays in a core's cache.
FULL_CELLS = 2**21  # Changes worked out through the link itself, not its slope: about 30 ms.
PROBES = 256  # The fewest: their mean is within 5%, and rows differ by far more.
WIDE_PRODUCTS = 2**31  # Multiplications spent on further probes of wide data: about a second.
SOLVED_CELLS = 2**25  # Numbers in one batch of probes, solved against the curvature.


def linear_scores(engine: "Newton", Z: Any) -> np.ndarray:
    rows, outputs = np.arange(len(engine.fit.data)), len(engine.theta)
    size = Z.shape[0] * outputs
    if engine.exact and len(rows) * size <= EXACT_PAIRS:
        if (scores := _symmetric(engine, Z)) is not None:
            return scores
        return _linearised(engine, Z, np.full(Z.shape[0], 1 / Z.shape[0]))[0]
    scores, steepness = np.zeros(len(rows)), _steepness(engine, Z)
    farness = np.sqrt(row_squares(Z, over(column_squares(Z, np.ones(Z.shape[0])))))
    steepest = steepness.max(axis=0)
    importance = farness * (steepest + steepest.mean() / 100 + np.finfo(np.float32).tiny)
    if len(rows) * size > FULL_CELLS:
        scores = _sampled(engine, Z, importance, steepness)
        rows = np.union1d(top(scores, max(TOP_ROWS, FULL_CELLS // 4 // size)), engine.solved_rows)
    # Sparse rows resemble few others, so their mean takes more probes.
    count = max(TOP_PROBES * (2 if sparse.issparse(Z) else 1), FULL_CELLS // len(scores))
    probes, weights = weighted_sample(importance, count)
    changes = engine.changes_at(Z[probes], len(rows))
    for block in blocks(rows, len(probes) * outputs, FULL_CELLS // 2):
        scores[block] = engine.fit.distance(changes(block)) @ weights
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


def _sampled(engine: "Newton", Z: Any, importance: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """Every row's score from a sample of Z.

    In wide sparse data, much of a row's influence can fall on the few rows that share its rare
    columns, which a sample misses. They move the way that the row itself does, and the mean signed
    move is known exactly, so it serves as a control variate.
    """
    rows, outputs, own = np.arange(len(engine.fit.data)), len(engine.theta), engine.problem.Z
    controlled = sparse.issparse(Z) and not engine.curvature.exact
    count = count_probes(len(rows) * outputs)
    if not engine.curvature.exact:  # `size` counts only a sparse matrix's stored cells.
        count = WIDE_PRODUCTS // (outputs * (own.size + RANK // 2 * len(rows)))
    probes, weights = weighted_sample(importance, max(count, PROBES // min(outputs, 2)))
    sums = _linearised(engine, Z[probes].astype(np.float32), weights, controlled)
    scores, excess, unsigned, covariance, variance = sums
    if not controlled:
        return scores
    means, signs = engine.moves(backward(steepness, Z) / Z.shape[0], len(rows)), _signs(engine)
    for block in blocks(rows, outputs**2):
        excess[block] -= np.einsum("rkk,rk->r", means(block), signs[block])
    return scores * np.maximum(1 - covariance * over(variance) * excess * over(unsigned), 0)


def _linearised(
    engine: "Newton", Z: Any, weights: np.ndarray, controlled: bool = False
) -> np.ndarray:
    """Each row's weighted sum of shifts, in Z's own precision, then its control's moments."""
    rows, signs = np.arange(len(engine.fit.data)), _signs(engine) if controlled else None
    sums = np.zeros((5, len(rows)))
    for part in blocks(np.arange(len(weights)), engine.theta.size, SOLVED_CELLS):
        moves, share = engine.moves(Z[part], len(rows)), weights[part].astype(Z.dtype)
        slope = engine.link.slope(forward(engine.theta, Z[part]).astype(Z.dtype))
        steepness = _steepness(engine, Z[part]).astype(Z.dtype) * share
        for block in shown(rows, min(steepness.size, 4096), engine.fit):
            moved = moves(block)
            if signs is not None:
                control = np.einsum("rkm,rk->rm", moved * steepness, signs[block])
                size = np.abs(control)
                moments = np.vecdot(size, control), np.vecdot(size, size)
                sums[1:, block] += control.sum(axis=1), size.sum(axis=1), *moments
            if len(steepness) == 1:
                sums[0, block] += np.abs(moved, out=moved)[:, 0] @ steepness[0]
            else:
                sums[0, block] += engine.fit.distance(slope(moved).swapaxes(1, 2)) @ share
    return sums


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
