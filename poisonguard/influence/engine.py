"""What an engine is given, and what it targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.predictions import Output, distance, output_of
from poisonguard.estimators.removal import Refitter
from poisonguard.influence.scalers import Stretches

Changes = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted estimator, with the rows that it was fitted on as it saw them."""

    model: Any
    data: Dataset
    norm: float | None = None
    n_jobs: int | None = None
    seed: int = 0
    verbose: bool | None = None
    quick: bool = False  # Whether estimates will do in place of many refits or probes.
    stretches: Stretches | None = None  # Of a scaler that gave the rows their last form.

    @property
    def output(self) -> Output:
        return output_of(self.model)

    @property
    def weights(self) -> np.ndarray:
        """The sample weights, or ones. Class weights are not in them."""
        given = self.data.sample_weight
        return np.ones(len(self.data)) if given is None else given

    def refitter(self, count: int) -> Refitter:
        """Real refits of the model, for `count` sets of rows."""
        return Refitter(self.model, self.data, self.seed, self.n_jobs, self.verbose, count)

    def distance(self, change: np.ndarray) -> np.ndarray:
        """The size of each change in predictions, whose last axis runs over the outputs."""
        return distance(change, self.output, self.norm)


@dataclass(frozen=True)
class Method:
    """How an engine works. Code reads the fields, and people read its text."""

    name: str
    by_refits: bool = False
    checks_rows: bool = True  # Whether it has found that the rows account for the fitted model.
    by_support_vectors: bool = False
    scales_refitted: bool = False
    preprocessing_fixed: bool = False
    tuning_fixed: bool = False
    scale_setters_refitted: bool = False

    def __str__(self) -> str:
        """
        >>> str(Method("Newton step", scales_refitted=True, preprocessing_fixed=True))
        'Newton step, scales refitted, other preprocessing held fixed'
        """
        other = "other " * self.scales_refitted
        return (
            self.name
            + ", scales refitted" * self.scales_refitted
            + f", {other}preprocessing held fixed" * self.preprocessing_fixed
            + " but for rows that set a column's scale" * self.scale_setters_refitted
            + ", tuning held fixed" * self.tuning_fixed
        )


class Engine(Protocol):
    """The effect of removing single rows, for one model family.

    An engine's module has a function `build(fit) -> Engine | None`, which returns None for a model
    that its formula does not describe.
    """

    @property
    def method(self) -> Method:
        """The method, with whatever it holds fixed."""

    def changes(self, X: Any) -> Changes:
        """A function from training positions to f(x) − f₋ᵢ(x), shaped (positions, X, outputs).

        The outputs are the columns of `predictions(fit.model, X)`. Work that depends on X alone is
        done once, here, and callers ask for blocks of positions that fit in memory.
        """

    def scores(self, X: Any) -> np.ndarray:
        """Each training row's mean shift over X. `sampling.mean_shift` serves any engine."""
