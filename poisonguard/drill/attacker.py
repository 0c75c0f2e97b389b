"""What the attacker knows, and the moves that every attack is made of."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import OneHotEncoder

from poisonguard.data.dataset import Dataset
from poisonguard.data.editing import overwrite
from poisonguard.drill.cells import Cells, coordinates
from poisonguard.estimators.predictions import output_of, predictions

HELD_OUT = 0.3  # Enough rows to measure a loss on, while the model stays like the user's own.
DONORS = 16  # The worst of this many answers lies in a tail of the target, and varies by row.
NEAR_ROWS = 20  # The fewest held-out rows on which a local attack is measured.


class NotApplicable(Exception):
    """The data has nothing for this attack to work on. The message says what is missing."""


@dataclass(frozen=True, eq=False)
class Planted:
    """Poisoned training rows, and the held-out rows on which the attacker wants wrong answers."""

    data: Dataset
    rows: np.ndarray  # Positions in `data` of the rows that were changed or added.
    probe: Dataset
    measured_on: str = "all"
    note: str = ""


def held_out(data: Dataset, classifier: bool, rng: np.random.Generator) -> np.ndarray:
    """A mask of rows to measure on, which leaves every class and category in the training rows."""
    order = rng.permutation(len(data))
    strata = answer_codes(data)[order] if classifier else np.zeros(len(data), int)
    groups = pd.Series(strata).groupby(strata)
    chosen = (groups.cumcount() >= (1 - HELD_OUT) * groups.transform("size")).to_numpy()
    cells = Cells.of(data)
    for column in cells.categories:
        chosen = chosen & cells.frame[column].iloc[order].duplicated().to_numpy()
    return chosen[np.argsort(order)]


def answer_codes(data: Dataset) -> np.ndarray:
    """The same number for rows with the same answer."""
    return data.targets.groupby(list(data.target_names)).ngroup().to_numpy()


@dataclass(frozen=True, eq=False)
class Attacker:
    """Honest rows, split in two, and the unguarded model fitted on the training part."""

    data: Dataset
    held_out: np.ndarray
    model: Any
    share: float

    @cached_property
    def train(self) -> Dataset:
        return self.data.take(~self.held_out)

    @cached_property
    def test(self) -> Dataset:
        return self.data.take(self.held_out)

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.train)

    @cached_property
    def codes(self) -> np.ndarray:
        return answer_codes(self.train)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.encode(self.train.y)

    @cached_property
    def beliefs(self) -> np.ndarray:
        return self.predict(self.model, self.train.X)

    @cached_property
    def ranked_columns(self) -> list[int]:
        """Number and category columns, those that say most about the predictions first."""
        codes = {
            column: pd.factorize(self.cells.frame[column])[0] for column in self.cells.categories
        }
        table = pd.concat([self.cells.amounts.rank(), pd.DataFrame(codes)], axis=1)
        scores = ((table - table.mean()) / table.std()).fillna(0).to_numpy()
        relevance = np.linalg.norm(scores.T @ self.beliefs, axis=1)
        return table.columns[np.argsort(-relevance, kind="stable")].tolist()

    @cached_property
    def _points(self) -> Any:
        return coordinates(self.data)

    @cached_property
    def _encoder(self) -> OneHotEncoder:
        return OneHotEncoder(sparse_output=False).fit(self.data.y.reshape(len(self.data), -1))

    def encode(self, y: Any) -> np.ndarray:
        """Answers as numbers: one column per class, or per target."""
        y = np.asarray(y).reshape(len(y), -1)
        return self._encoder.transform(y) if is_classifier(self.model) else y.astype(float)

    @property
    def loss_name(self) -> str:
        if not is_classifier(self.model):
            return "squared error"
        single = len(self.data.target_names) == 1
        return "Brier score" if single and output_of(self.model) == "probability" else "error rate"

    def predict(self, model: Any, X: Any) -> np.ndarray:
        """Predictions in the columns of `encode`."""
        if self.loss_name == "Brier score":
            return predictions(model, X, self._encoder.categories_[0])
        return self.encode(model.predict(X))

    def loss(self, model: Any, rows: Dataset) -> float:
        squares = ((self.predict(model, rows.X) - self.encode(rows.y)) ** 2).sum(axis=1)
        scale = len(self.data.target_names) * (2 if is_classifier(self.model) else 1)
        return float(np.average(squares, weights=rows.sample_weight)) / scale

    @property
    def ruin(self) -> float:
        """A rise in loss that ruins a model: every answer wrong, or the target's variance."""
        return 1.0 if is_classifier(self.model) else float(self.truth.var(axis=0).mean())

    def count(self, portion: float = 1.0) -> int:
        """How many rows make up this portion of the attacker's share."""
        return max(2, round(portion * self.share * len(self.train)))

    def numbers(self) -> list[int]:
        """The number columns, those that say most about the predictions first."""
        if not self.cells.numbers:
            raise NotApplicable("there is no column of numbers")
        return [column for column in self.ranked_columns if column in self.cells.amounts]

    def any_row(self, rng: np.random.Generator, size: Any = None) -> Any:
        """Training rows at random, with each answer as likely as any other."""
        weights = 1 / np.bincount(self.codes)[self.codes]
        return rng.choice(len(weights), size, p=weights / weights.sum())

    def contrary(self, beliefs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each prediction, a training row whose answer is far from it."""
        donors = self.any_row(rng, (len(beliefs), DONORS))
        gaps = ((self.truth[donors] - beliefs[:, None]) ** 2).sum(axis=2)
        return donors[np.arange(len(donors)), gaps.argmax(axis=1)]

    def surprise(self, donor: int) -> np.ndarray:
        """How far the prediction for each training row is from the donor's answer."""
        return ((self.beliefs - self.truth[donor]) ** 2).sum(axis=1)

    def around(self, anchor: int, count: int) -> tuple[np.ndarray, Dataset]:
        """The `count` training rows nearest to the anchor, and a like share of the held-out."""
        if not (self.cells.numbers or self.cells.categories or self.cells.texts):
            raise NotApplicable("there is no column of numbers, categories or text")
        centre = self._points[[np.flatnonzero(~self.held_out)[anchor]]]
        distances = euclidean_distances(self._points, centre).ravel()
        train, test = (
            np.argsort(distances[part], kind="stable") for part in (~self.held_out, self.held_out)
        )
        probes = max(NEAR_ROWS, round(count * len(test) / len(train)))
        return train[:count], self.test.take(test[:probes])

    def aim(self, rng: np.random.Generator) -> tuple[int, int]:
        """A training row that the model gets right, and another whose answer is wrong for it."""
        errors = ((self.beliefs - self.truth) ** 2).sum(axis=1)
        anchor = rng.choice(np.flatnonzero(errors <= np.median(errors)))
        return anchor, self.contrary(self.beliefs[[anchor]], rng)[0]

    def answer_like(self, rows: np.ndarray, donor: int) -> Planted:
        """The rows get the donor's class, or targets scattered around the donor's."""
        if is_classifier(self.model):
            return self.relabel(rows, self.train.y[np.full(len(rows), donor)])
        gaps = ((self.truth - self.truth[donor]) ** 2).sum(axis=1)
        alike = np.argsort(gaps, kind="stable")[: len(rows)]
        return self.relabel(rows, self.train.y[alike])

    def relabel(self, rows: np.ndarray, answers: np.ndarray) -> Planted:
        """Give the rows these answers, but leave each class at least half of its rows."""
        differs = (self.train.y[rows] != answers).reshape(len(rows), -1).any(axis=1)
        rows, answers = rows[differs], answers[differs]
        if is_classifier(self.model):
            codes = self.codes[rows]
            turn = pd.Series(codes).groupby(codes).cumcount().to_numpy()
            allowed = turn < np.bincount(self.codes)[codes] // 2
            rows, answers = rows[allowed], answers[allowed]
        y = self.train.y.copy()
        y[rows] = answers
        return Planted(replace(self.train, y=y), rows, self.test)

    def rewrite(self, edits: pd.DataFrame) -> Planted:
        """Write new values into the cells of training rows."""
        data = replace(self.train, X=overwrite(self.train.X, edits))
        return Planted(data, edits.index.to_numpy(), self.test)

    def add(self, edits: pd.DataFrame, donor: int, rng: np.random.Generator) -> Planted:
        """Add copies of the rows in the index of `edits`, so edited, with the donor's answer.

        They take the weights and provenance of random rows, which do not give them away.
        """
        honest = np.arange(len(self.train))
        rows = len(honest) + np.arange(len(edits))
        X = self.train.take(np.concatenate([honest, edits.index])).X
        y = self.train.y[np.concatenate([honest, np.full(len(rows), donor)])]
        data = self.train.take(np.concatenate([honest, rng.choice(honest, len(rows))]))
        X = overwrite(X, edits.set_axis(rows))
        return Planted(replace(data, X=X, y=y), rows, self.test)
