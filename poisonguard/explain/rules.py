"""Simple rules for which rows have influence."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import Output
from poisonguard.explain.conditions import Condition, cut, meeting, rounded_up, sentence, step
from poisonguard.explain.features import Feature, FeatureTable, affordable
from poisonguard.influence import RowInfluence
from poisonguard.utils.statistics import some

NO_RULE = "no simple rule holds"
DEPTH = 3  # Three conditions can still be read at a glance.
FOLDS = 3
SMALLEST_LEAF = 5  # Rows; a rule about fewer is a list of outliers.
SMALLEST_SHARE = 0.002  # The same for large tables.
SMALLEST_GAIN = 0.02  # Of the variance; a split that explains less only lengthens a rule.
WEAKEST_FIT = 0.15  # R² of a rule that triples the influence of a twentieth of the rows.


def rules(influence: RowInfluence, on: Any = None) -> pd.DataFrame:
    """The leaves of a shallow tree that predicts influence, most influential first.

    `cv_r2` is the tree's cross-validated fit. Where it is too poor there is one leaf of all rows,
    whose rule says that no simple rule holds.
    """
    return rules_for(influence.data, influence.scores(on), influence.output)


def rules_for(data: Dataset, scores: np.ndarray, output: Output) -> pd.DataFrame:
    # A regressor's extreme targets have influence by definition, which would explain nothing.
    labels = None if output == "target" else data.targets.astype(str)
    table, everyone = FeatureTable.of(data.features, labels), np.arange(len(data))
    rng = np.random.default_rng(0)
    features = table.features(some(everyone, 2000, rng))
    sample, weights = _sample(scores, affordable(len(features)), rng)
    fit, leaves = 0.0, [(list[Condition](), everyone)]
    if features and len(sample) >= FOLDS * SMALLEST_LEAF:
        values = table.values(features, sample)
        steps = np.array([step(f, column) for f, column in zip(features, values.T, strict=True)])
        grid = rounded_up(values, steps)
        ranks = rankdata(np.where(np.isnan(grid), -np.inf, grid), method="dense", axis=0)
        tree, fit = _tree(ranks, scores, sample, weights)
        if fit >= WEAKEST_FIT:
            cuts = dict(_cuts(tree, features, ranks, grid * steps))
            leaves = list(_leaves(tree.tree_, cuts, table, 0, [], everyone))
    total = scores.sum() or 1.0
    frame = pd.DataFrame(
        {
            "rule": sentence(path) or NO_RULE,
            "rows": len(rows),
            "influence": scores[rows].mean(),
            "share_of_rows": len(rows) / len(data),
            "share_of_influence": scores[rows].sum() / total,
            "cv_r2": fit,
        }
        for path, rows in leaves
        if len(rows)
    )
    return frame.sort_values("influence", ascending=False, ignore_index=True)


def _sample(
    scores: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn with a lean to the influential ones, and the weights that undo the lean."""
    lean = 1 + scores / (scores.mean() or 1.0)
    chance = np.minimum(1, size * lean / lean.sum() + (len(scores) <= size))
    sample = np.flatnonzero(rng.random(len(scores)) < chance)
    return sample, 1 / chance[sample]


def _tree(
    ranks: np.ndarray, scores: np.ndarray, sample: np.ndarray, weights: np.ndarray
) -> tuple[DecisionTreeRegressor, float]:
    """The shallowest good tree and its cross-validated R². No one outlier can make a rule."""
    smallest = max(SMALLEST_LEAF, int(SMALLEST_SHARE * len(scores)))
    target = np.minimum(scores[sample], np.partition(scores, -smallest)[-smallest])
    target = target / (np.sqrt(np.cov(target, aweights=weights)) or 1.0)
    tree = DecisionTreeRegressor(
        max_depth=DEPTH,
        min_samples_leaf=SMALLEST_LEAF,
        min_impurity_decrease=SMALLEST_GAIN,
        random_state=0,
    )
    guesses = np.empty((DEPTH, len(target)))
    for train, test in KFold(FOLDS, shuffle=True, random_state=0).split(ranks):
        paths = tree.fit(ranks[train], target[train], weights[train]).decision_path(ranks[test])
        steps = np.minimum(paths.indptr[:-1] + np.c_[1 : DEPTH + 1], paths.indptr[1:] - 1)
        guesses[:, test] = tree.tree_.value[paths.indices[steps], 0, 0]
    fits = np.array([r2_score(target, guess, sample_weight=weights) for guess in guesses])
    fits *= np.ptp(target) > 0
    depth = int(np.argmax(fits >= fits.max() - SMALLEST_GAIN))
    return tree.set_params(max_depth=depth + 1).fit(ranks, target, weights), float(fits[depth])


def _cuts(
    tree: DecisionTreeRegressor, features: list[Feature], ranks: np.ndarray, values: np.ndarray
) -> Iterator[tuple[int, tuple[Condition, Condition]]]:
    """Each split as its two conditions, in the user's units. Missing values rank lowest."""
    reaches = tree.decision_path(ranks).toarray().astype(bool)
    for node in np.flatnonzero(tree.tree_.children_left >= 0).tolist():
        place = tree.tree_.feature[node]
        feature, column = features[place], values[:, place]
        left = column[reaches[:, tree.tree_.children_left[node]]]
        right = column[reaches[:, tree.tree_.children_right[node]]]
        if np.isnan(left).all():
            feature, at = Feature(feature.column, "missing"), 0.0
            yield node, (Condition(feature, low=at), Condition(feature, high=at))
        else:
            at = cut(feature, *(float(f"{v:.14g}") for v in (np.nanmax(left), right.min())))
            low = Condition(feature, high=at, or_missing=bool(np.isnan(left).any()))
            yield node, (low, Condition(feature, low=at))


def _leaves(
    tree: Any,
    cuts: dict[int, tuple[Condition, Condition]],
    table: FeatureTable,
    node: int,
    path: list[Condition],
    rows: np.ndarray,
) -> Iterator[tuple[list[Condition], np.ndarray]]:
    """Each leaf's conditions, and the rows of the whole table that meet them."""
    if node not in cuts:
        yield path, rows
        return
    left, right = cuts[node]
    goes = meeting(table, right, rows) if len(rows) else np.zeros(0, bool)
    yield from _leaves(tree, cuts, table, tree.children_left[node], [*path, left], rows[~goes])
    yield from _leaves(tree, cuts, table, tree.children_right[node], [*path, right], rows[goes])
