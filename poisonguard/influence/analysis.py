"""`Influence`: the analysis on its own, with no MLflow and no flagging."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from poisonguard.containers import indexable
from poisonguard.dataset import Dataset
from poisonguard.influence.engine import Fit
from poisonguard.influence.probing import blocks
from poisonguard.influence.registry import choose
from poisonguard.predictions import output_of, predictions


class Influence:
    """How far removing each training row would shift a fitted model's predictions."""

    def __init__(
        self,
        fitted_model: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        norm: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.model, self.data = fitted_model, Dataset.of(X, y, sample_weight)
        self.output, self.norm = output_of(fitted_model), norm
        self.n_jobs, self.random_state, self.verbose = n_jobs, random_state, verbose
        seed = 0 if random_state is None else int(check_random_state(random_state).randint(2**31))
        self._engine = choose(Fit(self.model, self.data, norm, n_jobs, seed, verbose))

    @property
    def engine(self) -> str:
        return self._engine.name

    def scores(self, on: Any = None) -> np.ndarray:
        return self._training_scores.copy() if on is None else self._engine.scores(indexable(on))

    def local(self, X_new: Any) -> np.ndarray:
        base, changes = predictions(self.model, X_new), self._engine.changes(X_new)
        column = base.argmax(axis=1) if base.shape[1] > 2 else np.full(len(base), -1)
        parts = blocks(np.arange(len(self.data)), base.size)
        return np.vstack([changes(rows)[:, np.arange(len(base)), column] for rows in parts]).T

    def groups(self, by: Any, on: Any = None) -> pd.DataFrame:
        from poisonguard.explain.groups import groups

        return groups(self, by, on)

    def rules(self, on: Any = None) -> pd.DataFrame:
        from poisonguard.explain.rules import rules

        return rules(self, on)

    @cached_property
    def _training_scores(self) -> np.ndarray:
        return self._engine.scores(self.data.X)
