"""Propose, judge, remove, and repeat until nothing clear is left."""

from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from poisonguard.data.containers import take
from poisonguard.data.dataset import Dataset
from poisonguard.detection import decision as judge
from poisonguard.detection.context import SAMPLE_ROWS, SearchContext
from poisonguard.detection.effects import Bench, Effect
from poisonguard.detection.features import Space
from poisonguard.detection.proposal import Proposal
from poisonguard.detection.proposers import PROPOSERS
from poisonguard.detection.reference.targets import BinnedTarget
from poisonguard.errors import RefitError
from poisonguard.findings import Finding, Outcome, Verdict
from poisonguard.utils.progress import track

FEWEST_ROWS = 10  # With fewer, no row can be told from the rest.
ROUNDS, MOST_REFITS = 4, 30
MOST_OUTPUTS = 8  # Columns of a wider y are searched at even steps.
TRUSTED_ROWS = 2_000
ORDINARY = 0.02  # The share of random rows whose removal shows what ordinary data does.
# What must stay of each class, in rows and as a share. A rare class looks like a planted set.
CLASS_ROWS, CLASS_SHARE = 5, 0.1
NEARLY_ALWAYS = 0.8
ASK = " Honest data can look the same, so a person should decide."
NO_REFIT = " It could not be judged, because the model failed to fit without it."
NO_BUDGET = f" It was not judged, because the limit of {MOST_REFITS} refits was reached."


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
) -> tuple[list[Finding], int]:
    """The findings on a fitted model's rows, clearest first, and the refits that they took.

    No row under the mask `cleared` is reported. `kept` are the Keep verdicts on these rows.
    """
    present = np.ones(len(data), bool) if data.sample_weight is None else data.sample_weight > 0
    if present.sum() < FEWEST_ROWS:
        return [], 0
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(data))
    probes = np.sort(order[present[order]][:SAMPLE_ROWS])
    space = Space.of(model, take(data.X, probes))
    points, y = space.points(data.X), data.y.reshape(len(data), -1)
    if trusted is not None:
        trusted = trusted.take(np.sort(rng.permutation(len(trusted))[:TRUSTED_ROWS]))
        points = points + space.points(trusted.X)
        y = np.concatenate([y, trusted.y.reshape(len(trusted), -1)])
    ordinary = rng.choice(probes, min(len(probes) // 3, max(2, int(ORDINARY * len(data)))), False)
    state = Search(Bench(model, data, present, probes, trusted, norm), cleared, np.sort(ordinary))
    for column in y.T[:: -(-y.shape[1] // MOST_OUTPUTS)]:
        answers = BinnedTarget.of(column, is_classifier(model))
        if answers.count > 1:
            context = SearchContext(
                data, space, points, answers, influence, state.bench.fitted, order, seed
            )
            state.run(context.with_best_basis(), verbose)
    return state.flagged + state.held, state.refits


@dataclass
class Search:
    """The findings so far, and the user's model as fitted without the flagged ones."""

    bench: Bench
    cleared: np.ndarray
    ordinary_rows: np.ndarray
    ordinary: Effect | None = None
    flagged: list[Finding] = field(default_factory=list)
    held: list[Finding] = field(default_factory=list)
    dismissed: list[Proposal] = field(default_factory=list)
    waiting: list[Proposal] = field(default_factory=list)  # Held since the last flag.
    refits: int = 0

    def run(self, context: SearchContext, verbose: bool | None) -> None:
        """Give the proposers turns until each has had one since the last flag."""
        turns, quiet = ROUNDS * len(PROPOSERS), 0
        self.dismissed, self.waiting = [], []
        accused: list[tuple[Proposal, Finding]] = []
        held: list[Finding] = []
        stale: list[Finding] = []
        for propose in track(islice(cycle(PROPOSERS), turns), "Judging suspects", turns, verbose):
            quiet += 1
            for proposal in list(propose(context)):
                finding = self._try(context, proposal)
                if finding is not None and finding.outcome == "held":
                    held.append(finding)
                elif finding is not None:
                    accused.append((replace(proposal, rows=finding.rows), finding))
                    context, quiet = context.moved(finding.rows, present=False), 0
                    # What was held may have been that poison's doing: it must come up again.
                    held, stale = [], stale + held
                    self.dismissed = [each for each in self.dismissed if not each.retry]
            if quiet == len(PROPOSERS):
                break
        if quiet < len(PROPOSERS) or self.refits >= MOST_REFITS:  # It had no chance to.
            held += stale
        self._confirm(context, accused)
        self.held = _disjoint(self.held + held, self.bench.fitted.copy())

    def _confirm(self, context: SearchContext, accused: list[tuple[Proposal, Finding]]) -> None:
        """Flag the sets, but for those that only misled models took for poison."""
        for proposal, finding in accused:
            if finding is accused[-1][1] or judge.still_contradicted(context, proposal):
                self.flagged.append(finding)
            else:
                context = context.moved(finding.rows, present=True)
        self.bench = replace(self.bench, fitted=context.present)

    def _try(self, context: SearchContext, proposal: Proposal) -> Finding | None:
        rows = _removable(context, proposal.rows[~self.cleared[proposal.rows]])
        if len(rows) <= (0 if proposal.shape == "extreme" else len(proposal.rows) / 2):
            return None
        proposal = replace(proposal, rows=rows)
        if any(_alike(proposal, other) for other in (*self.dismissed, *self.waiting)):
            return None
        hearing = judge.hear(context, proposal)
        finding = None if hearing is None else self._remove(proposal, hearing)
        if finding is None:
            self.dismissed.append(proposal)
        else:
            self.waiting = [*self.waiting, proposal] if finding.outcome == "held" else []
        return finding

    def _remove(self, proposal: Proposal, hearing: judge.Hearing) -> Finding | None:
        def finding(rows: np.ndarray, outcome: Outcome, note: str, shift: float | None) -> Finding:
            reason = proposal.reason + note
            return Finding(
                rows, proposal.kind, outcome, reason, shift, proposal.columns, proposal.where
            )

        suspect = judge.is_suspect(proposal, hearing)
        if self.refits >= MOST_REFITS:
            return finding(proposal.rows, "held", NO_BUDGET, None) if suspect else None
        try:
            effect = self._effect(proposal.rows)
            if proposal.shape == "extreme":
                wrong = judge.contradicted(effect)
                if not len(wrong):
                    return None
                effect = effect if len(wrong) == len(proposal.rows) else self._effect(wrong)
            self.ordinary = self.ordinary or self._effect(self.ordinary_rows)
        except RefitError as error:
            note = f"{NO_REFIT} ({type(error.__cause__).__name__})"
            return finding(proposal.rows, "held", note, None) if suspect else None
        outcome = judge.decide(proposal, hearing, effect, self.ordinary)
        if outcome == "flagged":
            self.bench = self.bench.after(effect)
        return outcome and finding(effect.rows, outcome, ASK * (outcome == "held"), effect.shift)

    def _effect(self, rows: np.ndarray) -> Effect:
        self.refits += 1
        return self.bench.effect(rows)


def _removable(context: SearchContext, rows: np.ndarray) -> np.ndarray:
    """The rows still in, but for those of a class that their removal would all but empty."""
    rows = rows[context.present[rows]]
    if not len(rows):
        return rows
    levels, count = context.answers.levels, context.answers.count
    if context.answers.values is not None:
        # A number that is nearly always the same, such as a claim of zero, makes two classes.
        sizes = np.bincount(levels)
        levels = (levels != sizes.argmax()) * int(sizes.max() > NEARLY_ALWAYS * len(levels))
    before = np.bincount(levels[context.rows], minlength=count)
    after = before - np.bincount(levels[rows], minlength=count)
    return rows[(after >= np.maximum(CLASS_ROWS, CLASS_SHARE * before))[levels[rows]]]


def _alike(one: Proposal, other: Proposal) -> bool:
    if (one.kind, one.shape) != (other.kind, other.shape):
        return False
    return np.isin(one.rows, other.rows).sum() > 0.9 * max(len(one.rows), len(other.rows))


def _disjoint(held: list[Finding], free: np.ndarray) -> list[Finding]:
    """The held findings with each row in only the first, and without those that mostly repeat."""
    kept = []
    for finding in held:
        rows = finding.rows[free[finding.rows]]
        if len(rows) > len(finding.rows) / 2:
            free[rows] = False
            kept.append(replace(finding, rows=rows))
    return kept
