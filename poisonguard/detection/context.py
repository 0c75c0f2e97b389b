"""The state of a search: the rows still in, and what the reference models say about them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.detection.features import Points, Space
from poisonguard.detection.neighbours import View
from poisonguard.detection.proposal import NOTHING, Proposal
from poisonguard.detection.reference.model import Basis, ReferenceModel
from poisonguard.detection.reference.predictions import CrossFitted, Prediction
from poisonguard.detection.reference.targets import BinnedTarget

T = TypeVar("T")

FALSE_ALARMS = 0.01  # The chance that an audit raises a finding where the reference models hold.
FEWEST, LARGEST = 5, 0.25  # A set has at least 5 rows, and the threat model's share with a margin.
SAMPLE_ROWS = 6_000  # The reference models learn little more from further rows.
FOREST_ROWS = 60  # With fewer rows a forest learns nothing that a line does not.
ANCHORS = 384  # A set of 1% of the rows holds none of them in about 1 uniform draw in 50.


@dataclass(frozen=True, eq=False)
class SearchContext:
    """`points` and `target` cover the training rows and then any trusted rows.

    Proposers look for a pattern in `sample`, then collect its rows from all of `rows`.
    """

    data: Dataset
    space: Space
    points: Points
    target: BinnedTarget
    influence: np.ndarray
    present: np.ndarray  # Mask of the training rows that no finding has taken.
    order: np.ndarray  # A fixed shuffle of the training rows, so that the sample barely changes.
    seed: int
    bases: dict[bool, Basis] = field(default_factory=dict)  # Kept as rows are taken out.

    def without(self, rows: np.ndarray) -> "SearchContext":
        """The context with these rows taken out."""
        mask = self.present.copy()
        mask[rows] = False
        return replace(self, present=mask)

    def blind_to(self, columns: np.ndarray) -> "SearchContext":
        """The context in which these features of the points say nothing."""
        shown = ~np.isin(np.arange(self.points.scaled.shape[1]), columns)
        return replace(self, points=self.points.only(shown))

    def once(self, work: Callable[["SearchContext"], T]) -> T:
        """The result of work that several proposers share."""
        if work not in self._results:
            self._results[work] = work(self)
        return self._results[work]

    def proposed(self, propose: Callable[["SearchContext"], Iterable[Proposal]]) -> list[Proposal]:
        """A proposer's suspects, which are worked out once however often it is asked."""
        if propose not in self._results:
            self._results[propose] = list(propose(self))
        return self._results[propose]

    @cached_property
    def _results(self) -> dict[Any, Any]:
        return {}

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.present)

    @cached_property
    def sample(self) -> np.ndarray:
        return np.sort(self.order[self.present[self.order]][:SAMPLE_ROWS])

    @cached_property
    def suspects(self) -> np.ndarray:
        """The sample and the most influential other rows, among which a small set stands out."""
        others = np.delete(self.rows, np.searchsorted(self.rows, self.sample))
        most = min(len(others), SAMPLE_ROWS // 2)
        leading = np.argpartition(self.influence[others], -most)[-most:] if most else NOTHING
        return np.union1d(self.sample, others[leading])

    def anchors(self, rows: np.ndarray) -> np.ndarray:
        """Places among the rows to look around, drawn to favour unlikely and influential ones."""
        leads = (np.ones(len(rows)), 1 - self.linear.on(rows).chance, self.influence[rows])
        weights = sum(lead / (lead.sum() + 1e-12) for lead in leads)
        return np.argsort(self.rng().exponential(size=len(rows)) / weights)[:ANCHORS]

    def views_of(self, rows: np.ndarray) -> list[View]:
        if self.points.is_sparse:
            return []
        anchors = self.anchors(rows)
        return [View(self.points, by_rank, rows, anchors) for by_rank in (True, False)]

    @cached_property
    def views(self) -> list[View]:
        return self.views_of(self.sample)

    @property
    def trusted(self) -> np.ndarray:
        return np.arange(len(self.data), len(self.target))

    @cached_property
    def known(self) -> Points:
        """The points that the reference models learn from: the sample, then the trusted rows."""
        rows = np.r_[self.sample, self.trusted]
        points = self.points if len(rows) == len(self.points) else self.points[rows]
        return Points(points.scaled, points.ranked)

    @property
    def sample_points(self) -> Points:
        return self.known[: len(self.sample)]

    def fit_reference(
        self,
        without: np.ndarray = NOTHING,
        flexible: bool = False,
        like: CrossFitted | None = None,
        basis: Basis | None = None,
    ) -> CrossFitted:
        """A reference model that has seen the sample and the trusted rows, but none of `without`.

        With `like` it borrows that fit's calibration, which is rougher and much quicker.
        """
        basis = basis or self.linear.model.basis
        kept = np.r_[~np.isin(self.sample, without), np.ones(len(self.trusted), bool)]
        fitted = np.r_[self.sample, self.trusted][kept]
        if basis.by_rank not in self._columns:
            self._columns[basis.by_rank] = basis(self.known)
        has_forest = flexible and len(fitted) >= FOREST_ROWS and not self.points.is_sparse
        columns = self._columns[basis.by_rank][kept]
        ranks = self.known.ranked[kept] if has_forest else None
        model = ReferenceModel.fit(basis, columns, ranks, self.target[fitted], self.rng())
        return CrossFitted(
            self.points, self.target, fitted, model, like.calibration if like else None
        )

    @cached_property
    def _columns(self) -> dict[bool, Any]:
        """What each basis makes of the known points."""
        return {}

    def basis(self, by_rank: bool) -> Basis:
        if by_rank not in self.bases:
            self.bases[by_rank] = Basis.of(self.sample_points, by_rank)
        return self.bases[by_rank]

    @cached_property
    def linear(self) -> CrossFitted:
        """It reads values or ranks, whichever explains the target better."""
        has_choice = not self.points.is_sparse and len(self.rows) >= 3 * FOREST_ROWS
        fits = (
            self.fit_reference(basis=self.basis(each)) for each in (False, True)[: 1 + has_choice]
        )
        return max(fits, key=lambda fit: fit.calibration.likelihood)

    @cached_property
    def flexible(self) -> CrossFitted:
        return self.linear if self.points.is_sparse else self.fit_reference(flexible=True)

    @cached_property
    def linear_view(self) -> Prediction:
        return self.linear.on(self.sample)

    @cached_property
    def flexible_view(self) -> Prediction:
        return self.flexible.on(self.sample)
