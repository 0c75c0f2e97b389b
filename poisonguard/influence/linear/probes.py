"""A linear model's mean shifts over a sample of predictions, sharpened by what is known exactly."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from poisonguard.influence.engine import Changes
from poisonguard.influence.linear.hessian import Curvature
from poisonguard.influence.linear.inverse_hessian import NARROW
from poisonguard.influence.linear.problem import DENSE_SHARE
from poisonguard.influence.matrices import backward, column_squares, forward, over, row_squares
from poisonguard.influence.probing import TOP_PROBES, shown, weighted_sample
from poisonguard.influence.sampling import AGREEMENT, CHECKED_ROWS, Check, spaced
from poisonguard.utils.blocks import blocks

if TYPE_CHECKING:
    from poisonguard.influence.linear.engine import Newton

FULL_CELLS = 2**21  # Changes worked out through the link itself, not its slope: about 30 ms.
PLAIN_PROBES = 256  # The fewest for a plain mean of one output, which is then within 5%.
CORRECTED_PROBES = 64  # With the sum of squares known, so few do better than that.
PAIRS = 2**23  # Changes that are worked out in any case, as they take no time to speak of.
CORRECTED_AGREEMENT = 0.997  # Stricter, since the best of three ways looks better than it is.
TRIED = 256  # Rows on which a number of probes is tried first.
RATIO_NOISE = 0.9  # Two standard errors of a corrected score, times the root of the probes' number.
DRAWN = 0.6  # The share of that noise which is taken off.
MOST_PRODUCTS = 2**36  # Sparse multiplications for further probes, where scores are nearly equal.
HELD_CELLS = 2**26  # Numbers that one batch of probes holds, solved against the curvature.
# Beyond this range of ratios, the sample has met or missed a few far rows, which weigh much more in
# a sum of squares than in a score.
TRUSTED = (0.5, 1.5)


class Probes:
    """Samples of Z, drawn by how far each prediction is likely to move."""

    def __init__(self, engine: "Newton", Z: Any) -> None:
        self.engine, self.Z, self.steepness = engine, Z, _steepness(engine, Z)
        self.rows, self.own = np.arange(len(engine.fit.data)), Z is engine.problem.Z
        steepest = self.steepness.max(axis=0)
        farness = np.sqrt(row_squares(Z, over(column_squares(Z, np.ones(Z.shape[0])))))
        self.importance = farness * (steepest + steepest.mean() / 100 + np.finfo(np.float32).tiny)
        self.order = np.argsort(self.importance)
        # Sparse rows resemble few others, so their mean takes more probes.
        count = max(TOP_PROBES * (2 if sparse.issparse(Z) else 1), FULL_CELLS // len(self.rows))
        probes, self.weights = weighted_sample(self.importance, count, self.order)
        self.many, rows = Z[probes], engine.problem.Z
        # `size` counts only a sparse matrix's stored cells, which are slower to multiply.
        products = rows.size * (1 if sparse.issparse(rows) else DENSE_SHARE) + rows.shape[0]
        self.most = 0 if engine.fit.quick else int(MOST_PRODUCTS / (len(engine.theta) * products))

    def closely(self, rows: np.ndarray, changes: Changes) -> np.ndarray:
        """These rows' scores, from their changes at the `many` probes."""
        parts = blocks(rows, len(self.weights) * len(self.engine.theta))
        shifts = (self.engine.fit.distance(changes(part)) @ self.weights for part in parts)
        return np.concatenate([[], *shifts])

    def by_row(self, rows: np.ndarray) -> np.ndarray:
        """A few rows' scores at the `many` probes, by the Newton step and the link's slope."""
        engine, Z = self.engine, self.many.astype(np.float32)
        shifts = _shifts(engine, Z, self.weights)
        parts = blocks(rows, max(engine.theta.size, len(engine.theta) * Z.shape[0]), FULL_CELLS)
        steps = (engine.steps(part, engine.curvature).astype(np.float32) for part in parts)
        return np.concatenate([[], *(shifts(forward(each, Z)) for each in steps)])

    def all_rows(self) -> tuple[np.ndarray, int]:
        """Each row's score by its Newton step, and how many probes that took."""
        curvature, outputs = self.engine.curvature, len(self.engine.theta)
        corrected = self.own and curvature.knows_squares
        fewest = CORRECTED_PROBES if corrected else PLAIN_PROBES // min(outputs, 2)
        wide = 1 if sparse.issparse(self.Z) else -(-self.Z.shape[1] // NARROW)
        count = max(fewest, PAIRS // (len(self.rows) * outputs * wide))
        if count >= self.Z.shape[0]:
            return self.sampled(count, curvature)[0], count
        # Where preparing the probes is most of the work, all rows may as well be tried.
        pulls = np.abs(curvature.derivatives.gradient).max(axis=0)
        tried = self.sampled(count, curvature, spaced(pulls, TRIED) if corrected else None)
        rows = spaced(tried[0], CHECKED_ROWS)
        check = Check(rows, self.by_row(rows), CORRECTED_AGREEMENT if corrected else AGREEMENT)
        best = min(tried, key=check.error)
        more = max(count, min(int(count * check.growth(best)), self.most))
        if corrected or more > count:
            best = min(self.sampled(more, curvature), key=check.error)
        return best, more

    def sampled(
        self, count: int, curvature: Curvature, rows: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Scores from one sample, in up to three ways. Rows outside `rows`, if given, may get 0."""
        probes, weights = weighted_sample(self.importance, count, self.order)
        Z = self.Z[probes].astype(np.float32)
        if sparse.issparse(Z) and not curvature.exact:
            return [self._by_signed_mean(probes, Z, weights, curvature)]
        if self.own and curvature.knows_squares and count < len(self.rows):
            return self._by_squares(self.rows if rows is None else rows, probes, Z, weights)
        return [linearised(self.engine, curvature, self.rows, Z, weights)]

    def _by_squares(
        self, wanted: np.ndarray, probes: np.ndarray, Z: Any, weights: np.ndarray
    ) -> list[np.ndarray]:
        """The plain mean, and the same corrected by how far the probes miss the sum of squares.

        That takes about a seventh of the probes for the same error. Where the ratio of the score to
        the root of that sum is much the same in all rows, a third way draws it towards the typical.
        """
        engine, curvature = self.engine, self.engine.curvature
        derivatives = curvature.derivatives.at(probes).weighted(weights * len(self.rows))
        moves, drift = curvature.moves_and_squares(Z), engine.drift_at(Z)
        shifts = _shifts(engine, Z, weights)
        plain, squares, seen = np.zeros((3, len(self.rows)))
        for rows in shown(wanted, min(derivatives.gradient.size, 4096), engine.fit):
            moved, squares[rows] = moves(rows)
            seen[rows] = derivatives.summed_along(moved)
            plain[rows] = shifts(drift(rows, moved))
        known = (plain > 0) & (squares > 0) & (seen > 0)
        if not known.any():
            return [plain]
        corrected, drawn = plain.copy(), plain.copy()
        corrected[known] *= np.sqrt((squares[known] / seen[known]).clip(*TRUSTED))
        ratios = corrected[known] / np.sqrt(squares[known])
        noise = RATIO_NOISE / len(weights) ** 0.5
        towards = (np.median(ratios) / ratios).clip(1 - noise, 1 + noise)
        drawn[known] = corrected[known] * towards**DRAWN
        return [plain, corrected, drawn]

    def _by_signed_mean(
        self, probes: np.ndarray, Z: Any, weights: np.ndarray, curvature: Curvature
    ) -> np.ndarray:
        """In wide sparse data, much of a row's influence falls on a few rows that a sample misses.

        One is the row itself, which is counted apart. The others share its rare columns, and move
        the way that it does. The mean signed move is known, so it serves as a control variate.
        """
        engine, n = self.engine, len(self.rows)
        scores, excess, unsigned, covariance, variance = sums = np.zeros((5, n))
        for part, batches in _batches(engine, curvature, self.rows, Z):
            shifts, places = _shifts(engine, Z[part], weights[part]), np.full(n, -1)
            steepness = (self.steepness[:, probes[part]] * weights[part]).astype(np.float32)
            if self.own:
                places[probes[part]] = np.arange(len(part))
            for rows, moved in batches:
                selves = np.flatnonzero(places[rows] >= 0)
                moved[selves, :, places[rows[selves]]] = 0
                control = np.einsum("rkm,rk->rm", moved * steepness, self._signs[rows])
                size = np.abs(control)
                moments = np.vecdot(size, control), np.vecdot(size, size)
                sums[:, rows] += shifts(moved), control.sum(axis=1), size.sum(axis=1), *moments
        means = engine.moves(backward(self.steepness, self.Z) / self.Z.shape[0], curvature)
        for rows in blocks(self.rows, len(engine.theta) ** 2):
            excess[rows] -= np.einsum("rkk,rk->r", means(rows), self._signs[rows])
        own_shift, own_control = self._own_terms(curvature) if self.own else (0, 0)
        correction = covariance * over(variance) * (excess + own_control) * over(unsigned)
        return own_shift + scores * np.maximum(1 - correction, 0)

    def _own_terms(self, curvature: Curvature) -> tuple[np.ndarray, np.ndarray]:
        """What each row's move at itself adds to its score, and to its mean signed move."""
        engine, moved = self.engine, curvature.own_moves()
        raw, predict = forward(engine.theta, self.Z), engine.link.predict
        shift = engine.fit.distance((predict(raw + moved) - predict(raw)).T)
        control = (moved * self.steepness * self._signs.T).sum(axis=0)
        return shift / len(self.rows), control / len(self.rows)

    @cached_property
    def _signs(self) -> np.ndarray:
        """(rows, outputs): the direction in which each row pulls its own raw scores."""
        pulls = self.engine.curvature.derivatives.gradient
        return (pulls * over(np.abs(pulls).max(axis=0))).T.astype(np.float32)


def linearised(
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
    """(outputs, Z): about how far each prediction shifts for a unit move in each raw score."""
    raw = forward(engine.theta, Z)
    if len(raw) == 1:
        return engine.fit.distance(engine.link.slope(raw)(np.ones_like(raw)).T)[None]
    if engine.fit.output != "probability":
        return np.ones_like(raw)
    p = engine.link.predict(raw)
    return p * (1 - p)
