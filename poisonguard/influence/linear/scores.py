"""A linear model's mean shifts: all rows through the link's slope, then the highest in full."""

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from poisonguard.influence.linear.hessian import Separate
from poisonguard.influence.linear.inverse_hessian import ByColumns
from poisonguard.influence.linear.probes import FULL_CELLS, Probes, linearised
from poisonguard.influence.losses import rounded_hinge
from poisonguard.influence.matrices import over
from poisonguard.influence.probing import FEWEST_PROBES, QUICKER, TOP_ROWS, top
from poisonguard.influence.sampling import Check
from poisonguard.utils.blocks import blocks

if TYPE_CHECKING:
    from poisonguard.influence.linear.engine import Newton

EXACT_PAIRS = 25_000**2  # Least squares takes every pair of rows up to here: a second at most.
TILE = 384  # Rows and columns of a block of pairs that stays in a core's cache.
CURVATURE_AGREEMENT = 0.998  # Sampling has used the rest of the error that the order can bear.
FEWER = 3  # A rough move errs by a quarter of its size, so its correction takes fewer probes.


def linear_scores(engine: "Newton", Z: Any) -> np.ndarray:
    rows, size = np.arange(len(engine.fit.data)), Z.shape[0] * len(engine.theta)
    if engine.curvature.one_step and len(rows) * size <= EXACT_PAIRS:
        return _all_pairs(engine, Z)
    probes = Probes(engine, Z)
    cells = FULL_CELLS // (QUICKER if engine.fit.quick else 1)
    if len(rows) * size <= cells:
        return probes.closely(rows, engine.changes_at(probes.many))
    scores, count = probes.all_rows()
    if not engine.curvature.exact:
        return _corrected(probes, scores, count)
    solved = engine.solves.including(top(scores, TOP_ROWS))
    rows = np.union1d(top(scores, max(TOP_ROWS, cells // 4 // size)), solved.rows)
    scores[rows] = probes.closely(rows, engine.changes_at(probes.many, solved))
    return scores


def _corrected(probes: Probes, scores: np.ndarray, count: int) -> np.ndarray:
    """Scores from an approximate curvature and `count` probes, with the highest solved in full.

    Those show how far the curvature errs. Where that would upset the order, fewer probes go through
    both it and the refined one, and each row's score takes the ratio of the two.
    """
    engine, curvature = probes.engine, probes.engine.curvature
    rows = top(scores, 2 * TOP_ROWS)
    scores[rows] = probes.by_row(rows)
    solved = engine.solves.solve(np.sort(top(scores, TOP_ROWS)))
    truth = probes.closely(solved.rows, engine.changes_at(probes.many, solved))
    check = Check(solved.rows, truth, CURVATURE_AGREEMENT)
    few = min(count, probes.most // 2) // FEWER
    # On a hinge the two curvatures differ too much, pair by pair, for a few probes to tell.
    worthwhile = few >= FEWEST_PROBES and engine.problem.objective.loss is not rounded_hinge
    if worthwhile and engine.refined is not curvature and check.growth(scores) > 1:
        ratios = probes.sampled(few, engine.refined)[0] * over(probes.sampled(few, curvature)[0])
        scores = min(scores, scores * ratios, key=check.error)
    scores *= check.gain(scores)
    scores[solved.rows] = truth
    return scores


def _all_pairs(engine: "Newton", Z: Any) -> np.ndarray:
    rows, evenly = np.arange(len(engine.fit.data)), np.full(Z.shape[0], 1 / Z.shape[0])
    drifting = engine.solves.drifting
    scores = None if drifting.mean() > 0.5 else _symmetric(engine, Z)
    scores, rows = (0.0 * rows, rows) if scores is None else (scores, rows[drifting])
    scores[rows] = linearised(engine, engine.curvature, rows, Z, evenly)
    changes = engine.changes_at(Z)
    for block in blocks(engine.solves.usual.rows, Z.shape[0] * len(engine.theta)):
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
