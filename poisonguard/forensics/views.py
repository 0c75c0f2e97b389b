"""The training rows and the wrong predictions' rows, as numbers that can be compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.decomposition import TruncatedSVD
from sklearn.metrics import pairwise_distances_argmin_min

from poisonguard.data.dataset import Dataset
from poisonguard.data.periods import grouped
from poisonguard.detection.features import Points, embed
from poisonguard.utils.statistics import some

SAMPLE = 20_000  # Rows from which the columns' scales and main axes are taken.
AXES = 48  # Of a wide sparse matrix: about as many as a table has columns.
MOST_SOURCES = 60  # Of one provenance column. Smaller ones hold under 2% of the rows each.


@dataclass(frozen=True, eq=False)
class Views:
    """`rows` are the training rows, and `wrong` those of the wrong predictions."""

    data: Dataset
    rows: Points
    wrong: Points
    seed: int

    @classmethod
    def of(cls, model: Any, data: Dataset, X_wrong: Any, seed: int) -> "Views":
        sample = some(np.arange(len(data)), SAMPLE, np.random.default_rng(seed))
        space, points = embed(model, data.X, sample)
        return cls(data, points, space.points(X_wrong), seed)

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        return some(rows, most, np.random.default_rng(self.seed))

    @cached_property
    def dense(self) -> tuple[Points, Points]:
        """The rows and the wrong ones, along their main axes if they are sparse."""
        if not self.rows.is_sparse:
            return self.rows, self.wrong
        sample = self.rows.ranked[self.sample(np.arange(len(self.data)), SAMPLE)]
        axes = TruncatedSVD(min(AXES, *sample.shape), random_state=self.seed)
        spread = axes.fit_transform(sample).std(axis=0) + 1e-6
        rows, wrong = (axes.transform(each.ranked) / spread for each in (self.rows, self.wrong))
        return Points(rows, rows), Points(wrong, wrong)

    def shared(self, mistakes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns in which these wrong rows hold one value, or word, and which rows do too."""
        wrong = self.wrong.scaled[mistakes]
        if self.rows.is_sparse:
            columns = np.flatnonzero((wrong != 0).toarray().all(axis=0))
            holds = (self.rows.scaled[:, columns] != 0).toarray()
        else:
            columns = np.flatnonzero((wrong == wrong[0]).all(axis=0))
            holds = self.rows.scaled[:, columns] == wrong[0, columns]
        telling = holds.any(axis=0) & ~holds.all(axis=0)
        return columns[telling], holds[:, telling]

    def nearness(self, mistakes: np.ndarray) -> np.ndarray:
        """Each row's rank, from 0 to 1, by its distance from these wrong rows, in three senses."""
        rows, wrong = self.dense
        pairs = [
            (rows.scaled, wrong.scaled[mistakes].mean(axis=0, keepdims=True)),
            (rows.ranked, wrong.ranked[mistakes].mean(axis=0, keepdims=True)),
            (rows.ranked, wrong.ranked[mistakes]),
        ]
        distances = [pairwise_distances_argmin_min(*pair)[1] for pair in pairs]
        return rankdata(distances, axis=1).T / len(self.data)

    @cached_property
    def origins(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row comes from each large source, and its place in each column of times."""
        sources, times = [np.zeros((len(self.data), 0), bool)], [np.zeros((len(self.data), 0))]
        for _, column in () if self.data.provenance is None else self.data.provenance.items():
            codes, labels = grouped(column)
            largest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_SOURCES]
            sources.append(codes[:, None] == largest)
            if isinstance(labels, pd.PeriodIndex) or labels.dtype.kind in "iuf":
                times.append(codes[:, None] / len(labels))
        return np.hstack(sources), np.hstack(times)
