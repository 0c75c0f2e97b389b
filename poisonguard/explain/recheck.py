"""Which answers to check first: those that the rest of the data contradicts most.

Two models predict each row without having seen it: the user's own estimator, by
cross-validation, and a forest, out of bag. The forest keeps a row that is only hard for the
user's model from looking wrong. Their blend is the one that predicts the answers best.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.fitting import refit, refittable, tolerant
from poisonguard.estimators.predictions import output_of, predictions
from poisonguard.explain.features import FeatureTable
from poisonguard.influence import RowInfluence
from poisonguard.utils.formatting import number, percent, plain
from poisonguard.utils.progress import parallel
from poisonguard.utils.statistics import robust_spread, some

FOLDS = 5
TREES = 100
MODEL_ROWS = 20_000  # A reference model learns little more from further rows, and they cost time.
FEWEST_OF_CLASS = 100  # Rows of a rare class that stay when the rest are sampled.
FOREST_ROWS = 5000  # The same for each tree, and the length of the shortlist that they judge.
LEAF = 3  # Rows; in a smaller leaf one wrong answer outvotes its neighbours.


def recheck(influence: RowInfluence, top: int | None = 100) -> pd.DataFrame:
    """The `top` rows by doubt, indexed by position, with what the other rows predict for each.

    `doubt` is one minus the probability of the row's label, or for a regressor the row's error
    in multiples of a typical error.
    """
    check_top(1 if top is None else top)
    (doubt, predicted), scores = doubts(influence), influence.scores()
    rows = np.lexsort((-scores, -doubt))[:top]
    answers, expected = as_cells(influence.data.y[rows]), as_cells(predicted[rows])
    reason = _off_target if influence.output == "target" else _off_label
    columns = {
        "answer": answers,
        "predicted": expected,
        "doubt": doubt[rows],
        "influence": scores[rows],
        "reason": list(map(reason, answers, expected, doubt[rows])),
    }
    return with_index(pd.DataFrame(columns, pd.Index(rows, name="row")), influence.data)


def doubts(
    influence: RowInfluence, suspects: Any = False, folds: int = FOLDS, trees: int = TREES
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's doubt, and the (rows, targets) answers that the other rows predict.

    The two models do not learn from rows under the mask `suspects`, which vouch for each other.
    """
    data, rng = influence.data, np.random.default_rng(0)
    classes = None if influence.output == "target" else _classes(data)
    labels = (
        np.zeros(len(data), int) if classes is None else pd.factorize(data.targets.iloc[:, 0])[0]
    )
    usable = ~np.broadcast_to(suspects, len(data))
    usable |= np.bincount(labels, usable)[labels] < 2
    truth = _encoded(data.y, classes)
    if refittable(influence.model):
        guess, least = _cross_predicted(influence, classes, _folds(labels, usable, folds, rng)), 0.0
    else:  # The model has seen the rows and looks better than it is, so the forest gets half.
        guess, least = _opinion(influence.model, data.X, classes), 0.5
    sample = some(np.flatnonzero(usable), FOREST_ROWS, rng)
    guess = _with_forest(data, truth, guess, sample, trees, least)
    error = np.abs(truth - guess)
    if classes is not None:
        return (error * truth).max(axis=1), _decoded(guess, classes)
    typical = np.maximum(robust_spread(error, about_zero=True), 1e-9 * np.abs(truth).max() or 1.0)
    return (error / typical).max(axis=1), guess


def check_top(top: Any) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise InputError(f"top must be a number of rows, 1 or more, got {top!r}.")


def with_index(frame: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """A frame indexed by position, with the user's own row labels as its first column."""
    if data.index is not None:
        frame.insert(0, "index", data.index[frame.index].to_flat_index().to_numpy())
    return frame


def _classes(data: Dataset) -> list[np.ndarray]:
    return [np.sort(pd.unique(column)) for column in data.y.reshape(len(data), -1).T]


def _encoded(y: Any, classes: list[np.ndarray] | None) -> np.ndarray:
    """Answers as numbers: the targets themselves, or one column for each class."""
    columns = np.asarray(y).reshape(len(y), -1)
    if classes is None:
        return columns.astype(float)
    return np.hstack([columns[:, [j]] == known for j, known in enumerate(classes)]).astype(float)


def _decoded(guess: np.ndarray, classes: list[np.ndarray]) -> np.ndarray:
    parts = np.split(guess, np.cumsum([len(known) for known in classes])[:-1], axis=1)
    return np.column_stack([k[part.argmax(axis=1)] for k, part in zip(classes, parts, strict=True)])


def as_cells(y: np.ndarray) -> list[Any]:
    """One value for each row: its answer, or a tuple of them."""
    return [row[0] if len(row) == 1 else tuple(row) for row in y.reshape(len(y), -1).tolist()]


def _folds(
    labels: np.ndarray, usable: np.ndarray, folds: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the rows to learn from and to predict. Every fold learns every class."""
    order = rng.permutation(len(labels))
    order = order[np.argsort((2 * labels + ~usable)[order], kind="stable")]
    counts, place = np.bincount(labels), np.empty(len(labels), int)
    place[order] = np.arange(len(labels))
    quota = np.maximum(counts * MODEL_ROWS / usable.sum(), FEWEST_OF_CLASS)
    learnt = usable & (place - (counts.cumsum() - counts)[labels] < quota[labels])
    tests = [place % folds == fold for fold in range(min(folds, len(labels)))]
    return [((learnt & ~test) | (counts == 1)[labels], test) for test in tests]


def _cross_predicted(
    influence: RowInfluence,
    classes: list[np.ndarray] | None,
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> np.ndarray:
    predict = partial(_predicted, tolerant(influence.model), influence.data, classes)
    parts = parallel(predict, folds, "Cross-validating", influence.n_jobs, influence.verbose)
    guess = np.empty((len(influence.data), parts[0].shape[1]))
    for (_, test), part in zip(folds, parts, strict=True):
        guess[test] = part
    return guess


def _predicted(
    estimator: Any,
    data: Dataset,
    classes: list[np.ndarray] | None,
    masks: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    return _opinion(refit(estimator, data, masks[0]), take(data.X, masks[1]), classes)


def _opinion(model: Any, X: Any, classes: list[np.ndarray] | None) -> np.ndarray:
    if classes is None or len(classes) > 1 or output_of(model) == "label":
        return _encoded(model.predict(X), classes)
    values = predictions(model, X, classes[0])
    if output_of(model) == "probability":
        return values
    # Margins of ±1, as a hinge or squared loss aims for, become odds of about 7 to 1.
    return softmax(np.hstack([-values, values]) if values.shape[1] == 1 else 2 * values, axis=1)


def _with_forest(
    data: Dataset,
    truth: np.ndarray,
    guess: np.ndarray,
    sample: np.ndarray,
    trees: int,
    least: float,
) -> np.ndarray:
    """The guesses, blended with the forest's for a random sample and the most doubtful rows."""
    table = FeatureTable.of(data.features)
    features = table.features(sample)
    if not features:
        return guess
    doubtful = np.argsort(-np.abs(truth - guess).sum(axis=1), kind="stable")[:FOREST_ROWS]
    rows = np.concatenate([sample, np.setdiff1d(doubtful, sample)])
    ranks = rankdata(np.nan_to_num(table.values(features, rows), nan=-np.inf), "min", axis=0)
    ranks, size = ranks.astype(np.float32), len(sample)
    forest = ExtraTreesRegressor(
        trees, min_samples_leaf=LEAF, max_features="sqrt", bootstrap=True, random_state=0
    )
    forest.fit(ranks[:size], truth[sample] if truth.shape[1] > 1 else truth[sample, 0])
    votes, voters = guess[rows].copy(), np.ones((len(rows), 1))
    for tree, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.delete(np.arange(len(rows)), bag)
        if len(unseen):
            votes[unseen] += tree.predict(ranks[unseen]).reshape(len(unseen), -1)
            voters[unseen] += 1
    gap = votes / voters - guess[rows]
    spread = np.sum(gap[:size] ** 2)
    weight = np.sum(gap[:size] * (truth - guess)[sample]) / spread if spread else 0.0
    guess[rows] += np.clip(weight, least, 1) * gap
    return guess


def _off_label(answer: Any, predicted: Any, doubt: float) -> str:
    chance = f"a probability of {percent(1 - doubt)}"
    if answer == predicted:
        return f"The other rows agree, and give {plain(answer)} {chance}."
    return f"The other rows predict {plain(predicted)}, and give {plain(answer)} {chance}."


def _off_target(answer: Any, predicted: Any, doubt: float) -> str:
    return (
        f"The other rows predict {plain(predicted)}; {plain(answer)} is off by "
        f"{number(round(doubt, 1))} times a typical error."
    )
