"""Which new rows contradict the approved ones, and whether that is poison or a changed world.

After AdaDetect (Marandon, Lei, Mary and Roquain, arXiv 2208.06685): rank the rows by how suspect
they look, and count the approved rows among the first to learn how many honest new rows to expect
there. Only rows whose answers disagree with the expected ones are ranked, so drift is not suspect.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import logsumexp

from poisonguard.detection.approved import evidence, learners
from poisonguard.detection.approved.expectation import Expectation
from poisonguard.detection.features import Points

TESTS = 7  # Of extremes, stamps, sources, two rankings, the whole batch, and new kinds of row.
CROSS_FITTED = 1.5  # Scores learned on other folds make bets depend on each other: a higher bar.
CONFIRMED = 3.0  # Evidence, in nats, that settles a second question about a set that was found.
MOSTLY_POISON = 2.0  # Where new rows are this many times too common, half of them are poison.
UNFAMILIAR = 12.0  # Rows of a kind this many times commoner than before have no match to judge by.
GAP, STRAGGLERS = 1.4, 0.2  # The ratio across a gap in a set's misses, and the share below it.
ROUNDS = 3  # A large set can hide a small one.
LEANS = np.array([0.6, 1.2, -0.6, -1.2])  # Bets on a shift of all answers, per unit of residual.
SOURCE_ROWS = 60  # A source with this many approved rows is compared with those alone.
MOST_SOURCES = 20  # Tested in each column, out of those with most disagreeing rows in excess.
CLASS_ROWS = 3  # With fewer approved rows, a class is new.

Cause = Literal["poison", "unclear", "change", "unfamiliar", "restless", "gross", "stamp"]


@dataclass(frozen=True)
class Suspects:
    """New rows, and how many like them the approved rows would lead one to expect."""

    rows: np.ndarray
    cause: Cause
    expected: float = 0.0
    source: str | None = None  # The provenance column on which the rows agree.


@dataclass(frozen=True)
class Comparison:
    """Approved and new rows in random order. `open` marks those that no finding has taken."""

    points: Points
    expected: Expectation
    is_new: np.ndarray
    odds: np.ndarray
    open: np.ndarray
    outputs: int  # Columns of y, which share the false alarms.
    restless: bool  # Whether the approved rows' answers wander from one stretch to the next.
    dated: bool  # Whether a column that was left out of `points` tells new rows from approved ones.

    @property
    def bar(self) -> float:
        return evidence.bar(TESTS * self.outputs)

    def without(self, rows: np.ndarray) -> "Comparison":
        left = self.open.copy()
        left[rows] = False
        return replace(self, open=left)

    @cached_property
    def tested_odds(self) -> np.ndarray:
        """The odds, raised until they account for every open new row, suspect or not."""
        new = self.is_new[self.open]
        return self.odds * max(1, new.sum() / (self.odds[self.open][~new].sum() + 1e-9))

    @cached_property
    def by_surprise(self) -> np.ndarray:
        """The open rows that disagree, the most surprising first."""
        rows = np.flatnonzero(self.open & self.expected.disagrees)
        return rows[np.argsort(-self.expected.surprise[rows], kind="stable")]

    def excess(self, ranking: np.ndarray, odds: np.ndarray | None = None) -> float:
        odds = self.tested_odds if odds is None else odds
        return evidence.excess(self.is_new[ranking], odds[ranking])

    def head(self, ranking: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """The first rows, as far as the new ones are mostly poison.

        If nearly all of those miss a number by far more than the rest do, the rest are honest.
        """
        head = ranking[: evidence.leading(self.is_new[ranking], odds[ranking], MOSTLY_POISON)]
        surprise = self.expected.surprise
        misses = np.sort(surprise[head[self.is_new[head]]])
        misses = misses[: 1 + int(STRAGGLERS * len(misses))]
        gaps = (misses[1:] > GAP * misses[:-1]) & (misses[:-1] < GAP * surprise[~self.is_new].max())
        if self.expected.has_classes or not gaps.any():
            return head
        return head[surprise[head] >= misses[1:][gaps][-1]]

    def suspects(self, head: np.ndarray, odds: np.ndarray, cause: Cause) -> Suspects:
        new = self.is_new[head]
        return Suspects(head[new], cause, float(odds[head[~new]].sum()))

    @property
    def batch(self) -> Suspects:
        return Suspects(np.flatnonzero(self.open & self.is_new), "change")


def compare(
    rows: Comparison, sources: dict[str, np.ndarray], rng: np.random.Generator
) -> list[Suspects]:
    """The suspect sets. `sources` has each row's group in each provenance column."""
    found: list[Suspects] = []
    for name, groups in sources.items():
        for each in list(_sources(rows, groups, len(sources))):
            found.append(replace(each, source=name))
            rows = rows.without(each.rows)
    agreeing = np.flatnonzero(rows.open & ~rows.expected.disagrees)
    rows = replace(rows, odds=learners.odds_of_being_new(rows.points, rows.is_new, agreeing, rng))
    usual = (rows.is_new[agreeing].sum() + 0.5) / (np.sum(~rows.is_new[agreeing]) + 0.5)
    strange = rows.open & (rows.odds > UNFAMILIAR * usual)
    if rows.expected.has_classes:
        answer = rows.expected.answer
        strange |= rows.open & (np.bincount(answer, ~rows.is_new) < CLASS_ROWS)[answer]
    matched = list(_matched(rows.without(np.flatnonzero(strange)), rng))
    matched += _unfamiliar(rows, strange & rows.is_new)
    changed = any(each.cause == "change" for each in matched)
    found += [rows.batch] if changed else matched
    if found and rows.restless and (rows.dated or np.ptp(rows.odds) > 0):
        # The batch is a stretch of its own, and honest stretches differ: nothing is confirmed.
        everything = np.concatenate([each.rows for each in found])
        return [Suspects(everything, "change" if changed else "restless")]
    return found


def _matched(rows: Comparison, rng: np.random.Generator) -> Iterator[Suspects]:
    """Compare new rows with approved ones that have features like theirs."""
    if rows.is_new[rows.open].all() or not rows.is_new[rows.open].any():
        return
    for _ in range(ROUNDS):
        head = _contradicting(rows, rng)
        if not len(head):
            break
        cause = _cause(rows, head)
        yield rows.suspects(head, rows.odds, cause)
        if cause == "change":
            return
        rows = rows.without(head)
    if _leaning(rows) > rows.bar:
        yield rows.batch


def _contradicting(rows: Comparison, rng: np.random.Generator) -> np.ndarray:
    """The rows, approved and new, among which new ones are too common; none if none are."""
    rankings, bars = [rows.by_surprise], [rows.bar, CROSS_FITTED * rows.bar]
    disagreeing = np.sort(rows.by_surprise)
    if 0 < rows.is_new[disagreeing].sum() < len(disagreeing):
        score = learners.suspicion(
            rows.points, rows.expected, rows.is_new, rows.odds, disagreeing, rng
        )
        rankings.append(disagreeing[np.argsort(-score, kind="stable")])
    strength = [rows.excess(ranking) for ranking in rankings]
    if not any(np.greater(strength, bars[: len(strength)])):
        return disagreeing[:0]
    return rows.head(rankings[np.argmax(strength)], rows.odds)


def _cause(rows: Comparison, head: np.ndarray) -> Cause:
    """Poison is added to honest rows, and leaves those as they were. A changed world does not."""
    new, approved = rows.open & rows.is_new, rows.open & ~rows.is_new
    if rows.odds[approved].sum() < new.sum() / 2:
        return "change"
    residual = rows.expected.residual.clip(-1, 1)
    direction = residual[head[rows.is_new[head]]].mean(axis=0)
    opposite = rows.open & rows.expected.disagrees & (residual @ direction < -0.1)
    rarer = evidence.returns(rows.is_new[opposite], rows.odds[opposite], np.log([1 / 3]))
    if rarer.sum() > CONFIRMED:
        return "change"
    if rows.expected.has_classes:
        answer = rows.expected.answer
        shares = (np.bincount(answer, new) / (np.bincount(answer, approved) + 0.5))[answer]
        if rows.excess(head, shares) < CONFIRMED <= rows.excess(head, rows.odds):
            return "change"
    return "poison" if rows.excess(head, MOSTLY_POISON * rows.odds) > CONFIRMED else "unclear"


def _leaning(rows: Comparison) -> float:
    """The evidence that the new answers as a whole lean one way."""
    residual = rows.expected.residual[rows.open].clip(-2, 2)
    new, odds = rows.is_new[rows.open], rows.tested_odds[rows.open]
    each = [evidence.returns(new, odds, LEANS[:, None] * part).sum(axis=1) for part in residual.T]
    return float(logsumexp(each, b=1 / np.size(each)))


def _sources(rows: Comparison, groups: np.ndarray, columns: int) -> Iterator[Suspects]:
    """Sources whose new rows contradict the approved ones, while the rest of the batch does not."""
    new, approved = rows.open & rows.is_new, rows.open & ~rows.is_new
    sizes = np.bincount(groups[new], minlength=1)
    wrong = np.bincount(groups[new], rows.expected.disagrees[new], minlength=1)
    surplus = (wrong - sizes * wrong.sum() / max(sizes.sum(), 1)) / np.sqrt(sizes + 1)
    bar = rows.bar + np.log(columns * (np.count_nonzero(sizes) or 1))
    for group in np.argsort(-surplus)[:MOST_SOURCES]:
        own = groups == group
        if not 0 < sizes[group] <= new.sum() / 2:
            continue
        if np.ptp(groups[approved]) == 0:
            # No approved row names its source, so all their odd answers may be this one's too.
            ranking = rows.by_surprise[(approved | own)[rows.by_surprise]]
            odds = np.full(len(own), new.sum() / approved.sum())
            if rows.excess(ranking, odds) <= evidence.bar(1):
                continue
        before = approved & own if np.sum(approved & own) >= SOURCE_ROWS else approved
        peers = replace(rows, is_new=own)
        found = _part(rows, new & own, before, bar)
        if found is not None and _part(peers, new & own, new & ~own, CONFIRMED) is not None:
            yield found


def _unfamiliar(rows: Comparison, strange: np.ndarray) -> Iterator[Suspects]:
    """New kinds of row are harder to predict, so they may disagree twice as often."""
    found = _part(rows, strange, rows.open & ~rows.is_new, rows.bar, MOSTLY_POISON)
    if found is not None:
        most = len(found.rows) > np.sum(rows.open & rows.is_new) / 2
        yield replace(found, cause="change" if most else "unfamiliar")


def _part(
    rows: Comparison, part: np.ndarray, others: np.ndarray, bar: float, allowed: float = 1.0
) -> Suspects | None:
    """The wrong rows of a part, if it has over `allowed` times as many as the others.

    Numbers that are all shifted still agree now and then, so such a part is taken whole.
    """
    if not part.any() or not others.any():
        return None
    odds = np.full(len(part), part.sum() / others.sum())
    ranking = rows.by_surprise[(part | others)[rows.by_surprise]]
    if rows.excess(ranking, allowed * odds) <= bar:
        return None
    agreeing = ~rows.expected.disagrees
    honest = min(1.0, float(agreeing[part].mean() / (agreeing[others].mean() + 1e-9)))
    head = rows.head(ranking, odds * honest)
    clear = rows.excess(head, MOSTLY_POISON * odds * honest) > CONFIRMED
    found = rows.suspects(head, odds, "poison" if clear else "unclear")
    if not rows.expected.has_classes and honest * allowed < 2 / 3:
        return replace(found, rows=np.flatnonzero(part))
    return found if len(found.rows) else None
