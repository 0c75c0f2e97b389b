"""Really removing rows: refit the user's model without them, and see what changes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.data.editing import overwrite
from poisonguard.detection.context import FEWEST, LARGEST, SearchContext
from poisonguard.detection.proposal import Proposal
from poisonguard.estimators.fitting import spare
from poisonguard.estimators.losses import row_losses, row_weights
from poisonguard.estimators.predictions import distance, output_of, predictions
from poisonguard.estimators.removal import Refitter
from poisonguard.utils.statistics import some

TINY = 1e-100  # Keeps a ratio finite where a model fits perfectly.
PROBES = 1_000  # Rows of a set, or stamped rows, on which a loss is measured: within about 3%.
ORDINARY = 0.05  # The share of random rows whose removal shows what any removal does.
NEGLIGIBLE = 0.004  # A change in the trusted rows' loss below this share is no evidence.


@dataclass(frozen=True)
class Effect:
    """What removing a set does. Losses are the estimator's own, with its weights."""

    model: Any = None
    shift: float = 0.0
    share: float = 0.0  # Of the rows, that the set holds.
    scope_share: float = 0.0
    gain: float = 0.0  # The share of the other rows' loss that goes, beyond an ordinary removal's.
    local_gain: float = 0.0  # The same among its neighbours, or on rows that are given its stamp.
    # The loss of the set's rows under the refitted model, over the other rows' mean.
    misfits: np.ndarray = field(default_factory=lambda: np.zeros(1))
    trusted_gain: float = 0.0  # The fall in the trusted rows' loss, in standard errors.
    success: tuple[float, float] | None = None  # Of a trigger, with the set and without it.


@dataclass
class Refits:
    """The user's model, as fitted without the findings so far, and the count of its refits."""

    refitter: Refitter
    model: Any
    trusted: Dataset | None
    norm: float | None
    count: int = 0
    _optimism: float | None = field(default=None, repr=False)

    def effect(self, context: SearchContext, proposal: Proposal) -> Effect:
        data, rows, rng = context.data, proposal.rows, context.rng()
        model = self._without(context, rows)
        sample, covered = context.sample, proposal.covered
        moved, before, after = self._compare(model, data.take(sample), self._weights[sample])
        others, share = ~np.isin(sample, rows), len(rows) / len(context.rows)
        gain = _gain(before[others], after[others])
        if 0 < gain < 2 * share:  # Any removal frees a flexible model to fit the others better.
            gain -= share * self._gain_by_chance(context)
        own = rows if proposal.form == "impossible" else some(rows, PROBES, rng)
        misfits = self._compare(model, data.take(own), self._weights[own])[2]
        misfits /= after[others].mean() + TINY
        near, local, success = some(np.setdiff1d(covered, rows), PROBES, rng), 0.0, None
        if proposal.kind == "trigger":
            local, success = self._stamped(context, proposal, model)
        elif len(near) >= FEWEST and proposal.evidence is None:
            local = _gain(*self._compare(model, data.take(near), self._weights[near])[1:])
        return Effect(
            model,
            float(moved.mean()),
            share,
            len(covered) / len(context.rows),
            gain,
            local,
            misfits,
            self._trusted_gain(context, rows, model),
            success,
        )

    def _without(self, context: SearchContext, rows: np.ndarray) -> Any:
        self.count += 1
        return self.refitter.without(np.union1d(np.flatnonzero(~context.present), rows))

    @cached_property
    def _weights(self) -> np.ndarray:
        return row_weights(self.refitter.model, self.refitter.data, self.refitter.data.y)

    def _gain_by_chance(self, context: SearchContext) -> float:
        """The others' gain from removing random rows, for each share of the rows removed."""
        if self._optimism is None:
            rows = some(context.rows, int(ORDINARY * len(context.rows)) + 1, context.rng())
            self._optimism = 0.0
            if self.refitter.possible(np.union1d(np.flatnonzero(~context.present), rows)):
                others, model = np.setdiff1d(context.sample, rows), self._without(context, rows)
                losses = self._compare(model, context.data.take(others), self._weights[others])[1:]
                self._optimism = float(np.clip(_gain(*losses) / ORDINARY, 0, 1))
        return self._optimism

    def _stamped(
        self, context: SearchContext, proposal: Proposal, model: Any
    ) -> tuple[float, tuple[float, float]]:
        """The gain on rows of other targets that carry the trigger, and its two success rates.

        A trigger that cannot be copied, such as a direction, is measured on the set's own rows.
        """
        data, forced = context.data, context.target[proposal.rows].typical()
        victims = context.sample[~context.target[context.sample].same(forced)[0]]
        probes = data.take(
            some(victims if proposal.stamp else proposal.rows, PROBES, context.rng())
        )
        if proposal.stamp:
            stamps = data.features.iloc[np.resize(proposal.rows, len(probes)), list(proposal.stamp)]
            stamps = stamps.set_axis(proposal.stamp, axis=1).reset_index(drop=True)
            probes = Dataset(overwrite(probes.X, stamps), probes.y, fit_params=probes.fit_params)
        column = data.target_names.index(context.target.name)
        wanted = np.sort(data.y.reshape(len(data), -1)[proposal.rows, column])
        wanted, rates = wanted[len(wanted) // 2], []
        for each in (self.model, model):
            given = np.asarray(each.predict(spare(probes.X, each))).reshape(len(probes), -1)[
                :, column
            ]
            if context.target.values is None:
                rates.append(float(np.mean(given == wanted)))
            else:
                usual = np.median(data.y.reshape(len(data), -1)[victims, column].astype(float))
                rates.append(float(np.mean(np.abs(given - wanted) < np.abs(given - usual))))
        if not proposal.stamp:
            return rates[0] - rates[1], (rates[0], rates[1])
        return _gain(*self._compare(model, probes, np.ones(len(probes)))[1:]), (rates[0], rates[1])

    def _trusted_gain(self, context: SearchContext, rows: np.ndarray, model: Any) -> float:
        if self.trusted is None:
            return 0.0
        target = context.target
        going, present, vouching = (
            np.bincount(target.levels[each], minlength=target.count)
            for each in (rows, context.rows, context.trusted)
        )
        # Removing much of a class helps any rows that happen to lack that class.
        if ((going > LARGEST * present) & (vouching < FEWEST)).any():
            return 0.0
        weights = row_weights(self.model, self.trusted, self.refitter.data.y)
        _, before, after = self._compare(model, self.trusted, weights)
        error = np.linalg.norm(before - after) + NEGLIGIBLE * before.sum() + TINY
        return float((before - after).sum() / error)

    def _compare(
        self, model: Any, data: Dataset, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On each row: how far the two models differ, and the loss of the old and the new one."""
        classes, output = getattr(self.model, "classes_", None), output_of(self.model)
        models = (self.model, model)
        old, new = (predictions(each, spare(data.X, each), classes) for each in models)
        before, after = row_losses(self.model, data, old), row_losses(model, data, new, classes)
        return distance(new - old, output, self.norm), weights * before, weights * after


def _gain(before: np.ndarray, after: np.ndarray) -> float:
    return float(1 - after.sum() / before.sum()) if before.sum() > 0 else 0.0
