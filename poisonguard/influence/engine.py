"""What an engine is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from poisonguard.dataset import Dataset
from poisonguard.predictions import Output, distance, output_of

if TYPE_CHECKING:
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
    stretches: "Stretches | None" = None  # Of a scaler that gave the rows their last form.

    @property
    def output(self) -> Output:
        return output_of(self.model)

    @property
    def weights(self) -> np.ndarray:
        """The sample weights, or ones. Class weights are not in them."""
        given = self.data.sample_weight
        return np.ones(len(self.data)) if given is None else given

    def distance(self, change: np.ndarray) -> np.ndarray:
        """The size of each change in predictions, whose last axis runs over the outputs."""
        return distance(change, self.output, self.norm)


class Engine(Protocol):
    """The effect of removing single rows, for one model family.

    An engine's module has a function `build(fit) -> Engine | None`, which returns None for a model
    that its formula does not describe.
    """

    @property
    def name(self) -> str:
        """The method, in words that a report can show."""

    def changes(self, X: Any) -> Changes:
        """A function from training positions to f(x) − f₋ᵢ(x), shaped (positions, X, outputs).

        The outputs are the columns of `predictions(fit.model, X)`. Work that depends on X alone is
        done once, here, and callers ask for blocks of positions that fit in memory.
        """

    def scores(self, X: Any) -> np.ndarray:
        """Each training row's mean shift over X. `sampling.mean_shift` serves any engine."""
