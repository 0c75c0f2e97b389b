"""Propose, decide, take out, and repeat until no proposer finds more."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from poisonguard.data.dataset import Dataset
from poisonguard.detection.completion import completed
from poisonguard.detection.context import LARGEST, SAMPLE_ROWS, SearchContext
from poisonguard.detection.contradiction import Contradiction, contradiction
from poisonguard.detection.decision import DOUBTFUL, MISFITS, Case
from poisonguard.detection.effects import Effect, Refits
from poisonguard.detection.features import embed
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers import PROPOSERS, SINGLE_PASS, Proposer
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.detection.settled import is_settled
from poisonguard.errors import RefitError
from poisonguard.estimators.removal import Refitter
from poisonguard.findings import Finding, Outcome, Verdict
from poisonguard.utils.formatting import plain
from poisonguard.utils.progress import track
from poisonguard.utils.statistics import some

FEWEST_ROWS = 10  # With fewer, no row can be told from the rest.
MOST_REFITS = 30  # For each column of y. Suspects past it are held, so the audit cannot pass.
CLASS_ROWS, CLASS_SHARE = 5, 0.1  # What must stay of a class, which when rare looks like a set.
NEARLY_ALWAYS = 0.8  # A number that this share of the rows have makes two classes.
ASK = " Honest data can look the same, so a person should decide."
NO_REFIT = " It could not be judged, because the model failed to fit without it."
NO_BUDGET = " It was not judged, because the search reached its limit of refits."
TOO_FEW = f"With under {FEWEST_ROWS} rows, nothing can be searched. A person should read them."


class Result(NamedTuple):
    findings: list[Finding]  # Clearest first.
    refits: int = 0
    cleaned: tuple[np.ndarray, Any] | None = None  # The last flag's refit, after its rows' mask.


def find_poison(
    model: Any,
    data: Dataset,
    influence: np.ndarray,
    cleared: np.ndarray,
    trusted: Dataset | None = None,
    *,
    kept: tuple[Verdict, ...] = (),
    norm: float | None = None,
    seed: int = 0,
    verbose: bool | None = None,
) -> Result:
    """Search a fitted model's rows.

    No row under the mask `cleared` is reported. `kept` are the Keep verdicts on these rows.
    """
    present = np.ones(len(data), bool) if data.sample_weight is None else data.sample_weight > 0
    if present.sum() < FEWEST_ROWS:
        unread = np.flatnonzero(present & ~cleared)
        return Result([Finding(unread, "unsearched", "held", TOO_FEW)] if len(unread) else [])
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(data))
    space, points = embed(model, data.X, np.sort(order[present[order]][:SAMPLE_ROWS]))
    y = data.y.reshape(len(data), -1)
    if trusted is not None:
        trusted = trusted.take(some(np.arange(len(trusted)), SAMPLE_ROWS // 3, rng))
        points = points + space.points(trusted.X)
        y = np.concatenate([y, trusted.y.reshape(len(trusted), -1)])
    search = Search(
        Refits(Refitter(model, data, seed), model, trusted, norm), cleared, kept, ~present
    )
    for name, column in zip(data.target_names, y.T, strict=True):
        target = BinnedTarget.of(column, is_classifier(model), name)
        if target.count > 1:
            context = SearchContext(data, space, points, target, influence, present, order, seed)
            present = search.run(context, verbose).present
    return Result(search.findings, search.refits.count, search.cleaned)


@dataclass
class Search:
    """The findings so far. Their rows are out of every later fit, whether flagged or held."""

    refits: Refits
    cleared: np.ndarray
    kept: tuple[Verdict, ...]
    reported: np.ndarray  # Mask of the rows in a finding, or in a set that a verdict settled.
    findings: list[Finding] = field(default_factory=list)
    dismissed: list[Proposal] = field(default_factory=list)
    budget: int = 0
    cleaned: tuple[np.ndarray, Any] | None = None

    def run(self, context: SearchContext, verbose: bool | None) -> SearchContext:
        """Give each proposer its turn on one column of y. Returns the context that is left."""
        self.budget, self.dismissed = self.refits.count + MOST_REFITS, []
        for propose in track(PROPOSERS, "Judging suspects", len(PROPOSERS), verbose):
            context = self._turn(context, propose)
        return context

    def _turn(self, context: SearchContext, propose: Proposer) -> SearchContext:
        """One set can hide another, so a proposer goes on while it finds any."""
        while True:
            start, can_judge = context, self.refits.count < self.budget
            for proposal in context.proposed(propose):
                context = self._try(context, proposal)
            if context is start or propose in SINGLE_PASS or not can_judge:
                return context

    def _try(self, context: SearchContext, proposal: Proposal) -> SearchContext:
        if proposal.evidence is not None and not Case(proposal, Contradiction()).is_suspect:
            return context  # It is not noted as dismissed: another test of the set may be stronger.
        rows = proposal.rows[context.present[proposal.rows] & ~self.reported[proposal.rows]]
        rows = rows if proposal.form == "impossible" else _sparing_classes(context, rows)
        if len(rows) <= len(proposal.rows) / 2:
            return context
        proposal = replace(
            proposal, rows=rows, scope=proposal.scope[context.present[proposal.scope]]
        )
        if any(_alike(proposal, other) for other in self.dismissed):
            return context
        self.dismissed.append(proposal)
        asks = proposal.evidence is None or proposal.form == "artificial"
        case = Case(
            proposal, contradiction(context, proposal, DOUBTFUL / 1.5) if asks else Contradiction()
        )
        if not case.is_suspect:
            return context
        if self.refits.count >= self.budget:
            return self._report(context, proposal, "held", NO_BUDGET, None)
        if proposal.is_partial:
            whole = completed(context, rows)
            whole = _sparing_classes(context, whole[~self.reported[whole]])
            proposal = replace(proposal, rows=np.union1d(rows, whole))
        try:
            effect = self.refits.effect(context, proposal)
            if proposal.form == "impossible" and context.target.values is not None:
                # A class can be right by luck far from the data, but a number cannot.
                wrong = effect.misfits > np.clip(
                    np.median(effect.misfits) / MISFITS, MISFITS, MISFITS**2
                )
                if len(rows) / 2 < wrong.sum() < len(rows):
                    proposal = replace(proposal, rows=rows[wrong])
                    effect = self.refits.effect(context, proposal)
        except RefitError as error:
            note = f"{NO_REFIT} ({type(error.__cause__).__name__})"
            return self._report(context, proposal, "held", note, None)
        if (outcome := case.outcome(effect)) is None:
            return context
        return self._report(context, proposal, outcome, ASK * (outcome == "held"), effect)

    def _report(
        self,
        context: SearchContext,
        proposal: Proposal,
        outcome: Outcome,
        note: str,
        effect: Effect | None,
    ) -> SearchContext:
        """Note the finding, unless a verdict has settled it, and take its rows out."""
        reason, where = proposal.reason, proposal.where
        if effect is not None and effect.success is not None:
            tried = "other rows that are given it" if proposal.stamp else "the rows that carry it"
            before, after = effect.success
            reason += f" It turns {before:.0%} of {tried}, and {after:.0%} after cleaning."
            forced = np.sort(context.data.targets[context.target.name].to_numpy()[proposal.rows])
            where += f" → {context.target.name} = {plain(forced[len(forced) // 2])}"
        if not is_settled(context, proposal, self.cleared, self.kept):
            rows = proposal.rows[~self.cleared[proposal.rows]]
            shift = None if effect is None else effect.shift
            self.findings.append(
                Finding(rows, proposal.kind, outcome, reason + note, shift, proposal.columns, where)
            )
        # What was dismissed as harmless may have been hidden by this set's harm.
        self.dismissed = [each for each in self.dismissed if each.evidence is None]
        self.reported[proposal.rows] = True
        if outcome == "held" and _takes_much_of_a_class(context, proposal.rows):
            return context  # Two parts of a rare class make each other look wrong: ask about both.
        self.refits.model = self.refits.model if effect is None else effect.model
        context = context.without(proposal.rows)
        if outcome == "flagged":
            self.cleaned = context.present, self.refits.model
        return context


def _takes_much_of_a_class(context: SearchContext, rows: np.ndarray) -> bool:
    if context.target.values is not None:
        return False
    levels, count = context.target.levels, context.target.count
    going, present = (np.bincount(levels[each], minlength=count) for each in (rows, context.rows))
    return bool(
        ((going > LARGEST * present) & (present < LARGEST * len(context.rows)) & (count == 2)).any()
    )


def _sparing_classes(context: SearchContext, rows: np.ndarray) -> np.ndarray:
    """The rows, but for those of a class that their removal would all but empty."""
    levels, count = context.target.levels, context.target.count
    if context.target.values is not None:
        sizes = np.bincount(levels)
        levels = (levels != sizes.argmax()) * int(sizes.max() > NEARLY_ALWAYS * len(levels))
    before = np.bincount(levels[context.rows], minlength=count)
    after = before - np.bincount(levels[rows], minlength=count)
    return rows[(after >= np.maximum(CLASS_ROWS, CLASS_SHARE * before))[levels[rows]]]


def _alike(one: Proposal, other: Proposal) -> bool:
    if (one.kind, one.form) != (other.kind, other.form):
        return False
    fewer, more = sorted((len(one.rows), len(other.rows)))
    return fewer > 0.9 * more and np.isin(one.rows, other.rows, kind="table").sum() > 0.9 * more
