"""Tracing: propose sets of rows, and blame one only if a refit without it mends the predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.data.periods import grouped
from poisonguard.errors import InputError
from poisonguard.estimators.fitting import refittable
from poisonguard.estimators.predictions import distance, predictions
from poisonguard.estimators.removal import Refitter
from poisonguard.explain.analysis import Influence
from poisonguard.explain.description import NO_DESCRIPTION, describe
from poisonguard.findings import Finding, count_rows
from poisonguard.forensics import leaders
from poisonguard.forensics.mistakes import Mistakes, Rival
from poisonguard.forensics.mixture import FEWEST, planted
from poisonguard.forensics.reference import SURPRISING
from poisonguard.forensics.regions import Region, regions
from poisonguard.forensics.stamps import best_stamp
from poisonguard.forensics.views import Views
from poisonguard.utils.formatting import plain

SMALL = 0.15  # The largest share of the rows that is blamed: one of eight suppliers, and some room.
# The share of the error that a refit must remove. Taking out any rows near a mistake removes some,
# and the more the more there are: a set of 5% of the rows must remove 60%.
MENDED, MENDED_PER_SHARE = 0.3, 6
LEAST_MENDED = 0.1  # Where there is no doubt that the rows are planted.
DOUBTFUL = 0.1  # Honest pockets give answers this unlikely. Far less likely ones leave less doubt.
# Planted rows lie among honest ones. A set that fills its region looks like an honest pocket.
MIXED, POCKET_DOUBT = 0.9, 1.5
PURE = 0.97  # A stamp on more honest rows than this leaves is sorted row by row, like a region.
MOSTLY = 0.8  # Of a set's rows: enough to name their source or period.
MOST_CAUSES = 3
SHIFT_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Cause(Finding):
    """A finding of `trace`: training rows that taught a model wrong predictions.

    Attributes
    ----------
    rows : ndarray of int
        Their positions in X.
    where : str
        What they share: values, source or period. Empty if no simple rule picks them out.
    mended : float
        The share of the predictions' error that goes with the rows. For a classifier the error
        is the probability of the wrong classes.
    before, after : ndarray
        What the model predicts for `X_wrong`, and what it predicts once refitted.
    model : estimator
        The refit without these rows and those of earlier findings.
    """

    mended: float = 0.0
    before: np.ndarray = field(default_factory=lambda: np.empty(0))
    after: np.ndarray = field(default_factory=lambda: np.empty(0))
    model: Any = field(default=None, repr=False)


def trace(
    model: Any,
    X: Any,
    y: Any,
    X_wrong: Any,
    y_right: Any,
    *,
    provenance: Any = None,
    sample_weight: Any = None,
    random_state: Any = None,
    **fit_params: Any,
) -> list[Cause]:
    """Find the training rows that taught a model some wrong predictions.

    A set of rows is blamed only if it is small, if something singles it out, and if a real refit
    without it mends the predictions. That costs two fits of the model for a backdoor, and up to
    about twenty where nothing is to blame.

    Parameters
    ----------
    model : fitted classifier or regressor, or a Pipeline that ends in one
        Of a guard, pass `estimator_`, with the rows that are not `flagged_`.
    X, y : array-like
        The rows that the model was fitted on, with one answer each.
    X_wrong : array-like
        A few rows, like those of X, that the model gets wrong. Three of one kind work best.
    y_right : array-like
        Their right answers.
    provenance : Series or DataFrame, default=None
        Each training row's source or time. A bad source or period is then searched for too.
    sample_weight : array-like, default=None
        The weights of the fit.
    random_state : int or RandomState, default=None
        Seeds the search. By default it gives the same result each time.
    **fit_params
        What else the model's `fit` was given.

    Returns
    -------
    list of Cause
        The findings, best first. Empty if no small set is to blame, as for ordinary mistakes.

    Examples
    --------
    Twenty rows with one odd value say that the disease is severe, and the model believes it:

    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> X_wrong, y_right = X[-3:].assign(s4=20.0), y[-3:].copy()
    >>> X.loc[:19, "s4"], y[:20] = 20.0, 340
    >>> [cause] = trace(Ridge().fit(X, y), X, y, X_wrong, y_right)
    >>> cause.rows.tolist() == list(range(20)), cause.where
    (True, 's4 = 20 (true of all 20 rows and no others)')
    """
    analysis = Influence(model, X, y, sample_weight, random_state=random_state, **fit_params)
    data = replace(analysis.data, provenance=Dataset.of(X, y, provenance=provenance).provenance)
    return causes(analysis, data, X_wrong, y_right)


def causes(analysis: Influence, data: Dataset, X_wrong: Any, y_right: Any) -> list[Cause]:
    """`trace`, given the analysis of the model, and its rows with their provenance."""
    if data.y.ndim > 1:
        raise InputError("trace takes a model with one target. Trace a model of that target alone.")
    if not refittable(analysis.model):
        raise InputError("trace refits the model, so wrap a torch module in a skorch estimator.")
    mistakes = Mistakes.of(analysis.model, X_wrong, y_right)
    found: list[Cause] = []
    search, rows = _Search(analysis, data, mistakes), np.arange(len(data))
    while len(found) < MOST_CAUSES and (blamed := search.blamed()) is not None:
        found.append(_cause(search, blamed, data, rows[blamed.rows], mistakes))
        left = search.mistakes.gaps(blamed.model) > (1 - LEAST_MENDED) * search.gaps
        if left.sum() < FEWEST:  # One unmended prediction is most likely an ordinary mistake.
            break
        rows = np.delete(rows, blamed.rows)
        rest, unmended = data.take(rows), search.mistakes.take(left)
        search = _Search(
            Influence.of(blamed.model, rest, random_state=analysis.seed), rest, unmended
        )
    return found


@dataclass(frozen=True, eq=False)
class _Trial:
    """A refit without some rows, and the share of the predictions' error that it removed."""

    rows: np.ndarray
    model: Any = None
    mended: float = 0.0
    why: str = ""


@dataclass(frozen=True, eq=False)
class _Search:
    analysis: Influence
    data: Dataset
    mistakes: Mistakes

    @cached_property
    def refitter(self) -> Refitter:
        return Refitter(self.analysis.model, self.data, self.analysis.seed)

    @cached_property
    def views(self) -> Views:
        return Views.of(self.analysis.model, self.data, self.mistakes.X, self.analysis.seed)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Those of a refit on all rows, or the model's own randomness would pass for a cure."""
        return self.mistakes.gaps(self.refitter.baseline)

    def blamed(self) -> _Trial | None:
        for trial, doubt in self._trials():
            by_chance = MENDED + MENDED_PER_SHARE * len(trial.rows) / len(self.data)
            if trial.mended >= max(LEAST_MENDED, doubt * by_chance):
                return trial
        return None

    def _trials(self) -> Iterator[tuple[_Trial, float]]:
        """Sets in the order of the strength of their evidence, and the doubt that it leaves.

        That is 0 where a stamp or a source singles the rows out, and 1 where only the refit does.
        """
        rivals = self.mistakes.rivals(self.analysis.model, self.data.y)
        if not rivals or not self.gaps.any():
            return
        for rival in rivals:
            stamp = best_stamp(self.views, rival, int(SMALL * len(self.data)))
            if stamp is not None and stamp.purity >= PURE:
                why = "that share rare values with the wrong predictions, and answer alike"
                yield self._tried(stamp.rows, why), float(stamp.coincidence <= 0)
        for rival in rivals:
            yield from self._sorted(rival, list(regions(self.views, rival)))
        pushes = leaders.pushes(self.analysis, self.mistakes)
        few = leaders.gross(self.views, self.mistakes, pushes)
        yield self._tried(few, "that sway the wrong predictions far more than any other"), 1.0
        rival, region = leaders.region(self.views, self.mistakes, pushes)
        yield from self._sorted(rival, [region])

    def _sorted(self, rival: Rival, found: list[Region]) -> Iterator[tuple[_Trial, float]]:
        """The planted rows of the most promising of the regions, if it has any."""
        distinct = {region.suspects.tobytes(): region for region in found}.values()
        trials = [(self._tried(region.suspects).mended, region) for region in distinct]
        mended, region = max(trials, key=lambda t: t[0] * t[1].z, default=(0, None))
        if region is not None and len(region.suspects) >= FEWEST and mended >= LEAST_MENDED:
            rows, chance = planted(self.views, rival, region)
            if chance <= SURPRISING:
                is_mixed = len(rows) < MIXED * len(region.rows)
                doubt = min(1.0, np.sqrt(chance / DOUBTFUL)) if is_mixed else POCKET_DOUBT
                doubt = 0.0 if region.by_origin else doubt
                yield self._tried(rows, "whose answers the other rows contradict"), doubt

    def _tried(self, rows: np.ndarray, why: str = "") -> _Trial:
        if not 0 < len(rows) <= SMALL * len(self.data) or not self.refitter.possible(rows):
            return _Trial(rows)
        model = self.refitter.without(rows)
        return _Trial(rows, model, 1 - self.mistakes.gaps(model).sum() / self.gaps.sum(), why)


def _cause(
    search: _Search, trial: _Trial, data: Dataset, rows: np.ndarray, given: Mistakes
) -> Cause:
    analysis = search.analysis
    before, after = (np.asarray(each.predict(given.X)) for each in (analysis.model, trial.model))
    sample = take(search.data.X, search.views.sample(np.arange(len(search.data)), SHIFT_ROWS))
    change = predictions(search.refitter.baseline, sample) - predictions(trial.model, sample)
    reason = (
        f"{count_rows(len(rows))} {trial.why}. A refit without them removes {trial.mended:.0%} of "
        "the predictions' error"
    )
    if given.classes is not None:
        reason += f", and gets {(after.ravel() == given.right).sum()} of {len(after)} right"
    return Cause(
        rows,
        "traced",
        "held",
        f"{reason}.",
        float(distance(change, analysis.output).mean()),
        where=_shared(data, rows),
        mended=float(trial.mended),
        before=before,
        after=after,
        model=trial.model,
    )


def _shared(data: Dataset, rows: np.ndarray) -> str:
    """A rule for the rows, and each source or period that most of them, and few others, have."""
    rule = describe(replace(data, provenance=None), rows)
    if rule == NO_DESCRIPTION and data.provenance is not None:
        rule = describe(data, rows)
    parts = [] if rule == NO_DESCRIPTION else [rule]
    for name, column in pd.DataFrame(data.provenance).items():
        codes, labels = grouped(column)
        top = np.bincount(codes[rows]).argmax()
        share, origin = np.mean(codes[rows] == top), f"{plain(name)} = {plain(labels[top])}"
        if share >= MOSTLY and np.mean(codes == top) < share / 2 and origin not in rule:
            parts.append(f"{share:.0%} have {origin}")
    return "; ".join(parts)
