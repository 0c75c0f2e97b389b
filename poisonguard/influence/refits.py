"""Real refits, for any estimator."""

from functools import cached_property
from typing import Any

import numpy as np

from poisonguard.fitting import refit
from poisonguard.influence.engine import Changes, Fit
from poisonguard.influence.probing import mean_shift
from poisonguard.predictions import predictions
from poisonguard.progress import parallel

BUDGET = 200


class Refits:
    name = "refits"

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        n = len(fit.data)
        self.part = np.random.default_rng(fit.seed).permutation(n) % BUDGET

    @cached_property
    def models(self) -> list[Any]:
        fit = self.fit
        return parallel(
            lambda part: refit(fit.model, fit.data, self.part != part),
            range(self.part.max() + 1),
            "Refitting",
            fit.n_jobs,
            fit.verbose,
        )

    def changes(self, X: Any) -> Changes:
        base, classes = predictions(self.fit.model, X), getattr(self.fit.model, "classes_", None)
        moved = np.stack([base - predictions(model, X, classes) for model in self.models])
        return lambda rows: moved[self.part[rows]]

    def scores(self, X: Any) -> np.ndarray:
        return mean_shift(self, self.fit, X)
