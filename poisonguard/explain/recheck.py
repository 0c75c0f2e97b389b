"""Which answers to check first: those that the rest of the data contradicts most.

Two witnesses predict each row without having seen it: the user's own estimator, by
cross-validation, and a forest, out of bag. The forest keeps a row that is only hard for the
user's model from looking wrong. Their blend is the one that predicts the answers best.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from poisonguard.containers import take
from poisonguard.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.explain.features import Table, some
from poisonguard.fitting import refit, seeded
from poisonguard.predictions import output_of, predictions
from poisonguard.progress import parallel
from poisonguard.report.wording import number, percent, plain

if TYPE_CHECKING:
    from poisonguard.influence import Influence

FOLDS = 5
TREES = 100
MODEL_ROWS = 20_000  # A witness learns little more from further rows, and they cost time.
FOREST_ROWS = 5000  # The same for each tree, and the length of the shortlist that they judge.
LEAF = 3  # Rows; in a smaller leaf one wrong answer outvotes its neighbours.
MAD_TO_SD = 1.4826  # Of a normal distribution.


def recheck(
    influence: "Influence", top: int | None = 100, *, folds: int = FOLDS, trees: int = TREES
) -> pd.DataFrame:
    """The `top` rows by doubt, indexed by position, with what the other rows predict for each.

    `doubt` is one minus the probability of the row's label, or for a regressor the row's error
    in multiples of a typical error.
    """
    data, rng = influence.data, np.random.default_rng(0)
    check_top(1 if top is None else top)
    classes = None if influence.output == "target" else _classes(data)
    truth = _encoded(data.y, classes)
    guess = _cross_predicted(influence, classes, folds, rng)
    if trees:
        guess = _with_forest(data, truth, guess, trees, rng)
    error = np.abs(truth - guess)
    if classes is None:
        typical = MAD_TO_SD * np.median(error, axis=0)
        floor = 1e-9 * np.abs(truth).max() or 1.0
        doubt = (error / np.maximum(typical, floor)).max(axis=1)
    else:
        doubt = (error * truth).max(axis=1)
    scores = influence.scores()
    rows = np.lexsort((-scores, -doubt))[:top]
    answers, expected = _cells(data.y[rows]), _cells(_decoded(guess[rows], classes))
    reason = _off_target if classes is None else _off_label
    frame = pd.DataFrame(
        {
            "answer": answers,
            "predicted": expected,
            "doubt": doubt[rows],
            "influence": scores[rows],
            "reason": list(map(reason, answers, expected, doubt[rows])),
        },
        index=pd.Index(rows, name="row"),
    )
    return with_index(frame, data)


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


def _decoded(guess: np.ndarray, classes: list[np.ndarray] | None) -> np.ndarray:
    if classes is None:
        return guess
    parts = np.split(guess, np.cumsum([len(known) for known in classes])[:-1], axis=1)
    return np.column_stack([k[part.argmax(axis=1)] for k, part in zip(classes, parts, strict=True)])


def _cells(y: np.ndarray) -> list[Any]:
    return [row[0] if len(row) == 1 else tuple(row) for row in y.reshape(len(y), -1).tolist()]


def _cross_predicted(
    influence: "Influence", classes: list[np.ndarray] | None, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each row's prediction by a model that did not see it. Every fit keeps every class."""
    data = influence.data
    order = rng.permutation(len(data))
    learnt = np.zeros(len(data), dtype=bool)
    learnt[order[:MODEL_ROWS]] = True
    labels = np.zeros(len(data), int)
    if classes is not None:
        labels = pd.factorize(data.y.reshape(len(data), -1)[:, 0])[0]
        order = order[np.argsort(labels[order], kind="stable")]
        learnt[order] |= pd.Series(labels[order]).groupby(labels[order]).cumcount().lt(100).values
    fold = np.empty(len(data), int)
    fold[order] = np.arange(len(data)) % folds
    alone = np.bincount(labels)[labels] == 1
    tests = [fold == each for each in range(min(folds, len(data)))]
    parts = parallel(
        partial(_predicted, seeded(influence.model, 0), data, classes),
        [((learnt & ~test) | alone, test) for test in tests],
        "Cross-validating",
        influence.n_jobs,
        influence.verbose,
    )
    guess = np.empty((len(data), parts[0].shape[1]))
    for test, part in zip(tests, parts, strict=True):
        guess[test] = part
    return guess


def _predicted(
    estimator: Any,
    data: Dataset,
    classes: list[np.ndarray] | None,
    masks: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    model, X = refit(estimator, data, masks[0]), take(data.X, masks[1])
    if classes is None or len(classes) > 1 or output_of(model) == "label":
        return _encoded(model.predict(X), classes)
    values = predictions(model, X, classes[0])
    if output_of(model) == "probability":
        return values
    # Margins of ±1, as a hinge or squared loss aims for, become odds of about 7 to 1.
    return softmax(np.hstack([-values, values]) if values.shape[1] == 1 else 2 * values, axis=1)


def _with_forest(
    data: Dataset, truth: np.ndarray, guess: np.ndarray, trees: int, rng: np.random.Generator
) -> np.ndarray:
    """The guesses, blended with the forest's for a random sample and the most doubtful rows."""
    table, sample = Table.of(data.features), some(np.arange(len(data)), FOREST_ROWS, rng)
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
    guess[rows] += np.clip(weight, 0, 1) * gap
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
