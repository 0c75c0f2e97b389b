"""Models that tell new rows from approved ones. None scores a row that it has learned from."""

from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from poisonguard.detection.approved.evidence import returns
from poisonguard.detection.approved.expectation import Expectation
from poisonguard.detection.features import Points
from poisonguard.detection.reference.forest import NeighbourForest
from poisonguard.detection.reference.ridge import Line

LEARNED_ROWS = 4_000  # Rows that a model learns from; it scores all the others too.
TREE_COLUMNS = 100  # Trees get the main axes of wider rows.
AXES = 24
FOLDS = 4
SUREST = 0.995  # No row is taken to be new with a higher chance than this.
DRIFT = 3.0  # Evidence, in nats, that the features tell new rows from approved ones.
FEWEST_ROWS = 20  # Nothing is learned from fewer.


def odds_of_being_new(
    points: Points, is_new: np.ndarray, agreeing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each row's odds of being new given its features alone, which is what honest drift changes.

    They are learned from the `agreeing` rows, so that poison does not pass for drift.
    """
    count = is_new[agreeing].sum()
    even = np.full(len(is_new), (count + 0.5) / (len(agreeing) - count + 0.5))
    if min(count, len(agreeing) - count) < FOLDS:
        return even
    fitted = _learned(agreeing, is_new)
    seen = is_new[fitted]
    X, target = _for_trees(points, fitted, rng), seen.astype(float)
    guesses = [_by_line(points.ranked, target, fitted), _by_boosting(X, target, fitted, 20)]
    terms = logit(np.clip(guesses, 0.02, 0.98)).T - logit(seen.mean())
    # Where there is nothing to learn, unseen guesses lean the wrong way.
    terms = terms * (terms[fitted].T @ (target - seen.mean()) > 0)
    score = LogisticRegression().fit(terms[fitted], seen).decision_function(terms)
    bets = score - logit(seen.mean())
    if returns(seen, np.exp(logit(seen.mean())), bets[fitted]).sum() < DRIFT:
        return even
    chance = np.minimum(expit(np.log(even) + bets), SUREST)
    return chance / (1 - chance)


def suspicion(
    points: Points,
    expected: Expectation,
    is_new: np.ndarray,
    odds: np.ndarray,
    rows: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each of these rows, the share of the rows like it that are new beyond what `odds` allow.

    Rows are alike in features, answer and residual, so a pattern in any of them shows.
    """
    points, is_new, odds = points[rows], is_new[rows], odds[rows]
    answer, residual = expected.answer[rows], expected.residual[rows]
    fitted = _learned(np.arange(len(rows)), is_new)
    if len(fitted) < FEWEST_ROWS:
        return expected.surprise[rows]
    # Among honest rows this has a mean of 0, and among poison of 1.
    kept = [is_new[fitted].sum() / max(is_new.sum(), 1), np.sum(~is_new[fitted]) / np.sum(~is_new)]
    target = np.where(is_new, 1, -odds * kept[0] / kept[1])[fitted]
    told = [answer, residual.argmin(axis=1) if expected.has_classes else residual[:, 0]]
    X = _for_trees(points, fitted, rng)
    X = np.column_stack([X, *told, expected.surprise[rows]]).astype(np.float32)
    shares = [_by_boosting(X, target, fitted, 30), _by_forest(X, target, fitted, rng)]
    if points.ranked.shape[1] > TREE_COLUMNS:
        shares.append(2 * _by_line(points.ranked, target, fitted))
    share = np.clip(np.mean(shares, axis=0), -1, 0.99)
    return share / (1 - share) * (1 + odds) / odds


def _learned(rows: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """The first rows, with as many of the rarer kind, new or approved, as fill half the places."""
    rarer, commoner = sorted((rows[is_new[rows]], rows[~is_new[rows]]), key=len)
    rarer = rarer[: LEARNED_ROWS // 2]
    return np.sort(np.r_[rarer, commoner[: LEARNED_ROWS - len(rarer)]])


def _for_trees(points: Points, fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if points.scaled.shape[1] <= TREE_COLUMNS and not points.is_sparse:
        return np.clip(points.scaled, -8, 8)
    axes = randomized_svd(points.ranked[fitted], AXES, n_iter=2, random_state=rng.integers(2**31))[
        2
    ]
    return np.asarray(points.ranked @ axes.T)


def _by_line(X: Any, target: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    line = Line.fit(X[fitted], target[:, None])
    guess = np.asarray(line.predict(X), dtype=float)
    guess[fitted] = line.unseen
    return guess[:, 0]


def _by_forest(
    X: np.ndarray, target: np.ndarray, fitted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    forest = NeighbourForest.grow(X[fitted], target[:, None], rng)
    guess = forest.average(forest.leaves(X), target)
    guess[fitted] = forest.average(forest.unseen, target)
    return guess


def _by_boosting(X: np.ndarray, target: np.ndarray, fitted: np.ndarray, trees: int) -> np.ndarray:
    """The rows are in random order, so every fourth one makes a fold."""
    folds, guess = np.arange(len(X)) % FOLDS, np.empty(len(X))
    folds[fitted] = np.arange(len(fitted)) % FOLDS
    model = HistGradientBoostingRegressor(
        learning_rate=3.5 / trees,
        max_iter=trees,
        max_leaf_nodes=4,
        min_samples_leaf=4,
        l2_regularization=3,
        max_bins=127,
        early_stopping=False,
    )
    with config_context(skip_parameter_validation=True, assume_finite=True):
        for fold in range(FOLDS):
            learned = folds[fitted] != fold
            model.fit(X[fitted[learned]], target[learned])
            guess[folds == fold] = model.predict(X[folds == fold])
    return guess
