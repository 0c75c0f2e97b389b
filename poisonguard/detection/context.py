"""The state of a search: the rows still in, and what the models say about them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.detection.features import Points, Space
from poisonguard.detection.neighbours import View
from poisonguard.detection.reference.model import Basis, ReferenceModel
from poisonguard.detection.reference.predictions import CrossFitted, Prediction
from poisonguard.detection.reference.targets import BinnedTarget

SAMPLE_ROWS = (
    6_000  # Reference models learn from this many rows, in which a set of 0.2% has a dozen.
)
FOREST_ROWS = 60  # With fewer rows a forest learns nothing that a line does not.
ANCHORS = 384  # A set of 1% of the rows holds none of them in about 1 uniform draw in 50.
NOTHING = np.empty(0, dtype=int)


@dataclass(frozen=True, eq=False)
class SearchContext:
    """`points` and `answers` cover the training rows and then any trusted rows.

    Proposers look for a pattern in `sample`, then collect its rows from all of `rows`.
    """

    data: Dataset
    space: Space
    points: Points
    answers: BinnedTarget
    influence: np.ndarray
    present: np.ndarray  # Mask of the training rows that no finding has taken.
    order: np.ndarray  # A fixed shuffle of the training rows, so that the sample barely changes.
    seed: int
    by_rank: bool = False

    def moved(self, rows: np.ndarray, present: bool) -> "SearchContext":
        """The context with these rows taken out, or put back."""
        mask = self.present.copy()
        mask[rows] = present
        return replace(self, present=mask)

    def with_best_basis(self) -> "SearchContext":
        """Linear models read values or ranks, whichever explains these answers better."""
        if self.points.is_sparse or len(self.rows) < FOREST_ROWS * 3:
            return self
        ranked = replace(self, by_rank=True)
        return max(self, ranked, key=lambda context: context.linear.calibration.likelihood)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.present)

    @cached_property
    def sample(self) -> np.ndarray:
        return np.sort(self.order[self.present[self.order]][:SAMPLE_ROWS])

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.points[self.sample], self.by_rank)

    @cached_property
    def anchors(self) -> np.ndarray:
        """Places in the sample to look around, drawn to favour surprising and influential rows."""
        leads = (
            np.ones(len(self.sample)),
            1 - self.linear_view.chance,
            self.influence[self.sample],
        )
        weights = sum(lead / (lead.sum() + 1e-12) for lead in leads)
        return np.argsort(self.rng().exponential(size=len(self.sample)) / weights)[:ANCHORS]

    @cached_property
    def views(self) -> list[View]:
        systems = () if self.points.is_sparse else (True, False)
        return [View(self.points, by_rank, self.sample, self.anchors) for by_rank in systems]

    @property
    def trusted(self) -> np.ndarray:
        return np.arange(len(self.data), len(self.answers))

    def fit_reference(
        self, without: np.ndarray = NOTHING, flexible: bool = False, like: CrossFitted | None = None
    ) -> CrossFitted:
        """A model that has seen the sample and the trusted rows, but none of `without`.

        With `like` it borrows that fit's calibration, which is rougher and much quicker.
        """
        fitted = np.r_[self.sample[~np.isin(self.sample, without)], self.trusted]
        rng = self.rng() if flexible and len(fitted) >= FOREST_ROWS else None
        model = ReferenceModel.fit(self.points[fitted], self.answers[fitted], self.basis, rng)
        return CrossFitted(
            self.points, self.answers, fitted, model, like.calibration if like else None
        )

    @cached_property
    def linear(self) -> CrossFitted:
        return self.fit_reference()

    @cached_property
    def flexible(self) -> CrossFitted:
        return self.linear if self.points.is_sparse else self.fit_reference(flexible=True)

    @cached_property
    def linear_view(self) -> Prediction:
        return self.linear.on(self.sample)

    @cached_property
    def flexible_view(self) -> Prediction:
        return self.flexible.on(self.sample)
